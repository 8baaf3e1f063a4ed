//! What can be wrong with one label on one object, and the finding that says so.

use berth_crds::berth::{Finding, FindingType, LabelSource};

use crate::namespace_selectors::SelectingObject;
use crate::policy::Policy;
use crate::record::{KEYS_ANNOTATION, Target};
use crate::sources::source::{CompetingWriter, SourceLabel};

/// A policy's request for one label on one object.
#[derive(Clone, Copy)]
pub struct LabelRequest<'a> {
    /// The policy's place in the order of precedence.
    pub rank: usize,
    pub from: LabelSource,
    pub source: &'a str,
    pub source_label: SourceLabel<'a>,
}

pub enum Problem<'a> {
    /// The label is absent, or still has this value that Berth wrote earlier.
    Unwritten(LabelRequest<'a>, Option<&'a str>),
    /// The policy wrote the label, and no longer asks for it.
    Leftover,
    /// Somebody else wrote this value.
    Taken(LabelRequest<'a>, &'a str),
    /// Another controller keeps writing a different value.
    Contested(LabelRequest<'a>, CompetingWriter<'a>),
    Overridden(&'a Policy),
    Invalid(LabelRequest<'a>, String),
    /// The key grants privileges, and only a glob asks for it.
    NotNamed,
    /// The key grants privileges, and the agent's `--allow-labels` does not list it.
    NotAllowed,
    /// A controller of this kind selects pods by the key.
    SelectorKey(&'a str),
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
    /// Why a Node's MachineSet cannot be found.
    Unlinked(&'a str),
}

/// Why a change that a policy wants has not been made.
pub enum WriteBlocker<'a> {
    Audit,
    Capped,
    Unconfirmed,
    Refused(&'a str),
    None,
}

impl Problem<'_> {
    pub fn type_(&self) -> FindingType {
        match self {
            Self::Unwritten(..) | Self::Leftover | Self::Invalid(..) | Self::NotAllowed => FindingType::Mislabelled,
            Self::OpensAccess(_) | Self::Unlinked(_) => FindingType::Mislabelled,
            Self::Taken(..) | Self::Contested(..) | Self::OpensAndProtects { .. } => FindingType::Conflict,
            Self::SelectsNamespaces(_) => FindingType::Protected,
            Self::Overridden(_) => FindingType::Overridden,
            Self::NotNamed | Self::SelectorKey(_) | Self::ProtectedNamespace => FindingType::Protected,
        }
    }

    pub fn finding(&self, target: &Target, key: &str, blocker: &WriteBlocker<'_>) -> Finding {
        let source_has =
            |request: &LabelRequest<'_>| format!("{} has {key}={}", request.source, request.source_label.value);
        let enforce = || match blocker {
            WriteBlocker::Audit => "use a LabelPropagation in the mode Enforce".to_owned(),
            WriteBlocker::Capped => "raise the agent's --max-mode (the Helm value maxMode) to Enforce".into(),
            WriteBlocker::Unconfirmed => {
                "reconnect the agent; it removes labels only for a policy that the hub confirms".into()
            }
            WriteBlocker::Refused(error) => format!("let the agent patch this object: {error}"),
            WriteBlocker::None => "none needed; the agent is writing it".into(),
        };
        let (reason, message, remedy) = match self {
            Self::Unwritten(request, old) => {
                let state = old.map_or("lacks it".into(), |old| format!("still has {old:?}"));
                let message = format!("{}, and this {} {state}", source_has(request), target.kind);
                match (request.source_label.delivery_gap, blocker) {
                    (_, WriteBlocker::Refused(_)) => ("WriteRefused", message, enforce()),
                    (Some(delivery_gap), WriteBlocker::Audit | WriteBlocker::Capped) if old.is_none() => (
                        delivery_gap.reason,
                        format!("{message}: {}", delivery_gap.cause),
                        format!("{}; or {}", delivery_gap.remedy, enforce()),
                    ),
                    _ => (if old.is_some() { "Outdated" } else { "Missing" }, message, enforce()),
                }
            }
            Self::Leftover => ("Leftover", format!("the policy wrote {key} and no longer asks for it"), enforce()),
            Self::Taken(request, value) => (
                "OtherWriter",
                format!("{}, but another writer set {value:?}", source_has(request)),
                format!("remove that label, or hand it over by adding its key to the annotation {KEYS_ANNOTATION}"),
            ),
            Self::Contested(request, CompetingWriter { value, place }) => (
                "MachineController",
                format!("{}, but this Node keeps getting {value:?} from {place}", source_has(request)),
                format!("change or remove it in {place}"),
            ),
            Self::Overridden(winner) => (
                "OtherPolicy",
                format!("{} gives {key} another value", winner.id),
                "raise this policy's priority, or narrow one of the two".into(),
            ),
            Self::Invalid(request, error) => {
                ("InvalidLabel", error.clone(), format!("correct it in {}", request.source))
            }
            Self::NotNamed => (
                "NotNamed",
                format!("{key} grants privileges, so no glob copies it"),
                "name it in the rule's keys and in the agent's --allow-labels (the Helm value allowLabels)".into(),
            ),
            Self::NotAllowed => (
                "NotAllowed",
                format!("{key} grants privileges, and this cluster has not allowed it"),
                "add it to the agent's --allow-labels (the Helm value allowLabels), or remove it from the rule".into(),
            ),
            Self::SelectorKey(controller) => (
                "SelectorKey",
                format!(
                    "a {controller} in this namespace selects pods by {key}, so writing it could change their owner"
                ),
                "use another key, or set it in the pod's template".into(),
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
            Self::Unlinked(why) => (
                "Unlinked",
                format!("this Node's labels are not checked: {why}"),
                "correct or delete the Machine, or leave the Node out with targetSelector; a dump needs all Machines \
                 and MachineSets"
                    .into(),
            ),
        };
        let owner = match self {
            Self::Unwritten(request, _)
            | Self::Taken(request, _)
            | Self::Contested(request, _)
            | Self::Invalid(request, _) => request.source,
            _ => "",
        };
        Finding {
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
