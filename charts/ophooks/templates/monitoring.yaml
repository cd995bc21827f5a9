{{- if .Values.monitoring.enabled }}
apiVersion: v1
kind: ConfigMap
{{ include "ophooks.metadata" (list . "ophooks-dashboard" (dict "grafana_dashboard" "1")) }}
data:
  ophooks.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- if .Values.monitoring.prometheusOperator }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "ophooks.metadata" (list . "ophooks" .Values.monitoring.labels) }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ophooks
  endpoints:
    - port: {{ ternary "http" "https" (empty .Values.tls.existingSecret) }}
      path: /metrics
      interval: 30s
      honorLabels: true
      {{- with .Values.tls.existingSecret }}
      scheme: https
      tlsConfig:
        serverName: ophooks.{{ $.Release.Namespace }}
        ca:
          secret: {name: {{ quote . }}, key: ca.crt}
      {{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "ophooks.metadata" (list . "ophooks" .Values.monitoring.labels) }}
spec:
  {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- end }}
