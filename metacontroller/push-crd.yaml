# Made from schemas/ by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: onepasswordpushes.onepassword.com
  labels:
    app.kubernetes.io/version: 0.3.0
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kapp.k14s.io/delete-strategy: orphan
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: onepassword.com
  scope: Namespaced
  names:
    kind: OnePasswordPush
    listKind: OnePasswordPushList
    plural: onepasswordpushes
    singular: onepasswordpush
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Synced
      type: string
      jsonPath: .status.conditions[?(@.type=="Synced")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Synced")].reason
    - name: Secret
      type: string
      jsonPath: .spec.secretName
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Copies a Secret of the same namespace to an item in 1Password. Deleting it keeps
          both.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The Secret, and where its keys go.
            type: object
            required:
            - secretName
            - itemPath
            properties:
              secretName:
                description: 'The Secret. It needs the annotation ophooks/allow-push: "true", or a rule
                  of the policy that names it in pushSecrets.'
                type: string
                maxLength: 253
                x-kubernetes-validations:
                - rule: self.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$')
                  message: It is not a valid name for a Secret. Use lower-case letters, digits, "-" and
                    ".", with a letter or digit at each end.
                minLength: 1
              itemPath:
                description: The item, as vaults/VAULT/items/ITEM. A missing one is created. The vault
                  . is the namespace's defaultVault.
                type: string
                maxLength: 2048
                x-kubernetes-validations:
                - rule: self.matches(r'^vaults/[^/][\s\S]*/items/[\s\S]*[^/]$')
                  message: It is not an item path. Write vaults/VAULT/items/ITEM, with a title or an ID
                    in each place. Where a title starts or ends with a slash, use the ID.
              keys:
                description: The keys to copy, each as KEY or KEY=FIELD. The default is all keys.
                type: array
                minItems: 1
                maxItems: 100
                items:
                  type: string
                  maxLength: 507
                  x-kubernetes-validations:
                  - rule: self.matches(r'^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*(=\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*)?$')
                    message: It is not KEY or KEY=FIELD. Use Latin letters, digits, "-", "_" and "." in
                      both names.
                nullable: true
              encode:
                description: Base64 stores each value in base64, for readers that decode it.
                type: string
                x-kubernetes-validations:
                - rule: self in ['Base64']
                  message: Write Base64.
                nullable: true
          status:
            description: What ophooks last observed. It never holds a secret value.
            type: object
            default:
              observedGeneration: -1
            properties:
              observedGeneration:
                description: The metadata.generation that this status describes. It may be -1 before the
                  first sync.
                type: integer
                format: int64
                default: -1
              itemVersion:
                description: The version of the item that last had the Secret's values.
                type: integer
                format: int64
              vault:
                description: The vault that the path last led to, if it has the vault . or a team's token.
                type: object
                required:
                - name
                - id
                properties:
                  name:
                    description: As spec.itemPath has it.
                    type: string
                  id:
                    description: Its ID in 1Password.
                    type: string
              conditions:
                description: Ready, always first, is True once the item has had the values for this spec,
                  also during an outage. Synced is True while it has the Secret's current values. Stalled
                  is present when the manifest cannot work. DuplicateTitle and ItemNotWritable are warnings.
                type: array
                items:
                  type: object
                  required:
                  - type
                  - status
                  properties:
                    type:
                      description: What the condition is about.
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    reason:
                      description: The cause, as a stable CamelCase word.
                      type: string
                    message:
                      description: The cause, and what to do about it.
                      type: string
                    lastTransitionTime:
                      description: When the status last changed.
                      type: string
                      format: date-time
