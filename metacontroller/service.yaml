apiVersion: apps/v1
kind: Deployment
metadata:
  name: ophooks
  namespace: ophooks
  labels:
    app.kubernetes.io/name: ophooks
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: ophooks
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ophooks
    spec:
      serviceAccountName: ophooks
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: ophooks
      containers:
        - name: ophooks
          # No image is published. Build the Dockerfile and name yours, as the README shows.
          image: ophooks:0.3.0
          ports:
            - name: https # Probes and metrics also answer plain HTTP here.
              containerPort: 8080
          envFrom:
            - configMapRef:
                name: ophooks
          env:
            - name: HOOK_TOKEN_FILE
              value: /run/ophooks/hook-token
            - name: OP_CONNECT_TOKEN_FILE
              value: /run/ophooks/onepassword/token
          volumeMounts:
            - name: hook-token
              mountPath: /run/ophooks/hook-token
              readOnly: true
            - name: onepassword
              mountPath: /run/ophooks/onepassword
              readOnly: true
            - name: policy
              mountPath: /run/ophooks/policy
              readOnly: true
            - name: team-tokens
              mountPath: /run/ophooks/team-tokens
              readOnly: true
            - name: tls
              mountPath: /run/ophooks/tls
              readOnly: true
            - name: tmp
              mountPath: /tmp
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
            # Keep serving until the Service has stopped sending new connections here.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: 50m, memory: 96Mi}
            limits: {memory: 384Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      volumes:
        - name: hook-token
          secret:
            secretName: ophooks-hook-token
        - name: onepassword
          secret:
            secretName: onepassword-token
        - name: policy
          configMap:
            name: ophooks-policy
        # A key for each token that the policy names. It may be created later, with no restart.
        - name: team-tokens
          secret:
            secretName: ophooks-team-tokens
            optional: true
        - name: tls
          secret:
            secretName: ophooks-tls
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 8Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: ophooks
  namespace: ophooks
  labels:
    app.kubernetes.io/name: ophooks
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
metadata:
  name: ophooks
  namespace: ophooks
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: ophooks
    matchExpressions: # Only the Deployment's pods.
      - {key: pod-template-hash, operator: Exists}
