# A repository before the move. The test fills in CONNECT_HOST.
apiVersion: external-secrets.io/v1
kind: ClusterSecretStore
metadata:
  name: onepassword
spec:
  provider:
    onepassword:
      connectHost: CONNECT_HOST
      vaults: {shop: 1}
      auth:
        secretRef:
          connectTokenSecretRef: {name: connect, namespace: external-secrets, key: token}
---
# With no template, ESO copies these labels to the Secret. kustomize would set the namespace.
apiVersion: external-secrets.io/v1
kind: ExternalSecret
metadata:
  name: payments
  labels: {app.kubernetes.io/instance: shop, team: shop}
spec:
  secretStoreRef: {kind: ClusterSecretStore, name: onepassword}
  target: {deletionPolicy: Delete}
  dataFrom:
    - extract: {key: Payments}
---
apiVersion: external-secrets.io/v1
kind: ExternalSecret
metadata: {name: database, namespace: shop}
spec:
  secretStoreRef: {kind: ClusterSecretStore, name: onepassword}
  target:
    name: database-env
    template:
      metadata:
        annotations: {reloader.stakater.com/match: "true"}
      data:
        URL: "postgres://{{ .pg_username }}:{{ .pg_password }}@db"
        KEY: "{{ .API_Key }}"
  dataFrom:
    - extract: {key: Payments}
    - extract: {key: Postgres}
      rewrite:
        - regexp: {source: "(.*)", target: "pg_$1"}
---
apiVersion: generators.external-secrets.io/v1alpha1
kind: Password
metadata: {name: session, namespace: shop}
spec: {length: 24, symbols: 0, allowRepeat: true, noUpper: false}
---
apiVersion: external-secrets.io/v1
kind: ExternalSecret
metadata: {name: session, namespace: shop}
spec:
  target: {immutable: true}
  dataFrom:
    - sourceRef:
        generatorRef: {apiVersion: generators.external-secrets.io/v1alpha1, kind: Password, name: session}
---
apiVersion: external-secrets.io/v1
kind: ExternalSecret
metadata: {name: orphan, namespace: shop}
spec:
  secretStoreRef: {kind: ClusterSecretStore, name: onepassword}
  target: {creationPolicy: Orphan}
  data:
    - secretKey: user
      remoteRef: {key: Postgres, property: username}
---
apiVersion: external-secrets.io/v1
kind: ExternalSecret
metadata: {name: sso, namespace: shop}
spec:
  secretStoreRef: {kind: ClusterSecretStore, name: onepassword}
  target: {name: argocd-secret, creationPolicy: Merge}
  data:
    - secretKey: clientSecret
      remoteRef: {key: Postgres, property: password}
---
apiVersion: external-secrets.io/v1
kind: ClusterExternalSecret
metadata:
  name: shared
spec:
  namespaces: [shop, default]
  externalSecretSpec:
    secretStoreRef: {kind: ClusterSecretStore, name: onepassword}
    data:
      - secretKey: user
        remoteRef: {key: Postgres, property: username}
