# A controller of its own, so that nothing else depends on this kind's CRD.
apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata:
  name: ophooks-cluster-items
  labels: {app.kubernetes.io/part-of: ophooks}
spec:
  generateSelector: true
  parentResource:
    apiVersion: onepassword.com/v1
    resource: clusteronepassworditems
    ignoreStatusChanges: true
  childResources:
    - apiVersion: onepassword.com/v1
      resource: onepassworditems
      updateStrategy:
        method: InPlace
  hooks:
    # Metacontroller calls this one inline, while it handles a change to any Namespace.
    customize:
      version: v2
      webhook:
        service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
        path: /v1/cluster-items/customize
        timeout: 5s
        caBundle:
          secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
        authorization:
          secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
    sync:
      version: v2
      webhook:
        service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
        path: /v1/cluster-items/sync
        timeout: 20s
        caBundle:
          secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
        authorization:
          secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
