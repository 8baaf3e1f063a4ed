//! Amounts of CPU, memory and other resources, counted the way kube-scheduler counts them.

use std::collections::BTreeMap;

use berth_crds::quantity::{format_milli, parse_milli};
use k8s_openapi::api::core::v1::{self as core, Container, PodSpec, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

/// Amounts in thousandths, by resource name. They are kept in a list, because there are seldom more than four.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Resources(Vec<(String, i128)>);

impl Resources {
    /// Parses quantities. The API server has checked their syntax, so one that fails to parse is too large, and counts
    /// as the maximum.
    pub fn read<'a>(quantities: impl IntoIterator<Item = (&'a String, &'a Quantity)>) -> Self {
        let amount = |quantity: &Quantity| parse_milli(&quantity.0).unwrap_or(i128::MAX);
        Self(quantities.into_iter().map(|(name, quantity)| (name.clone(), amount(quantity))).collect())
    }

    pub(crate) fn from_milli(amounts: BTreeMap<&str, i128>) -> Self {
        Self(amounts.into_iter().map(|(name, amount)| (name.to_owned(), amount)).collect())
    }

    pub fn quantities(&self) -> BTreeMap<String, Quantity> {
        let quantity = |name, amount| Quantity(format_milli(amount, name != "cpu"));
        self.0.iter().map(|(name, amount)| (name.clone(), quantity(name, *amount))).collect()
    }

    /// What the scheduler counts for this pod on its node.
    ///
    /// While a container is resized in place, the scheduler takes the largest of three amounts: what its spec requests,
    /// what the kubelet has allocated, and what the container runs with.
    pub fn held_by(pod: &core::Pod) -> Self {
        let Some(spec) = &pod.spec else { return Self::default() };
        let Some(status) = &pod.status else { return Self::requested_by(spec) };
        let is_infeasible = status.conditions.iter().flatten().any(|condition| {
            condition.type_ == "PodResizePending" && condition.reason.as_deref() == Some("Infeasible")
        });
        Self::total(spec, |container| {
            let requested = Self::of_container(container);
            let mut statuses = status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
            let Some(status) = statuses.find(|status| status.name == container.name) else { return requested };
            let allocated = Self::read(status.allocated_resources.iter().flatten());
            let held = Self::read(requests(&status.resources)).max(&allocated);
            // The kubelet never grants an infeasible resize. Only containers that keep running can be resized.
            let is_resizable = is_sidecar(container) || spec.containers.iter().any(|own| own.name == container.name);
            if is_infeasible && is_resizable && status.resources.is_some() { held } else { requested.max(&held) }
        })
    }

    /// The larger of the two amounts of each resource.
    pub(crate) fn max(mut self, other: &Self) -> Self {
        self.combine(other, i128::max);
        self
    }

    /// What a node must have free for this pod, including one of its `pods`. The spec may be that of a template.
    pub fn requested_by(spec: &PodSpec) -> Self {
        Self::total(spec, Self::of_container)
    }

    /// What a pod without any requests uses: one of the node's `pods`.
    pub(crate) fn one_pod() -> Self {
        Self(vec![("pods".to_owned(), 1000)])
    }

    /// A container's requests. The API server turns a limit without a request into a request. It does not do so in a
    /// template, so that is done here.
    fn of_container(container: &Container) -> Self {
        let mut requested = Self::read(requests(&container.resources));
        requested.combine(&Self::read(limits(&container.resources)), |request, _limit| request);
        requested
    }

    fn total(spec: &PodSpec, of_container: impl Fn(&Container) -> Self) -> Self {
        let mut running = Self::one_pod();
        let mut starting = Self::default();
        for container in spec.init_containers.iter().flatten() {
            let mut own = of_container(container);
            if is_sidecar(container) {
                running.add(&own);
            } else {
                // An ordinary init container runs alone, apart from the sidecars that were started before it.
                own.add(&running);
                starting = starting.max(&own);
            }
        }
        for container in &spec.containers {
            running.add(&of_container(container));
        }
        let mut total = running.max(&starting);

        // A limit for the whole pod becomes its request if no container has one, and always for huge pages.
        let pod_limits = limits(&spec.resources);
        let (huge_pages, others): (Vec<_>, Vec<_>) = pod_limits.partition(|(name, _)| name.starts_with("hugepages-"));
        total.combine(&Self::read(others), |containers, _limit| containers);
        total.combine(&Self::read(huge_pages), |_containers, limit| limit);
        total.combine(&Self::read(requests(&spec.resources)), |_containers, whole_pod| whole_pod);
        total.add(&Self::read(spec.overhead.iter().flatten()));

        // The scheduler counts only CPU in thousandths, and rounds a pod's other amounts up.
        for (name, amount) in &mut total.0 {
            if name != "cpu" {
                *amount = amount.saturating_add(999) / 1000 * 1000;
            }
        }
        total
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, i128::saturating_add);
    }

    pub(crate) fn subtract(&mut self, other: &Self) {
        self.combine(other, i128::saturating_sub);
    }

    /// The first resource of which a node has too little left for these requests.
    pub fn shortage(&self, allocatable: &Self, used: &Self) -> Option<&str> {
        let short = |name, wanted: i128| wanted > 0 && wanted.saturating_add(used.get(name)) > allocatable.get(name);
        self.0.iter().find(|(name, wanted)| short(name, *wanted)).map(|(name, _)| name.as_str())
    }

    /// How many times these requests fit in what a node has left.
    pub(crate) fn copies(&self, allocatable: &Self, used: &Self) -> u32 {
        let free = |name| allocatable.get(name).saturating_sub(used.get(name)).max(0);
        let copies = self.wanted().map(|(name, wanted)| free(name) / wanted).min();
        copies.and_then(|copies| copies.try_into().ok()).unwrap_or(u32::MAX)
    }

    /// The largest number of [`copies`](Self::copies) that a node can lose when it takes a pod that requests `other`.
    pub(crate) fn displaced_by(&self, other: &Self) -> u32 {
        let lost = self.wanted().map(|(name, wanted)| other.get(name).unsigned_abs().div_ceil(wanted.unsigned_abs()));
        lost.max().unwrap_or(0).try_into().unwrap_or(u32::MAX)
    }

    pub(crate) fn times(&self, copies: u32) -> Self {
        Self(self.0.iter().map(|(name, amount)| (name.clone(), amount.saturating_mul(copies.into()))).collect())
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.get(name) > 0
    }

    fn wanted(&self) -> impl Iterator<Item = (&str, i128)> {
        self.0.iter().filter(|(_, amount)| *amount > 0).map(|(name, amount)| (name.as_str(), *amount))
    }

    fn get(&self, name: &str) -> i128 {
        self.0.iter().find(|(known, _)| known == name).map_or(0, |(_, amount)| *amount)
    }

    fn combine(&mut self, other: &Self, merge: fn(i128, i128) -> i128) {
        for (name, amount) in &other.0 {
            match self.0.iter_mut().find(|(known, _)| known == name) {
                Some((_, own)) => *own = merge(*own, *amount),
                None => self.0.push((name.clone(), *amount)),
            }
        }
    }
}

/// Whether this is an init container that keeps running beside the main containers.
pub(crate) fn is_sidecar(container: &Container) -> bool {
    container.restart_policy.as_deref() == Some("Always")
}

fn requests(resources: &Option<ResourceRequirements>) -> impl Iterator<Item = (&String, &Quantity)> {
    resources.iter().flat_map(|resources| resources.requests.iter().flatten())
}

fn limits(resources: &Option<ResourceRequirements>) -> impl Iterator<Item = (&String, &Quantity)> {
    resources.iter().flat_map(|resources| resources.limits.iter().flatten())
}
