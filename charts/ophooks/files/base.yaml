# Made from metacontroller/ by `make generate`. Do not edit.
crds:
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata:
    name: onepassworditems.onepassword.com
    labels: {app.kubernetes.io/version: 0.3.0}
    annotations: {argocd.argoproj.io/sync-options: 'Prune=false,Delete=false', helm.sh/resource-policy: keep,
      kapp.k14s.io/delete-strategy: orphan, kustomize.toolkit.fluxcd.io/prune: disabled}
  spec:
    group: onepassword.com
    scope: Namespaced
    names:
      kind: OnePasswordItem
      listKind: OnePasswordItemList
      plural: onepassworditems
      singular: onepassworditem
      shortNames: [opi]
    versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
      - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
      - {name: Synced, type: string, jsonPath: '.status.conditions[?(@.type=="Synced")].status'}
      - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Synced")].reason'}
      - {name: Version, type: integer, jsonPath: .status.itemVersion}
      - {name: Expires, type: string, jsonPath: .status.expiresAt}
      - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Keeps a Secret in the same namespace in step with items in 1Password. Deleting
            the OnePasswordItem deletes the Secret, unless spec.secret.onDelete is Keep.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            type: {description: 'The same as spec.type, in the place where the official operator reads
                it.', type: string, nullable: true}
            spec:
              description: The items to read, and the Secret to make of them. It needs itemPath, data,
                include or registry.
              type: object
              properties:
                itemPath:
                  description: The item, as vaults/VAULT/items/ITEM. Each of VAULT and ITEM is a title
                    or an ID. Where a title starts or ends with a slash, use the ID. The vault . is the
                    namespace's defaultVault. Every field, labelled URL and file of the item becomes a
                    key, unless data or registry is given.
                  type: string
                  maxLength: 2048
                  x-kubernetes-validations:
                  - {rule: 'self.matches(r''^(vaults/[^/][\s\S]*/items/[\s\S]*[^/])?$'')', message: 'It
                      is not an item path. Write vaults/VAULT/items/ITEM, with a title or an ID in each
                      place. Where a title starts or ends with a slash, use the ID.'}
                  nullable: true
                type: {description: 'The Secret''s type, such as kubernetes.io/tls. The default is Opaque.
                    The item must have the keys that the type needs. It cannot change once the Secret
                    exists. Service account and bootstrap tokens are refused.', type: string, nullable: true}
                secret:
                  description: The Secret's name, metadata and lifecycle.
                  type: object
                  properties:
                    name:
                      description: The Secret's name. The default is this object's. After a change, the
                        old Secret goes once the new one exists.
                      type: string
                      maxLength: 253
                      x-kubernetes-validations:
                      - {rule: 'self.matches(r''^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$'')',
                        message: 'It is not a valid name for a Secret. Use lower-case letters, digits,
                          "-" and ".", with a letter or digit at each end.'}
                      nullable: true
                    mode:
                      description: 'Own, the default, makes the Secret. Merge adds keys to an existing
                        Secret that has the annotation ophooks/allow-merge: "true", and never creates
                        or deletes it.'
                      type: string
                      x-kubernetes-validations:
                      - {rule: 'self in [''Own'', ''Merge'']', message: Write Own or Merge.}
                      nullable: true
                    onDelete:
                      description: Whether the Secret goes with this object (Delete) or stays (Keep).
                        The default is Keep for a Secret that has the only copy of a generated value,
                        ophooks/adopt or another writer's keys, and otherwise Delete.
                      type: string
                      x-kubernetes-validations:
                      - {rule: 'self in [''Delete'', ''Keep'']', message: Write Delete or Keep.}
                      nullable: true
                    labels:
                      description: Labels for the Secret. They win over those that it gets from this object.
                      type: object
                      maxProperties: 200
                      x-kubernetes-validations:
                      - {rule: 'self.all(key, size(key) <= 317 && key.matches(r''^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$''))',
                        message: 'A key is not valid for a label or annotation. Write NAME or DOMAIN/NAME,
                          with up to 63 letters, digits, "-", "_" and "." in NAME.'}
                      - {rule: 'self.all(key, !key.matches(r''^(controller-uid|operator\.1password\.io/item-(path|version)|metacontroller\.k8s\.io/.*|ophooks/.*)$''))',
                        message: A key is reserved for ophooks or Metacontroller.}
                      additionalProperties:
                        type: string
                        maxLength: 63
                        x-kubernetes-validations:
                        - {rule: 'self.matches(r''^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$'')',
                          message: 'It is not a valid value for a label. Use up to 63 letters, digits,
                            "-", "_" and ".", with a letter or digit at each end.'}
                      nullable: true
                    annotations:
                      description: Annotations for the Secret.
                      type: object
                      maxProperties: 200
                      x-kubernetes-validations:
                      - {rule: 'self.all(key, size(key) <= 317 && key.matches(r''^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$''))',
                        message: 'A key is not valid for a label or annotation. Write NAME or DOMAIN/NAME,
                          with up to 63 letters, digits, "-", "_" and "." in NAME.'}
                      - {rule: 'self.all(key, !key.matches(r''^(controller-uid|operator\.1password\.io/item-(path|version)|metacontroller\.k8s\.io/.*|ophooks/.*)$''))',
                        message: A key is reserved for ophooks or Metacontroller.}
                      additionalProperties: {type: string, maxLength: 65536}
                      nullable: true
                  nullable: true
                updates:
                  description: Always, the default, keeps the Secret up to date. Once writes it only when
                    it is missing, and then leaves it to others.
                  type: string
                  x-kubernetes-validations:
                  - {rule: 'self in [''Always'', ''Once'']', message: Write Always or Once.}
                  nullable: true
                suspend: {description: 'While true, nothing is read from 1Password, and the Secret is
                    neither updated nor repaired.', type: boolean, nullable: true}
                data:
                  description: 'The Secret''s keys. Each value is text, a secret reference such as op://VAULT/ITEM/FIELD,
                    or text with {{ placeholders }}. A placeholder holds a field of itemPath or from,
                    a $var or a reference, and any filters: urlencode, json, base64, base64decode, trim,
                    indent N, default "text", replace "old" "new", sha256, bcrypt, upper, lower, trimspace,
                    quote, htmljson.'
                  type: object
                  maxProperties: 1000
                  x-kubernetes-validations:
                  - {rule: 'self.all(key, size(key) <= 253 && key.matches(r''^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$''))',
                    message: 'A key is not valid for a Secret. Use Latin letters, digits, "-", "_" and
                      ".", and no ".." at the start.'}
                  additionalProperties: {type: string}
                  nullable: true
                lookup:
                  description: 'Exact takes each item as its labelled fields, or a Document as its files:
                    letter case counts, an empty value is a value, and a key has _ for each character
                    that it cannot have. The default is Loose.'
                  type: string
                  x-kubernetes-validations:
                  - {rule: 'self in [''Loose'', ''Exact'']', message: Write Loose or Exact.}
                  nullable: true
                from:
                  description: More items for the short names in placeholders. A later one wins, also
                    over itemPath. Only what a template uses reaches the Secret.
                  type: array
                  maxItems: 100
                  items:
                    type: object
                    required: [itemPath]
                    properties:
                      itemPath:
                        description: The item, as vaults/VAULT/items/ITEM. The vault . is that of spec.itemPath,
                          or else the namespace's defaultVault.
                        type: string
                        maxLength: 2048
                        x-kubernetes-validations:
                        - {rule: 'self.matches(r''^vaults/[^/][\s\S]*/items/[\s\S]*[^/]$'')', message: 'It
                            is not an item path. Write vaults/VAULT/items/ITEM, with a title or an ID
                            in each place. Where a title starts or ends with a slash, use the ID.'}
                      prefix:
                        description: Text to put before each name of this item, such as pg_ for {{ pg_password
                          }}.
                        type: string
                        maxLength: 128
                        x-kubernetes-validations:
                        - {rule: 'self.matches(r''^(\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*)?$'')', message: 'It
                            is not valid for a Secret. Use Latin letters, digits, "-", "_" and ".", and
                            no ".." at the start.'}
                        nullable: true
                      fields: {description: false leaves the item's fields out., type: boolean, nullable: true}
                      urls: {description: false leaves the item's URLs out., type: boolean, nullable: true}
                      files: {description: false leaves the item's files out., type: boolean, nullable: true}
                      keepEmpty: {description: true takes an empty value like any other. By default it
                          counts as missing., type: boolean, nullable: true}
                      rename:
                        description: Texts to replace in each label, in this order, before the prefix
                          is added. Up to 8.
                        type: array
                        maxItems: 8
                        items:
                          type: object
                          required: [from, to]
                          properties:
                            from: {description: The text to look for., type: string, minLength: 1, maxLength: 253}
                            to: {description: The text to put in its place., type: string, maxLength: 253}
                        nullable: true
                      decode:
                        description: Base64 decodes each value that is taken.
                        type: string
                        x-kubernetes-validations:
                        - {rule: 'self in [''Base64'']', message: Write Base64.}
                        nullable: true
                  nullable: true
                vars:
                  description: Named templates that are not written. A template, or another var, uses
                    one as {{ $name }}.
                  type: object
                  maxProperties: 1000
                  x-kubernetes-validations:
                  - {rule: 'self.all(key, size(key) <= 253 && key.matches(r''^[A-Za-z_][A-Za-z0-9_]*$''))',
                    message: 'A key is not valid for a var. Use Latin letters, digits and "_", and no
                      digit at the start.'}
                  additionalProperties: {type: string}
                  nullable: true
                include:
                  description: Items of which all keys are written. A later one wins, and data wins over
                    all.
                  type: array
                  maxItems: 100
                  items:
                    type: object
                    required: [itemPath]
                    properties:
                      itemPath:
                        description: The item, as vaults/VAULT/items/ITEM. The vault . is that of spec.itemPath,
                          or else the namespace's defaultVault.
                        type: string
                        maxLength: 2048
                        x-kubernetes-validations:
                        - {rule: 'self.matches(r''^vaults/[^/][\s\S]*/items/[\s\S]*[^/]$'')', message: 'It
                            is not an item path. Write vaults/VAULT/items/ITEM, with a title or an ID
                            in each place. Where a title starts or ends with a slash, use the ID.'}
                      prefix:
                        description: Text to put before each key.
                        type: string
                        maxLength: 128
                        x-kubernetes-validations:
                        - {rule: 'self.matches(r''^(\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*)?$'')', message: 'It
                            is not valid for a Secret. Use Latin letters, digits, "-", "_" and ".", and
                            no ".." at the start.'}
                        nullable: true
                      fields: {description: false leaves the item's fields out., type: boolean, nullable: true}
                      urls: {description: false leaves the item's URLs out., type: boolean, nullable: true}
                      files: {description: false leaves the item's files out., type: boolean, nullable: true}
                      keepEmpty: {description: true takes an empty value like any other. By default it
                          counts as missing., type: boolean, nullable: true}
                      rename:
                        description: Texts to replace in each label, in this order, before the prefix
                          is added. Up to 8.
                        type: array
                        maxItems: 8
                        items:
                          type: object
                          required: [from, to]
                          properties:
                            from: {description: The text to look for., type: string, minLength: 1, maxLength: 253}
                            to: {description: The text to put in its place., type: string, maxLength: 253}
                        nullable: true
                      decode:
                        description: Base64 decodes each value that is taken.
                        type: string
                        x-kubernetes-validations:
                        - {rule: 'self in [''Base64'']', message: Write Base64.}
                        nullable: true
                      keySpelling:
                        description: 'The key for the label "API Key": Dashes, the default, gives API-Key.
                          Underscores gives API_Key.'
                        type: string
                        x-kubernetes-validations:
                        - {rule: 'self in [''Dashes'', ''Underscores'']', message: Write Dashes or Underscores.}
                        nullable: true
                      exclude:
                        description: Keys or labels to leave out, in any letter case.
                        type: array
                        maxItems: 1000
                        items: {type: string, minLength: 1, maxLength: 253}
                        nullable: true
                  nullable: true
                registry:
                  description: A login to an image registry. It makes the key .dockerconfigjson, and sets
                    the type. Each value is written as in data.
                  type: object
                  required: [server, username, password]
                  properties:
                    server: {description: 'The registry''s host, such as ghcr.io.', type: string, minLength: 1}
                    username: {description: The user's name., type: string, minLength: 1}
                    password: {description: The password or token., type: string, minLength: 1}
                    email: {description: 'An address, for the few registries that ask for one.', type: string,
                      nullable: true}
                  nullable: true
            status:
              description: What ophooks last observed. It never holds a secret value.
              type: object
              default:
                observedGeneration: 1
                conditions:
                - {type: Ready, status: Unknown, reason: Pending, message: 'Waiting for Metacontroller
                    to create the Secret. If this lasts, see this object''s Events.'}
              properties:
                observedGeneration: {description: The metadata.generation that this status describes.
                    It may be -1 before the first sync., type: integer, format: int64, default: -1}
                secretName: {description: 'The name of the Secret, once it exists.', type: string}
                expiresAt: {description: 'The earliest end of a certificate in the Secret, or expiry date
                    of one of its items.', type: string, format: date-time}
                dataChangedAt: {description: 'When ophooks last changed the data of the Secret, after
                    making it.', type: string, format: date-time}
                secretUID: {description: 'The UID of the Secret, by which it is known even after its metadata
                    has been replaced.', type: string}
                itemPath: {description: 'The item that the Secret''s data came from, as the spec names
                    it. Of several, spec.itemPath or else the first.', type: string}
                itemVersion: {description: The version of that item., type: integer, format: int64}
                items:
                  description: Each item that a template or an include drew on.
                  type: array
                  items:
                    type: object
                    properties:
                      path: {description: 'The item, as the spec names it.', type: string}
                      version: {description: The version that the Secret's data came from., type: integer,
                        format: int64}
                keySections:
                  description: KEY@SECTION_ID for each key from a section, so that a deleted Secret is
                    made again from the same fields.
                  type: array
                  items: {type: string}
                origins:
                  description: Each item by its IDs, so that a deleted Secret is not made again from an
                    earlier item of the same title.
                  type: array
                  items:
                    type: object
                    properties:
                      path: {description: 'The item, as the spec names it.', type: string}
                      item: {description: Its IDs and its version., type: string}
                      list: {description: How recent the list was in which it was found., type: string}
                conditions:
                  description: Ready, always first, is True while a Secret for this spec exists. Synced
                    is True while it matches 1Password. Stalled is present when the manifest cannot work.
                    DuplicateTitle, KeyClash and KeySkipped are warnings, present only while they apply.
                  type: array
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {description: What the condition is about., type: string}
                      status: {description: 'True, False or Unknown.', type: string}
                      reason: {description: 'The cause, as a stable CamelCase word.', type: string}
                      message: {description: 'The cause, and what to do about it.', type: string}
                      lastTransitionTime: {description: When the status last changed., type: string, format: date-time}
          x-kubernetes-validations:
          - {rule: '(self.?spec.?itemPath.orValue('''') == '''' || !self.?spec.?data.hasValue() || size(self.spec.data)
              > 0 || self.?spec.?registry.hasValue()) || (oldSelf.hasValue() && !(oldSelf.value().?spec.?itemPath.orValue('''')
              == '''' || !oldSelf.value().?spec.?data.hasValue() || size(oldSelf.value().spec.data) >
              0 || oldSelf.value().?spec.?registry.hasValue()))', message: 'spec.data has no key. Add
              one, or remove data to get every key of itemPath.', optionalOldSelf: true}
          - {rule: '(self.?spec.?itemPath.orValue('''') != '''' || size(self.?spec.?data.orValue({}))
              > 0 || size(self.?spec.?include.orValue([])) > 0 || self.?spec.?registry.hasValue()) ||
              (oldSelf.hasValue() && !(oldSelf.value().?spec.?itemPath.orValue('''') != '''' || size(oldSelf.value().?spec.?data.orValue({}))
              > 0 || size(oldSelf.value().?spec.?include.orValue([])) > 0 || oldSelf.value().?spec.?registry.hasValue()))',
            message: 'Set spec.itemPath to vaults/VAULT/items/ITEM, or give data, include or registry.',
            optionalOldSelf: true}
          - {rule: '(!(self.?type.orValue('''') in [''kubernetes.io/service-account-token'', ''bootstrap.kubernetes.io/token'']
              || self.?spec.?type.orValue('''') in [''kubernetes.io/service-account-token'', ''bootstrap.kubernetes.io/token'']))
              || (oldSelf.hasValue() && !(!(oldSelf.value().?type.orValue('''') in [''kubernetes.io/service-account-token'',
              ''bootstrap.kubernetes.io/token''] || oldSelf.value().?spec.?type.orValue('''') in [''kubernetes.io/service-account-token'',
              ''bootstrap.kubernetes.io/token''])))', message: 'A Secret of this type grants access to
              the cluster, so ophooks never writes one. Use another type.', optionalOldSelf: true}
          - {rule: '(self.?type.orValue('''') == '''' || self.?spec.?type.orValue('''') in ['''', self.?type.orValue('''')])
              || (oldSelf.hasValue() && !(oldSelf.value().?type.orValue('''') == '''' || oldSelf.value().?spec.?type.orValue('''')
              in ['''', oldSelf.value().?type.orValue('''')]))', message: type and spec.type differ. Remove
              one of them., optionalOldSelf: true}
          - {rule: '(!self.?spec.?registry.hasValue() || (self.?type.orValue('''') in ['''', ''kubernetes.io/dockerconfigjson'']
              && self.?spec.?type.orValue('''') in ['''', ''kubernetes.io/dockerconfigjson''])) || (oldSelf.hasValue()
              && !(!oldSelf.value().?spec.?registry.hasValue() || (oldSelf.value().?type.orValue('''')
              in ['''', ''kubernetes.io/dockerconfigjson''] && oldSelf.value().?spec.?type.orValue('''')
              in ['''', ''kubernetes.io/dockerconfigjson''])))', message: spec.registry makes a Secret
              of type kubernetes.io/dockerconfigjson. Remove the type., optionalOldSelf: true}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata:
    name: clusteronepassworditems.onepassword.com
    labels: {app.kubernetes.io/version: 0.3.0}
    annotations: {argocd.argoproj.io/sync-options: 'Prune=false,Delete=false', helm.sh/resource-policy: keep,
      kapp.k14s.io/delete-strategy: orphan, kustomize.toolkit.fluxcd.io/prune: disabled}
  spec:
    group: onepassword.com
    scope: Cluster
    names:
      kind: ClusterOnePasswordItem
      listKind: ClusterOnePasswordItemList
      plural: clusteronepassworditems
      singular: clusteronepassworditem
      shortNames: [copi]
    versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
      - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
      - {name: Synced, type: string, jsonPath: '.status.conditions[?(@.type=="Synced")].status'}
      - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Synced")].reason'}
      - {name: Selected, type: integer, jsonPath: .status.selected}
      - {name: Failed, type: integer, jsonPath: .status.failed}
      - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Keeps a OnePasswordItem in each selected namespace. Deleting it deletes them.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: The namespaces, and the item that each gets.
              type: object
              required: [template]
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
                    - {rule: 'self.matches(r''^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$'')', message: 'It is
                        not a valid name for a namespace. Use lower-case letters, digits and "-", with
                        a letter or digit at each end.'}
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
                      - {rule: 'self.all(key, size(key) <= 317 && key.matches(r''^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$''))',
                        message: 'A key is not valid for a label or annotation. Write NAME or DOMAIN/NAME,
                          with up to 63 letters, digits, "-", "_" and "." in NAME.'}
                      additionalProperties:
                        type: string
                        maxLength: 63
                        x-kubernetes-validations:
                        - {rule: 'self.matches(r''^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$'')',
                          message: 'It is not a valid value for a label. Use up to 63 letters, digits,
                            "-", "_" and ".", with a letter or digit at each end.'}
                    matchExpressions:
                      description: Requirements that a namespace must meet.
                      type: array
                      maxItems: 20
                      items:
                        description: In and NotIn need values.
                        type: object
                        required: [key, operator]
                        properties:
                          key:
                            type: string
                            maxLength: 317
                            x-kubernetes-validations:
                            - {rule: 'self.matches(r''^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'')',
                              message: 'It is not valid for a label or annotation. Write NAME or DOMAIN/NAME,
                                with up to 63 letters, digits, "-", "_" and "." in NAME.'}
                          operator:
                            type: string
                            enum: [In, NotIn, Exists, DoesNotExist]
                          values:
                            type: array
                            maxItems: 200
                            items:
                              type: string
                              maxLength: 63
                              x-kubernetes-validations:
                              - {rule: 'self.matches(r''^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$'')',
                                message: 'It is not a valid value for a label. Use up to 63 letters, digits,
                                  "-", "_" and ".", with a letter or digit at each end.'}
                            nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                template:
                  description: The OnePasswordItem that each namespace gets.
                  type: object
                  required: [spec]
                  properties:
                    metadata:
                      description: Each item's metadata.
                      type: object
                      properties:
                        name:
                          type: string
                          maxLength: 253
                          x-kubernetes-validations:
                          - {rule: 'self.matches(r''^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$'')',
                            message: 'It is not a valid name. Use lower-case letters, digits, "-" and
                              ".", with a letter or digit at each end.'}
                          description: The default is this object's. It is fixed.
                          nullable: true
                        labels:
                          description: Labels for each item, and so for its Secret.
                          type: object
                          maxProperties: 200
                          x-kubernetes-validations:
                          - {rule: 'self.all(key, size(key) <= 317 && key.matches(r''^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$''))',
                            message: 'A key is not valid for a label or annotation. Write NAME or DOMAIN/NAME,
                              with up to 63 letters, digits, "-", "_" and "." in NAME.'}
                          - {rule: 'self.all(key, !key.matches(r''^(controller-uid|operator\.1password\.io/item-(path|version)|metacontroller\.k8s\.io/.*|ophooks/.*)$''))',
                            message: A key is reserved for ophooks or Metacontroller.}
                          additionalProperties:
                            type: string
                            maxLength: 63
                            x-kubernetes-validations:
                            - {rule: 'self.matches(r''^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$'')',
                              message: 'It is not a valid value for a label. Use up to 63 letters, digits,
                                "-", "_" and ".", with a letter or digit at each end.'}
                          nullable: true
                        annotations:
                          type: object
                          x-kubernetes-validations:
                          - {rule: 'self.all(key, size(key) <= 317 && key.matches(r''^([a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?(\.[a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$''))',
                            message: 'A key is not valid for a label or annotation. Write NAME or DOMAIN/NAME,
                              with up to 63 letters, digits, "-", "_" and "." in NAME.'}
                          additionalProperties: {type: string, maxLength: 65536}
                          maxProperties: 200
                          nullable: true
                      nullable: true
                    type: {description: 'The same as spec.type, in the place where the official operator
                        reads it.', type: string, nullable: true}
                    spec:
                      description: The items to read, and the Secret to make of them. It needs itemPath,
                        data, include or registry.
                      type: object
                      properties:
                        itemPath:
                          description: The item, as vaults/VAULT/items/ITEM. Each of VAULT and ITEM is
                            a title or an ID. Where a title starts or ends with a slash, use the ID. The
                            vault . is the namespace's defaultVault. Every field, labelled URL and file
                            of the item becomes a key, unless data or registry is given.
                          type: string
                          maxLength: 2048
                          x-kubernetes-validations:
                          - {rule: 'self.matches(r''^(vaults/[^/][\s\S]*/items/[\s\S]*[^/])?$'')', message: 'It
                              is not an item path. Write vaults/VAULT/items/ITEM, with a title or an ID
                              in each place. Where a title starts or ends with a slash, use the ID.'}
                          nullable: true
                        type: {description: 'The Secret''s type, such as kubernetes.io/tls. The default
                            is Opaque. The item must have the keys that the type needs. It cannot change
                            once the Secret exists. Service account and bootstrap tokens are refused.',
                          type: string, nullable: true}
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
                              - {rule: 'self.matches(r''^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$'')',
                                message: 'It is not a valid name for a Secret. Use lower-case letters,
                                  digits, "-" and ".", with a letter or digit at each end.'}
                              nullable: true
                            mode:
                              description: 'Own, the default, makes the Secret. Merge adds keys to an
                                existing Secret that has the annotation ophooks/allow-merge: "true", and
                                never creates or deletes it.'
                              type: string
                              x-kubernetes-validations:
                              - {rule: 'self in [''Own'', ''Merge'']', message: Write Own or Merge.}
                              nullable: true
                            onDelete:
                              description: Whether the Secret goes with this object (Delete) or stays
                                (Keep). The default is Keep for a Secret that has the only copy of a generated
                                value, ophooks/adopt or another writer's keys, and otherwise Delete.
                              type: string
                              x-kubernetes-validations:
                              - {rule: 'self in [''Delete'', ''Keep'']', message: Write Delete or Keep.}
                              nullable: true
                            labels:
                              description: Labels for the Secret. They win over those that it gets from
                                this object.
                              type: object
                              maxProperties: 200
                              x-kubernetes-validations:
                              - {rule: 'self.all(key, size(key) <= 317 && key.matches(r''^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$''))',
                                message: 'A key is not valid for a label or annotation. Write NAME or
                                  DOMAIN/NAME, with up to 63 letters, digits, "-", "_" and "." in NAME.'}
                              - {rule: 'self.all(key, !key.matches(r''^(controller-uid|operator\.1password\.io/item-(path|version)|metacontroller\.k8s\.io/.*|ophooks/.*)$''))',
                                message: A key is reserved for ophooks or Metacontroller.}
                              additionalProperties:
                                type: string
                                maxLength: 63
                                x-kubernetes-validations:
                                - {rule: 'self.matches(r''^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$'')',
                                  message: 'It is not a valid value for a label. Use up to 63 letters,
                                    digits, "-", "_" and ".", with a letter or digit at each end.'}
                              nullable: true
                            annotations:
                              description: Annotations for the Secret.
                              type: object
                              maxProperties: 200
                              x-kubernetes-validations:
                              - {rule: 'self.all(key, size(key) <= 317 && key.matches(r''^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$''))',
                                message: 'A key is not valid for a label or annotation. Write NAME or
                                  DOMAIN/NAME, with up to 63 letters, digits, "-", "_" and "." in NAME.'}
                              - {rule: 'self.all(key, !key.matches(r''^(controller-uid|operator\.1password\.io/item-(path|version)|metacontroller\.k8s\.io/.*|ophooks/.*)$''))',
                                message: A key is reserved for ophooks or Metacontroller.}
                              additionalProperties: {type: string, maxLength: 65536}
                              nullable: true
                          nullable: true
                        updates:
                          description: Always, the default, keeps the Secret up to date. Once writes it
                            only when it is missing, and then leaves it to others.
                          type: string
                          x-kubernetes-validations:
                          - {rule: 'self in [''Always'', ''Once'']', message: Write Always or Once.}
                          nullable: true
                        suspend: {description: 'While true, nothing is read from 1Password, and the Secret
                            is neither updated nor repaired.', type: boolean, nullable: true}
                        data:
                          description: 'The Secret''s keys. Each value is text, a secret reference such
                            as op://VAULT/ITEM/FIELD, or text with {{ placeholders }}. A placeholder holds
                            a field of itemPath or from, a $var or a reference, and any filters: urlencode,
                            json, base64, base64decode, trim, indent N, default "text", replace "old"
                            "new", sha256, bcrypt, upper, lower, trimspace, quote, htmljson.'
                          type: object
                          maxProperties: 1000
                          x-kubernetes-validations:
                          - {rule: 'self.all(key, size(key) <= 253 && key.matches(r''^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$''))',
                            message: 'A key is not valid for a Secret. Use Latin letters, digits, "-",
                              "_" and ".", and no ".." at the start.'}
                          additionalProperties: {type: string}
                          nullable: true
                        lookup:
                          description: 'Exact takes each item as its labelled fields, or a Document as
                            its files: letter case counts, an empty value is a value, and a key has _
                            for each character that it cannot have. The default is Loose.'
                          type: string
                          x-kubernetes-validations:
                          - {rule: 'self in [''Loose'', ''Exact'']', message: Write Loose or Exact.}
                          nullable: true
                        from:
                          description: More items for the short names in placeholders. A later one wins,
                            also over itemPath. Only what a template uses reaches the Secret.
                          type: array
                          maxItems: 100
                          items:
                            type: object
                            required: [itemPath]
                            properties:
                              itemPath:
                                description: The item, as vaults/VAULT/items/ITEM. The vault . is that
                                  of spec.itemPath, or else the namespace's defaultVault.
                                type: string
                                maxLength: 2048
                                x-kubernetes-validations:
                                - {rule: 'self.matches(r''^vaults/[^/][\s\S]*/items/[\s\S]*[^/]$'')',
                                  message: 'It is not an item path. Write vaults/VAULT/items/ITEM, with
                                    a title or an ID in each place. Where a title starts or ends with
                                    a slash, use the ID.'}
                              prefix:
                                description: Text to put before each name of this item, such as pg_ for
                                  {{ pg_password }}.
                                type: string
                                maxLength: 128
                                x-kubernetes-validations:
                                - {rule: 'self.matches(r''^(\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*)?$'')', message: 'It
                                    is not valid for a Secret. Use Latin letters, digits, "-", "_" and
                                    ".", and no ".." at the start.'}
                                nullable: true
                              fields: {description: false leaves the item's fields out., type: boolean,
                                nullable: true}
                              urls: {description: false leaves the item's URLs out., type: boolean, nullable: true}
                              files: {description: false leaves the item's files out., type: boolean,
                                nullable: true}
                              keepEmpty: {description: true takes an empty value like any other. By default
                                  it counts as missing., type: boolean, nullable: true}
                              rename:
                                description: Texts to replace in each label, in this order, before the
                                  prefix is added. Up to 8.
                                type: array
                                maxItems: 8
                                items:
                                  type: object
                                  required: [from, to]
                                  properties:
                                    from: {description: The text to look for., type: string, minLength: 1,
                                      maxLength: 253}
                                    to: {description: The text to put in its place., type: string, maxLength: 253}
                                nullable: true
                              decode:
                                description: Base64 decodes each value that is taken.
                                type: string
                                x-kubernetes-validations:
                                - {rule: 'self in [''Base64'']', message: Write Base64.}
                                nullable: true
                          nullable: true
                        vars:
                          description: Named templates that are not written. A template, or another var,
                            uses one as {{ $name }}.
                          type: object
                          maxProperties: 1000
                          x-kubernetes-validations:
                          - {rule: 'self.all(key, size(key) <= 253 && key.matches(r''^[A-Za-z_][A-Za-z0-9_]*$''))',
                            message: 'A key is not valid for a var. Use Latin letters, digits and "_",
                              and no digit at the start.'}
                          additionalProperties: {type: string}
                          nullable: true
                        include:
                          description: Items of which all keys are written. A later one wins, and data
                            wins over all.
                          type: array
                          maxItems: 100
                          items:
                            type: object
                            required: [itemPath]
                            properties:
                              itemPath:
                                description: The item, as vaults/VAULT/items/ITEM. The vault . is that
                                  of spec.itemPath, or else the namespace's defaultVault.
                                type: string
                                maxLength: 2048
                                x-kubernetes-validations:
                                - {rule: 'self.matches(r''^vaults/[^/][\s\S]*/items/[\s\S]*[^/]$'')',
                                  message: 'It is not an item path. Write vaults/VAULT/items/ITEM, with
                                    a title or an ID in each place. Where a title starts or ends with
                                    a slash, use the ID.'}
                              prefix:
                                description: Text to put before each key.
                                type: string
                                maxLength: 128
                                x-kubernetes-validations:
                                - {rule: 'self.matches(r''^(\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*)?$'')', message: 'It
                                    is not valid for a Secret. Use Latin letters, digits, "-", "_" and
                                    ".", and no ".." at the start.'}
                                nullable: true
                              fields: {description: false leaves the item's fields out., type: boolean,
                                nullable: true}
                              urls: {description: false leaves the item's URLs out., type: boolean, nullable: true}
                              files: {description: false leaves the item's files out., type: boolean,
                                nullable: true}
                              keepEmpty: {description: true takes an empty value like any other. By default
                                  it counts as missing., type: boolean, nullable: true}
                              rename:
                                description: Texts to replace in each label, in this order, before the
                                  prefix is added. Up to 8.
                                type: array
                                maxItems: 8
                                items:
                                  type: object
                                  required: [from, to]
                                  properties:
                                    from: {description: The text to look for., type: string, minLength: 1,
                                      maxLength: 253}
                                    to: {description: The text to put in its place., type: string, maxLength: 253}
                                nullable: true
                              decode:
                                description: Base64 decodes each value that is taken.
                                type: string
                                x-kubernetes-validations:
                                - {rule: 'self in [''Base64'']', message: Write Base64.}
                                nullable: true
                              keySpelling:
                                description: 'The key for the label "API Key": Dashes, the default, gives
                                  API-Key. Underscores gives API_Key.'
                                type: string
                                x-kubernetes-validations:
                                - {rule: 'self in [''Dashes'', ''Underscores'']', message: Write Dashes
                                    or Underscores.}
                                nullable: true
                              exclude:
                                description: Keys or labels to leave out, in any letter case.
                                type: array
                                maxItems: 1000
                                items: {type: string, minLength: 1, maxLength: 253}
                                nullable: true
                          nullable: true
                        registry:
                          description: A login to an image registry. It makes the key .dockerconfigjson,
                            and sets the type. Each value is written as in data.
                          type: object
                          required: [server, username, password]
                          properties:
                            server: {description: 'The registry''s host, such as ghcr.io.', type: string,
                              minLength: 1}
                            username: {description: The user's name., type: string, minLength: 1}
                            password: {description: The password or token., type: string, minLength: 1}
                            email: {description: 'An address, for the few registries that ask for one.',
                              type: string, nullable: true}
                          nullable: true
                  x-kubernetes-validations:
                  - {rule: 'self.?spec.?itemPath.orValue('''') == '''' || !self.?spec.?data.hasValue()
                      || size(self.spec.data) > 0 || self.?spec.?registry.hasValue()', message: 'spec.data
                      has no key. Add one, or remove data to get every key of itemPath.'}
                  - {rule: 'self.?spec.?itemPath.orValue('''') != '''' || size(self.?spec.?data.orValue({}))
                      > 0 || size(self.?spec.?include.orValue([])) > 0 || self.?spec.?registry.hasValue()',
                    message: 'Set spec.itemPath to vaults/VAULT/items/ITEM, or give data, include or registry.'}
                  - {rule: '!(self.?type.orValue('''') in [''kubernetes.io/service-account-token'', ''bootstrap.kubernetes.io/token'']
                      || self.?spec.?type.orValue('''') in [''kubernetes.io/service-account-token'', ''bootstrap.kubernetes.io/token''])',
                    message: 'A Secret of this type grants access to the cluster, so ophooks never writes
                      one. Use another type.'}
                  - {rule: 'self.?type.orValue('''') == '''' || self.?spec.?type.orValue('''') in ['''',
                      self.?type.orValue('''')]', message: type and spec.type differ. Remove one of them.}
                  - {rule: '!self.?spec.?registry.hasValue() || (self.?type.orValue('''') in ['''', ''kubernetes.io/dockerconfigjson'']
                      && self.?spec.?type.orValue('''') in ['''', ''kubernetes.io/dockerconfigjson''])',
                    message: spec.registry makes a Secret of type kubernetes.io/dockerconfigjson. Remove
                      the type.}
              x-kubernetes-validations:
              - {rule: has(self.namespaces) != has(self.namespaceSelector), message: 'Set one of spec.namespaces
                  and spec.namespaceSelector. The selector {} matches all namespaces.'}
            status:
              description: What ophooks last observed. It never holds a secret value.
              type: object
              default: {observedGeneration: -1}
              properties:
                observedGeneration: {description: The metadata.generation that this status describes.
                    It may be -1 before the first sync., type: integer, format: int64, default: -1}
                conditions:
                  description: Ready, always first, is True while each namespace has a Ready item for
                    this spec. Synced is True while all are Synced. Stalled is present when the manifest
                    cannot work. NamespaceMissing is a warning.
                  type: array
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {description: What the condition is about., type: string}
                      status: {description: 'True, False or Unknown.', type: string}
                      reason: {description: 'The cause, as a stable CamelCase word.', type: string}
                      message: {description: 'The cause, and what to do about it.', type: string}
                      lastTransitionTime: {description: When the status last changed., type: string, format: date-time}
                itemName: {description: The name of the items., type: string}
                selected: {description: The number of selected namespaces., type: integer, format: int64}
                ready: {description: The number of those that have a Ready item for this spec., type: integer,
                  format: int64}
                failed: {description: The number of those that have a problem., type: integer, format: int64}
                failures:
                  description: The first of the namespaces that have a problem.
                  type: array
                  items:
                    description: A namespace, and its problem.
                    type: object
                    properties:
                      namespace: {type: string}
                      reason: {type: string}
                      message: {type: string}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata:
    name: onepasswordpushes.onepassword.com
    labels: {app.kubernetes.io/version: 0.3.0}
    annotations: {argocd.argoproj.io/sync-options: 'Prune=false,Delete=false', helm.sh/resource-policy: keep,
      kapp.k14s.io/delete-strategy: orphan, kustomize.toolkit.fluxcd.io/prune: disabled}
  spec:
    group: onepassword.com
    scope: Namespaced
    names: {kind: OnePasswordPush, listKind: OnePasswordPushList, plural: onepasswordpushes, singular: onepasswordpush}
    versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
      - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
      - {name: Synced, type: string, jsonPath: '.status.conditions[?(@.type=="Synced")].status'}
      - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Synced")].reason'}
      - {name: Secret, type: string, jsonPath: .spec.secretName}
      - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Copies a Secret of the same namespace to an item in 1Password. Deleting it keeps
            both.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: The Secret, and where its keys go.
              type: object
              required: [secretName, itemPath]
              properties:
                secretName:
                  description: 'The Secret. It needs the annotation ophooks/allow-push: "true", or a rule
                    of the policy that names it in pushSecrets.'
                  type: string
                  maxLength: 253
                  x-kubernetes-validations:
                  - {rule: 'self.matches(r''^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$'')',
                    message: 'It is not a valid name for a Secret. Use lower-case letters, digits, "-"
                      and ".", with a letter or digit at each end.'}
                  minLength: 1
                itemPath:
                  description: The item, as vaults/VAULT/items/ITEM. A missing one is created. The vault
                    . is the namespace's defaultVault.
                  type: string
                  maxLength: 2048
                  x-kubernetes-validations:
                  - {rule: 'self.matches(r''^vaults/[^/][\s\S]*/items/[\s\S]*[^/]$'')', message: 'It is
                      not an item path. Write vaults/VAULT/items/ITEM, with a title or an ID in each place.
                      Where a title starts or ends with a slash, use the ID.'}
                keys:
                  description: The keys to copy, each as KEY or KEY=FIELD. The default is all keys.
                  type: array
                  minItems: 1
                  maxItems: 100
                  items:
                    type: string
                    maxLength: 507
                    x-kubernetes-validations:
                    - {rule: 'self.matches(r''^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*(=\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*)?$'')',
                      message: 'It is not KEY or KEY=FIELD. Use Latin letters, digits, "-", "_" and "."
                        in both names.'}
                  nullable: true
                encode:
                  description: Base64 stores each value in base64, for readers that decode it.
                  type: string
                  x-kubernetes-validations:
                  - {rule: 'self in [''Base64'']', message: Write Base64.}
                  nullable: true
            status:
              description: What ophooks last observed. It never holds a secret value.
              type: object
              default: {observedGeneration: -1}
              properties:
                observedGeneration: {description: The metadata.generation that this status describes.
                    It may be -1 before the first sync., type: integer, format: int64, default: -1}
                itemVersion: {description: The version of the item that last had the Secret's values.,
                  type: integer, format: int64}
                vault:
                  description: The vault that the path last led to, if it has the vault . or a team's
                    token.
                  type: object
                  required: [name, id]
                  properties:
                    name: {description: As spec.itemPath has it., type: string}
                    id: {description: Its ID in 1Password., type: string}
                conditions:
                  description: Ready, always first, is True once the item has had the values for this
                    spec, also during an outage. Synced is True while it has the Secret's current values.
                    Stalled is present when the manifest cannot work. DuplicateTitle and ItemNotWritable
                    are warnings.
                  type: array
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {description: What the condition is about., type: string}
                      status: {description: 'True, False or Unknown.', type: string}
                      reason: {description: 'The cause, as a stable CamelCase word.', type: string}
                      message: {description: 'The cause, and what to do about it.', type: string}
                      lastTransitionTime: {description: When the status last changed., type: string, format: date-time}
controllers:
- apiVersion: metacontroller.k8s.io/v1alpha1
  kind: CompositeController
  metadata:
    name: ophooks-items
    labels: {app.kubernetes.io/part-of: ophooks}
  spec:
    generateSelector: true
    parentResource: {apiVersion: onepassword.com/v1, resource: onepassworditems, ignoreStatusChanges: true}
    childResources:
    - apiVersion: v1
      resource: secrets
      updateStrategy: {method: InPlace}
    hooks:
      sync:
        version: v2
        webhook:
          service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
          path: /v1/items/sync
          timeout: 20s
          caBundle:
            secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
          authorization:
            secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
- apiVersion: metacontroller.k8s.io/v1alpha1
  kind: CompositeController
  metadata:
    name: ophooks-cluster-items
    labels: {app.kubernetes.io/part-of: ophooks}
  spec:
    generateSelector: true
    parentResource: {apiVersion: onepassword.com/v1, resource: clusteronepassworditems, ignoreStatusChanges: true}
    childResources:
    - apiVersion: onepassword.com/v1
      resource: onepassworditems
      updateStrategy: {method: InPlace}
    hooks:
      customize:
        version: v2
        webhook:
          service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
          path: /v1/cluster-items/customize
          timeout: 5s
          caBundle:
            secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
          authorization:
            secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
      sync:
        version: v2
        webhook:
          service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
          path: /v1/cluster-items/sync
          timeout: 20s
          caBundle:
            secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
          authorization:
            secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
- apiVersion: metacontroller.k8s.io/v1alpha1
  kind: DecoratorController
  metadata:
    name: ophooks-secrets
    labels: {app.kubernetes.io/part-of: ophooks}
  spec:
    resources:
    - apiVersion: v1
      resource: secrets
      annotationSelector:
        matchExpressions:
        - {key: operator.1password.io/item-path, operator: Exists}
      labelSelector:
        matchExpressions:
        - {key: controller-uid, operator: DoesNotExist}
    hooks:
      sync:
        version: v2
        webhook:
          service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
          path: /v1/secrets/sync
          timeout: 20s
          caBundle:
            secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
          authorization:
            secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
- apiVersion: metacontroller.k8s.io/v1alpha1
  kind: DecoratorController
  metadata:
    name: ophooks-merges
    labels: {app.kubernetes.io/part-of: ophooks}
  spec:
    resources:
    - apiVersion: v1
      resource: secrets
      annotationSelector:
        matchExpressions:
        - {key: ophooks/allow-merge, operator: Exists}
    hooks:
      sync:
        version: v2
        webhook:
          service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
          path: /v1/merges/sync
          timeout: 20s
          caBundle:
            secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
          authorization:
            secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
- apiVersion: metacontroller.k8s.io/v1alpha1
  kind: DecoratorController
  metadata:
    name: ophooks-pushes
    labels: {app.kubernetes.io/part-of: ophooks}
  spec:
    resources:
    - apiVersion: v1
      resource: secrets
      annotationSelector:
        matchExpressions:
        - {key: ophooks/push-to, operator: Exists}
    hooks:
      sync:
        version: v2
        webhook:
          service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
          path: /v1/pushes/sync
          timeout: 20s
          caBundle:
            secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
          authorization:
            secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
- apiVersion: metacontroller.k8s.io/v1alpha1
  kind: CompositeController
  metadata:
    name: ophooks-push-manifests
    labels: {app.kubernetes.io/part-of: ophooks}
  spec:
    generateSelector: true
    parentResource: {apiVersion: onepassword.com/v1, resource: onepasswordpushes, ignoreStatusChanges: true}
    hooks:
      customize:
        version: v2
        webhook:
          service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
          path: /v1/push-manifests/customize
          timeout: 5s
          caBundle:
            secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
          authorization:
            secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
      sync:
        version: v2
        webhook:
          service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
          path: /v1/push-manifests/sync
          timeout: 20s
          caBundle:
            secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
          authorization:
            secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
- apiVersion: metacontroller.k8s.io/v1alpha1
  kind: DecoratorController
  metadata:
    name: ophooks-workloads
    labels: {app.kubernetes.io/part-of: ophooks}
  spec:
    resources:
    - {apiVersion: apps/v1, resource: deployments, ignoreStatusChanges: true}
    - {apiVersion: apps/v1, resource: statefulsets, ignoreStatusChanges: true}
    - {apiVersion: apps/v1, resource: daemonsets, ignoreStatusChanges: true}
    attachments:
    - apiVersion: v1
      resource: secrets
      updateStrategy: {method: InPlace}
    hooks:
      customize:
        version: v2
        webhook:
          service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
          path: /v1/workloads/customize
          timeout: 5s
          caBundle:
            secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
          authorization:
            secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
      sync:
        version: v2
        webhook:
          service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
          path: /v1/workloads/sync
          timeout: 20s
          caBundle:
            secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
          authorization:
            secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
- apiVersion: metacontroller.k8s.io/v1alpha1
  kind: DecoratorController
  metadata:
    name: ophooks-jobs
    labels: {app.kubernetes.io/part-of: ophooks}
  spec:
    resources:
    - {apiVersion: batch/v1, resource: cronjobs, ignoreStatusChanges: true}
    - {apiVersion: batch/v1, resource: jobs, ignoreStatusChanges: true}
    - {apiVersion: apps/v1, resource: replicasets, ignoreStatusChanges: true}
    attachments:
    - apiVersion: v1
      resource: secrets
      updateStrategy: {method: InPlace}
    hooks:
      sync:
        version: v2
        webhook:
          service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
          path: /v1/workloads/sync
          timeout: 20s
          caBundle:
            secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
          authorization:
            secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
- apiVersion: metacontroller.k8s.io/v1alpha1
  kind: DecoratorController
  metadata:
    name: ophooks-pods
    labels: {app.kubernetes.io/part-of: ophooks}
  spec:
    resources:
    - {apiVersion: v1, resource: pods, ignoreStatusChanges: true}
    attachments:
    - apiVersion: v1
      resource: secrets
      updateStrategy: {method: InPlace}
    hooks:
      sync:
        version: v2
        webhook:
          service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
          path: /v1/workloads/sync
          timeout: 20s
          caBundle:
            secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
          authorization:
            secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
- apiVersion: metacontroller.k8s.io/v1alpha1
  kind: DecoratorController
  metadata:
    name: ophooks-watch
    labels: {app.kubernetes.io/part-of: ophooks}
  spec:
    resyncPeriodSeconds: 2
    resources:
    - apiVersion: rbac.authorization.k8s.io/v1
      resource: clusterroles
      labelSelector:
        matchLabels: {ophooks/watch: 'true'}
    hooks:
      sync:
        version: v2
        webhook:
          service: {name: ophooks, namespace: ophooks, port: 8443, protocol: https}
          path: /v1/watch/sync
          timeout: 10s
          caBundle:
            secretRef: {name: ophooks-tls, namespace: ophooks, key: ca.crt}
          authorization:
            secretRef: {name: ophooks-hook-token, namespace: ophooks, key: token}
serviceRules:
- apiGroups: ['']
  resources: [secrets]
  verbs: [get, list, patch]
- apiGroups: [onepassword.com]
  resources: [onepassworditems, onepasswordpushes]
  verbs: [get, list, patch]
- apiGroups: [apps]
  resources: [deployments, statefulsets, daemonsets]
  verbs: [get, list, patch]
- apiGroups: [apps]
  resources: [replicasets]
  verbs: [get, list]
- apiGroups: [batch]
  resources: [cronjobs, jobs]
  verbs: [get, list]
- apiGroups: ['']
  resources: [pods, namespaces]
  verbs: [get, list]
- apiGroups: ['']
  resources: [events]
  verbs: [list, create]
metacontrollerRules:
- apiGroups: ['']
  resources: [secrets]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [onepassword.com]
  resources: [onepassworditems]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [onepassword.com]
  resources: [clusteronepassworditems, onepasswordpushes]
  verbs: [get, list, watch]
- apiGroups: [onepassword.com]
  resources: [onepassworditems/status, clusteronepassworditems/status, onepasswordpushes/status]
  verbs: [update]
- apiGroups: [apps]
  resources: [deployments, statefulsets, daemonsets, replicasets]
  verbs: [list, watch]
- apiGroups: [batch]
  resources: [cronjobs, jobs]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [namespaces]
  verbs: [list, watch]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [pods]
  verbs: [list, watch]
userRoles:
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: ophooks-view
    labels: {rbac.authorization.k8s.io/aggregate-to-view: 'true'}
  rules:
  - apiGroups: [onepassword.com]
    resources: [onepassworditems, onepasswordpushes]
    verbs: [get, list, watch]
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: ophooks-edit
    labels: {rbac.authorization.k8s.io/aggregate-to-edit: 'true', rbac.authorization.k8s.io/aggregate-to-admin: 'true'}
  rules:
  - apiGroups: [onepassword.com]
    resources: [onepassworditems, onepasswordpushes]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
