# The workloads that restart. All are matched, because a selector cannot see a pod template.
apiVersion: metacontroller.k8s.io/v1alpha1
kind: DecoratorController
metadata:
  name: ophooks-workloads
  labels: {app.kubernetes.io/part-of: ophooks}
spec:
  resources:
    - {apiVersion: apps/v1, resource: deployments, ignoreStatusChanges: true}
    - {apiVersion: apps/v1, resource: statefulsets, ignoreStatusChanges: true}
    - {apiVersion: apps/v1, resource: daemonsets, ignoreStatusChanges: true}
  attachments:
    - apiVersion: v1
      resource: secrets
      updateStrategy:
        method: InPlace
  hooks:
    # Metacontroller calls this one inline, while it handles a change to any Secret.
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
