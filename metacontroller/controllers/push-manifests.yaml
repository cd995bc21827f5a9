# A controller of its own, so that nothing else depends on this kind's CRD. It has no children.
apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata:
  name: ophooks-push-manifests
  labels: {app.kubernetes.io/part-of: ophooks}
spec:
  generateSelector: true
  parentResource:
    apiVersion: onepassword.com/v1
    resource: onepasswordpushes
    ignoreStatusChanges: true
  hooks:
    # Metacontroller calls this one inline, while it handles a change to any Secret.
    customize:
      version: v2
      webhook:
        service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
        path: /v1/push-manifests/customize
        timeout: 5s
        caBundle:
          secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
        authorization:
          secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
    sync:
      version: v2
      webhook:
        service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
        path: /v1/push-manifests/sync
        timeout: 20s
        caBundle:
          secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
        authorization:
          secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
