"""Parse manifests and annotations into requests for Secrets, and make the CRDs."""
