# Made from schemas/ by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusteronepassworditems.onepassword.com
  labels:
    app.kubernetes.io/version: 0.3.0
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kapp.k14s.io/delete-strategy: orphan
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: onepassword.com
  scope: Cluster
  names:
    kind: ClusterOnePasswordItem
    listKind: ClusterOnePasswordItemList
    plural: clusteronepassworditems
    singular: clusteronepassworditem
    shortNames:
    - copi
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
    - name: Selected
      type: integer
      jsonPath: .status.selected
    - name: Failed
      type: integer
      jsonPath: .status.failed
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Keeps a OnePasswordItem in each selected namespace. Deleting it deletes them.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The namespaces, and the item that each gets.
            type: object
            required:
            - template
            properties:
              namespaces:
                description: The namespaces, by name.
                type: array
                minItems: 1
                maxItems: 2000
                items:
                  type: string
                  maxLength: 63
                  x-kubernetes-validations:
                  - rule: self.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$')
                    message: It is not a valid name for a namespace. Use lower-case letters, digits and
                      "-", with a letter or digit at each end.
                  minLength: 1
              namespaceSelector:
                description: The namespaces, by label. The selector {} matches all.
                type: object
                properties:
                  matchLabels:
                    description: Labels that a namespace must have.
                    type: object
                    maxProperties: 200
                    x-kubernetes-validations:
                    - rule: self.all(key, size(key) <= 317 && key.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                      message: A key is not valid for a label or annotation. Write NAME or DOMAIN/NAME,
                        with up to 63 letters, digits, "-", "_" and "." in NAME.
                    additionalProperties:
                      type: string
                      maxLength: 63
                      x-kubernetes-validations:
                      - rule: self.matches(r'^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$')
                        message: It is not a valid value for a label. Use up to 63 letters, digits, "-",
                          "_" and ".", with a letter or digit at each end.
                  matchExpressions:
                    description: Requirements that a namespace must meet.
                    type: array
                    maxItems: 20
                    items:
                      description: In and NotIn need values.
                      type: object
                      required:
                      - key
                      - operator
                      properties:
                        key:
                          type: string
                          maxLength: 317
                          x-kubernetes-validations:
                          - rule: self.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                            message: It is not valid for a label or annotation. Write NAME or DOMAIN/NAME,
                              with up to 63 letters, digits, "-", "_" and "." in NAME.
                        operator:
                          type: string
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                        values:
                          type: array
                          maxItems: 200
                          items:
                            type: string
                            maxLength: 63
                            x-kubernetes-validations:
                            - rule: self.matches(r'^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$')
                              message: It is not a valid value for a label. Use up to 63 letters, digits,
                                "-", "_" and ".", with a letter or digit at each end.
                          nullable: true
                x-kubernetes-preserve-unknown-fields: true
              template:
                description: The OnePasswordItem that each namespace gets.
                type: object
                required:
                - spec
                properties:
                  metadata:
                    description: Each item's metadata.
                    type: object
                    properties:
                      name:
                        type: string
                        maxLength: 253
                        x-kubernetes-validations:
                        - rule: self.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$')
                          message: It is not a valid name. Use lower-case letters, digits, "-" and ".",
                            with a letter or digit at each end.
                        description: The default is this object's. It is fixed.
                        nullable: true
                      labels:
                        description: Labels for each item, and so for its Secret.
                        type: object
                        maxProperties: 200
                        x-kubernetes-validations:
                        - rule: self.all(key, size(key) <= 317 && key.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                          message: A key is not valid for a label or annotation. Write NAME or DOMAIN/NAME,
                            with up to 63 letters, digits, "-", "_" and "." in NAME.
                        - rule: self.all(key, !key.matches(r'^(controller-uid|operator\.1password\.io/item-(path|version)|metacontroller\.k8s\.io/.*|ophooks/.*)$'))
                          message: A key is reserved for ophooks or Metacontroller.
                        additionalProperties:
                          type: string
                          maxLength: 63
                          x-kubernetes-validations:
                          - rule: self.matches(r'^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$')
                            message: It is not a valid value for a label. Use up to 63 letters, digits,
                              "-", "_" and ".", with a letter or digit at each end.
                        nullable: true
                      annotations:
                        type: object
                        x-kubernetes-validations:
                        - rule: self.all(key, size(key) <= 317 && key.matches(r'^([a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?(\.[a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                          message: A key is not valid for a label or annotation. Write NAME or DOMAIN/NAME,
                            with up to 63 letters, digits, "-", "_" and "." in NAME.
                        additionalProperties:
                          type: string
                          maxLength: 65536
                        maxProperties: 200
                        nullable: true
                    nullable: true
                  type:
                    description: The same as spec.type, in the place where the official operator reads
                      it.
                    type: string
                    nullable: true
                  spec:
                    description: The items to read, and the Secret to make of them. It needs itemPath,
                      data, include or registry.
                    type: object
                    properties:
                      itemPath:
                        description: The item, as vaults/VAULT/items/ITEM. Each of VAULT and ITEM is a
                          title or an ID. Where a title starts or ends with a slash, use the ID. The vault
                          . is the namespace's defaultVault. Every field, labelled URL and file of the
                          item becomes a key, unless data or registry is given.
                        type: string
                        maxLength: 2048
                        x-kubernetes-validations:
                        - rule: self.matches(r'^(vaults/[^/][\s\S]*/items/[\s\S]*[^/])?$')
                          message: It is not an item path. Write vaults/VAULT/items/ITEM, with a title
                            or an ID in each place. Where a title starts or ends with a slash, use the
                            ID.
                        nullable: true
                      type:
                        description: The Secret's type, such as kubernetes.io/tls. The default is Opaque.
                          The item must have the keys that the type needs. It cannot change once the Secret
                          exists. Service account and bootstrap tokens are refused.
                        type: string
                        nullable: true
                      secret:
                        description: The Secret's name, metadata and lifecycle.
                        type: object
                        properties:
                          name:
                            description: The Secret's name. The default is this object's. After a change,
                              the old Secret goes once the new one exists.
                            type: string
                            maxLength: 253
                            x-kubernetes-validations:
                            - rule: self.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$')
                              message: It is not a valid name for a Secret. Use lower-case letters, digits,
                                "-" and ".", with a letter or digit at each end.
                            nullable: true
                          mode:
                            description: 'Own, the default, makes the Secret. Merge adds keys to an existing
                              Secret that has the annotation ophooks/allow-merge: "true", and never creates
                              or deletes it.'
                            type: string
                            x-kubernetes-validations:
                            - rule: self in ['Own', 'Merge']
                              message: Write Own or Merge.
                            nullable: true
                          onDelete:
                            description: Whether the Secret goes with this object (Delete) or stays (Keep).
                              The default is Keep for a Secret that has the only copy of a generated value,
                              ophooks/adopt or another writer's keys, and otherwise Delete.
                            type: string
                            x-kubernetes-validations:
                            - rule: self in ['Delete', 'Keep']
                              message: Write Delete or Keep.
                            nullable: true
                          labels:
                            description: Labels for the Secret. They win over those that it gets from
                              this object.
                            type: object
                            maxProperties: 200
                            x-kubernetes-validations:
                            - rule: self.all(key, size(key) <= 317 && key.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                              message: A key is not valid for a label or annotation. Write NAME or DOMAIN/NAME,
                                with up to 63 letters, digits, "-", "_" and "." in NAME.
                            - rule: self.all(key, !key.matches(r'^(controller-uid|operator\.1password\.io/item-(path|version)|metacontroller\.k8s\.io/.*|ophooks/.*)$'))
                              message: A key is reserved for ophooks or Metacontroller.
                            additionalProperties:
                              type: string
                              maxLength: 63
                              x-kubernetes-validations:
                              - rule: self.matches(r'^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$')
                                message: It is not a valid value for a label. Use up to 63 letters, digits,
                                  "-", "_" and ".", with a letter or digit at each end.
                            nullable: true
                          annotations:
                            description: Annotations for the Secret.
                            type: object
                            maxProperties: 200
                            x-kubernetes-validations:
                            - rule: self.all(key, size(key) <= 317 && key.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                              message: A key is not valid for a label or annotation. Write NAME or DOMAIN/NAME,
                                with up to 63 letters, digits, "-", "_" and "." in NAME.
                            - rule: self.all(key, !key.matches(r'^(controller-uid|operator\.1password\.io/item-(path|version)|metacontroller\.k8s\.io/.*|ophooks/.*)$'))
                              message: A key is reserved for ophooks or Metacontroller.
                            additionalProperties:
                              type: string
                              maxLength: 65536
                            nullable: true
                        nullable: true
                      updates:
                        description: Always, the default, keeps the Secret up to date. Once writes it
                          only when it is missing, and then leaves it to others.
                        type: string
                        x-kubernetes-validations:
                        - rule: self in ['Always', 'Once']
                          message: Write Always or Once.
                        nullable: true
                      suspend:
                        description: While true, nothing is read from 1Password, and the Secret is neither
                          updated nor repaired.
                        type: boolean
                        nullable: true
                      data:
                        description: 'The Secret''s keys. Each value is text, a secret reference such
                          as op://VAULT/ITEM/FIELD, or text with {{ placeholders }}. A placeholder holds
                          a field of itemPath or from, a $var or a reference, and any filters: urlencode,
                          json, base64, base64decode, trim, indent N, default "text", replace "old" "new",
                          sha256, bcrypt, upper, lower, trimspace, quote, htmljson.'
                        type: object
                        maxProperties: 1000
                        x-kubernetes-validations:
                        - rule: self.all(key, size(key) <= 253 && key.matches(r'^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$'))
                          message: A key is not valid for a Secret. Use Latin letters, digits, "-", "_"
                            and ".", and no ".." at the start.
                        additionalProperties:
                          type: string
                        nullable: true
                      lookup:
                        description: 'Exact takes each item as its labelled fields, or a Document as its
                          files: letter case counts, an empty value is a value, and a key has _ for each
                          character that it cannot have. The default is Loose.'
                        type: string
                        x-kubernetes-validations:
                        - rule: self in ['Loose', 'Exact']
                          message: Write Loose or Exact.
                        nullable: true
                      from:
                        description: More items for the short names in placeholders. A later one wins,
                          also over itemPath. Only what a template uses reaches the Secret.
                        type: array
                        maxItems: 100
                        items:
                          type: object
                          required:
                          - itemPath
                          properties:
                            itemPath:
                              description: The item, as vaults/VAULT/items/ITEM. The vault . is that of
                                spec.itemPath, or else the namespace's defaultVault.
                              type: string
                              maxLength: 2048
                              x-kubernetes-validations:
                              - rule: self.matches(r'^vaults/[^/][\s\S]*/items/[\s\S]*[^/]$')
                                message: It is not an item path. Write vaults/VAULT/items/ITEM, with a
                                  title or an ID in each place. Where a title starts or ends with a slash,
                                  use the ID.
                            prefix:
                              description: Text to put before each name of this item, such as pg_ for
                                {{ pg_password }}.
                              type: string
                              maxLength: 128
                              x-kubernetes-validations:
                              - rule: self.matches(r'^(\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*)?$')
                                message: It is not valid for a Secret. Use Latin letters, digits, "-",
                                  "_" and ".", and no ".." at the start.
                              nullable: true
                            fields:
                              description: false leaves the item's fields out.
                              type: boolean
                              nullable: true
                            urls:
                              description: false leaves the item's URLs out.
                              type: boolean
                              nullable: true
                            files:
                              description: false leaves the item's files out.
                              type: boolean
                              nullable: true
                            keepEmpty:
                              description: true takes an empty value like any other. By default it counts
                                as missing.
                              type: boolean
                              nullable: true
                            rename:
                              description: Texts to replace in each label, in this order, before the prefix
                                is added. Up to 8.
                              type: array
                              maxItems: 8
                              items:
                                type: object
                                required:
                                - from
                                - to
                                properties:
                                  from:
                                    description: The text to look for.
                                    type: string
                                    minLength: 1
                                    maxLength: 253
                                  to:
                                    description: The text to put in its place.
                                    type: string
                                    maxLength: 253
                              nullable: true
                            decode:
                              description: Base64 decodes each value that is taken.
                              type: string
                              x-kubernetes-validations:
                              - rule: self in ['Base64']
                                message: Write Base64.
                              nullable: true
                        nullable: true
                      vars:
                        description: Named templates that are not written. A template, or another var,
                          uses one as {{ $name }}.
                        type: object
                        maxProperties: 1000
                        x-kubernetes-validations:
                        - rule: self.all(key, size(key) <= 253 && key.matches(r'^[A-Za-z_][A-Za-z0-9_]*$'))
                          message: A key is not valid for a var. Use Latin letters, digits and "_", and
                            no digit at the start.
                        additionalProperties:
                          type: string
                        nullable: true
                      include:
                        description: Items of which all keys are written. A later one wins, and data wins
                          over all.
                        type: array
                        maxItems: 100
                        items:
                          type: object
                          required:
                          - itemPath
                          properties:
                            itemPath:
                              description: The item, as vaults/VAULT/items/ITEM. The vault . is that of
                                spec.itemPath, or else the namespace's defaultVault.
                              type: string
                              maxLength: 2048
                              x-kubernetes-validations:
                              - rule: self.matches(r'^vaults/[^/][\s\S]*/items/[\s\S]*[^/]$')
                                message: It is not an item path. Write vaults/VAULT/items/ITEM, with a
                                  title or an ID in each place. Where a title starts or ends with a slash,
                                  use the ID.
                            prefix:
                              description: Text to put before each key.
                              type: string
                              maxLength: 128
                              x-kubernetes-validations:
                              - rule: self.matches(r'^(\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*)?$')
                                message: It is not valid for a Secret. Use Latin letters, digits, "-",
                                  "_" and ".", and no ".." at the start.
                              nullable: true
                            fields:
                              description: false leaves the item's fields out.
                              type: boolean
                              nullable: true
                            urls:
                              description: false leaves the item's URLs out.
                              type: boolean
                              nullable: true
                            files:
                              description: false leaves the item's files out.
                              type: boolean
                              nullable: true
                            keepEmpty:
                              description: true takes an empty value like any other. By default it counts
                                as missing.
                              type: boolean
                              nullable: true
                            rename:
                              description: Texts to replace in each label, in this order, before the prefix
                                is added. Up to 8.
                              type: array
                              maxItems: 8
                              items:
                                type: object
                                required:
                                - from
                                - to
                                properties:
                                  from:
                                    description: The text to look for.
                                    type: string
                                    minLength: 1
                                    maxLength: 253
                                  to:
                                    description: The text to put in its place.
                                    type: string
                                    maxLength: 253
                              nullable: true
                            decode:
                              description: Base64 decodes each value that is taken.
                              type: string
                              x-kubernetes-validations:
                              - rule: self in ['Base64']
                                message: Write Base64.
                              nullable: true
                            keySpelling:
                              description: 'The key for the label "API Key": Dashes, the default, gives
                                API-Key. Underscores gives API_Key.'
                              type: string
                              x-kubernetes-validations:
                              - rule: self in ['Dashes', 'Underscores']
                                message: Write Dashes or Underscores.
                              nullable: true
                            exclude:
                              description: Keys or labels to leave out, in any letter case.
                              type: array
                              maxItems: 1000
                              items:
                                type: string
                                minLength: 1
                                maxLength: 253
                              nullable: true
                        nullable: true
                      registry:
                        description: A login to an image registry. It makes the key .dockerconfigjson,
                          and sets the type. Each value is written as in data.
                        type: object
                        required:
                        - server
                        - username
                        - password
                        properties:
                          server:
                            description: The registry's host, such as ghcr.io.
                            type: string
                            minLength: 1
                          username:
                            description: The user's name.
                            type: string
                            minLength: 1
                          password:
                            description: The password or token.
                            type: string
                            minLength: 1
                          email:
                            description: An address, for the few registries that ask for one.
                            type: string
                            nullable: true
                        nullable: true
                x-kubernetes-validations:
                - rule: self.?spec.?itemPath.orValue('') == '' || !self.?spec.?data.hasValue() || size(self.spec.data)
                    > 0 || self.?spec.?registry.hasValue()
                  message: spec.data has no key. Add one, or remove data to get every key of itemPath.
                - rule: self.?spec.?itemPath.orValue('') != '' || size(self.?spec.?data.orValue({})) >
                    0 || size(self.?spec.?include.orValue([])) > 0 || self.?spec.?registry.hasValue()
                  message: Set spec.itemPath to vaults/VAULT/items/ITEM, or give data, include or registry.
                - rule: '!(self.?type.orValue('''') in [''kubernetes.io/service-account-token'', ''bootstrap.kubernetes.io/token'']
                    || self.?spec.?type.orValue('''') in [''kubernetes.io/service-account-token'', ''bootstrap.kubernetes.io/token''])'
                  message: A Secret of this type grants access to the cluster, so ophooks never writes
                    one. Use another type.
                - rule: self.?type.orValue('') == '' || self.?spec.?type.orValue('') in ['', self.?type.orValue('')]
                  message: type and spec.type differ. Remove one of them.
                - rule: '!self.?spec.?registry.hasValue() || (self.?type.orValue('''') in ['''', ''kubernetes.io/dockerconfigjson'']
                    && self.?spec.?type.orValue('''') in ['''', ''kubernetes.io/dockerconfigjson''])'
                  message: spec.registry makes a Secret of type kubernetes.io/dockerconfigjson. Remove
                    the type.
            x-kubernetes-validations:
            - rule: has(self.namespaces) != has(self.namespaceSelector)
              message: Set one of spec.namespaces and spec.namespaceSelector. The selector {} matches
                all namespaces.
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
              conditions:
                description: Ready, always first, is True while each namespace has a Ready item for this
                  spec. Synced is True while all are Synced. Stalled is present when the manifest cannot
                  work. NamespaceMissing is a warning.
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
              itemName:
                description: The name of the items.
                type: string
              selected:
                description: The number of selected namespaces.
                type: integer
                format: int64
              ready:
                description: The number of those that have a Ready item for this spec.
                type: integer
                format: int64
              failed:
                description: The number of those that have a problem.
                type: integer
                format: int64
              failures:
                description: The first of the namespaces that have a problem.
                type: array
                items:
                  description: A namespace, and its problem.
                  type: object
                  properties:
                    namespace:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
