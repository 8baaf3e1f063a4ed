//! The clusters and Placements of the benchmark, and which clusters each Placement must select.

use anyhow::Result;
use berth_crds::berth::FOOTPRINT_ANNOTATION;
use berth_crds::ocm::{CLUSTER_SET_LABEL, ManagedCluster, Placement, UNREACHABLE_TAINT};
use berth_scheduler::MAX_REMOVALS_ANNOTATION;
use serde_json::{from_value, json};

pub const REGIONS: usize = 20;
pub const NAMESPACES: usize = 10;
pub const FOOTPRINT: &str = "control-plane";
pub const BEST: usize = 3;

/// A number below `limit` that looks random and depends only on the arguments.
pub fn draw(seed: usize, purpose: &str, limit: usize) -> usize {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::default().hash_one((seed, purpose)) as usize % limit
}

#[derive(Clone, Copy)]
pub struct Cluster {
    pub number: usize,
    pub region: usize,
    pub memory: usize,
    pub is_tainted: bool,
    minor: usize,
}

impl Cluster {
    pub fn new(number: usize) -> Self {
        let (region, minor) = (draw(number, "region", REGIONS), 14 + draw(number, "minor", 7));
        Self { number, region, minor, memory: Self::any_memory(number), is_tainted: false }
    }

    pub fn any_memory(seed: usize) -> usize {
        32 + draw(seed, "memory", 1569)
    }

    pub fn name(number: usize) -> String {
        format!("cluster-{number:06}")
    }

    pub fn number_of(name: &str) -> Result<usize> {
        Ok(name.strip_prefix("cluster-").unwrap_or(name).parse()?)
    }

    /// One in a hundred is unreachable, which every Placement tolerates.
    pub fn object(self) -> Result<ManagedCluster> {
        let pick = |purpose, limit| draw(self.number, purpose, limit);
        let taints = [self.is_tainted.then_some("maintenance"), (pick("lost", 100) == 0).then_some(UNREACHABLE_TAINT)];
        let taint = |key| json!({"key": key, "effect": "NoSelect", "timeAdded": "2020-01-01T00:00:00Z"});
        let resources =
            json!({"cpu": (8 + pick("cpu", 393)).to_string(), "memory": format!("{}Gi", self.memory), "pods": "750"});
        let (env, platform) =
            (["prod", "prod", "stage", "dev"][pick("env", 4)], ["AWS", "Azure", "BareMetal"][pick("platform", 3)]);
        Ok(from_value(json!({
            "metadata": {"name": Self::name(self.number), "labels": {
                CLUSTER_SET_LABEL: "fleet", "region": format!("region-{}", self.region), "vendor": "OpenShift",
                "env": env, "openshiftVersion": format!("4.{}.{}", self.minor, pick("patch", 30)),
            }},
            "spec": {"hubAcceptsClient": true, "taints": Vec::from_iter(taints.into_iter().flatten().map(taint))},
            "status": {"allocatable": resources, "capacity": resources, "version": {"kubernetes": "v1.33.2"}, "clusterClaims": [
                {"name": "platform.open-cluster-management.io", "value": platform},
                {"name": "id.k8s.io", "value": format!("{:032x}", pick("id", usize::MAX))},
            ]},
        }))?)
    }
}

#[derive(Clone, Copy)]
pub enum Desired {
    Fleet,
    Region(usize),
    /// By CEL: those of a region that have a recent version.
    Recent(usize),
    /// The production clusters with the most memory.
    Best,
}

impl Desired {
    /// Of twenty Placements, one takes the fleet, nine a region, two a region by CEL and eight the best three.
    pub fn of(number: usize) -> Self {
        let region = number * 7 / 3 % REGIONS;
        match number % 20 {
            0 => Self::Fleet,
            1..10 => Self::Region(region),
            10..12 => Self::Recent(region),
            _ => Self::Best,
        }
    }

    pub fn named(placement: &str) -> Option<Self> {
        placement.strip_prefix("p-")?.parse().ok().map(Self::of)
    }

    /// Whether the Placement selects the cluster. For `Best`, whether the cluster is a candidate.
    pub fn takes(self, cluster: Cluster) -> bool {
        !cluster.is_tainted
            && match self {
                Self::Fleet => true,
                Self::Region(region) => cluster.region == region,
                Self::Recent(region) => cluster.region == region && cluster.minor >= 16,
                Self::Best => draw(cluster.number, "env", 4) < 2,
            }
    }
}

pub fn placement(number: usize) -> Result<Placement> {
    let mut spec = json!({"tolerations": [{"key": UNREACHABLE_TAINT, "operator": "Exists"}]});
    let selector = match Desired::of(number) {
        Desired::Fleet => None,
        Desired::Region(region) => {
            Some(json!({"labelSelector": {"matchLabels": {"region": format!("region-{region}")}}}))
        }
        Desired::Recent(region) => {
            let labels = "managedCluster.metadata.labels";
            let test =
                format!("{labels}.region == 'region-{region}' && semver({labels}.openshiftVersion).minor() >= 16");
            Some(json!({"celSelector": {"celExpressions": [test]}}))
        }
        Desired::Best => {
            let rank = |name, weight| json!({"scoreCoordinate": {"builtIn": name}, "weight": weight});
            spec["numberOfClusters"] = json!(BEST);
            spec["prioritizerPolicy"] =
                json!({"configurations": [rank("ResourceAllocatableMemory", 1), rank("Steady", 5)]});
            Some(json!({"labelSelector": {"matchLabels": {"env": "prod"}}}))
        }
    };
    spec["predicates"] = selector.into_iter().map(|selector| json!({"requiredClusterSelector": selector})).collect();
    let metadata = json!({"namespace": format!("team-{}", number / 20 % NAMESPACES), "name": format!("p-{number}")});
    Ok(from_value(json!({"metadata": metadata, "spec": spec}))?)
}

/// What the Placements of a run have besides, except the ranked ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    Nothing,
    Groups,
    Brake,
    Footprint,
}

impl Feature {
    pub fn add_to(self, placement: &mut Placement) -> Result<()> {
        let (key, value) = match self {
            Self::Nothing => return Ok(()),
            Self::Groups => {
                let dev = json!({"groupName": "dev", "groupClusterSelector": {"labelSelector": {"matchLabels": {"env": "dev"}}}});
                let groups = json!({"decisionGroups": [dev], "clustersPerDecisionGroup": "25%"});
                placement.spec.decision_strategy = from_value(json!({"groupStrategy": groups}))?;
                return Ok(());
            }
            Self::Brake => (MAX_REMOVALS_ANNOTATION, "10%"),
            Self::Footprint => (FOOTPRINT_ANNOTATION, FOOTPRINT),
        };
        placement.metadata.annotations = Some([(key.into(), value.into())].into());
        Ok(())
    }
}
