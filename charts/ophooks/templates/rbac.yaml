{{- $namespace := .Release.Namespace }}
{{- $everywhere := concat (include "ophooks.collect" (list . "serviceRules") | fromJsonArray) (.Values.rbac.extraRules | default list) }}
{{- $writes := list }}
{{- if .Values.settings.watchNamespace }}
  {{- /* The reads stay cluster-wide, because the watch lists the Secrets in one call. */}}
  {{- $reads := list }}
  {{- range $rule := $everywhere }}
    {{- $writing := without $rule.verbs "get" "list" "watch" }}
    {{- $reading := $rule.verbs }}
    {{- range $writing }}{{ $reading = without $reading . }}{{ end }}
    {{- with $writing }}{{ $writes = append $writes (set (deepCopy $rule) "verbs" .) }}{{ end }}
    {{- with $reading }}{{ $reads = append $reads (set (deepCopy $rule) "verbs" .) }}{{ end }}
  {{- end }}
  {{- $everywhere = $reads }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
{{ include "ophooks.metadata" (list . "ophooks" dict) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "ophooks.clusterMetadata" (list . "ophooks" (dict "ophooks/watch" "true")) }}
rules:
  {{- toYaml $everywhere | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "ophooks.clusterMetadata" (list . "ophooks" dict) }}
{{ include "ophooks.binding" (list "ClusterRole" "ophooks" "ophooks" $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "ophooks.metadata" (list . "ophooks-leases" dict) }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "ophooks.metadata" (list . "ophooks-leases" dict) }}
{{ include "ophooks.binding" (list "Role" "ophooks-leases" "ophooks" $namespace) }}
{{- with $writes }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "ophooks.clusterMetadata" (list $ "ophooks-writes" dict) }}
rules:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- range .Values.settings.watchNamespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "ophooks.clusterMetadata" (list $ "ophooks-writes" dict) }}
  namespace: {{ quote . }}
{{ include "ophooks.binding" (list "ClusterRole" "ophooks-writes" "ophooks" $namespace) }}
{{- end }}
{{- if .Values.rbac.aggregateRoles }}
{{- range include "ophooks.collect" (list . "userRoles") | fromJsonArray }}
{{- include "ophooks.document" (list $ .) }}
{{- end }}
{{- end }}
