# A Connect server beside ophooks, which reaches it over TLS.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - server.yaml
  - network-policy.yaml

configMapGenerator:
  - name: ophooks
    namespace: ophooks
    behavior: merge
    literals:
      - OP_CONNECT_HOST=https://onepassword-connect:8443
      - SSL_CERT_FILE=/run/ophooks/ca/ca.crt

patches:
  - target: {kind: Deployment, name: ophooks}
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: ophooks}
      spec:
        template:
          spec:
            containers:
              - name: ophooks
                volumeMounts:
                  - {name: ca, mountPath: /run/ophooks/ca, readOnly: true}
            volumes:
              - name: ca
                secret:
                  secretName: ophooks-connect-tls
                  items: [{key: ca.crt, path: ca.crt}]
