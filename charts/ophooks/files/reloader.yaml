# Made from metacontroller/ by `make generate`. Do not edit.
crds: []
controllers: []
serviceRules:
- apiGroups: ['']
  resources: [configmaps]
  verbs: [get]
metacontrollerRules:
- apiGroups: ['']
  resources: [configmaps]
  verbs: [list, watch]
userRoles: []
