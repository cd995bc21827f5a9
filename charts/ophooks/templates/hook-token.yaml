{{- /*
A Job makes the hook token and the certificates before the rest is applied, because Metacontroller
reads them when a controller starts. The Secrets are no part of the release, so nothing that Helm
does removes them. The Job's rights go when it has succeeded. Argo CD runs these as PreSync hooks.
*/}}
{{- $metadata := include "ophooks.metadata" (list . "ophooks-hook-token" dict) }}
{{- $names := list }}
{{- if not .Values.hookToken.existingSecret }}{{ $names = append $names "ophooks-hook-token" }}{{ end }}
{{- if not .Values.tls.existingSecret }}{{ $names = append $names "ophooks-tls" }}{{ end }}
{{- if .Values.connect.enabled }}{{ $names = append $names "ophooks-connect-tls" }}{{ end }}
{{- $isStarting := include "ophooks.isStarting" . }}
{{- if or $names $isStarting }}
apiVersion: v1
kind: ServiceAccount
{{ $metadata }}
  {{- include "ophooks.hookAnnotations" -2 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ $metadata }}
  {{- include "ophooks.hookAnnotations" -2 | nindent 2 }}
rules:
  {{- with $names }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: {{ toJson . }}
    verbs: [get]
  {{- end }}
  {{- if $isStarting }}
  - apiGroups: [apps]
    resources: [replicasets]
    resourceNames: [ophooks-starting]
    verbs: [get]
  - apiGroups: [""]
    resources: [services]
    resourceNames: [ophooks]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ $metadata }}
  {{- include "ophooks.hookAnnotations" -1 | nindent 2 }}
{{ include "ophooks.binding" (list "Role" "ophooks-hook-token" "ophooks-hook-token" .Release.Namespace) }}
{{- end }}
{{- with $names }}
---
{{- $args := concat (list "create-secrets" "--namespace" $.Release.Namespace) . }}
{{ include "ophooks.hookJob" (list $ "ophooks-hook-token" 0 (dict "name" "create-secrets" "args" $args)) }}
{{- end }}
