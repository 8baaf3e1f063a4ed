# shellcheck shell=bash
# Rolls the agent out again and again, and finishes two uninstalls that fail. It leaves no Berth, so it comes last.

# Prints on how many nodes the agent's pods run, without those that are ending.
agent_nodes() {
  kubectl --namespace berth-agent get pods --selector app.kubernetes.io/component=server --output json |
    jq '[.items[] | select(.metadata.deletionTimestamp | not) | .spec.nodeName] | unique | length'
}

stays_apart() {
  kubectl --namespace berth-agent rollout restart deployment/berth-agent &&
    kubectl --namespace berth-agent rollout status deployment/berth-agent --timeout=120s &&
    prints 2 agent_nodes
}

# uninstall_fails CHART NAMESPACE
uninstall_fails() {
  helm upgrade "$1" "deploy/$1" --namespace "$2" --reuse-values --set image.tag=absent &&
    ! helm uninstall "$1" --namespace "$2" --timeout 5s
}

berth_webhooks() {
  kubectl get mutatingwebhookconfigurations,validatingwebhookconfigurations,crds --output json |
    jq '[.items[] | select(.spec.conversion.strategy == "Webhook" or (.webhooks and (.metadata.name | test("^berth-"))))] | length'
}

test_lifecycle() {
  scenario "Rollouts on nodes without a zone label"
  kubectl label nodes --all topology.kubernetes.io/zone- >/dev/null
  # It makes one node the emptier, which draws both replicas unless they are spread.
  kubectl run ballast --image "$BUSYBOX" --override-type strategic \
    --overrides '{"spec": {"containers": [{"name": "ballast", "resources": {"requests": {"cpu": "500m"}}}]}}' \
    -- sleep 600 >/dev/null
  for round in 1 2 3 4 5; do
    check "the replicas are apart after rollout $round" stays_apart
  done

  scenario "Uninstalls whose image cannot be pulled"
  require "the agent's fails" uninstall_fails berth-agent berth-agent
  require "the hub's fails" uninstall_fails berth-hub berth-system
  check "they leave webhooks behind" test "$(berth_webhooks)" -gt 0
  check "the manual's steps finish the agent's" run_from_the_manual berth-agent-uninstall
  check "the manual's steps finish the hub's" run_from_the_manual berth-hub-uninstall
  check "no webhook is left" prints 0 berth_webhooks
  check "a ManagedCluster can be edited" retry 10 kubectl label "managedcluster/$CLUSTER" edited=true
}
