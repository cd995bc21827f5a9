# Fills plain Secrets, and finds the next controller for a Secret that workloads share.
apiVersion: metacontroller.k8s.io/v1alpha1
kind: DecoratorController
metadata:
  name: ophooks-secrets
  labels: {app.kubernetes.io/part-of: ophooks}
spec:
  resources:
    - apiVersion: v1
      resource: secrets
      annotationSelector:
        matchExpressions:
          - {key: operator.1password.io/item-path, operator: Exists}
      # A OnePasswordItem's Secret needs neither.
      labelSelector:
        matchExpressions:
          - {key: controller-uid, operator: DoesNotExist}
  hooks:
    sync:
      version: v2
      webhook:
        service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
        path: /v1/secrets/sync
        timeout: 20s
        caBundle:
          secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
        authorization:
          secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
