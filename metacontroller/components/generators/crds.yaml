# Made from schemas/ by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: stringsecrets.secretgenerator.mittwald.de
  labels:
    app.kubernetes.io/version: 0.3.0
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kapp.k14s.io/delete-strategy: orphan
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: secretgenerator.mittwald.de
  scope: Namespaced
  names:
    kind: StringSecret
    listKind: StringSecretList
    plural: stringsecrets
    singular: stringsecret
  versions:
  - name: v1alpha1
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
    - name: Generated
      type: date
      jsonPath: .status.generatedAt
    - name: Expires
      type: string
      jsonPath: .status.expiresAt
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Keeps a Secret with random strings. A value is made once, and changes only when the
          spec asks for that. The Secret outlives the StringSecret while it has the only copy of a value,
          unless spec.secret.onDelete is Delete.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What to generate, and the Secret to put it in.
            type: object
            properties:
              fields:
                description: The values to generate.
                type: array
                maxItems: 1000
                items:
                  type: object
                  properties:
                    fieldName:
                      description: The key that the value goes in.
                      type: string
                      maxLength: 253
                      x-kubernetes-validations:
                      - rule: self.matches(r'^(\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*)?$')
                        message: It is not valid for a Secret. Use Latin letters, digits, "-", "_" and
                          ".", and no ".." at the start.
                      nullable: true
                    length:
                      description: How many characters, from 1 to 65536, in quotes. With a B, as in "32B",
                        how many random bytes. The default is "40".
                      type: string
                      nullable: true
                    encoding:
                      description: base64, which is the default, base64url, base32, hex or raw.
                      type: string
                      nullable: true
                    characters:
                      description: The characters to draw from, in place of an encoding. a-z, A-F and
                        0-9 are ranges. Any other - is a dash.
                      type: string
                      maxLength: 1000
                      nullable: true
                    mustContain:
                      description: Characters that the value is sure to have, at random places. The rest
                        is drawn from characters, by default letters and digits.
                      type: array
                      maxItems: 16
                      items:
                        type: object
                        required:
                        - characters
                        properties:
                          characters:
                            description: The characters to draw from.
                            type: string
                            maxLength: 1000
                          count:
                            description: How many to draw. The default is 1.
                            type: integer
                            nullable: true
                      nullable: true
                    previousKey:
                      description: A key that gets the old value at each renewal, in the same write. Until
                        the first renewal it has the present value.
                      type: string
                      maxLength: 253
                      x-kubernetes-validations:
                      - rule: self.matches(r'^(\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*)?$')
                        message: It is not valid for a Secret. Use Latin letters, digits, "-", "_" and
                          ".", and no ".." at the start.
                      nullable: true
                nullable: true
              data:
                description: More keys, as plain text. A generated key wins over one of these.
                type: object
                maxProperties: 1000
                x-kubernetes-validations:
                - rule: self.all(key, size(key) <= 253 && key.matches(r'^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$'))
                  message: A key is not valid for a Secret. Use Latin letters, digits, "-", "_" and ".",
                    and no ".." at the start.
                additionalProperties:
                  type: string
                nullable: true
              lookup:
                description: 'Exact takes each item as its labelled fields, or a Document as its files:
                  letter case counts, an empty value is a value, and a key has _ for each character that
                  it cannot have. The default is Loose.'
                type: string
                x-kubernetes-validations:
                - rule: self in ['Loose', 'Exact']
                  message: Write Loose or Exact.
                nullable: true
              from:
                description: Items for the short names in templates. A later one wins, and the Secret's
                  own keys win over all. Only what a template uses reaches the Secret.
                type: array
                maxItems: 100
                items:
                  type: object
                  required:
                  - itemPath
                  properties:
                    itemPath:
                      description: The item, as vaults/VAULT/items/ITEM. The vault . is the namespace's
                        defaultVault.
                      type: string
                      maxLength: 2048
                      x-kubernetes-validations:
                      - rule: self.matches(r'^vaults/[^/][\s\S]*/items/[\s\S]*[^/]$')
                        message: It is not an item path. Write vaults/VAULT/items/ITEM, with a title or
                          an ID in each place. Where a title starts or ends with a slash, use the ID.
                    prefix:
                      description: Text to put before each name of this item, such as pg_ for {{ pg_password
                        }}.
                      type: string
                      maxLength: 128
                      x-kubernetes-validations:
                      - rule: self.matches(r'^(\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*)?$')
                        message: It is not valid for a Secret. Use Latin letters, digits, "-", "_" and
                          ".", and no ".." at the start.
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
                      description: true takes an empty value like any other. By default it counts as missing.
                      type: boolean
                      nullable: true
                    rename:
                      description: Texts to replace in each label, in this order, before the prefix is
                        added. Up to 8.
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
                description: Named templates that are not written. A template, or another var, uses one
                  as {{ $name }}.
                type: object
                maxProperties: 1000
                x-kubernetes-validations:
                - rule: self.all(key, size(key) <= 253 && key.matches(r'^[A-Za-z_][A-Za-z0-9_]*$'))
                  message: A key is not valid for a var. Use Latin letters, digits and "_", and no digit
                    at the start.
                additionalProperties:
                  type: string
                nullable: true
              templates:
                description: More keys, made from the others. Each value is text, a secret reference such
                  as op://VAULT/ITEM/FIELD, or text with {{ placeholders }}. A placeholder holds a generated
                  key, a key of data, a field of from, a $var or a reference, and any filters.
                type: object
                maxProperties: 1000
                x-kubernetes-validations:
                - rule: self.all(key, size(key) <= 253 && key.matches(r'^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$'))
                  message: A key is not valid for a Secret. Use Latin letters, digits, "-", "_" and ".",
                    and no ".." at the start.
                additionalProperties:
                  type: string
                nullable: true
              type:
                description: The Secret's type. The default is Opaque. It cannot change once the Secret
                  exists.
                type: string
                nullable: true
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
                    - rule: self.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$')
                      message: It is not a valid name for a Secret. Use lower-case letters, digits, "-"
                        and ".", with a letter or digit at each end.
                    nullable: true
                  mode:
                    description: 'Own, the default, makes the Secret. Merge adds keys to an existing Secret
                      that has the annotation ophooks/allow-merge: "true", and never creates or deletes
                      it.'
                    type: string
                    x-kubernetes-validations:
                    - rule: self in ['Own', 'Merge']
                      message: Write Own or Merge.
                    nullable: true
                  onDelete:
                    description: Whether the Secret goes with this object (Delete) or stays (Keep). The
                      default is Keep for a Secret that has the only copy of a generated value, ophooks/adopt
                      or another writer's keys, and otherwise Delete.
                    type: string
                    x-kubernetes-validations:
                    - rule: self in ['Delete', 'Keep']
                      message: Write Delete or Keep.
                    nullable: true
                  labels:
                    description: Labels for the Secret. They win over those that it gets from this object.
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
                        message: It is not a valid value for a label. Use up to 63 letters, digits, "-",
                          "_" and ".", with a letter or digit at each end.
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
                description: Always, the default, keeps the Secret up to date. Once writes it only when
                  it is missing, and then leaves it to others.
                type: string
                x-kubernetes-validations:
                - rule: self in ['Always', 'Once']
                  message: Write Always or Once.
                nullable: true
              suspend:
                description: While true, nothing is read from 1Password, and the Secret is neither updated
                  nor repaired.
                type: boolean
                nullable: true
              revision:
                description: Any text. Changing it renews the values once. Removing it renews nothing.
                type: string
                nullable: true
              store:
                description: Keep the generated values in 1Password. Those that the item has are used,
                  and the others are generated and written to it.
                type: object
                required:
                - itemPath
                properties:
                  itemPath:
                    description: The item, as vaults/VAULT/items/ITEM. It is created if no item has that
                      title. The vault . is the namespace's defaultVault.
                    type: string
                    maxLength: 2048
                    x-kubernetes-validations:
                    - rule: self.matches(r'^vaults/[^/][\s\S]*/items/[\s\S]*[^/]$')
                      message: It is not an item path. Write vaults/VAULT/items/ITEM, with a title or
                        an ID in each place. Where a title starts or ends with a slash, use the ID.
                nullable: true
              rotateEvery:
                description: The age at which the values are renewed, such as 30d or 1h30m. Values that
                  are already older are renewed at once.
                type: string
                nullable: true
              forceRegenerate:
                description: Renew the values once at each change of the spec.
                type: boolean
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
              secretName:
                description: The name of the Secret, once it exists.
                type: string
              expiresAt:
                description: The earliest end of a certificate in the Secret, or expiry date of one of
                  its items.
                type: string
                format: date-time
              dataChangedAt:
                description: When ophooks last changed the data of the Secret, after making it.
                type: string
                format: date-time
              secretUID:
                description: The UID of the Secret, by which it is known even after its metadata has been
                  replaced.
                type: string
              items:
                description: Each item in 1Password that a template drew on.
                type: array
                items:
                  type: object
                  properties:
                    path:
                      description: The item, as the spec names it.
                      type: string
                    version:
                      description: The version that the Secret's data came from.
                      type: integer
                      format: int64
              revisionAtTakeOver:
                description: A digest of the first spec.revision that was seen, until the Secret has been
                  taken over.
                type: string
              generatedAt:
                description: When the values were last made, or taken over.
                type: string
                format: date-time
              secret:
                description: A reference to the Secret.
                type: object
                properties:
                  apiVersion:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                  uid:
                    type: string
                  resourceVersion:
                    type: string
                  fieldPath:
                    type: string
              origins:
                description: Each item by its IDs, so that a deleted Secret is not made again from an
                  earlier item of the same title.
                type: array
                items:
                  type: object
                  properties:
                    path:
                      description: The item, as the spec names it.
                      type: string
                    item:
                      description: Its IDs and its version.
                      type: string
                    list:
                      description: How recent the list was in which it was found.
                      type: string
              conditions:
                description: Ready, always first, is True while a Secret for this spec exists. Synced
                  is True while it is up to date. Stalled is present when the manifest cannot work. KeyClash
                  and WeakKey are warnings, present only while they apply.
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
        x-kubernetes-validations:
        - rule: (!(self.?spec.?type.orValue('') in ['kubernetes.io/service-account-token', 'bootstrap.kubernetes.io/token']))
            || (oldSelf.hasValue() && !(!(oldSelf.value().?spec.?type.orValue('') in ['kubernetes.io/service-account-token',
            'bootstrap.kubernetes.io/token'])))
          message: A Secret of this type grants access to the cluster, so ophooks never writes one. Use
            another type.
          optionalOldSelf: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: basicauths.secretgenerator.mittwald.de
  labels:
    app.kubernetes.io/version: 0.3.0
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kapp.k14s.io/delete-strategy: orphan
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: secretgenerator.mittwald.de
  scope: Namespaced
  names:
    kind: BasicAuth
    listKind: BasicAuthList
    plural: basicauths
    singular: basicauth
  versions:
  - name: v1alpha1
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
    - name: Generated
      type: date
      jsonPath: .status.generatedAt
    - name: Expires
      type: string
      jsonPath: .status.expiresAt
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Keeps a Secret with a user name, a random password and an htpasswd line for them.
          A value is made once, and changes only when the spec asks for that. The Secret outlives the
          BasicAuth while it has the only copy of a value, unless spec.secret.onDelete is Delete.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What to generate, and the Secret to put it in.
            type: object
            properties:
              username:
                description: The user's name. The default is admin.
                type: string
                nullable: true
              length:
                description: How many characters the password has, in quotes, up to 72. With a B, as in
                  "32B", how many random bytes. The default is "40".
                type: string
                nullable: true
              encoding:
                description: base64, which is the default, base64url, base32, hex or raw.
                type: string
                nullable: true
              characters:
                description: The characters to draw from, in place of an encoding. a-z, A-F and 0-9 are
                  ranges. Any other - is a dash.
                type: string
                maxLength: 1000
                nullable: true
              mustContain:
                description: Characters that the value is sure to have, at random places. The rest is
                  drawn from characters, by default letters and digits.
                type: array
                maxItems: 16
                items:
                  type: object
                  required:
                  - characters
                  properties:
                    characters:
                      description: The characters to draw from.
                      type: string
                      maxLength: 1000
                    count:
                      description: How many to draw. The default is 1.
                      type: integer
                      nullable: true
                nullable: true
              authKey:
                description: The key for the htpasswd line. The default is auth.
                type: string
                maxLength: 253
                x-kubernetes-validations:
                - rule: self.matches(r'^(\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*)?$')
                  message: It is not valid for a Secret. Use Latin letters, digits, "-", "_" and ".",
                    and no ".." at the start.
                nullable: true
              data:
                description: More keys, as plain text. A generated key wins over one of these.
                type: object
                maxProperties: 1000
                x-kubernetes-validations:
                - rule: self.all(key, size(key) <= 253 && key.matches(r'^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$'))
                  message: A key is not valid for a Secret. Use Latin letters, digits, "-", "_" and ".",
                    and no ".." at the start.
                additionalProperties:
                  type: string
                nullable: true
              lookup:
                description: 'Exact takes each item as its labelled fields, or a Document as its files:
                  letter case counts, an empty value is a value, and a key has _ for each character that
                  it cannot have. The default is Loose.'
                type: string
                x-kubernetes-validations:
                - rule: self in ['Loose', 'Exact']
                  message: Write Loose or Exact.
                nullable: true
              from:
                description: Items for the short names in templates. A later one wins, and the Secret's
                  own keys win over all. Only what a template uses reaches the Secret.
                type: array
                maxItems: 100
                items:
                  type: object
                  required:
                  - itemPath
                  properties:
                    itemPath:
                      description: The item, as vaults/VAULT/items/ITEM. The vault . is the namespace's
                        defaultVault.
                      type: string
                      maxLength: 2048
                      x-kubernetes-validations:
                      - rule: self.matches(r'^vaults/[^/][\s\S]*/items/[\s\S]*[^/]$')
                        message: It is not an item path. Write vaults/VAULT/items/ITEM, with a title or
                          an ID in each place. Where a title starts or ends with a slash, use the ID.
                    prefix:
                      description: Text to put before each name of this item, such as pg_ for {{ pg_password
                        }}.
                      type: string
                      maxLength: 128
                      x-kubernetes-validations:
                      - rule: self.matches(r'^(\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*)?$')
                        message: It is not valid for a Secret. Use Latin letters, digits, "-", "_" and
                          ".", and no ".." at the start.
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
                      description: true takes an empty value like any other. By default it counts as missing.
                      type: boolean
                      nullable: true
                    rename:
                      description: Texts to replace in each label, in this order, before the prefix is
                        added. Up to 8.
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
                description: Named templates that are not written. A template, or another var, uses one
                  as {{ $name }}.
                type: object
                maxProperties: 1000
                x-kubernetes-validations:
                - rule: self.all(key, size(key) <= 253 && key.matches(r'^[A-Za-z_][A-Za-z0-9_]*$'))
                  message: A key is not valid for a var. Use Latin letters, digits and "_", and no digit
                    at the start.
                additionalProperties:
                  type: string
                nullable: true
              templates:
                description: More keys, made from the others. Each value is text, a secret reference such
                  as op://VAULT/ITEM/FIELD, or text with {{ placeholders }}. A placeholder holds a generated
                  key, a key of data, a field of from, a $var or a reference, and any filters.
                type: object
                maxProperties: 1000
                x-kubernetes-validations:
                - rule: self.all(key, size(key) <= 253 && key.matches(r'^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$'))
                  message: A key is not valid for a Secret. Use Latin letters, digits, "-", "_" and ".",
                    and no ".." at the start.
                additionalProperties:
                  type: string
                nullable: true
              type:
                description: The Secret's type. The default is Opaque. It cannot change once the Secret
                  exists.
                type: string
                nullable: true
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
                    - rule: self.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$')
                      message: It is not a valid name for a Secret. Use lower-case letters, digits, "-"
                        and ".", with a letter or digit at each end.
                    nullable: true
                  mode:
                    description: 'Own, the default, makes the Secret. Merge adds keys to an existing Secret
                      that has the annotation ophooks/allow-merge: "true", and never creates or deletes
                      it.'
                    type: string
                    x-kubernetes-validations:
                    - rule: self in ['Own', 'Merge']
                      message: Write Own or Merge.
                    nullable: true
                  onDelete:
                    description: Whether the Secret goes with this object (Delete) or stays (Keep). The
                      default is Keep for a Secret that has the only copy of a generated value, ophooks/adopt
                      or another writer's keys, and otherwise Delete.
                    type: string
                    x-kubernetes-validations:
                    - rule: self in ['Delete', 'Keep']
                      message: Write Delete or Keep.
                    nullable: true
                  labels:
                    description: Labels for the Secret. They win over those that it gets from this object.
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
                        message: It is not a valid value for a label. Use up to 63 letters, digits, "-",
                          "_" and ".", with a letter or digit at each end.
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
                description: Always, the default, keeps the Secret up to date. Once writes it only when
                  it is missing, and then leaves it to others.
                type: string
                x-kubernetes-validations:
                - rule: self in ['Always', 'Once']
                  message: Write Always or Once.
                nullable: true
              suspend:
                description: While true, nothing is read from 1Password, and the Secret is neither updated
                  nor repaired.
                type: boolean
                nullable: true
              revision:
                description: Any text. Changing it renews the values once. Removing it renews nothing.
                type: string
                nullable: true
              store:
                description: Keep the generated values in 1Password. Those that the item has are used,
                  and the others are generated and written to it.
                type: object
                required:
                - itemPath
                properties:
                  itemPath:
                    description: The item, as vaults/VAULT/items/ITEM. It is created if no item has that
                      title. The vault . is the namespace's defaultVault.
                    type: string
                    maxLength: 2048
                    x-kubernetes-validations:
                    - rule: self.matches(r'^vaults/[^/][\s\S]*/items/[\s\S]*[^/]$')
                      message: It is not an item path. Write vaults/VAULT/items/ITEM, with a title or
                        an ID in each place. Where a title starts or ends with a slash, use the ID.
                nullable: true
              rotateEvery:
                description: The age at which the values are renewed, such as 30d or 1h30m. Values that
                  are already older are renewed at once.
                type: string
                nullable: true
              forceRegenerate:
                description: Renew the values once at each change of the spec.
                type: boolean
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
              secretName:
                description: The name of the Secret, once it exists.
                type: string
              expiresAt:
                description: The earliest end of a certificate in the Secret, or expiry date of one of
                  its items.
                type: string
                format: date-time
              dataChangedAt:
                description: When ophooks last changed the data of the Secret, after making it.
                type: string
                format: date-time
              secretUID:
                description: The UID of the Secret, by which it is known even after its metadata has been
                  replaced.
                type: string
              items:
                description: Each item in 1Password that a template drew on.
                type: array
                items:
                  type: object
                  properties:
                    path:
                      description: The item, as the spec names it.
                      type: string
                    version:
                      description: The version that the Secret's data came from.
                      type: integer
                      format: int64
              revisionAtTakeOver:
                description: A digest of the first spec.revision that was seen, until the Secret has been
                  taken over.
                type: string
              generatedAt:
                description: When the values were last made, or taken over.
                type: string
                format: date-time
              secret:
                description: A reference to the Secret.
                type: object
                properties:
                  apiVersion:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                  uid:
                    type: string
                  resourceVersion:
                    type: string
                  fieldPath:
                    type: string
              origins:
                description: Each item by its IDs, so that a deleted Secret is not made again from an
                  earlier item of the same title.
                type: array
                items:
                  type: object
                  properties:
                    path:
                      description: The item, as the spec names it.
                      type: string
                    item:
                      description: Its IDs and its version.
                      type: string
                    list:
                      description: How recent the list was in which it was found.
                      type: string
              conditions:
                description: Ready, always first, is True while a Secret for this spec exists. Synced
                  is True while it is up to date. Stalled is present when the manifest cannot work. KeyClash
                  and WeakKey are warnings, present only while they apply.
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
        x-kubernetes-validations:
        - rule: (!(self.?spec.?type.orValue('') in ['kubernetes.io/service-account-token', 'bootstrap.kubernetes.io/token']))
            || (oldSelf.hasValue() && !(!(oldSelf.value().?spec.?type.orValue('') in ['kubernetes.io/service-account-token',
            'bootstrap.kubernetes.io/token'])))
          message: A Secret of this type grants access to the cluster, so ophooks never writes one. Use
            another type.
          optionalOldSelf: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sshkeypairs.secretgenerator.mittwald.de
  labels:
    app.kubernetes.io/version: 0.3.0
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kapp.k14s.io/delete-strategy: orphan
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: secretgenerator.mittwald.de
  scope: Namespaced
  names:
    kind: SSHKeyPair
    listKind: SSHKeyPairList
    plural: sshkeypairs
    singular: sshkeypair
  versions:
  - name: v1alpha1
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
    - name: Generated
      type: date
      jsonPath: .status.generatedAt
    - name: Expires
      type: string
      jsonPath: .status.expiresAt
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Keeps a Secret with an SSH key pair. A value is made once, and changes only when
          the spec asks for that. The Secret outlives the SSHKeyPair while it has the only copy of a value,
          unless spec.secret.onDelete is Delete.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What to generate, and the Secret to put it in.
            type: object
            properties:
              algorithm:
                description: rsa, which is the default, ed25519 or ecdsa.
                type: string
                nullable: true
              length:
                description: Bits, in quotes. For rsa 2048 to 8192, and 3072 by default. For ecdsa 256,
                  which is the default, 384 or 521.
                type: string
                nullable: true
              privateKey:
                description: A key to use in place of a generated one, in PKCS#1, PKCS#8 or OpenSSH form,
                  with no passphrase.
                type: string
                maxLength: 32768
                nullable: true
              data:
                description: More keys, as plain text. A generated key wins over one of these.
                type: object
                maxProperties: 1000
                x-kubernetes-validations:
                - rule: self.all(key, size(key) <= 253 && key.matches(r'^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$'))
                  message: A key is not valid for a Secret. Use Latin letters, digits, "-", "_" and ".",
                    and no ".." at the start.
                additionalProperties:
                  type: string
                nullable: true
              lookup:
                description: 'Exact takes each item as its labelled fields, or a Document as its files:
                  letter case counts, an empty value is a value, and a key has _ for each character that
                  it cannot have. The default is Loose.'
                type: string
                x-kubernetes-validations:
                - rule: self in ['Loose', 'Exact']
                  message: Write Loose or Exact.
                nullable: true
              from:
                description: Items for the short names in templates. A later one wins, and the Secret's
                  own keys win over all. Only what a template uses reaches the Secret.
                type: array
                maxItems: 100
                items:
                  type: object
                  required:
                  - itemPath
                  properties:
                    itemPath:
                      description: The item, as vaults/VAULT/items/ITEM. The vault . is the namespace's
                        defaultVault.
                      type: string
                      maxLength: 2048
                      x-kubernetes-validations:
                      - rule: self.matches(r'^vaults/[^/][\s\S]*/items/[\s\S]*[^/]$')
                        message: It is not an item path. Write vaults/VAULT/items/ITEM, with a title or
                          an ID in each place. Where a title starts or ends with a slash, use the ID.
                    prefix:
                      description: Text to put before each name of this item, such as pg_ for {{ pg_password
                        }}.
                      type: string
                      maxLength: 128
                      x-kubernetes-validations:
                      - rule: self.matches(r'^(\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*)?$')
                        message: It is not valid for a Secret. Use Latin letters, digits, "-", "_" and
                          ".", and no ".." at the start.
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
                      description: true takes an empty value like any other. By default it counts as missing.
                      type: boolean
                      nullable: true
                    rename:
                      description: Texts to replace in each label, in this order, before the prefix is
                        added. Up to 8.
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
                description: Named templates that are not written. A template, or another var, uses one
                  as {{ $name }}.
                type: object
                maxProperties: 1000
                x-kubernetes-validations:
                - rule: self.all(key, size(key) <= 253 && key.matches(r'^[A-Za-z_][A-Za-z0-9_]*$'))
                  message: A key is not valid for a var. Use Latin letters, digits and "_", and no digit
                    at the start.
                additionalProperties:
                  type: string
                nullable: true
              templates:
                description: More keys, made from the others. Each value is text, a secret reference such
                  as op://VAULT/ITEM/FIELD, or text with {{ placeholders }}. A placeholder holds a generated
                  key, a key of data, a field of from, a $var or a reference, and any filters.
                type: object
                maxProperties: 1000
                x-kubernetes-validations:
                - rule: self.all(key, size(key) <= 253 && key.matches(r'^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$'))
                  message: A key is not valid for a Secret. Use Latin letters, digits, "-", "_" and ".",
                    and no ".." at the start.
                additionalProperties:
                  type: string
                nullable: true
              type:
                description: The Secret's type. The default is Opaque. It cannot change once the Secret
                  exists.
                type: string
                nullable: true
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
                    - rule: self.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$')
                      message: It is not a valid name for a Secret. Use lower-case letters, digits, "-"
                        and ".", with a letter or digit at each end.
                    nullable: true
                  mode:
                    description: 'Own, the default, makes the Secret. Merge adds keys to an existing Secret
                      that has the annotation ophooks/allow-merge: "true", and never creates or deletes
                      it.'
                    type: string
                    x-kubernetes-validations:
                    - rule: self in ['Own', 'Merge']
                      message: Write Own or Merge.
                    nullable: true
                  onDelete:
                    description: Whether the Secret goes with this object (Delete) or stays (Keep). The
                      default is Keep for a Secret that has the only copy of a generated value, ophooks/adopt
                      or another writer's keys, and otherwise Delete.
                    type: string
                    x-kubernetes-validations:
                    - rule: self in ['Delete', 'Keep']
                      message: Write Delete or Keep.
                    nullable: true
                  labels:
                    description: Labels for the Secret. They win over those that it gets from this object.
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
                        message: It is not a valid value for a label. Use up to 63 letters, digits, "-",
                          "_" and ".", with a letter or digit at each end.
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
                description: Always, the default, keeps the Secret up to date. Once writes it only when
                  it is missing, and then leaves it to others.
                type: string
                x-kubernetes-validations:
                - rule: self in ['Always', 'Once']
                  message: Write Always or Once.
                nullable: true
              suspend:
                description: While true, nothing is read from 1Password, and the Secret is neither updated
                  nor repaired.
                type: boolean
                nullable: true
              revision:
                description: Any text. Changing it renews the values once. Removing it renews nothing.
                type: string
                nullable: true
              store:
                description: Keep the generated values in 1Password. Those that the item has are used,
                  and the others are generated and written to it.
                type: object
                required:
                - itemPath
                properties:
                  itemPath:
                    description: The item, as vaults/VAULT/items/ITEM. It is created if no item has that
                      title. The vault . is the namespace's defaultVault.
                    type: string
                    maxLength: 2048
                    x-kubernetes-validations:
                    - rule: self.matches(r'^vaults/[^/][\s\S]*/items/[\s\S]*[^/]$')
                      message: It is not an item path. Write vaults/VAULT/items/ITEM, with a title or
                        an ID in each place. Where a title starts or ends with a slash, use the ID.
                nullable: true
              rotateEvery:
                description: The age at which the values are renewed, such as 30d or 1h30m. Values that
                  are already older are renewed at once.
                type: string
                nullable: true
              forceRegenerate:
                description: Renew the values once at each change of the spec.
                type: boolean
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
              secretName:
                description: The name of the Secret, once it exists.
                type: string
              expiresAt:
                description: The earliest end of a certificate in the Secret, or expiry date of one of
                  its items.
                type: string
                format: date-time
              dataChangedAt:
                description: When ophooks last changed the data of the Secret, after making it.
                type: string
                format: date-time
              secretUID:
                description: The UID of the Secret, by which it is known even after its metadata has been
                  replaced.
                type: string
              items:
                description: Each item in 1Password that a template drew on.
                type: array
                items:
                  type: object
                  properties:
                    path:
                      description: The item, as the spec names it.
                      type: string
                    version:
                      description: The version that the Secret's data came from.
                      type: integer
                      format: int64
              revisionAtTakeOver:
                description: A digest of the first spec.revision that was seen, until the Secret has been
                  taken over.
                type: string
              generatedAt:
                description: When the values were last made, or taken over.
                type: string
                format: date-time
              secret:
                description: A reference to the Secret.
                type: object
                properties:
                  apiVersion:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                  uid:
                    type: string
                  resourceVersion:
                    type: string
                  fieldPath:
                    type: string
              origins:
                description: Each item by its IDs, so that a deleted Secret is not made again from an
                  earlier item of the same title.
                type: array
                items:
                  type: object
                  properties:
                    path:
                      description: The item, as the spec names it.
                      type: string
                    item:
                      description: Its IDs and its version.
                      type: string
                    list:
                      description: How recent the list was in which it was found.
                      type: string
              conditions:
                description: Ready, always first, is True while a Secret for this spec exists. Synced
                  is True while it is up to date. Stalled is present when the manifest cannot work. KeyClash
                  and WeakKey are warnings, present only while they apply.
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
        x-kubernetes-validations:
        - rule: (!(self.?spec.?type.orValue('') in ['kubernetes.io/service-account-token', 'bootstrap.kubernetes.io/token']))
            || (oldSelf.hasValue() && !(!(oldSelf.value().?spec.?type.orValue('') in ['kubernetes.io/service-account-token',
            'bootstrap.kubernetes.io/token'])))
          message: A Secret of this type grants access to the cluster, so ophooks never writes one. Use
            another type.
          optionalOldSelf: true
