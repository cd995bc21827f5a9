apiVersion: v1
kind: Namespace
metadata:
  name: ophooks
  labels:
    pod-security.kubernetes.io/enforce: restricted
  annotations:
    kustomize.toolkit.fluxcd.io/prune: disabled # It holds the tokens.
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: ophooks
  namespace: ophooks
spec:
  chart:
    spec:
      chart: ./charts/ophooks
      sourceRef: {kind: GitRepository, name: ophooks, namespace: flux-system}
      reconcileStrategy: Revision
  interval: 10m
  values:
    image:
      repository: registry.example.com/ophooks # The image that you built.
    onepassword:
      connectHost: http://onepassword-connect.onepassword:8080 # Your Connect server.
    policy:
      rules: # Which namespaces may read which vaults.
        - {namespaces: [default], vaults: [Demo]}
    existingMetacontroller:
      serviceAccount: metacontroller
