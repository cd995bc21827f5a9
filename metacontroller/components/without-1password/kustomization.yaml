# For an install that only generates secrets. It needs no Secret onepassword-token.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components:
  - ../team-tokens-only

configMapGenerator:
  - name: ophooks
    namespace: ophooks
    behavior: merge
    literals:
      - OP_CONNECT_HOST=
      - TEAM_TOKENS_DIR=
