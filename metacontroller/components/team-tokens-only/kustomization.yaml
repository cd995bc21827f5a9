# For a policy whose every rule names a token. It needs no Secret onepassword-token.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: ophooks, namespace: ophooks}
      spec:
        template:
          spec:
            containers:
              - name: ophooks
                env:
                  - {name: OP_CONNECT_TOKEN_FILE, $patch: delete}
                volumeMounts:
                  - {mountPath: /run/ophooks/onepassword, $patch: delete}
            volumes:
              - {name: onepassword, $patch: delete}
