# Where the controllers name our namespace, so that `namespace:` in an overlay changes that too.
namespace:
  - {group: metacontroller.k8s.io, path: spec/hooks/sync/webhook/service/namespace}
  - {group: metacontroller.k8s.io, path: spec/hooks/sync/webhook/authorization/secretRef/namespace}
  - {group: metacontroller.k8s.io, path: spec/hooks/sync/webhook/caBundle/secretRef/namespace}
  - {group: metacontroller.k8s.io, path: spec/hooks/customize/webhook/service/namespace}
  - {group: metacontroller.k8s.io, path: spec/hooks/customize/webhook/authorization/secretRef/namespace}
  - {group: metacontroller.k8s.io, path: spec/hooks/customize/webhook/caBundle/secretRef/namespace}
