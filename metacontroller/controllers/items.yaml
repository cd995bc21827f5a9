apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata:
  name: ophooks-items
  labels: {app.kubernetes.io/part-of: ophooks}
spec:
  generateSelector: true
  parentResource:
    apiVersion: onepassword.com/v1
    resource: onepassworditems
    ignoreStatusChanges: true
  childResources:
    - apiVersion: v1
      resource: secrets
      updateStrategy:
        method: InPlace
  # There is no finalize hook, so nothing waits for the service when it is deleted.
  hooks:
    sync:
      version: v2
      webhook:
        service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
        path: /v1/items/sync
        timeout: 20s
        caBundle:
          secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
        authorization:
          secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
