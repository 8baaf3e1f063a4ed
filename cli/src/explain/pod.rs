//! `berth explain pod`: which policies steer a pod and what keeps it from moving, by the agent's own rules.

use std::process::ExitCode;

use anyhow::{anyhow, ensure};
use berth_crds::berth::Mode;
use berth_rules::{Cluster, ConstraintState, EvalInput, Explanation, PodVerdict, Policies, Policy};
use berth_views::qualified_name;
use jiff::Timestamp;
use serde::Serialize;

use super::recorded_pod;
use crate::{
    access::{Reader, Unseen},
    audit::ClusterSnapshot,
    connection::Connection,
    input::Files,
    output::{Output, Tone, join_first, table},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth explain pod console-7d4b9-x2kqp -n openshift-console --context prod-east
  berth explain pod web-1 -f dump.yaml policy.yaml -o json

It reads a managed cluster, not the hub. Policies in the files are added to the cluster's own, and files that hold
Nodes replace the cluster. The exit code is 1 if the pod is Misplaced or Pending.")]
pub struct Args {
    /// The pod's name
    name: String,
    /// Its namespace [default: the only one that has this name, or else the context's]
    #[arg(long, short)]
    namespace: Option<String>,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct PodExplanation {
    #[serde(flatten)]
    explanation: Explanation,
    /// What had to be assumed, because the cluster does not show it.
    notes: Vec<&'static str>,
    #[serde(skip_serializing_if = "Unseen::is_empty")]
    unseen: Unseen,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let name = args.name.strip_prefix("pod/").unwrap_or(&args.name);
    let mut reader = None;
    let connect = async || {
        let connected = Reader::near(args.connection.client().await?, args.namespace.as_deref());
        reader = Some(connected.clone());
        Ok(connected)
    };
    let (given, audited) = ClusterSnapshot::load(&args.files, connect, true).await?;
    if let Some(reader) = reader.as_ref().filter(|_| !audited.can_predict_moves()) {
        ensure!(
            given.is_none(),
            "you may not read this cluster's nodes and pods; try the policy with `berth audit -n`"
        );
        return recorded_pod::run(reader, &audited, name, args.output).await;
    }
    let given = given.map(|policies| policies.nodes).unwrap_or_default();
    let installed = &audited.installed;
    let max_mode = installed.max_mode();
    let capped = |policy: &Policy| policy.clone().capped_at(max_mode.unwrap_or(Mode::Evict));
    let mut policies: Policies = given.iter().chain(installed.not_replaced_by(&given)).map(capped).collect();
    let mut notes = Vec::new();
    if policies.is_empty() {
        policies = [Policy::declared_intent()].into_iter().collect();
        notes.push(
            "No NodePlacement is here, so the pod is checked against what its owner, such as a HostedCluster, declares.",
        );
    }
    // A missing webhook is no fault if the policy comes from a file, since no agent has seen that policy.
    let unregistered = audited.is_complete && given.is_empty() && installed.webhook.is_none();
    let eval_input = EvalInput {
        cluster: &audited.cluster,
        policies: &policies,
        moves: &installed.moves,
        confirmed: &policies
            .iter()
            .map(|policy| policy.id.clone())
            .filter(|id| !installed.withdrawn.contains(id))
            .collect(),
        unusable_policy: installed.unusable.as_deref(),
        webhook: if unregistered && policies.iter().any(Policy::governs) {
            Err("no webhook is registered")
        } else {
            Ok(())
        },
        backoffs: &Default::default(),
        now: Timestamp::now(),
        max_findings: 0,
    };
    let namespace = match (&args.namespace, &namespaces_with_pod(&audited.cluster, name)[..]) {
        (Some(namespace), _) => namespace.clone(),
        (None, [only]) => only.to_string(),
        (None, [_, ..]) if args.files.is_empty() => reader.as_ref().map_or("", Reader::namespace).into(),
        (None, _) => String::new(),
    };
    let explanation =
        eval_input.explain(&namespace, name, &audited.gates).ok_or_else(|| unknown(&audited.cluster, name))?;
    let is_fault = matches!(explanation.verdict, PodVerdict::Misplaced | PodVerdict::Pending);
    if is_fault && max_mode.is_none() && explanation.policies.iter().any(|policy| policy.role.steers()) {
        notes.push("No running pod of the agent was found, so its --max-mode may be lower than the mode shown.");
    }
    if explanation.room_on.is_some() {
        notes
            .push("A move also needs the agent to reach the hub and be reached by the API server; see `berth status`.");
        notes.push("This is a prediction. The agent also dry-runs the replacement before it evicts.");
    }
    let explained = PodExplanation { explanation, notes, unseen: audited.unseen.clone() };
    args.output.print(&explained, || describe(&explained, is_fault))?;
    Ok(ExitCode::from(u8::from(is_fault)))
}

/// The namespaces that have a pod of this name.
fn namespaces_with_pod<'a>(cluster: &'a Cluster, name: &str) -> Vec<&'a String> {
    cluster.pods.iter().filter(|(_, pods)| pods.contains_key(name)).map(|(namespace, _)| namespace).collect()
}

fn unknown(cluster: &Cluster, name: &str) -> anyhow::Error {
    let namespaces = namespaces_with_pod(cluster, name);
    if !namespaces.is_empty() {
        return anyhow!("choose its namespace with -n; there is a pod {name} in {}", join_first(namespaces, 5));
    }
    let pods = cluster.pods.values().flat_map(|pods| pods.values());
    let similar =
        pods.filter(|pod| pod.name.starts_with(name) || strsim::normalized_levenshtein(&pod.name, name) > 0.7);
    let similar = Vec::from_iter(similar.map(|pod| format!("{} in {}", pod.name, pod.namespace)));
    if similar.is_empty() {
        let fix = "check the name, and that --kubeconfig, --context or -f names its managed cluster and not the hub";
        anyhow!("there is no pod {name}, or it has finished; {fix}")
    } else {
        anyhow!("there is no pod {name}, or it has finished; similar ones are {}", join_first(similar, 5))
    }
}

fn describe(PodExplanation { explanation, notes, unseen }: &PodExplanation, is_fault: bool) -> Vec<String> {
    let Explanation { namespace, name, owner, node, verdict, obstacles, room_on, .. } = explanation;
    let title = format!("Pod {namespace}/{name} is {verdict:?}: {}", meaning(*verdict, node.is_some()));
    let [owner, node] = [owner, node].map(|name| name.as_deref().unwrap_or("none"));
    let tone = if is_fault { Tone::Bad } else { Tone::Bold };
    let head = vec![tone.paint(&title), Tone::Plain.paint(&format!("Node: {node}. Owner: {owner}."))];
    let obstacles = obstacles.iter().flat_map(|obstacle| {
        [
            Tone::Plain.paint(&format!("{}: {}", obstacle.reason, obstacle.message)),
            Tone::Faint.paint(&format!("    {}", obstacle.remedy)),
        ]
    });
    let clear = room_on.iter().map(|node| format!("Nothing here stands in the way of a move. {node} has room."));
    let outlook = clear.map(|line| Tone::Good.paint(&line)).chain(obstacles).collect();
    let notes = notes.iter().map(|note| Tone::Faint.paint(note)).collect();
    let parts = [head, policies(explanation), constraints(explanation), outlook, notes];
    [Vec::from_iter(parts.into_iter().filter(|lines| !lines.is_empty())).join(&String::new()), unseen.lines()].concat()
}

fn meaning(verdict: PodVerdict, has_node: bool) -> &'static str {
    match verdict {
        PodVerdict::Placed => "it carries the rule, and its node meets it",
        PodVerdict::Unscheduled => "it waits for a node, but not because of the rule",
        PodVerdict::Misplaced if has_node => "its node breaks the rule",
        PodVerdict::Misplaced => "it has no node because it lacks the rule",
        PodVerdict::Unpinned => "its node meets the rule, but the pod lacks part of it",
        PodVerdict::Pending => "it carries the rule, and no node can take it",
        PodVerdict::Untargeted => "no policy applies to it",
        PodVerdict::Exempt => "no policy may touch it",
        PodVerdict::Terminating => "it is being deleted",
    }
}

fn policies(explanation: &Explanation) -> Vec<String> {
    let rows = explanation.policies.iter().map(|policy| {
        let name = qualified_name(&policy.namespace, &policy.name);
        let mode = format!("{}{}", policy.mode, if policy.capped { " (capped by the agent)" } else { "" });
        let tone = if policy.role.steers() { Tone::Bold } else { Tone::Plain };
        (tone, [name, format!("{:?}", policy.role), policy.priority.to_string(), mode])
    });
    if rows.len() == 0 { Vec::new() } else { table(&["POLICY", "ROLE", "PRIORITY", "MODE"], rows) }
}

fn constraints(explanation: &Explanation) -> Vec<String> {
    let rows = explanation.constraints.iter().map(|constraint| {
        let tone = if matches!(constraint.state, ConstraintState::Missing | ConstraintState::Conflict) {
            Tone::Bad
        } else {
            Tone::Plain
        };
        let meets = constraint.node_meets.map_or("-", |meets| if meets { "yes" } else { "no" });
        (
            tone,
            [
                constraint.field.into(),
                constraint.value.clone(),
                constraint.from.clone(),
                match &constraint.overruled_by {
                    Some(winner) => format!("{:?}: {winner} wins", constraint.state),
                    None => format!("{:?}", constraint.state),
                },
                meets.into(),
            ],
        )
    });
    if rows.len() == 0 {
        Vec::new()
    } else {
        table(&["CONSTRAINT", "VALUE", "FROM", "ON THE POD", "NODE MEETS IT"], rows)
    }
}
