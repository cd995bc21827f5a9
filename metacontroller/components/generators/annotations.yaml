# Plain Secrets with mittwald's annotations. A selector has no "or", so there are two controllers.
apiVersion: metacontroller.k8s.io/v1alpha1
kind: DecoratorController
metadata:
  name: ophooks-autogenerate
  labels: {app.kubernetes.io/part-of: ophooks}
spec:
  resources:
    - apiVersion: v1
      resource: secrets
      annotationSelector:
        matchExpressions:
          - {key: secret-generator.v1.mittwald.de/autogenerate, operator: Exists}
  hooks:
    sync:
      version: v2
      webhook:
        service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
        path: /v1/generated-secrets/sync
        timeout: 90s
        caBundle:
          secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
        authorization:
          secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
---
apiVersion: metacontroller.k8s.io/v1alpha1
kind: DecoratorController
metadata:
  name: ophooks-generator-type
  labels: {app.kubernetes.io/part-of: ophooks}
spec:
  resources:
    - apiVersion: v1
      resource: secrets
      annotationSelector:
        matchExpressions:
          - {key: secret-generator.v1.mittwald.de/type, operator: Exists}
          - {key: secret-generator.v1.mittwald.de/autogenerate, operator: DoesNotExist}
  hooks:
    sync:
      version: v2
      webhook:
        service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
        path: /v1/generated-secrets/sync
        timeout: 90s
        caBundle:
          secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
        authorization:
          secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
