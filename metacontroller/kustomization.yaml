apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - namespace.yaml
  - crd.yaml
  - cluster-item-crd.yaml
  - push-crd.yaml
  - rbac.yaml
  - user-roles.yaml
  - service.yaml
  - network-policy.yaml
  - controllers/items.yaml
  - controllers/cluster-items.yaml
  - controllers/secrets.yaml
  - controllers/merges.yaml
  - controllers/pushes.yaml
  - controllers/push-manifests.yaml
  - controllers/workloads.yaml
  - controllers/jobs.yaml
  - controllers/pods.yaml
  - controllers/watch.yaml

configurations:
  - namespace-references.yaml

labels:
  - includeTemplates: true
    pairs:
      app.kubernetes.io/version: 0.3.0

# Any setting of docs/settings.md can go here. A change restarts the service.
configMapGenerator:
  - name: ophooks
    namespace: ophooks
    literals:
      - OP_CONNECT_HOST=http://onepassword-connect:8080
      - POLICY_FILE=/run/ophooks/policy/policy.yaml
      - TEAM_TOKENS_DIR=/run/ophooks/team-tokens
      - TLS_CERT_FILE=/run/ophooks/tls/tls.crt
      - TLS_KEY_FILE=/run/ophooks/tls/tls.key
  # This has no rules, so it denies every vault. Replace it as examples/install does.
  - name: ophooks-policy
    namespace: ophooks
    files:
      - components/policy/policy.yaml
    # The name stays, so that a change reaches the pods without a restart.
    options: {disableNameSuffixHash: true}
