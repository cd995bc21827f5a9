# Serves the annotations of Stakater's Reloader. Metacontroller then keeps every ConfigMap in memory.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - target: {kind: DecoratorController, name: ophooks-(workloads|rollouts)}
    patch: |
      - {op: replace, path: /spec/hooks/customize/webhook/path, value: /v1/reloader/customize}
  # Jobs and CronJobs only get a Warning that their annotations do nothing.
  - target: {kind: DecoratorController, name: ophooks-(workloads|rollouts|jobs)}
    patch: |
      - {op: replace, path: /spec/hooks/sync/webhook/path, value: /v1/reloader/sync}
  - target: {kind: ClusterRole, name: ophooks}
    patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: [""], resources: [configmaps], verbs: [get]}
  - target: {kind: ClusterRole, name: ophooks-controllers}
    patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
