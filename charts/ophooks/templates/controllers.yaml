{{- $namespace := .Release.Namespace }}
{{- range $controller := include "ophooks.collect" (list . "controllers") | fromJsonArray }}
  {{- $name := $controller.metadata.name }}
  {{- range $hook := $controller.spec.hooks }}
    {{- $webhook := $hook.webhook }}
    {{- $_ := set $webhook.service "namespace" $namespace }}
    {{- $_ = set $webhook.authorization.secretRef "namespace" $namespace }}
    {{- $_ = set $webhook.authorization.secretRef "name" (include "ophooks.hookTokenSecret" $) }}
    {{- $_ = set $webhook.caBundle.secretRef "namespace" $namespace }}
    {{- $_ = set $webhook.caBundle.secretRef "name" (include "ophooks.tlsSecret" $) }}
    {{- if and $.Values.reloader.enabled (ne $name "ophooks-pods") }}
      {{- $_ = set $webhook "path" (replace "/v1/workloads/" "/v1/reloader/" $webhook.path) }}
    {{- end }}
  {{- end }}
  {{- if or $.Values.barePods.enabled (ne $name "ophooks-pods") }}
    {{- /* In Argo CD, the controllers then come once the hooks answer. */}}
    {{- $_ := set $controller.metadata "annotations" (dict "argocd.argoproj.io/sync-wave" "1") }}
    {{- include "ophooks.document" (list $ $controller) }}
  {{- end }}
{{- end }}
