# shellcheck shell=bash
# The guide to a tenant's pool. The infra nodes serve as its rack, and are given back afterwards.
# shellcheck disable=SC2016

GUIDE=docs/guides/tenant-pool.md

# workload NAMESPACE NAME GPUS: a Deployment of two replicas.
workload() {
  jq --null-input --arg namespace "$1" --arg name "$2" --arg gpus "$3" '{
    apiVersion: "apps/v1", kind: "Deployment", metadata: {$namespace, $name},
    spec: {replicas: 2, selector: {matchLabels: {app: $name}}, template: {
      metadata: {labels: {app: $name}},
      spec: {containers: [{$name, resources: {limits: {"nvidia.com/gpu": $gpus}}}]}
    }}
  }' | apply_with_busybox -
}

# nodes_of NAMESPACE APP: the numbers of the nodes on which its Ready pods run.
nodes_of() {
  pods "map(select(ready and .metadata.labels.app == \"$2\").spec.nodeName | ltrimstr(\"node-\")) | join(\" \")" "$1"
}

# in_the_pool NAMESPACE: how many of its Ready pods are on the rack.
in_the_pool() {
  pods 'map(select(ready and on_infra)) | length' "$1"
}

dedicated_nodes() {
  kubectl get nodes --output json | jq --raw-output '[.items[] |
    select(.metadata.labels.dedicated or any(.spec.taints[]?; .key == "dedicated")) |
    "\(.metadata.name) \(.metadata.labels.dedicated) \([.spec.taints[]? | "\(.key)=\(.value):\(.effect)"] | join(","))"
  ] | join(", ")'
}

previewed() {
  { "$BINARIES/berth" audit -o json -f examples/tenant-pool -f <(kubectl get managedcluster "$CLUSTER" -o yaml) || (($? == 1)); } |
    jq --compact-output '.preview | [(.labels, .taints | length), (.pods | map(.outcome) | unique), (.pods | length)]'
}

# Nodes 1 and 3 have an older GPU than 2 and 4. All of the tenant's pods start on node 1, and the others' on node 3.
prepare_tenants() {
  local n products=(unused Tesla-T4 NVIDIA-L4 Tesla-T4 NVIDIA-L4)
  for n in $MASTERS $INFRA; do
    kubectl label node "node-$n" "nvidia.com/gpu.product=${products[n]}"
    kubectl patch node "node-$n" --subresource=status --patch '{"status": {"capacity": {"nvidia.com/gpu": "8"}, "allocatable": {"nvidia.com/gpu": "8"}}}'
  done
  for n in $INFRA; do
    kubectl label node "node-$n" example.com/rack=r7
    kubectl taint node "node-$n" node-role.kubernetes.io/infra-
  done
  kubectl label managedcluster "$CLUSTER" example.com/gpu-product=NVIDIA-L4
  start_on 1 acme
  start_on 3 globex
  kubectl label namespace acme example.com/tenant=acme
}

# start_on NODE NAMESPACE
start_on() {
  kubectl create namespace "$2"
  kubectl cordon --selector "kubernetes.io/hostname!=node-$1"
  workload "$2" web 0
  workload "$2" train 1
  retry 60 are_ready 4 "$2"
  kubectl uncordon --selector "kubernetes.io/hostname!=node-$1"
}

test_tenant_pool() {
  local n name tainted="acme dedicated=acme:NoSchedule"
  scenario "The guide's pool for a tenant, with a rule for GPUs"
  prepare_tenants >/dev/null
  check "berth audit previews two labels, two taints and eight moves" retry 30 prints '[2,2,["Move"],8]' previewed

  policy_in $GUIDE acme-pool | kubectl apply --filename - >/dev/null
  require "the pool becomes Compliant" \
    kubectl --namespace berth-policies wait labelpropagation acme-pool --for=condition=Compliant --timeout=60s
  check "by then, the rack is labelled and tainted" prints "node-3 $tainted, node-4 $tainted" dedicated_nodes
  check "the taint has evicted nothing" prints 4 in_the_pool globex

  for name in off-acme acme gpu; do policy_in $GUIDE $name && echo ---; done | kubectl apply --filename - >/dev/null
  for name in off-acme acme gpu; do require "$name becomes Compliant" wait_compliant $name 180; done
  check "by then, the tenant's pods are in the pool" prints 4 in_the_pool acme
  check "no other pod is" prints 0 in_the_pool globex
  check "the tenant's GPU pods are on the pool's newer GPUs" prints "4 4" nodes_of acme train
  check "the other GPU pods are on the newer GPUs outside it" prints "2 2" nodes_of globex train
  check "the agent recorded no Warning Event" prints '' agent_events '.[] | select(.type == "Warning").message' acme globex

  kubectl delete --filename examples/tenant-pool >/dev/null
  kubectl --namespace acme delete deployments --all >/dev/null
  kubectl --namespace globex delete deployments --all >/dev/null
  check "deleting the policies takes the label and the taint off" retry 60 prints '' dedicated_nodes
  for n in $INFRA; do kubectl taint node "node-$n" node-role.kubernetes.io/infra:NoSchedule >/dev/null; done
}
