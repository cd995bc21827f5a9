{{/*
Names and selectors are fixed, and are those of the kustomize install. A cluster has one ophooks,
and a release can so take over from that install.
*/}}

{{/* The labels of every object, as YAML. Takes (list $ LABELS), which win over the others. */}}
{{- define "ophooks.labels" -}}
{{- $root := first . -}}
{{- $ours := dict "app.kubernetes.io/part-of" "ophooks" "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- toYaml (mergeOverwrite (deepCopy ($root.Values.commonLabels | default dict)) $ours (last .)) -}}
{{- end -}}

{{/* An object's metadata in the release's namespace. Takes (list $ NAME LABELS). */}}
{{- define "ophooks.metadata" -}}
metadata:
  name: {{ index . 1 }}
  namespace: {{ (first .).Release.Namespace | quote }}
  labels:
    {{- include "ophooks.labels" . | nindent 4 }}
{{- end -}}

{{/* The same, for an object with no namespace. */}}
{{- define "ophooks.clusterMetadata" -}}
metadata:
  name: {{ index . 1 }}
  labels:
    {{- include "ophooks.labels" . | nindent 4 }}
{{- end -}}

{{/* An object from files/, as a document with our labels. Takes (list $ OBJECT). */}}
{{- define "ophooks.document" -}}
{{- $metadata := (last .).metadata -}}
{{- $_ := set $metadata "labels" (include "ophooks.labels" (list (first .) ($metadata.labels | default dict)) | fromYaml) }}
---
{{ toYaml (last .) }}
{{- end -}}

{{/* One list of files/base.yaml and of each enabled component, as JSON. Takes (list $ KEY). */}}
{{- define "ophooks.collect" -}}
{{- $root := first . -}}
{{- $found := list -}}
{{- range $name := list "base" "generators" "reloader" "rollouts" -}}
  {{- if or (eq $name "base") (get $root.Values $name).enabled -}}
    {{- $found = concat $found (get ($root.Files.Get (printf "files/%s.yaml" $name) | fromYaml) (last $)) -}}
  {{- end -}}
{{- end -}}
{{- toJson $found -}}
{{- end -}}

{{- define "ophooks.image" -}}
{{- $image := .Values.image -}}
{{- required "Set image.repository to the image that you have pushed with: make image IMAGE=..." $image.repository -}}
:{{ $image.tag | default .Chart.AppVersion }}{{ with $image.digest }}@{{ . }}{{ end }}
{{- end -}}

{{- define "ophooks.hookTokenSecret" -}}
{{- .Values.hookToken.existingSecret | default "ophooks-hook-token" -}}
{{- end -}}

{{- define "ophooks.tlsSecret" -}}
{{- .Values.tls.existingSecret | default "ophooks-tls" -}}
{{- end -}}

{{/* The text of the policy file. */}}
{{- define "ophooks.policy" -}}
{{- $rules := .Values.policy.rules | default list -}}
{{- ternary $rules (toYaml (dict "rules" $rules)) (kindIs "string" $rules) -}}
{{- end -}}

{{/* The rules in all YAML documents of the policy file, as JSON. */}}
{{- define "ophooks.policyRules" -}}
{{- $rules := list -}}
{{- range regexSplit `(?m)^\x{FEFF}?---` (include "ophooks.policy" .) -1 -}}
  {{- range (fromYaml .).rules }}{{ $rules = append $rules . }}{{ end -}}
{{- end -}}
{{- toJson $rules -}}
{{- end -}}

{{/* Not empty if a rule of the policy reads with the install's own token. */}}
{{- define "ophooks.usesOwnToken" -}}
{{- if ne .Values.onepassword.source "none" -}}
  {{- range include "ophooks.policyRules" . | fromJsonArray -}}
    {{- if not (and (kindIs "map" .) (hasKey . "token")) }}true{{ end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* Not empty if the service is to call the Connect server that this chart runs. */}}
{{- define "ophooks.usesOwnConnect" -}}
{{- $ours := printf `^https?://onepassword-connect(\.%s(\.svc[^:/]*)?)?:(8080|8443)/?$` .Release.Namespace -}}
{{- if and .Values.connect.enabled (regexMatch $ours .Values.onepassword.connectHost) }}true{{ end -}}
{{- end -}}

{{/* The annotations of a hook that runs before an install or upgrade. Takes its weight. */}}
{{- define "ophooks.hookAnnotations" -}}
annotations:
  helm.sh/hook: pre-install,pre-upgrade
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}

{{/* A Job that is such a hook. Takes (list $ NAME WEIGHT CONTAINER). */}}
{{- define "ophooks.hookJob" -}}
{{- $root := first . -}}
{{- $name := index . 1 -}}
apiVersion: batch/v1
kind: Job
{{ include "ophooks.metadata" (list $root $name dict) }}
  {{- include "ophooks.hookAnnotations" (index . 2) | nindent 2 }}
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        {{- include "ophooks.labels" (list $root (dict "app.kubernetes.io/name" $name)) | nindent 8 }}
      {{- with $root.Values.hookTokenJob.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: ophooks-hook-token
      restartPolicy: Never
      {{- include "ophooks.podSecurityContext" $root | nindent 6 }}
      {{- include "ophooks.podFields" $root | indent 6 }}
      containers:
        - image: {{ include "ophooks.image" $root | quote }}
          imagePullPolicy: {{ $root.Values.image.pullPolicy }}
          {{- toYaml (last .) | nindent 10 }}
          resources:
            {{- toYaml $root.Values.resources | nindent 12 }}
          {{- include "ophooks.containerSecurityContext" $root | nindent 10 }}
{{- end -}}

{{/* The fields that every pod of the chart takes from the values, as YAML. */}}
{{- define "ophooks.podFields" -}}
{{- range $name := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
{{- with get $.Values $name }}
{{ toYaml (dict $name .) }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "ophooks.podSecurityContext" -}}
securityContext:
  runAsNonRoot: true
  {{- /* OpenShift chooses the IDs, and refuses a pod that names others. */}}
  {{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
  runAsUser: 65532
  runAsGroup: 65532
  {{- end }}
  seccompProfile:
    type: RuntimeDefault
{{- end -}}

{{- define "ophooks.containerSecurityContext" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end -}}

{{/* The rest of a binding. Takes (list KIND ROLE SERVICE_ACCOUNT NAMESPACE). */}}
{{- define "ophooks.binding" -}}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 0 }}
  name: {{ index . 1 }}
subjects:
  - kind: ServiceAccount
    name: {{ index . 2 | quote }}
    namespace: {{ index . 3 | quote }}
{{- end -}}

{{/* Metacontroller's namespace, serviceAccount and, if it is the dependency, podLabels, as JSON. */}}
{{- define "ophooks.metacontroller" -}}
{{- if not .Values.metacontroller.enabled -}}
  {{- toJson .Values.existingMetacontroller -}}
{{- else if not .Subcharts.metacontroller -}}
  {{- /* Argo CD downloads the dependencies when an error has Helm's words for a missing one. */ -}}
  {{- fail (print
    "metacontroller.enabled needs Metacontroller's chart, which is found in Chart.yaml, but missing in charts/ directory. "
    "Run: helm dependency update charts/ophooks. With Flux, give the GitRepository `ignore: /charts/ophooks/charts/`."
  ) -}}
{{- else -}}
  {{- $chart := .Subcharts.metacontroller -}}
  {{- dict
    "namespace" (include "metacontroller.namespace" $chart)
    "serviceAccount" (include "metacontroller.serviceAccountName" $chart)
    "podLabels" (include "metacontroller.selectorLabels" $chart | fromYaml)
    | toJson -}}
{{- end -}}
{{- end -}}

{{/* The data of the ConfigMap ophooks, as YAML. */}}
{{- define "ophooks.settings" -}}
{{- $usesOwnConnect := include "ophooks.usesOwnConnect" . }}
{{- if $usesOwnConnect }}
OP_CONNECT_HOST: https://onepassword-connect:8443
{{- else if ne .Values.onepassword.source "none" }}
OP_CONNECT_HOST: {{ .Values.onepassword.connectHost | quote }}
{{- end }}
{{- if or $usesOwnConnect .Values.onepassword.caCertificate .Values.onepassword.existingCaSecret }}
SSL_CERT_FILE: /run/ophooks/ca/ca.crt
{{- end }}
POLICY_FILE: /run/ophooks/policy/policy.yaml
{{- if ne .Values.onepassword.source "none" }}
TEAM_TOKENS_DIR: /run/ophooks/team-tokens
{{- end }}
TLS_CERT_FILE: /run/ophooks/tls/tls.crt
TLS_KEY_FILE: /run/ophooks/tls/tls.key
{{- range $name, $value := .Values.settings }}
{{- if kindIs "slice" $value }}
{{ snakecase $name | upper }}: {{ join "," $value | quote }}
{{- else if not (kindIs "invalid" $value) }}
{{ snakecase $name | upper }}: {{ toJson $value | quote }}
{{- end }}
{{- end }}
{{- end -}}
