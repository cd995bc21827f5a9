image:
  # Required: the image that `make image IMAGE=...` or the release workflow has pushed.
  repository: ""
  tag: "" # By default the chart's appVersion.
  digest: "" # sha256:...
  pullPolicy: IfNotPresent
imagePullSecrets: [] # [{name: registry}]

onepassword:
  # connect, serviceAccount, or none for an install that only generates secrets.
  source: connect
  # With connect.enabled, leave this as it is. The chart then calls that server over TLS.
  connectHost: http://onepassword-connect:8080
  # Connect's or the service account's token. The chart stores it in the Secret onepassword-token,
  # and Helm keeps it in the release's record. If this is empty, create that Secret yourself.
  token: ""
  # Or name a Secret of yours, in the release's namespace.
  existingSecret: ""
  existingSecretKey: token
  # A private CA for Connect: its PEM text, or a Secret with the key ca.crt.
  caCertificate: ""
  existingCaSecret: ""

# The tokens that rules of the policy name. If every rule names one, no other token is needed.
teamTokens:
  # A Secret of yours with a key for each token. It may be created later, with no restart.
  existingSecret: ophooks-team-tokens

# The variables of docs/settings.md. pollingInterval is POLLING_INTERVAL, and so on.
settings:
  pollingInterval: 600
  watchInterval: null # The default depends on the source.
  # With names here, the service may write in those namespaces only. They must exist.
  watchNamespace: []
  allowWrites: false
  maxReadLag: 10
  autoRestart: false
  restartDelay: 3
  enableAnnotations: false
  allowEmptyValues: false
  trackingLabels: []

hookToken:
  # A Secret of yours with the key `token`, and `next` while you change it. Others are not mounted.
  # If this is empty, a Job makes ophooks-hook-token once.
  existingSecret: ""

# TLS between Metacontroller and the hooks.
tls:
  # A Secret with tls.crt, tls.key and ca.crt, for the DNS name ophooks.NAMESPACE.
  # If this is empty, a Job makes ophooks-tls once.
  existingSecret: ""

# Which namespaces may read which vaults. Whatever no rule allows is denied.
policy:
  # Required, unless onepassword.source is none: [{namespaces: [team-a], vaults: [Team A]}]
  # Or the text of a policy file, as from --set-file policy.rules=policy.yaml
  rules: []
  enabled: false # Has no effect. There is always a policy.

# StringSecret, BasicAuth and SSHKeyPair. The CRDs replace those of mittwald's generator.
generators:
  enabled: false

# The annotations of Stakater's Reloader. Metacontroller then keeps every ConfigMap in memory.
reloader:
  enabled: false

# Argo Rollouts. Their CRD must be installed.
rollouts:
  enabled: false

# Secrets for Pods that no workload owns. Metacontroller then keeps every Pod in memory.
barePods:
  enabled: true

# A Connect server beside ophooks.
connect:
  enabled: false
  # A Secret of yours with the key 1password-credentials.json.
  credentialsSecret: op-credentials
  # These replace the defaults, which are in files/connect.yaml.
  apiImage: ""
  syncImage: ""
  resources: {}
  dataSizeLimit: ""

# Lets Prometheus in, and adds a dashboard for Grafana's sidecar.
monitoring:
  enabled: false
  namespace: monitoring # Where Prometheus runs.
  prometheusOperator: true # A ServiceMonitor and a PrometheusRule.
  labels: {} # Those by which Prometheus selects the two, such as {release: kube-prometheus-stack}.

crds:
  enabled: true # Turn this off only if you apply them yourself.

networkPolicy:
  enabled: true

rbac:
  aggregateRoles: true # Lets the roles view, edit and admin use our namespaced kinds.
  extraRules: [] # For the service.
  extraMetacontrollerRules: []

ipv6: false # Listen on IPv6 too. Needed where a pod's first address is IPv6.
replicas: 2
resources:
  requests: {cpu: 50m, memory: 96Mi}
  limits: {memory: 384Mi}
# Such as HTTPS_PROXY, for a service account. Then put the API server's IP address in NO_PROXY.
extraEnv: []
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        app.kubernetes.io/name: ophooks
affinity: {}
podLabels: {}
podAnnotations: {}
# These four also go on the Job's pod and on Connect's.
nodeSelector: {}
tolerations: []
priorityClassName: ""
commonLabels: {} # For every object.

hookTokenJob:
  podAnnotations: {} # Such as those that keep a mesh's sidecar out.

# A Metacontroller that you run yourself. The chart changes none of its flags.
existingMetacontroller:
  namespace: metacontroller # The NetworkPolicy admits this namespace.
  # Name its ServiceAccount to give it the rights that our controllers need, in place of `*` on `*`.
  serviceAccount: ""

# Metacontroller's own chart, as an instance for our controllers alone. It takes that chart's values.
metacontroller:
  enabled: false
  # `make generate` writes the rest, from the two helm-values.yaml in metacontroller/.
  fullnameOverride: ophooks-metacontroller
  commandArgs:
  - --apply-strategy=server-side-apply
  - --client-go-qps=500
  - --client-go-burst=1000
  - --workers=10
  - --zap-log-level=error
  - --discovery-interval=20s
  - --cache-flush-interval=30m
  - --health-probe-bind-address=:8081
  - --target-label-selector=app.kubernetes.io/part-of=ophooks
  resources:
    requests:
      cpu: 100m
      memory: 256Mi
    limits:
      memory: 1Gi
  env:
  - name: MEMORY_LIMIT_MIB
    valueFrom:
      resourceFieldRef:
        resource: limits.memory
        divisor: 1Mi
  - name: GOMEMLIMIT
    value: $(MEMORY_LIMIT_MIB)000000
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile:
      type: RuntimeDefault
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities:
      drop:
      - ALL
  clusterRole:
    rules:
    - apiGroups:
      - metacontroller.k8s.io
      resources:
      - compositecontrollers
      - decoratorcontrollers
      - controllerrevisions
      verbs:
      - list
      - watch
    - apiGroups:
      - apiextensions.k8s.io
      resources:
      - customresourcedefinitions
      verbs:
      - list
      - watch
    - apiGroups:
      - ''
      resources:
      - events
      verbs:
      - create
      - patch
