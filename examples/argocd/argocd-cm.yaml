# Settings for Argo CD. A key that you already have is replaced, so merge those by hand.
#   kubectl --namespace argocd patch configmap argocd-cm --patch-file examples/argocd/argocd-cm.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
  namespace: argocd
data:
  resource.customizations.health.onepassword.com_OnePasswordItem: &health |
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local ready, synced = conditions.Ready, conditions.Synced

    if status.observedGeneration ~= obj.metadata.generation or not ready or not synced then
      return {status = "Progressing", message = "Waiting for ophooks to see this spec."}
    end

    -- Any health but Healthy holds up the later waves, so a Secret that exists for this spec is Healthy.
    if ready.status == "True" then
      local copy = obj.kind == "OnePasswordPush" and "item" or "Secret"
      local stale = synced.status == "False" and "The " .. copy .. " is stale. " or ""
      return {status = "Healthy", message = stale .. synced.message}
    end

    -- A sync that waits applies no later commit, so it must fail if the fix may be one.
    local needsPerson = {Forbidden = true, ReadOnlyToken = true, WriteRefused = true}
    local hasFailed = ready.status == "False" or needsPerson[ready.reason]
    return {status = hasFailed and "Degraded" or "Progressing", message = ready.message}
  resource.customizations.health.onepassword.com_ClusterOnePasswordItem: *health
  resource.customizations.health.onepassword.com_OnePasswordPush: *health
  resource.customizations.health.secretgenerator.mittwald.de_StringSecret: *health
  resource.customizations.health.secretgenerator.mittwald.de_BasicAuth: *health
  resource.customizations.health.secretgenerator.mittwald.de_SSHKeyPair: *health

  # For Secrets that name an item, have mittwald's annotations or are pushed. All others are Healthy.
  resource.customizations.useOpenLibs.Secret: "true" # For Lua's string functions.
  resource.customizations.health.Secret: |
    local annotations = obj.metadata.annotations or {}
    local function mittwald(name) return annotations["secret-generator.v1.mittwald.de/" .. name] end
    local hasValue = false
    for _, value in pairs(obj.data or {}) do
      hasValue = hasValue or value ~= ""
    end

    local awaited
    local path, record = annotations["operator.1password.io/item-path"], annotations["ophooks/filled"]
    -- With a version and no such record, the Secret is written by an owner or another tool.
    if path and (record or not annotations["operator.1password.io/item-version"]) then
      local escapes = {['"'] = '\\"', ["\\"] = "\\\\", ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t"}
      local inJson = '"' .. path:gsub(".", escapes) .. '":'
      if not (hasValue and record and record:find(inJson, 1, true)) then
        awaited = "the keys of " .. path
      end
    end
    if mittwald("autogenerate") or mittwald("type") then
      local isGenerated = hasValue and (mittwald("autogenerate") or mittwald("secure"))
      for key in (mittwald("autogenerate") or ""):gmatch("[^,%s]+") do
        isGenerated = isGenerated and (obj.data[key] or "") ~= ""
      end
      awaited = awaited or (not isGenerated and "its generated values")
    end

    if awaited then
      -- A Secret has no status to say that it failed, so it gets a minute from its last change.
      local changed = obj.metadata.creationTimestamp or ""
      for _, entry in ipairs(obj.metadata.managedFields or {}) do
        if (entry.time or "") > changed then changed = entry.time end
      end
      local isLate = changed < os.date("!%Y-%m-%dT%H:%M:%SZ", os.time() - 60)
      local message = "The Secret does not have " .. awaited .. ". Its Events say why."
      return {status = isLate and "Degraded" or "Progressing", message = message}
    end

    local written = annotations["ophooks/push-to"] and annotations["ophooks/written"] or ""
    local why, reason = written:match('"problem":{"message":"(.-)","reason":"(%w+)"}')
    return {status = "Healthy", message = why and "Not pushed. " .. reason .. ": " .. why:gsub("\\(.)", "%1") or ""}

  # For a Secret that ophooks adds keys to, with a placeholder or an empty `data` in Git. Argo CD applies
  # each jq rule to the manifest, the last-applied one and the live Secret, one at a time.
  # Without the underscore, it would not find managedFieldsManagers.
  resource.customizations.ignoreDifferences._Secret: |
    managedFieldsManagers:
      - ophooks
    jqPathExpressions:
      # The keys that may not be empty, so that their placeholder has a value.
      - >-
        select(.metadata.annotations["operator.1password.io/item-path"])
        | .data[{
          "kubernetes.io/dockerconfigjson": ".dockerconfigjson",
          "kubernetes.io/dockercfg": ".dockercfg",
          "kubernetes.io/ssh-auth": "ssh-privatekey"
        }[.type // ""] // empty]
      # The keys that ophooks added, if it has replaced every value that was applied. Argo CD would
      # otherwise expect the next apply to remove all of `data`.
      - >-
        (.metadata.annotations["kubectl.kubernetes.io/last-applied-configuration"] // "{}"
          | fromjson | .data // {} | with_entries(select(.value != "")) | keys) as $applied
        | [.metadata.managedFields[]? | select(.manager == "ophooks") | .fieldsV1["f:data"] // {} | keys[][2:]] as $ours
        | select($applied != [] and $applied - $ours == [])
        | .data[($ours - $applied)[]]
      # An empty `data`, or else its empty keys.
      - >-
        select(.metadata.annotations // {} | keys | any(test(
          "^(operator.1password.io/item-path|secret-generator.v1.mittwald.de/(autogenerate|type)|ophooks/allow-merge)$"
        )))
        | .data
        | if all(.[]?; . == "" or . == null) then . else .[] | select(. == "" or . == null) end

  # For a pod template with `annotations: {}` or `annotations: null` in Git. The first rule drops
  # the mark of a restart. The second then drops the map, if nothing else is in it.
  resource.customizations.ignoreDifferences.apps_Deployment: &restarts |
    jsonPointers:
      - /spec/template/metadata/annotations/operator.1password.io~1last-restarted
    jqPathExpressions:
      - .spec.template.metadata.annotations | select(length == 0)
  resource.customizations.ignoreDifferences.apps_StatefulSet: *restarts
  resource.customizations.ignoreDifferences.apps_DaemonSet: *restarts

  # Metacontroller's default apply strategy copies a Secret's data into this annotation.
  resource.sensitive.mask.annotations: metacontroller.k8s.io/last-applied-configuration
