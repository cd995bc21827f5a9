# Values for Metacontroller's own Helm chart, 4.17.2 or later.
fullnameOverride: metacontroller

commandArgs:
  # The default strategy copies each Secret's data into an annotation, and fails on a large one.
  - --apply-strategy=server-side-apply
  # At the default of 5 requests a second, a few hundred items take minutes.
  - --client-go-qps=500
  - --client-go-burst=1000
  - --workers=10
  # At "info" it logs several lines for each sync. From level 5 up, it logs Secret data.
  - --zap-log-level=error
  - --discovery-interval=20s
  - --cache-flush-interval=30m
  - --health-probe-bind-address=:8081

# It keeps every Secret of the cluster in memory, Helm's release records included.
# `ophooks doctor` computes the limit that a cluster needs.
resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}

# Go then collects garbage before it reaches the limit. A million bytes for each MiB is 95 % of it.
env:
  - name: MEMORY_LIMIT_MIB
    valueFrom:
      resourceFieldRef: {resource: limits.memory, divisor: 1Mi}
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
    drop: [ALL]
