# Made from metacontroller/ by `make generate`. Do not edit.
crds: []
controllers:
- apiVersion: metacontroller.k8s.io/v1alpha1
  kind: DecoratorController
  metadata:
    name: ophooks-rollouts
    labels: {app.kubernetes.io/part-of: ophooks}
  spec:
    resources:
    - {apiVersion: argoproj.io/v1alpha1, resource: rollouts, ignoreStatusChanges: true}
    attachments:
    - apiVersion: v1
      resource: secrets
      updateStrategy: {method: InPlace}
    hooks:
      customize:
        version: v2
        webhook:
          service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
          path: /v1/workloads/customize
          timeout: 5s
          caBundle:
            secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
          authorization:
            secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
      sync:
        version: v2
        webhook:
          service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
          path: /v1/workloads/sync
          timeout: 20s
          caBundle:
            secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
          authorization:
            secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
serviceRules:
- apiGroups: [argoproj.io]
  resources: [rollouts]
  verbs: [get, list, patch]
metacontrollerRules:
- apiGroups: [argoproj.io]
  resources: [rollouts]
  verbs: [list, watch]
userRoles: []
