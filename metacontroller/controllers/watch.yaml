# Calls the watch every two seconds. It needs one cluster-scoped parent, and borrows our ClusterRole.
apiVersion: metacontroller.k8s.io/v1alpha1
kind: DecoratorController
metadata:
  name: ophooks-watch
  labels: {app.kubernetes.io/part-of: ophooks}
spec:
  # Unlike a resync that the hook asks for, this does not back off after an outage.
  resyncPeriodSeconds: 2
  resources:
    - apiVersion: rbac.authorization.k8s.io/v1
      resource: clusterroles
      labelSelector:
        matchLabels:
          ophooks/watch: "true"
  hooks:
    sync:
      version: v2
      webhook:
        service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
        path: /v1/watch/sync
        timeout: 10s
        caBundle:
          secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
        authorization:
          secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
