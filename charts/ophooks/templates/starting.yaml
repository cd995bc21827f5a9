{{- /*
Helm creates the controllers together with the pods. A call to a Service with no endpoint fails, and
Metacontroller then puts a Warning on every workload of the cluster. After a 429 it only asks again.

So while no pod serves the hooks over TLS, this one does. At a first install it answers 429. At the
upgrade that brings the port https, it passes each call on to the pods that run. Helm deletes it with
the Jobs, and it goes on serving while it terminates. A Service uses a terminating pod only as long
as no other is ready.

The first lookup leaves it out of `helm template`, where nothing would delete it. Argo CD has sync waves.
*/}}
{{- define "ophooks.isStarting" }}
{{- $isLive := lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "cluster-admin" }}
{{- $isNew := not (lookup "v1" "Service" .Release.Namespace "ophooks") }}
{{- if and $isLive (or $isNew (include "ophooks.earlierPods" .)) }}true{{ end }}
{{- end }}
{{- /* The URL of the pods that run, if they are from before the port https. */}}
{{- define "ophooks.earlierPods" }}
{{- range dig "spec" "ports" list (lookup "v1" "Service" .Release.Namespace "ophooks") }}
{{- if eq (toString .targetPort) "http" }}
{{- printf "%s://ophooks.%s:8080" (.appProtocol | default "http") $.Release.Namespace }}
{{- end }}
{{- end }}
{{- end }}
{{- if include "ophooks.isStarting" . }}
{{- $earlierPods := include "ophooks.earlierPods" . }}
{{- $labels := dict "app.kubernetes.io/name" "ophooks" "app.kubernetes.io/component" "starting" }}
{{- if and $earlierPods .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "ophooks.metadata" (list . "ophooks-starting" dict) }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: ophooks
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- toYaml $labels | nindent 14 }}
      ports:
        - port: 8080
{{- end }}
---
{{- /* Helm waits for a Job, but not for a ReplicaSet. */}}
{{- $command := list "python" "-c" (.Files.Get "files/wait_for_starting.py") .Release.Namespace }}
{{ include "ophooks.hookJob" (list . "ophooks-starting" 2 (dict "name" "wait" "command" $command)) }}
---
apiVersion: apps/v1
kind: ReplicaSet
{{ include "ophooks.metadata" (list . "ophooks-starting" dict) }}
  {{- include "ophooks.hookAnnotations" 1 | nindent 2 }}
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
            - /run/ophooks/tls
            {{- with $earlierPods }}
            - {{ quote . }}
            {{- end }}
          volumeMounts:
            - {name: tls, mountPath: /run/ophooks/tls, readOnly: true}
          ports:
            - name: https
              containerPort: 8080
          readinessProbe:
            tcpSocket: {port: https}
            periodSeconds: 1
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          {{- include "ophooks.containerSecurityContext" . | nindent 10 }}
      volumes:
        - {name: tls, secret: {secretName: {{ include "ophooks.tlsSecret" . | quote }}}}
{{- end }}
