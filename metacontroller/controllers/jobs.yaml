# These never restart, so they are spared the cost of following Secrets.
apiVersion: metacontroller.k8s.io/v1alpha1
kind: DecoratorController
metadata:
  name: ophooks-jobs
  labels: {app.kubernetes.io/part-of: ophooks}
spec:
  resources:
    - {apiVersion: batch/v1, resource: cronjobs, ignoreStatusChanges: true}
    - {apiVersion: batch/v1, resource: jobs, ignoreStatusChanges: true}
    - {apiVersion: apps/v1, resource: replicasets, ignoreStatusChanges: true}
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
