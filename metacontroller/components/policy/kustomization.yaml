# The base always mounts policy.yaml, so an overlay need not list this component.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources: []
