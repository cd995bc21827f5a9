# Installs Metacontroller and ophooks. Store the 1Password token first, as docs/gitops.md shows.
# Neither has a finalizer, so deleting them uninstalls nothing.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: metacontroller
  namespace: argocd
spec:
  project: default
  destination:
    server: https://kubernetes.default.svc
    namespace: metacontroller
  sources:
    - repoURL: ghcr.io/metacontroller
      chart: metacontroller-helm
      targetRevision: 4.17.2
      helm:
        releaseName: metacontroller
        valueFiles:
          - $ophooks/metacontroller/helm-values.yaml
          # The narrow role. Remove this if Metacontroller is to serve other controllers too.
          - $ophooks/metacontroller/narrow-role/helm-values.yaml
    - repoURL: https://git.example.com/ophooks.git # This repository, or your copy.
      targetRevision: main
      ref: ophooks
  syncPolicy:
    automated:
      prune: true
      selfHeal: true
    syncOptions:
      - CreateNamespace=true
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: ophooks
  namespace: argocd
spec:
  project: default
  destination:
    server: https://kubernetes.default.svc
    namespace: ophooks
  source:
    repoURL: https://git.example.com/ophooks.git # This repository, or your copy.
    targetRevision: main
    path: charts/ophooks
    helm:
      valuesObject:
        image:
          repository: registry.example.com/ophooks # The image that you built.
        onepassword:
          connectHost: http://onepassword-connect.onepassword:8080 # Your Connect server.
        policy:
          rules: # Which namespaces may read which vaults.
            - {namespaces: [default], vaults: [Demo]}
        existingMetacontroller:
          serviceAccount: metacontroller
  syncPolicy:
    automated:
      prune: true
      selfHeal: true
    # The first sync fails until Metacontroller's CRDs are there.
    retry:
      limit: 10
