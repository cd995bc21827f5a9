{{- $onepassword := .Values.onepassword }}
{{- if and $onepassword.token $onepassword.existingSecret }}
{{- fail "Set onepassword.token or onepassword.existingSecret, not both." }}
{{- end }}
{{- if and $onepassword.caCertificate $onepassword.existingCaSecret }}
{{- fail "Set onepassword.caCertificate or onepassword.existingCaSecret, not both." }}
{{- end }}
{{- if and (ne $onepassword.source "connect") (or .Values.connect.enabled $onepassword.caCertificate $onepassword.existingCaSecret) }}
{{- fail "connect.enabled and a private CA are for Connect. Set onepassword.source to connect, or leave them out." }}
{{- end }}
{{- $policy := include "ophooks.policy" . }}
{{- $rules := include "ophooks.policyRules" . | fromJsonArray }}
{{- range $rules }}
{{- if and (eq $onepassword.source "none") (kindIs "map" .) (hasKey . "token") }}
{{- fail "A rule names a token, and onepassword.source is none. Leave source out: if every rule names a token, the install needs none of its own." }}
{{- end }}
{{- end }}
{{- if and (ne $onepassword.source "none") (not $rules) }}
{{- fail (print
  "policy.rules has no rules, so no namespace could read a vault. For a new install, add: "
  `--set-json 'policy.rules=[{"namespaces":["NAMESPACE"],"vaults":["VAULT"]}]'. `
  "To allow what a cluster already reads, run `ophooks doctor --output policy > policy.yaml`, and add: "
  "--set-file policy.rules=policy.yaml. See docs/security.md."
) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
{{ include "ophooks.metadata" (list . "ophooks" dict) }}
data:
  {{- include "ophooks.settings" . | trim | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
{{ include "ophooks.metadata" (list . "ophooks-policy" dict) }}
data:
  {{- toYaml (dict "policy.yaml" $policy) | nindent 2 }}
{{- with $onepassword.caCertificate }}
---
apiVersion: v1
kind: ConfigMap
{{ include "ophooks.metadata" (list $ "ophooks-ca" dict) }}
data:
  ca.crt: {{ toJson . }}
{{- end }}
{{- with $onepassword.token }}
---
apiVersion: v1
kind: Secret
{{ include "ophooks.metadata" (list $ "onepassword-token" dict) }}
  annotations:
    # An upgrade that does not repeat the token keeps it too.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
data:
  {{ $onepassword.existingSecretKey | quote }}: {{ b64enc . | quote }}
{{- end }}
