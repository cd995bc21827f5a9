# StringSecret, BasicAuth and SSHKeyPair. The CRDs replace those of mittwald's generator.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - crds.yaml
  - controllers.yaml
  - annotations.yaml
  - user-role.yaml

patches:
  - target: {kind: ClusterRole, name: ophooks}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [secretgenerator.mittwald.de]
          resources: [stringsecrets, basicauths, sshkeypairs]
          verbs: [get, list, patch]
  - target: {kind: ClusterRole, name: ophooks-controllers}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [secretgenerator.mittwald.de]
          resources: [stringsecrets, basicauths, sshkeypairs]
          verbs: [get, list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [secretgenerator.mittwald.de]
          resources: [stringsecrets/status, basicauths/status, sshkeypairs/status]
          verbs: [update]
