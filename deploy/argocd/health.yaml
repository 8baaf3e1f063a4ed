# A patch for Argo CD's ConfigMap argocd-cm: the health of Berth's policies, by their conditions Ready and Stalled.
data:
  resource.customizations.health.berth.dev_NodePlacement: &policy |
    local health = {status = "Progressing", message = "The hub has not seen this generation yet"}
    if obj.status == nil or obj.status.observedGeneration ~= obj.metadata.generation then
      return health
    end
    for _, condition in ipairs(obj.status.conditions or {}) do
      if condition.type == "Stalled" and condition.status == "True" then
        return {status = "Degraded", message = condition.message}
      elseif condition.type == "Ready" then
        health = {status = condition.status == "True" and "Healthy" or "Progressing", message = condition.message}
      end
    end
    return health
  resource.customizations.health.berth.dev_LabelPropagation: *policy
  resource.customizations.health.berth.dev_ClusterImport: *policy
