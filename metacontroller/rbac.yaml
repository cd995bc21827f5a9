apiVersion: v1
kind: ServiceAccount
metadata:
  name: ophooks
  namespace: ophooks
---
# Metacontroller creates, updates and deletes the Secrets. docs/security.md explains each rule.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ophooks
  labels:
    ophooks/watch: "true"
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, patch]
  - apiGroups: [onepassword.com]
    resources: [onepassworditems, onepasswordpushes]
    verbs: [get, list, patch]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [get, list, patch]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get, list]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods, namespaces]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ophooks
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: ophooks
subjects:
  - kind: ServiceAccount
    name: ophooks
    namespace: ophooks
---
# Leases keep two replicas from writing to one vault or item at once.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ophooks-leases
  namespace: ophooks
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ophooks-leases
  namespace: ophooks
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: ophooks-leases
subjects:
  - kind: ServiceAccount
    name: ophooks
    namespace: ophooks
