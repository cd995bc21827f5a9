# The Secret onepassword-token holds a service account's token in place of a Connect token.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: ophooks
        namespace: ophooks
      spec:
        template:
          spec:
            containers:
              - name: ophooks
                env:
                  - name: OP_CONNECT_TOKEN_FILE
                    $patch: delete
                  - name: OP_SERVICE_ACCOUNT_TOKEN_FILE
                    value: /run/ophooks/onepassword/token
