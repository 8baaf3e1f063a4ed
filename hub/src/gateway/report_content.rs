//! What a stream's ClusterReport should say, and how that differs from what it was last written with.

use berth_crds::{
    berth::{ClusterReportBody, Link, PolicyReport, ReportSummary, Warning},
    names::clip,
};
use berth_runtime::pki::sha256_hex;
use serde::Serialize;

use super::{agent_state::AgentState, session::Session};
use crate::fleet::Generations;

pub fn digest(value: &impl Serialize) -> String {
    sha256_hex(&serde_json::to_vec(value).unwrap_or_default())
}

/// `of_inventory` is the warning about the agent's inventory, if any.
pub fn report(session: &Session, state: &AgentState, of_inventory: Option<&Warning>) -> ClusterReportBody {
    let policies = state.report.get().as_ref().map(berth_proto::read_report).unwrap_or_default();
    let health = state.health.get().unwrap_or_default();
    let mut warnings = berth_proto::read_warnings(&health);
    warnings.extend(of_inventory.cloned());
    warnings.extend(session.gateway.fleet.read().omission_warnings(&session.identity.cluster));
    let capabilities = session.capabilities.to_vec();
    ClusterReportBody {
        link: Link { failure: clip(&health.failure, 300), capabilities, ..session.link.clone() },
        summary: summary(&policies),
        policies,
        footprints: state.room.get().as_ref().map(berth_proto::read_room).unwrap_or_default(),
        guests: state.guests.get().as_ref().map(berth_proto::read_guests).unwrap_or_default(),
        warnings,
        ..ClusterReportBody::default()
    }
}

fn summary(policies: &[PolicyReport]) -> ReportSummary {
    ReportSummary {
        policies: policies.len() as u32,
        compliant: policies.iter().filter(|policy| policy.compliant).count() as u32,
        findings: policies.iter().flat_map(|policy| policy.counts.values()).fold(0, |sum, n| sum.saturating_add(*n)),
    }
}

/// Stands for a report, which is too large to keep for each stream.
pub struct Fingerprint {
    /// Of all but the generations.
    digest: String,
    generations: Box<[i64]>,
}

#[derive(Debug, PartialEq)]
pub enum Difference {
    None,
    /// The agent has found the same under these later generations.
    Generations(Generations),
    Other,
}

impl Fingerprint {
    pub fn of(report: &ClusterReportBody) -> Self {
        let mut report = report.clone();
        let generations = report.policies.iter_mut().map(|policy| std::mem::take(&mut policy.generation)).collect();
        Self { digest: digest(&report), generations }
    }

    pub fn difference_to(&self, report: &ClusterReportBody) -> Difference {
        if Self::of(report).digest != self.digest {
            return Difference::Other;
        }
        let mut later = Generations::new();
        for (policy, earlier) in report.policies.iter().zip(&self.generations) {
            if policy.generation == *earlier {
                continue;
            }
            // An error can decide what the cluster is sent, and a policy may be listed for two Placements.
            let is_listed_once = report.policies.iter().filter(|other| other.uid == policy.uid).count() == 1;
            if policy.generation < *earlier || !policy.error.is_empty() || !is_listed_once {
                return Difference::Other;
            }
            later.insert(policy.uid.clone(), policy.generation);
        }
        if later.is_empty() { Difference::None } else { Difference::Generations(later) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(policies: &[(&str, i64, u32, &str)]) -> ClusterReportBody {
        let policy = |&(uid, generation, checked, error): &(&str, _, _, &str)| PolicyReport {
            uid: uid.into(),
            generation,
            checked,
            error: error.into(),
            ..PolicyReport::default()
        };
        ClusterReportBody { policies: policies.iter().map(policy).collect(), ..ClusterReportBody::default() }
    }

    #[test]
    fn only_the_same_findings_under_a_later_generation_need_no_write() {
        let later = Difference::Generations([("a".into(), 3)].into());
        let cases = [
            ([("a", 2, 7, ""), ("b", 2, 7, "bad")], Difference::None),
            ([("a", 3, 7, ""), ("b", 2, 7, "bad")], later),
            ([("a", 3, 8, ""), ("b", 2, 7, "bad")], Difference::Other),
            ([("a", 1, 7, ""), ("b", 2, 7, "bad")], Difference::Other),
            ([("c", 3, 7, ""), ("b", 2, 7, "bad")], Difference::Other),
            ([("a", 2, 7, ""), ("b", 3, 7, "bad")], Difference::Other),
        ];
        let stored = Fingerprint::of(&report(&[("a", 2, 7, ""), ("b", 2, 7, "bad")]));
        for (policies, expected) in cases {
            assert_eq!(stored.difference_to(&report(&policies)), expected, "{policies:?}");
        }
        let twice = Fingerprint::of(&report(&[("a", 2, 7, ""), ("a", 2, 9, "")]));
        assert_eq!(twice.difference_to(&report(&[("a", 3, 7, ""), ("a", 2, 9, "")])), Difference::Other);
    }
}
