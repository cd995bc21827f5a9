"""The version. `make generate` writes it into the CRDs, the kustomize install and the chart."""

VERSION = "0.3.0"
LABEL = "app.kubernetes.io/version"
