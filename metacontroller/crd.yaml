# Made from schemas/ by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: onepassworditems.onepassword.com
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kapp.k14s.io/delete-strategy: orphan
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: onepassword.com
  scope: Namespaced
  names:
    kind: OnePasswordItem
    listKind: OnePasswordItemList
    plural: onepassworditems
    singular: onepassworditem
    shortNames:
    - opi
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
    - name: Version
      type: integer
      jsonPath: .status.itemVersion
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Keeps a Secret of the same name and namespace in step with an item in 1Password.
          Deleting the OnePasswordItem deletes the Secret.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          type:
            description: The same as spec.type, in the place where the official operator reads it.
            type: string
          spec:
            description: The item to read, and the Secret to make of it.
            type: object
            properties:
              itemPath:
                description: The item, as vaults/VAULT/items/ITEM. Each of VAULT and ITEM is a title or
                  an ID. Where a title has a slash, use the ID. Every field, labelled URL and file of
                  the item becomes a key.
                type: string
              type:
                description: The Secret's type, such as kubernetes.io/tls. The default is Opaque. The
                  item must have the keys that the type needs. It cannot change once the Secret exists.
                  Service account and bootstrap tokens are refused.
                type: string
          status:
            description: What ophooks last observed. It never holds a secret value.
            type: object
            default:
              observedGeneration: -1
            properties:
              observedGeneration:
                description: The metadata.generation that this status describes, or -1 before the first
                  sync.
                type: integer
                format: int64
                default: -1
              secretName:
                description: The name of the Secret, once it exists.
                type: string
              secretUID:
                description: The UID of the Secret, by which it is known even after its metadata has been
                  replaced.
                type: string
              itemPath:
                description: The spec.itemPath that the Secret's data came from.
                type: string
              itemVersion:
                description: The version of the item that the Secret's data came from.
                type: integer
                format: int64
              conditions:
                description: Ready, always first, is True while a Secret for this spec exists. Synced
                  is True while it matches 1Password. Stalled is present when the manifest cannot work.
                  KeyClash, KeySkipped and DataInAnnotation are warnings, present only while they apply.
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
