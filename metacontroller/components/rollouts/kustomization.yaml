# Secrets and restarts for Argo Rollouts.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - controller.yaml

# Rollouts take the routes of the other workloads. The component reloader changes those, and cannot
# patch this controller when it is listed first.
replacements:
  - source: {name: ophooks-workloads, fieldPath: spec.hooks.customize.webhook.path}
    targets:
      - {select: {name: ophooks-rollouts}, fieldPaths: [spec.hooks.customize.webhook.path]}
  - source: {name: ophooks-workloads, fieldPath: spec.hooks.sync.webhook.path}
    targets:
      - {select: {name: ophooks-rollouts}, fieldPaths: [spec.hooks.sync.webhook.path]}

patches:
  - target: {kind: ClusterRole, name: ophooks}
    patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: [argoproj.io], resources: [rollouts], verbs: [get, list, patch]}
  - target: {kind: ClusterRole, name: ophooks-controllers}
    patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list, watch]}
