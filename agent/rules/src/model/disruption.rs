//! What a pod would lose in an eviction, and whether it opts out of evictions.

use berth_crds::duration;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;

use crate::model::maps::Labels;

/// Berth's own annotation, on a pod or a namespace. Its value is `"true"`, or the time at which it expires.
const DO_NOT_EVICT: &str = "berth.dev/do-not-evict";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const DISPOSABLE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const PREFER_NO_EVICTION: &str = "descheduler.alpha.kubernetes.io/prefer-no-eviction";

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Disruption {
    /// The names of the volumes whose data a move would lose.
    pub local_volumes: Vec<String>,
    /// If the pod has several opt-outs, this is the one that lasts longest.
    pub opt_out: Option<OptOut>,
}

/// An annotation that asks for a pod not to be evicted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct OptOut {
    pub annotation: &'static str,
    /// When the opt-out expires, or [`Timestamp::MAX`] if it never does.
    pub until: Timestamp,
}

impl Disruption {
    pub fn of(pod: &core::Pod) -> Self {
        let no_annotations = Labels::new();
        let annotations = pod.metadata.annotations.as_ref().unwrap_or(&no_annotations);
        let started = pod.status.as_ref().and_then(|status| status.start_time.as_ref()).map(|time| time.0);
        let opt_outs = [
            has_value(annotations, SAFE_TO_EVICT, "false").then_some(OptOut::permanent(SAFE_TO_EVICT)),
            annotations.contains_key(PREFER_NO_EVICTION).then_some(OptOut::permanent(PREFER_NO_EVICTION)),
            OptOut::read(annotations, DO_NOT_DISRUPT, |text| started?.checked_add(duration::parse(text).ok()?).ok()),
            OptOut::from_berth_annotation(annotations),
        ];
        let volumes = pod.spec.iter().flat_map(|spec| &spec.volumes).flatten();
        let local_volumes = volumes.filter(|volume| holds_local_data(volume, annotations));
        Self {
            local_volumes: local_volumes.map(|volume| volume.name.clone()).collect(),
            opt_out: opt_outs.into_iter().flatten().max_by_key(|opt_out| opt_out.until),
        }
    }
}

impl OptOut {
    /// What `berth.dev/do-not-evict` asks for, among the annotations of a pod or a namespace.
    pub(crate) fn from_berth_annotation(annotations: &Labels) -> Option<Self> {
        Self::read(annotations, DO_NOT_EVICT, |text| text.parse().ok())
    }

    fn permanent(annotation: &'static str) -> Self {
        Self { annotation, until: Timestamp::MAX }
    }

    /// Any value but `"false"` opts out. If `end` finds no expiry in the value, the opt-out never expires, so a
    /// mistyped time gets no pod evicted.
    fn read(annotations: &Labels, annotation: &'static str, end: impl Fn(&str) -> Option<Timestamp>) -> Option<Self> {
        if has_value(annotations, annotation, "false") {
            return None;
        }
        let text = annotations.get(annotation)?.trim();
        Some(Self { annotation, until: end(text).unwrap_or(Timestamp::MAX) })
    }
}

fn has_value(annotations: &Labels, key: &str, word: &str) -> bool {
    annotations.get(key).is_some_and(|value| value.trim().eq_ignore_ascii_case(word))
}

fn holds_local_data(volume: &core::Volume, annotations: &Labels) -> bool {
    let disposable = annotations.get(DISPOSABLE_VOLUMES).map_or("", String::as_str);
    if disposable.split(',').any(|name| name.trim() == volume.name) {
        return false;
    }
    match &volume.empty_dir {
        Some(dir) => dir.medium.as_deref() != Some("Memory") && !has_value(annotations, SAFE_TO_EVICT, "true"),
        None => volume.host_path.is_some() || volume.ephemeral.is_some(),
    }
}
