"""`ophooks convert`: from the manifests of External Secrets Operator (ESO) to ours."""
