# Kubernetes adds these rules to its roles view, edit and admin. The policy still decides which
# vaults a namespace may use. ClusterOnePasswordItems are left to the cluster's administrators.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ophooks-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [onepassword.com]
    resources: [onepassworditems, onepasswordpushes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ophooks-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [onepassword.com]
    resources: [onepassworditems, onepasswordpushes]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
