# Only bare Pods need this, and it makes Metacontroller keep every Pod in memory.
# docs/install.md shows how to leave it out.
apiVersion: metacontroller.k8s.io/v1alpha1
kind: DecoratorController
metadata:
  name: ophooks-pods
  labels: {app.kubernetes.io/part-of: ophooks}
spec:
  resources:
    - {apiVersion: v1, resource: pods, ignoreStatusChanges: true}
  attachments:
    - apiVersion: v1
      resource: secrets
      updateStrategy:
        method: InPlace
  hooks:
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
