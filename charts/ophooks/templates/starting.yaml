{{- /*
Helm creates the controllers together with the pods. A call to a Service with no endpoint fails, and
Metacontroller then puts a Warning on every workload of the cluster. After a 429 it only asks again.

So at a first install this pod answers 429. Helm deletes it with the hook token's Job, and it goes on
serving while it terminates. A Service uses a terminating pod only as long as no other is ready.

The first lookup leaves it out of `helm template`, where nothing would delete it. Argo CD has sync waves.
*/}}
{{- $isLive := lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "cluster-admin" }}
{{- if and $isLive (not (lookup "v1" "Service" .Release.Namespace "ophooks")) (not .Values.hookToken.existingSecret) }}
{{- $labels := dict "app.kubernetes.io/name" "ophooks" "app.kubernetes.io/component" "starting" }}
apiVersion: apps/v1
kind: ReplicaSet
{{ include "ophooks.metadata" (list . "ophooks-starting" dict) }}
  annotations:
    helm.sh/hook: pre-install
    helm.sh/hook-weight: "-3"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  selector:
    matchLabels:
      {{- toYaml $labels | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "ophooks.labels" (list . (merge (dict) $labels (.Values.podLabels | default dict))) | nindent 8 }}
      {{- with .Values.hookTokenJob.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 120
      {{- include "ophooks.podSecurityContext" . | nindent 6 }}
      {{- include "ophooks.podFields" . | indent 6 }}
      containers:
        - name: starting
          image: {{ include "ophooks.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [python, -c, {{ .Files.Get "files/starting.py" | toJson }}]
          args:
            - {{ ternary "::" "0.0.0.0" (not (empty .Values.ipv6)) | quote }}
            - "8080"
            {{- if .Values.tls.existingSecret }}
            - /run/ophooks/tls/tls.crt
            - /run/ophooks/tls/tls.key
          volumeMounts:
            - {name: tls, mountPath: /run/ophooks/tls, readOnly: true}
            {{- end }}
          ports:
            - name: http
              containerPort: 8080
          readinessProbe:
            tcpSocket: {port: http}
            initialDelaySeconds: 1
            periodSeconds: 1
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          {{- include "ophooks.containerSecurityContext" . | nindent 10 }}
      {{- with .Values.tls.existingSecret }}
      volumes:
        - {name: tls, secret: {secretName: {{ quote . }}}}
      {{- end }}
{{- end }}
