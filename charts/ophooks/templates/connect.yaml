{{- if .Values.connect.enabled }}
{{- $values := .Values.connect }}
{{- $objects := .Files.Get "files/connect.yaml" | fromYaml }}
{{- $template := $objects.Deployment.spec.template }}
{{- $_ := set $template.metadata "labels" (merge $template.metadata.labels (.Values.commonLabels | default dict)) }}
{{- $pod := merge $template.spec (include "ophooks.podFields" . | fromYaml) }}
{{- range $container := $pod.containers }}
  {{- with ternary $values.apiImage $values.syncImage (eq $container.name "connect-api") }}
    {{- $_ = set $container "image" . }}
  {{- end }}
  {{- with $values.resources }}{{ $_ = set $container "resources" . }}{{ end }}
{{- end }}
{{- range $volume := $pod.volumes }}
  {{- if eq $volume.name "credentials" }}{{ $_ = set $volume.secret "secretName" $values.credentialsSecret }}{{ end }}
  {{- with $volume.emptyDir }}{{ $_ = set . "sizeLimit" ($values.dataSizeLimit | default .sizeLimit) }}{{ end }}
{{- end }}
{{- range $kind, $object := $objects }}
  {{- if or $.Values.networkPolicy.enabled (ne $kind "NetworkPolicy") }}
    {{- $_ = set $object.metadata "namespace" $.Release.Namespace }}
    {{- include "ophooks.document" (list $ $object) }}
  {{- end }}
{{- end }}
{{- end }}
