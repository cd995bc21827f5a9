# Your install. Change the three marked lines and policy.yaml, then apply it as docs/install.md shows.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../../metacontroller

images:
  - name: ophooks
    newName: registry.example.com/ophooks # The image that you built.

configMapGenerator:
  - name: ophooks
    namespace: ophooks
    behavior: merge
    literals:
      - OP_CONNECT_HOST=http://onepassword-connect.onepassword:8080 # Your Connect server.
  - name: ophooks-policy
    namespace: ophooks
    behavior: replace
    files:
      - policy.yaml
    options: {disableNameSuffixHash: true}

patches:
  - target: {kind: NetworkPolicy, name: ophooks}
    patch: |
      - op: replace
        path: /spec/ingress/0/from/0/namespaceSelector/matchLabels/kubernetes.io~1metadata.name
        value: metacontroller # The namespace that Metacontroller runs in.
