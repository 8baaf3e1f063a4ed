# shellcheck shell=bash
# Reads and writes the objects that several scenarios use.
# The single quotes around jq programs keep the shell from expanding their variables.
# shellcheck disable=SC2016

# policy_in PAGE NAME: prints the YAML block of a Markdown page that holds this policy, exactly as it is there.
policy_in() {
  awk -v name="{name: $2," '
    /^```yaml$/ { inside = 1; block = ""; next }
    /^```$/ && inside { inside = 0; if (index(block, name)) { printf "%s", block; found++ }; next }
    inside { block = block $0 "\n" }
    END { exit found != 1 }' "$1"
}

# Applies a manifest, with busybox in place of each workload's image. It hides the API server's warning that the
# role `master` is deprecated, since OpenShift's pods still select that role.
apply_with_busybox() {
  kubectl create --dry-run=client --output json --filename "$1" |
    jq --arg image "$BUSYBOX" --from-file "$HERE/suite/busybox.jq" |
    kubectl apply --filename - 2>&1 >/dev/null | sed '/^Warning: .*master/d' >&2
}

# pods FILTER NAMESPACE...: applies a jq filter to the array of the pods in these namespaces.
pods() {
  local filter=$1
  shift
  kubectl get pods --all-namespaces --output json | jq --raw-output --compact-output '
    def ready: .metadata.deletionTimestamp == null and any(.status.conditions[]?; .type == "Ready" and .status == "True");
    def owned_by($kind): .metadata.ownerReferences[0].kind == $kind;
    def on_infra: .spec.nodeName | ltrimstr("node-") | IN(env.INFRA | splits(" "));
    [.items[] | select(.metadata.namespace | IN($ARGS.positional[]))] | '"$filter" --args "$@"
}

# are_ready COUNT NAMESPACE...: succeeds if there are that many pods, and all are Ready and not terminating.
are_ready() {
  prints "$1 of $1 Ready" pods '"\(map(select(ready)) | length) of \(length) Ready"' "${@:2}"
}

# report POLICY FILTER: applies a jq filter to what the agent reports on this policy.
report() {
  kubectl get clusterreport "$CLUSTER" --output json |
    jq --raw-output --compact-output --arg name "$1" ".policies[] | select(.name == \$name) | $2"
}

# agent_events FILTER NAMESPACE...: applies a jq filter to the array of the agent's Events in these namespaces.
agent_events() {
  local filter=$1
  shift
  kubectl get events --all-namespaces --output json | jq --raw-output --compact-output '
    [.items[] | select(.reportingComponent == "berth-agent" and (.metadata.namespace | IN($ARGS.positional[])))] |
    '"$filter" --args "$@"
}

# check_events COUNT NAMESPACE...: the agent has recorded that many finished moves there, and no Warning.
check_events() {
  # A ReplicaSet's Events are repeated on its Deployment.
  check "each of the $1 moves has a Moved Event" retry 30 prints "$1" \
    agent_events 'map(select(.reason == "Moved" and .involvedObject.kind != "Deployment")) | length' "${@:2}"
  check "the agent recorded no Warning Event" prints '' \
    agent_events '.[] | select(.type == "Warning") | "\(.reason): \(.message)"' "${@:2}"
}

# wait_compliant POLICY SECONDS: waits as the guides do.
wait_compliant() {
  kubectl --namespace berth-policies wait nodeplacement "$1" --for=condition=Compliant --timeout="$2s"
}
