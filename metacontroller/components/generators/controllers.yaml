apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata:
  name: ophooks-stringsecrets
  labels: {app.kubernetes.io/part-of: ophooks}
spec:
  generateSelector: true
  parentResource:
    apiVersion: secretgenerator.mittwald.de/v1alpha1
    resource: stringsecrets
    ignoreStatusChanges: true
  childResources:
    - apiVersion: v1
      resource: secrets
      updateStrategy:
        method: InPlace
  hooks:
    sync:
      version: v2
      webhook:
        service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
        path: /v1/stringsecrets/sync
        timeout: 20s
        caBundle:
          secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
        authorization:
          secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
---
apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata:
  name: ophooks-basicauths
  labels: {app.kubernetes.io/part-of: ophooks}
spec:
  generateSelector: true
  parentResource:
    apiVersion: secretgenerator.mittwald.de/v1alpha1
    resource: basicauths
    ignoreStatusChanges: true
  childResources:
    - apiVersion: v1
      resource: secrets
      updateStrategy:
        method: InPlace
  hooks:
    sync:
      version: v2
      webhook:
        service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
        path: /v1/basicauths/sync
        timeout: 20s
        caBundle:
          secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
        authorization:
          secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
---
apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata:
  name: ophooks-sshkeypairs
  labels: {app.kubernetes.io/part-of: ophooks}
spec:
  generateSelector: true
  parentResource:
    apiVersion: secretgenerator.mittwald.de/v1alpha1
    resource: sshkeypairs
    ignoreStatusChanges: true
  childResources:
    - apiVersion: v1
      resource: secrets
      updateStrategy:
        method: InPlace
  hooks:
    sync:
      version: v2
      webhook:
        service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
        path: /v1/sshkeypairs/sync
        # The largest RSA key can take most of a minute.
        timeout: 90s
        caBundle:
          secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
        authorization:
          secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
