apiVersion: v2
name: ophooks
description: Turns 1Password items into Kubernetes Secrets, and restarts the workloads that read them
type: application
# `make generate` writes these two.
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
dependencies:
  - name: metacontroller-helm
    alias: metacontroller
    version: 4.17.2
    repository: oci://ghcr.io/metacontroller
    condition: metacontroller.enabled
