# docs/security.md explains each rule.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ophooks-controllers
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [onepassword.com]
    resources: [onepassworditems]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [onepassword.com]
    resources: [clusteronepassworditems, onepasswordpushes]
    verbs: [get, list, watch]
  - apiGroups: [onepassword.com]
    resources: [onepassworditems/status, clusteronepassworditems/status, onepasswordpushes/status]
    verbs: [update]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets, replicasets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ophooks-controllers
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: ophooks-controllers
subjects:
  - kind: ServiceAccount
    name: metacontroller
    namespace: metacontroller
