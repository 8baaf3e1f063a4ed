//! What can be wrong with one label or taint on one object, and the finding that says so.

use berth_crds::berth::{Finding, FindingType, LabelSource};

use crate::annotations::LABELS_SYNCED;
use crate::edit::Target;
use crate::field::{Field, split_taint_id};
use crate::policy::Policy;
use crate::snapshot::SelectingObject;
use crate::sources::source::{CompetingWriter, MissingSource, Offer, Source};

const ALLOW_LABELS: &str = "the agent's --allow-labels (the Helm value allowLabels)";

/// A policy's request for one label or taint on one object.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The policy's place in the order of precedence.
    pub rank: usize,
    pub from: LabelSource,
    pub source: &'a Source<'a>,
    pub offer: Offer<'a>,
}

pub enum Problem<'a> {
    /// It is absent, or still has this value that Berth wrote earlier.
    Unwritten(Request<'a>, Option<&'a str>),
    /// The policy has recorded it, and no longer asks for it.
    Leftover,
    /// Somebody else wrote this value.
    Taken(Request<'a>, &'a str),
    /// Another controller keeps writing a different value.
    Contested(Request<'a>, CompetingWriter<'a>),
    Overridden(&'a Policy),
    Invalid(Request<'a>, String),
    /// The key grants privileges, and only a glob asks for it.
    NotNamed,
    /// The cluster objects to writing what this request asks for, or without a request to the removal.
    Refused(Option<Request<'a>>, Objection<'a>),
    /// This source has dropped it, and the Node's Machine has not.
    Stale(&'a str, CompetingWriter<'a>),
    /// The taint belongs to a controller that also removes it.
    TemporaryTaint,
    ProtectedNamespace,
    /// A glob skips the key, because this object selects namespaces by it.
    SelectsNamespaces(SelectingObject<'a>),
    /// A glob wrote the label, and this object gives the namespace more access for it.
    OpensAccess(SelectingObject<'a>),
    /// Like `OpensAccess`, but without the label another object would give the namespace more access.
    OpensAndProtects {
        opens: SelectingObject<'a>,
        protects: SelectingObject<'a>,
    },
    MissingSource(MissingSource<'a>),
}

/// What in the cluster speaks against a change.
pub enum Objection<'a> {
    /// The key grants privileges, and the agent's `--allow-labels` does not list it.
    NotAllowed,
    /// This controller selects its pods by the key.
    SelectorKey(SelectingObject<'a>),
    /// This object selects pods by the key, and `--allow-labels` does not list it.
    SelectsPods(SelectingObject<'a>),
    /// The Node would change its pool, and `--allow-labels` does not list the key.
    MachineConfigPool {
        from: Vec<&'a str>,
        to: Vec<&'a str>,
    },
    NoExecute,
    LastOpenNode,
    NotSynced,
}

/// A finding's reason, message and remedy.
type Words = (&'static str, String, String);

impl Objection<'_> {
    /// The message goes on from "..., but".
    fn words(&self, key: &str) -> Words {
        let pools = |names: &[&str]| if names.is_empty() { "none".to_owned() } else { names.join(" and ") };
        match self {
            Self::NotAllowed => (
                "NotAllowed",
                "that key grants privileges, and this cluster has not allowed it".into(),
                format!("add {key} to {ALLOW_LABELS}, or remove it from the rule"),
            ),
            Self::SelectorKey(controller) => (
                "SelectorKey",
                format!("a {} in this namespace selects pods by that key, so a change could give them another owner", controller.kind),
                "use another key, or set it in the pod's template".into(),
            ),
            Self::SelectsPods(selecting) => (
                "SelectsPods",
                format!("{selecting} selects pods by that key"),
                format!("to let the label decide that, add {key} to {ALLOW_LABELS}; or use another key"),
            ),
            Self::MachineConfigPool { from, to } => (
                "MachineConfigPool",
                format!("the Node's MachineConfigPool would change from {} to {}, which can drain and reboot it", pools(from), pools(to)),
                format!("to accept that, add {key} to {ALLOW_LABELS}"),
            ),
            Self::NoExecute => (
                "NoExecute",
                "Berth never writes a NoExecute taint, since that evicts past every disruption budget".into(),
                "use NoSchedule, and move the other pods off with a NodePlacement that has avoidNodes; or drain the Node and taint it yourself".into(),
            ),
            Self::LastOpenNode => (
                "LastOpenNode",
                "no other Ready Node would take a pod with no tolerations".into(),
                "add or uncordon a Node without taints, or leave this one out with targetSelector".into(),
            ),
            Self::NotSynced => not_synced(),
        }
    }
}

fn not_synced() -> Words {
    (
        "NotSynced",
        "HyperShift has yet to give this Node its NodePool's labels and taints".into(),
        format!("wait; if the Node belongs to no NodePool, give it the annotation {LABELS_SYNCED}=true"),
    )
}

impl MissingSource<'_> {
    fn words(self) -> Words {
        match self {
            Self::Unlinked(why) => (
                "Unlinked",
                format!("this Node's labels are not checked: {why}"),
                "correct or delete the Machine, or leave the Node out with targetSelector; a dump needs all Machines \
                 and MachineSets"
                    .into(),
            ),
            Self::NodePoolsUnknown(why) => (
                "NodePoolsUnknown",
                format!("this Node keeps its labels and taints, because the cluster's NodePools are not known: {why}"),
                "set that annotation on the ManagedCluster as HOST/NAMESPACE/NAME, and see to the hosting cluster's agent; \
                 for berth audit, add the NodePools to the files"
                    .into(),
            ),
            Self::NodePoolNotFound(name) => (
                "Unlinked",
                format!("this Node keeps its labels and taints, because its NodePool {name} is not found"),
                "check berth.dev/hosted-by on the ManagedCluster, or leave the Node out with targetSelector".into(),
            ),
            Self::NotSynced => not_synced(),
        }
    }
}

/// What to do about the API server's refusal of a patch.
fn remedy_for_refusal(error: &str) -> String {
    let remedy = if error.contains("security context constraint") {
        "OpenShift admits a patched pod again, and this one's ServiceAccount may not use the SecurityContextConstraints \
         that it needs; grant those, set the label in the pod's template, or leave the pod out with targetSelector"
    } else if error.contains("admission webhook") {
        "change the webhook that refuses it, or leave the object out with targetSelector; on a managed cluster, put the \
         provider's namespaces into the agent's --protect-namespaces (the Helm value protectNamespaces)"
    } else {
        "let the agent patch this object"
    };
    format!("{remedy}: {error}")
}

/// Why a change that a policy wants has not been made.
pub enum WriteBlocker<'a> {
    Audit,
    Capped,
    Paused,
    Unconfirmed,
    Refused(&'a str),
    None,
}

impl Problem<'_> {
    pub fn type_(&self) -> FindingType {
        match self {
            Self::Refused(_, Objection::SelectorKey(_)) => FindingType::Protected,
            Self::MissingSource(MissingSource::NodePoolsUnknown(_)) => FindingType::Unchecked,
            Self::Unwritten(..) | Self::Leftover | Self::Invalid(..) | Self::Refused(..) => FindingType::Mislabelled,
            Self::OpensAccess(_) | Self::MissingSource(_) => FindingType::Mislabelled,
            Self::Taken(..) | Self::Contested(..) | Self::Stale(..) | Self::OpensAndProtects { .. } => {
                FindingType::Conflict
            }
            Self::Overridden(_) => FindingType::Overridden,
            Self::NotNamed | Self::TemporaryTaint | Self::SelectsNamespaces(_) | Self::ProtectedNamespace => {
                FindingType::Protected
            }
        }
    }

    pub fn finding(&self, target: &Target, field: Field, key: &str, blocker: &WriteBlocker<'_>) -> Finding {
        let name = if field == Field::Labels { key.to_owned() } else { format!("the taint {key}") };
        let source_has = |Request { source, offer, .. }: &Request<'_>| match (field, split_taint_id(key)) {
            (Field::Labels, _) => format!("{} has {key}={}", source.name, offer.value),
            (Field::Taints, (key, effect)) => format!("{} has the taint {key}={}:{effect}", source.name, offer.value),
        };
        let enforce = || match blocker {
            WriteBlocker::Audit => "use a LabelPropagation in the mode Enforce".to_owned(),
            WriteBlocker::Capped => "raise the agent's --max-mode (the Helm value maxMode) to Enforce".into(),
            WriteBlocker::Paused => "a Pause applies; see berth status on the hub, and end it with berth resume".into(),
            WriteBlocker::Unconfirmed => {
                "reconnect the agent; it removes something only for a policy that the hub confirms".into()
            }
            WriteBlocker::Refused(error) => remedy_for_refusal(error),
            WriteBlocker::None => "none needed; the agent is writing it".into(),
        };
        let (reason, message, remedy) = match self {
            Self::Unwritten(request, old) => {
                let state = old.map_or("lacks it".into(), |old| format!("still has {old:?}"));
                let message = format!("{}, and this {} {state}", source_has(request), target.kind);
                match (request.offer.delivery_gap, blocker) {
                    (_, WriteBlocker::Refused(_)) => ("WriteRefused", message, enforce()),
                    (Some(delivery_gap), WriteBlocker::Audit | WriteBlocker::Capped) if old.is_none() => (
                        delivery_gap.reason,
                        format!("{message}: {}", delivery_gap.cause),
                        format!("{}; or {}", delivery_gap.remedy, enforce()),
                    ),
                    _ => (if old.is_some() { "Outdated" } else { "Missing" }, message, enforce()),
                }
            }
            Self::Leftover => ("Leftover", format!("the policy owns {name} and no longer asks for it"), enforce()),
            Self::Taken(request, value) => (
                "OtherWriter",
                format!("{}, but another writer set {value:?}", source_has(request)),
                format!(
                    "remove that {field}, or hand it over by adding {key} to the annotation {}",
                    field.keys_annotation()
                ),
            ),
            Self::Contested(request, CompetingWriter { value, place }) => (
                "MachineController",
                format!("{}, but this Node keeps getting {value:?} from {place}", source_has(request)),
                format!("change or remove it in {place}"),
            ),
            Self::Overridden(winner) => (
                "OtherPolicy",
                format!("{} gives {name} another value", winner.id),
                "raise this policy's priority, or narrow one of the two".into(),
            ),
            Self::Invalid(request, error) => (
                if field == Field::Labels { "InvalidLabel" } else { "InvalidTaint" },
                error.clone(),
                format!("correct it in {}", request.source.name),
            ),
            Self::NotNamed => (
                "NotNamed",
                format!("{key} grants privileges, so no glob copies it"),
                format!("name it in the rule's keys and in {ALLOW_LABELS}"),
            ),
            Self::Refused(request, objection) => {
                let wanted = request.as_ref().map_or_else(|| format!("{name} is no longer wanted"), source_has);
                let (reason, message, remedy) = objection.words(key);
                (reason, format!("{wanted}, but {message}"), remedy)
            }
            Self::Stale(source, CompetingWriter { place, .. }) => (
                "LeftInMachine",
                format!("{source} does not declare {name}, but this Node keeps getting it from {place}"),
                format!(
                    "remove it from {place} and then from the Node; or declare it in the template, or leave it out of the rule"
                ),
            ),
            Self::TemporaryTaint => (
                "TemporaryTaint",
                format!("{name} marks a passing state, and belongs to the controller that removes it"),
                "remove it from the rule".into(),
            ),
            Self::ProtectedNamespace => (
                "ProtectedNamespace",
                "this namespace and its pods are never touched".into(),
                "narrow the rule with a selector".into(),
            ),
            Self::SelectsNamespaces(selecting) => (
                "SelectsNamespaces",
                format!("{selecting} selects namespaces by {key}, so a glob leaves that label alone"),
                "if whoever labels the source may decide that, name the key in the rule's keys".into(),
            ),
            Self::OpensAccess(selecting) => (
                "OpensAccess",
                format!("a glob wrote {key}, and {selecting} gives this namespace more access for it"),
                format!("to keep the label, name it in the rule's keys; to remove it: {}", enforce()),
            ),
            Self::OpensAndProtects { opens, protects } => (
                "OpensAccess",
                format!(
                    "a glob wrote {key}, and {opens} gives this namespace more access for it; it stays, because \
                     {protects} depends on it too"
                ),
                "name the key in the rule's keys, or remove the label from the namespace".into(),
            ),
            Self::MissingSource(missing) => missing.words(),
        };
        let owner = match self {
            Self::Unwritten(request, _)
            | Self::Taken(request, _)
            | Self::Contested(request, _)
            | Self::Refused(Some(request), _)
            | Self::Invalid(request, _) => request.source.name.as_str(),
            Self::Stale(source, _) => source,
            _ => "",
        };
        Finding {
            pool: String::new(),
            type_: self.type_().to_string(),
            reason: reason.into(),
            kind: target.kind.to_string(),
            namespace: target.namespace.clone(),
            name: target.name.clone(),
            owner: owner.into(),
            node: String::new(),
            message,
            remedy,
        }
    }
}
