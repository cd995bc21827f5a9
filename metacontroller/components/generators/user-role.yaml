# Kubernetes adds this rule to its roles edit and admin. The role view gets none, since a
# generator's spec may hold a value or a private key.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ophooks-generators-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [secretgenerator.mittwald.de]
    resources: [stringsecrets, basicauths, sshkeypairs]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
