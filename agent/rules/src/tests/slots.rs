//! Slot counts, compared with a search of every choice that a scheduler could make.

use std::collections::HashSet;

use berth_crds::berth::FootprintSpec;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn slots(world: &World, patch: &str) -> Slots {
    let base = "{replicas: 2, topologyKey: host, requests: {cpu: 1}, nodeSelector: {role: infra},
                 tolerations: [{key: infra, operator: Exists}]}";
    FreeCapacity::of(&world.cluster).slots(&FootprintSpec::parse(&patched(yaml(base), &[patch])).unwrap())
}

fn cpu(amount: &str) -> String {
    format!("spec: {{containers: [{{name: main, resources: {{requests: {{cpu: '{amount}'}}}}}}]}}")
}

#[test]
fn slots_come_from_the_free_requests_of_eligible_nodes() {
    let world = World::new;
    let one = &*cpu("1");
    let two = &*cpu("2");
    let few = "fewer than 2 values of host have a node with room for a replica";
    let short = format!("{few}; other matching nodes are short of cpu");
    let closed = format!("{few}; other matching nodes are cordoned or not Ready");
    let four = world().node("infra-c", &[]).node("infra-d", &[]).node("worker", &["spec: null"]);
    let gpus = world().infra("status: {allocatable: {example.com/gpu: '1'}}");
    let gate = "spec: {schedulingGates: [{name: queue}]}";
    let nominated = "status: {nominatedNodeName: infra-a}";
    let shrinking = "status: {containerStatuses: [{name: main, resources: {requests: {cpu: '1'}}}]}";
    let pressure = "spec: {taints: [{key: node.kubernetes.io/disk-pressure, effect: NoSchedule}]}";
    let preempting = world().pod("victim", "infra-a", &[one, TERMINATING]).pod("p", "", &[two, STEERED, nominated]);
    let gpu = "requests: {example.com/gpu: 1}";
    let cases = [
        ("empty nodes", world(), "{}", Ok(2)),
        ("a running pod", world().pod("p", "infra-a", &[one]), "{}", Ok(1)),
        ("one thousandth too many", world().pod("p", "infra-a", &[&cpu("1001m")]), "{}", Err(&*short)),
        ("a terminating pod", world().pod("p", "infra-a", &[one, TERMINATING]), "{}", Ok(1)),
        ("a pod that is shrinking", world().pod("p", "infra-a", &[&cpu("0"), shrinking]), "{}", Ok(1)),
        ("a finished pod", world().pod("p", "infra-a", &[two, "status: {phase: Failed}"]), "{}", Ok(2)),
        ("the pod count", world().pod("p", "infra-a", &[]), "requests: {cpu: 1m, pods: 3}", Ok(2)),
        ("an extended resource", gpus, gpu, Ok(1)),
        ("a resource that no node has", world(), gpu, Err("every matching node is short of example.com/gpu")),
        ("a cordon", world().node("infra-a", &["spec: {unschedulable: true}"]), "{}", Err(&*closed)),
        ("not Ready", world().node("infra-a", &[NOT_READY]), "{}", Err(&*closed)),
        ("a temporary taint", world().node("infra-a", &[pressure]), "tolerations: [{operator: Exists}]", Err(&*closed)),
        ("a taint", world(), "tolerations: []", Err("every matching node is tainted infra")),
        ("the selector", world(), "nodeSelector: {role: gpu}", Err("no node matches the nodeSelector")),
        ("no such label", world(), "topologyKey: rack", Err("every matching node is without the label rack")),
        ("one domain", world().infra("metadata: {labels: {host: same}}"), "{}", Err(few)),
        ("one replica", world(), "replicas: 1", Ok(4)),
        ("four fit only by luck", four, "{replicas: 3, requests: {cpu: 600m}}", Ok(3)),
        ("a Pending pod", world().pod("p", "", &[one, STEERED]), "{}", Ok(1)),
        ("it goes to one node only", world().pod("p", "", &[one, STEERED]), "replicas: 1", Ok(3)),
        ("it is for other nodes", world().pod("p", "", &[one]), "{}", Ok(2)),
        ("it fits nowhere", world().pod("p", "", &[&cpu("3"), STEERED]), "{}", Ok(2)),
        ("it is being deleted", world().pod("p", "", &[one, STEERED, TERMINATING]), "{}", Ok(2)),
        ("it is gated", world().pod("p", "", &[two, STEERED, gate]), "{}", Ok(2)),
        ("it is nominated, and does not fit yet", preempting, "{}", Err(&*short)),
        ("it is big", world().pod("p", "", &[two, STEERED]), "{}", Err("Pending pods may take the room that is left")),
    ];
    for (case, world, patch, expected) in cases {
        let expected = Slots { count: expected.unwrap_or(0), reason: expected.err().map(String::from) };
        assert_eq!(slots(&world, patch), expected, "{case}");
    }
}

/// CPUs and pods.
type Amount = [i32; 2];

#[derive(Clone, Debug)]
struct Host {
    zone: u8,
    size: Amount,
    taken: i32,
    eligible: bool,
}

/// Each node's free room, the zones of each copy's replicas as bits, and the CPUs of the pods that still wait.
#[derive(Clone, PartialEq, Eq, Hash)]
struct State(Vec<Amount>, Vec<u8>, Vec<i32>);

struct Packer<'a> {
    hosts: &'a [Host],
    replica: Amount,
    replicas: u32,
}

impl Packer<'_> {
    /// Whether some run of the scheduler places all the copies, and whether some run leaves a replica without a node.
    fn outcomes(&self, copies: u32, waiting: &[i32]) -> (bool, bool) {
        let free = self.hosts.iter().map(|host| [host.size[0] - host.taken, host.size[1] - 1]).collect();
        let mut open = vec![State(free, vec![0; copies as usize], waiting.to_vec())];
        let mut seen = HashSet::new();
        let mut placed = false;
        let mut stuck = false;
        while let Some(state) = open.pop() {
            let put = |node: usize, [cpu, pods]: Amount| {
                let mut next = state.clone();
                next.0[node] = [state.0[node][0] - cpu, state.0[node][1] - pods];
                next.0[node].iter().all(|left| *left >= 0).then_some(next)
            };
            let mut steps = Vec::new();
            placed |= state.1.iter().all(|zones| zones.count_ones() == self.replicas);
            for (copy, zones) in state.1.iter().enumerate().filter(|(_, zones)| zones.count_ones() < self.replicas) {
                let before = steps.len();
                for (node, host) in self.hosts.iter().enumerate() {
                    let allowed = host.eligible && zones & (1 << host.zone) == 0;
                    let Some(mut next) = put(node, self.replica).filter(|_| allowed) else { continue };
                    next.1[copy] |= 1 << host.zone;
                    next.1.sort_unstable();
                    steps.push(next);
                }
                stuck |= steps.len() == before;
            }
            for (pod, cpu) in state.2.iter().enumerate() {
                for mut next in (0..self.hosts.len()).filter_map(|node| put(node, [*cpu, 1])) {
                    next.2.remove(pod);
                    steps.push(next);
                }
            }
            open.extend(steps.into_iter().filter(|next| seen.insert(next.clone())));
        }
        (placed, stuck)
    }
}

fn world(hosts: &[Host], waiting: &[i32]) -> World {
    let mut world = World::new();
    world.cluster.nodes.clear();
    for (index, Host { zone, size: [cpus, pods], taken, eligible }) in hosts.iter().enumerate() {
        let name = format!("{}-{index}", if *eligible { "infra" } else { "other" });
        let node = format!(
            "{{metadata: {{labels: {{zone: z{zone}}}}}, status: {{allocatable: {{cpu: '{cpus}', pods: '{pods}'}}}}}}"
        );
        world = world.node(&name, &[&node]).pod(&name, &name, &[&cpu(&taken.to_string())]);
    }
    let mut summariser = Summariser::default();
    for (index, cpus) in waiting.iter().enumerate() {
        let pod = pod(&index.to_string(), "", &[&cpu(&cpus.to_string()), "spec: {tolerations: [{operator: Exists}]}"]);
        let pod = summariser.summarise(&pod).unwrap();
        world.cluster.pods.entry("app".into()).or_default().insert(pod.name.clone(), pod.into());
    }
    world
}

fn host() -> impl Strategy<Value = Host> {
    (0..6u8, 2..7, 2..5, 0..3, prop::bool::weighted(0.9)).prop_map(|(zone, cpus, pods, taken, eligible)| Host {
        zone,
        size: [cpus, pods],
        taken,
        eligible,
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn every_counted_copy_fits_whatever_the_scheduler_chooses_and_one_more_may_not(
        hosts in vec(host(), 1..6), cpus in 1..4, pods in 1..3, replicas in 1..4u32, waiting in vec(1..4, 0..3),
    ) {
        let spec = format!("{{replicas: {replicas}, topologyKey: zone, requests: {{cpu: {cpus}, pods: {pods}}}}}");
        let packer = Packer { hosts: &hosts, replica: [cpus, pods], replicas };

        let calm = slots(&world(&hosts, &[]), &spec);
        prop_assert_eq!(calm.reason.is_some(), calm.count == 0);
        prop_assert_eq!(packer.outcomes(calm.count, &[]), (true, false));
        let (one_more_fits, one_more_may_stick) = packer.outcomes(calm.count + 1, &[]);
        prop_assert!(one_more_may_stick, "{} is needlessly low", calm.count);
        prop_assert!(calm.count > 0 || !one_more_fits);

        let busy = slots(&world(&hosts, &waiting), &spec).count;
        prop_assert_eq!(packer.outcomes(busy, &waiting), (true, false));
        let worth: u32 = waiting.iter().map(|pod_cpus| pod_cpus.unsigned_abs().div_ceil(cpus.unsigned_abs())).sum();
        prop_assert!(busy + worth >= calm.count, "Pending pods cost more than their size");
    }
}
