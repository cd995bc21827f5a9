# Made from metacontroller/ by `make generate`. Do not edit.
Deployment:
  apiVersion: apps/v1
  kind: Deployment
  metadata:
    name: onepassword-connect
    namespace: ophooks
    labels: {app.kubernetes.io/name: onepassword-connect}
  spec:
    replicas: 1
    selector:
      matchLabels: {app.kubernetes.io/name: onepassword-connect}
    template:
      metadata:
        labels: {app.kubernetes.io/name: onepassword-connect}
      spec:
        automountServiceAccountToken: false
        securityContext:
          runAsNonRoot: true
          runAsUser: 999
          runAsGroup: 999
          fsGroup: 999
          seccompProfile: {type: RuntimeDefault}
        containers:
        - name: connect-api
          image: docker.io/1password/connect-api:1.8.2
          ports:
          - {name: https, containerPort: 8443}
          env:
          - {name: OP_SESSION, value: /home/opuser/.op/1password-credentials.json}
          - {name: OP_HTTPS_PORT, value: '8443'}
          - {name: OP_TLS_CERT_FILE, value: /home/opuser/.op/certs/tls.crt}
          - {name: OP_TLS_KEY_FILE, value: /home/opuser/.op/certs/tls.key}
          - {name: OP_BUS_PORT, value: '11220'}
          - {name: OP_BUS_PEERS, value: 'localhost:11221'}
          volumeMounts:
          - {name: data, mountPath: /home/opuser/.op/data}
          - {name: credentials, mountPath: /home/opuser/.op/1password-credentials.json, subPath: 1password-credentials.json,
            readOnly: true}
          - {name: tls, mountPath: /home/opuser/.op/certs, readOnly: true}
          startupProbe:
            httpGet: {path: /heartbeat, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /health, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /heartbeat, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
        - name: connect-sync
          image: docker.io/1password/connect-sync:1.8.2
          ports:
          - {name: sync, containerPort: 8081}
          env:
          - {name: OP_SESSION, value: /home/opuser/.op/1password-credentials.json}
          - {name: OP_HTTP_PORT, value: '8081'}
          - {name: OP_BUS_PORT, value: '11221'}
          - {name: OP_BUS_PEERS, value: 'localhost:11220'}
          volumeMounts:
          - {name: data, mountPath: /home/opuser/.op/data}
          - {name: credentials, mountPath: /home/opuser/.op/1password-credentials.json, subPath: 1password-credentials.json,
            readOnly: true}
          startupProbe:
            httpGet: {path: /heartbeat, port: sync}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /health, port: sync}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /heartbeat, port: sync}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
        volumes:
        - name: data
          emptyDir: {sizeLimit: 2Gi}
        - name: credentials
          secret:
            secretName: op-credentials
            items:
            - {key: 1password-credentials.json, path: 1password-credentials.json}
        - name: tls
          secret: {secretName: ophooks-connect-tls}
Service:
  apiVersion: v1
  kind: Service
  metadata:
    name: onepassword-connect
    namespace: ophooks
    labels: {app.kubernetes.io/name: onepassword-connect}
  spec:
    type: ClusterIP
    selector: {app.kubernetes.io/name: onepassword-connect}
    ports:
    - {name: https, port: 8443, targetPort: https}
NetworkPolicy:
  apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata: {name: onepassword-connect, namespace: ophooks}
  spec:
    podSelector:
      matchLabels: {app.kubernetes.io/name: onepassword-connect}
    policyTypes: [Ingress]
    ingress:
    - from:
      - podSelector:
          matchLabels: {app.kubernetes.io/name: ophooks}
      ports:
      - {port: 8443}
