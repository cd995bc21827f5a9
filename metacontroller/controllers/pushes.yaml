# Copies Secrets to 1Password. It writes nothing there unless ALLOW_WRITES is true.
apiVersion: metacontroller.k8s.io/v1alpha1
kind: DecoratorController
metadata:
  name: ophooks-pushes
  labels: {app.kubernetes.io/part-of: ophooks}
spec:
  resources:
    - apiVersion: v1
      resource: secrets
      annotationSelector:
        matchExpressions:
          - {key: ophooks/push-to, operator: Exists}
  hooks:
    sync:
      version: v2
      webhook:
        service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
        path: /v1/pushes/sync
        timeout: 20s
        caBundle:
          secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
        authorization:
          secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
