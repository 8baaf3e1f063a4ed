# shellcheck shell=bash
# Makes the second cluster a hub by command, joins the first to it, and detaches that again.

HUB_KUBECONFIG=$STATE/second/admin.kubeconfig

on_hub() {
  KUBECONFIG=$HUB_KUBECONFIG "$@"
}

install_by_command() {
  echo 'gateway: {expose: NodePort, nodePort: 30443}' >"$TMPDIR/hub.yaml" &&
    on_hub "$BINARIES/berth" install --join-self --gateway-address "$NET.$SECOND:30443" --values "$TMPDIR/hub.yaml"
}

# The hub's one node becomes an infra node, so that its pods can go there too.
apply_first_policy() {
  on_hub kubectl label node "node-$SECOND" node-role.kubernetes.io/infra= &&
    on_hub kubectl apply --filename examples/first-policy/node-placement.yaml
}

# Starts a pod in the policy's namespace. It must be steered, and run on an infra node.
steers_a_pod() {
  local node
  kubectl create namespace shop &&
    retry 60 runs_steered &&
    kubectl --namespace shop wait pod/web --for=condition=Ready --timeout=60s &&
    node=$(kubectl --namespace shop get pod web --output 'jsonpath={.spec.nodeName}') &&
    mentions "$(kubectl get node "$node" --show-labels)" node-role.kubernetes.io/infra
}

runs_steered() {
  local run=(kubectl --namespace shop run web --image "$BUSYBOX")
  mentions "$("${run[@]}" --dry-run=server --output yaml)" berth.dev/placed-by && "${run[@]}"
}

# takes_over CHART NAMESPACE: runs the manual's commands. The Deployment must stay the same object.
takes_over() {
  local uid=(kubectl --namespace "$2" get deployment "$1" --output 'jsonpath={.metadata.uid}') before
  before=$("${uid[@]}") &&
    run_from_the_manual "$1-install" &&
    kubectl --namespace "$2" rollout status "deployment/$1" --timeout=120s &&
    prints "$before" "${uid[@]}" &&
    mentions "$(helm status "$1" --namespace "$2")" deployed
}

# Prints each object whose name or metadata speaks of Berth. Events expire by themselves.
traces() {
  kubectl get "$(kubectl api-resources --verbs=list --output name | grep -v ^events | paste -sd,)" \
    --all-namespaces --output json 2>/dev/null |
    jq --raw-output '.items[] | select(.metadata | tostring | contains("berth")) | "\(.kind) \(.metadata)"'
}

test_join() {
  scenario "A hub and two clusters, by command"
  require "berth install --join-self succeeds" install_by_command
  require "one NodePlacement is accepted" apply_first_policy
  check "it steers a pod on the hub" on_hub steers_a_pod
  require "berth join adds the other cluster" \
    on_hub "$BINARIES/berth" join --name other --cluster-kubeconfig "$STATE/admin.kubeconfig"
  check "the policy steers a pod there too" steers_a_pod
  check "the cluster has objects of Berth" test -n "$(traces)"
  check "Helm takes over its agent" takes_over berth-agent berth-agent
  check "Helm takes over the hub" on_hub takes_over berth-hub berth-system
  check "the policy is Compliant in both" retry 90 prints 2 \
    on_hub kubectl --namespace berth-policies get nodeplacement shop --output 'jsonpath={.status.compliant}'
  require "berth detach succeeds" on_hub "$BINARIES/berth" detach other --cluster-kubeconfig "$STATE/admin.kubeconfig"
  check "it leaves nothing of Berth" prints '' traces
  check "the pod still runs" kubectl --namespace shop wait pod/web --for=condition=Ready --timeout=5s
  kubectl delete namespace shop >/dev/null
}
