{{- $name := dict "app.kubernetes.io/name" "ophooks" }}
{{- $onepassword := .Values.onepassword }}
{{- /* Each is mounted at /run/ophooks/NAME. */}}
{{- $volumes := dict "hook-token" (dict "secret" (dict "secretName" (include "ophooks.hookTokenSecret" .))) }}
{{- with .Values.hookToken.existingSecret }}
{{- /* Each line of each mounted key is a valid token, and this Secret may hold other things. */}}
{{- $token := dict "name" . "items" (list (dict "key" "token" "path" "token")) }}
{{- $next := dict "name" . "items" (list (dict "key" "next" "path" "next")) "optional" true }}
{{- $_ := set $volumes "hook-token" (dict "projected" (dict "sources" (list (dict "secret" $token) (dict "secret" $next)))) }}
{{- end }}
{{- if include "ophooks.usesOwnToken" . }}
{{- $_ := set $volumes "onepassword" (dict "secret" (dict "secretName" ($onepassword.existingSecret | default "onepassword-token"))) }}
{{- end }}
{{- $_ := set $volumes "policy" (dict "configMap" (dict "name" "ophooks-policy")) }}
{{- $_ = set $volumes "team-tokens" (dict "secret" (dict "secretName" .Values.teamTokens.existingSecret "optional" true)) }}
{{- $_ = set $volumes "tls" (dict "secret" (dict "secretName" (include "ophooks.tlsSecret" .))) }}
{{- if $onepassword.caCertificate }}
{{- $_ := set $volumes "ca" (dict "configMap" (dict "name" "ophooks-ca")) }}
{{- end }}
{{- with ternary $onepassword.existingCaSecret "ophooks-connect-tls" (empty (include "ophooks.usesOwnConnect" .)) }}
{{- $_ := set $volumes "ca" (dict "secret" (dict "secretName" . "items" (list (dict "key" "ca.crt" "path" "ca.crt")))) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
{{ include "ophooks.metadata" (list . "ophooks" $name) }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: ophooks
  template:
    metadata:
      labels:
        {{- include "ophooks.labels" (list . (merge (dict) $name (.Values.podLabels | default dict))) | nindent 8 }}
      annotations:
        {{- /* A change of the settings restarts the service. */}}
        {{- $checksum := print (include "ophooks.settings" .) ($onepassword.caCertificate | default "") | sha256sum }}
        {{- toYaml (merge (dict "checksum/settings" $checksum) (.Values.podAnnotations | default dict)) | nindent 8 }}
    spec:
      serviceAccountName: ophooks
      terminationGracePeriodSeconds: 30
      {{- include "ophooks.podSecurityContext" . | nindent 6 }}
      {{- include "ophooks.podFields" . | indent 6 }}
      {{- range $field := list "affinity" "topologySpreadConstraints" }}
      {{- with get $.Values $field }}
      {{- toYaml (dict $field .) | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: ophooks
          image: {{ include "ophooks.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- if .Values.ipv6 }}
          args: [serve, --bind, "[::]:8080"]
          {{- end }}
          ports:
            - name: https
              containerPort: 8080
          envFrom:
            - configMapRef:
                name: ophooks
          env:
            - name: HOOK_TOKEN_FILE
              value: /run/ophooks/hook-token
            {{- if include "ophooks.usesOwnToken" . }}
            - name: OP_{{ snakecase $onepassword.source | upper }}_TOKEN_FILE
              value: {{ print "/run/ophooks/onepassword/" $onepassword.existingSecretKey | quote }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          volumeMounts:
            {{- range $volume, $_ := $volumes }}
            - {name: {{ $volume }}, mountPath: /run/ophooks/{{ $volume }}, readOnly: true}
            {{- end }}
            - {name: tmp, mountPath: /tmp}
          startupProbe:
            httpGet: {path: /healthz, port: 8080}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: 8080}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: 8080}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          {{- include "ophooks.containerSecurityContext" . | nindent 10 }}
      volumes:
        {{- range $volume, $source := $volumes }}
        - name: {{ $volume }}
          {{- toYaml $source | nindent 10 }}
        {{- end }}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 8Mi}
---
apiVersion: v1
kind: Service
{{ include "ophooks.metadata" (list . "ophooks" $name) }}
spec:
  selector:
    app.kubernetes.io/name: ophooks
  ports:
    # Metrics.
    - name: http
      port: 8080
      targetPort: 8080
    # Hooks. Only a pod that serves TLS has a port of this name, so an upgrade sends none to others.
    - name: https
      port: 8443
      targetPort: https
      appProtocol: https
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "ophooks.metadata" (list . "ophooks" dict) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: ophooks
    matchExpressions: # Only the Deployment's pods.
      - {key: pod-template-hash, operator: Exists}
