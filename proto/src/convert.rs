//! Translates between wire types and API types. Whatever an agent sends is cut to a size that is safe to store.

use berth_crds::{
    berth::{
        Finding, FootprintReport, MAX_FINDINGS, MAX_FOOTPRINTS, MAX_POOLS, MAX_SOURCES, PlacementName, PolicyReport,
        PoolReport, SourceReport, Warning,
    },
    names::clip,
};

use crate::v1;

/// The most policies that one cluster reports on.
pub const MAX_POLICIES: usize = 500;
const MAX_FINDING_TYPES: usize = 16;
const MAX_CAPABILITIES: usize = 64;
const MAX_WARNINGS: usize = 32;
pub(crate) const WORD: usize = 63;
pub(crate) const NAME: usize = 253;
pub(crate) const SENTENCE: usize = 500;

impl From<PlacementName> for v1::PlacementName {
    fn from(PlacementName { namespace, name }: PlacementName) -> Self {
        Self { namespace, name }
    }
}

impl From<v1::PlacementName> for PlacementName {
    fn from(v1::PlacementName { namespace, name }: v1::PlacementName) -> Self {
        Self { namespace, name }
    }
}

/// The names that an agent announces. Those that this version does not know are kept, for a newer hub replica.
pub fn read_capabilities(hello: &v1::Hello) -> Vec<String> {
    hello.capabilities.iter().take(MAX_CAPABILITIES).map(|name| clip(name, WORD)).collect()
}

pub fn read_warnings(health: &v1::Health) -> Vec<Warning> {
    let read = |warning: &v1::Warning| Warning {
        reason: clip(&warning.reason, WORD),
        namespace: clip(&warning.namespace, WORD),
        message: clip(&warning.message, SENTENCE),
    };
    health.warnings.iter().take(MAX_WARNINGS).map(read).collect()
}

/// How many of `total` items each policy may list, so that one with many does not crowd out the others.
fn shares(wanted: &[usize], total: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..wanted.len()).collect();
    order.sort_by_key(|&index| wanted[index]);
    let (mut shares, mut left) = (vec![0; wanted.len()], total);
    for (served, index) in order.into_iter().enumerate() {
        shares[index] = wanted[index].min(left.div_ceil(wanted.len() - served));
        left -= shares[index];
    }
    shares
}

/// Copies the fields that both forms of a report share, within the limits above.
macro_rules! translate {
    ($policies:expr, $Policy:path, $Finding:path, $Source:path, $Pool:path, $from_type:ident => $to_type:ident) => {{
        use {$Finding as ToFinding, $Policy as ToPolicy, $Pool as ToPool, $Source as ToSource};
        let policies = &$policies[..$policies.len().min(MAX_POLICIES)];
        let findings = shares(&Vec::from_iter(policies.iter().map(|policy| policy.findings.len())), MAX_FINDINGS);
        let sources = shares(&Vec::from_iter(policies.iter().map(|policy| policy.sources.len())), MAX_SOURCES);
        let pools = shares(&Vec::from_iter(policies.iter().map(|policy| policy.pools.len())), MAX_POOLS);
        let limits = findings.into_iter().zip(sources).zip(pools);
        let translated = policies.iter().zip(limits).map(|(policy, ((findings, sources), pools))| ToPolicy {
            kind: clip(&policy.kind, WORD),
            namespace: clip(&policy.namespace, WORD),
            name: clip(&policy.name, NAME),
            uid: clip(&policy.uid, WORD),
            generation: policy.generation,
            mode: clip(&policy.mode, WORD),
            compliant: policy.compliant,
            error: clip(&policy.error, SENTENCE),
            checked: policy.checked,
            exempt: policy.exempt,
            moving: policy.moving,
            failed_moves: policy.failed_moves,
            moved: policy.moved,
            waiting: policy.waiting,
            counts: policy.counts.iter().take(MAX_FINDING_TYPES).map(|(of, count)| (clip(of, WORD), *count)).collect(),
            findings: Vec::from_iter(policy.findings.iter().take(findings).map(|finding| ToFinding {
                $to_type: clip(&finding.$from_type, WORD),
                reason: clip(&finding.reason, WORD),
                kind: clip(&finding.kind, WORD),
                namespace: clip(&finding.namespace, WORD),
                name: clip(&finding.name, NAME),
                owner: clip(&finding.owner, NAME),
                node: clip(&finding.node, NAME),
                pool: clip(&finding.pool, NAME),
                message: clip(&finding.message, SENTENCE),
                remedy: clip(&finding.remedy, SENTENCE),
            })),
            sources: Vec::from_iter(policy.sources.iter().take(sources).map(|source| {
                let mut translated = ToSource::default();
                translated.namespace = clip(&source.namespace, WORD);
                translated.name = clip(&source.name, NAME);
                translated.cluster = clip(&source.cluster, WORD);
                translated.state = clip(&source.state, WORD);
                translated.reason = clip(&source.reason, WORD);
                translated.message = clip(&source.message, SENTENCE);
                translated
            })),
            pools: Vec::from_iter(policy.pools.iter().take(pools).map(|pool| ToPool {
                name: clip(&pool.name, NAME),
                nodes: pool.nodes,
                pods: pool.pods,
                misplaced: pool.misplaced,
            })),
        });
        translated.collect()
    }};
}

pub fn write_report(policies: &[PolicyReport]) -> v1::Report {
    v1::Report {
        policies: translate!(policies, v1::PolicyReport, v1::Finding, v1::SourceReport, v1::PoolReport, type_ => r#type),
    }
}

pub fn read_report(report: &v1::Report) -> Vec<PolicyReport> {
    translate!(report.policies, PolicyReport, Finding, SourceReport, PoolReport, r#type => type_)
}

macro_rules! translate_room {
    ($footprints:expr, $To:path) => {{
        use $To as To;
        Vec::from_iter($footprints.iter().take(MAX_FOOTPRINTS).map(|footprint| To {
            namespace: clip(&footprint.namespace, WORD),
            name: clip(&footprint.name, NAME),
            uid: clip(&footprint.uid, WORD),
            generation: footprint.generation,
            slots: footprint.slots,
            reason: clip(&footprint.reason, SENTENCE),
        }))
    }};
}

pub fn write_room(footprints: &[FootprintReport]) -> v1::Room {
    v1::Room { footprints: translate_room!(footprints, v1::FootprintReport) }
}

pub fn read_room(room: &v1::Room) -> Vec<FootprintReport> {
    translate_room!(room.footprints, FootprintReport)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capabilities_are_cut_to_their_limits() {
        let read = read_capabilities(&v1::Hello { capabilities: vec!["x".repeat(9000); 500], ..v1::Hello::default() });
        assert_eq!((read.len(), read[0].chars().count()), (64, 63));
    }

    #[test]
    fn warnings_are_cut_to_their_limits() {
        let warning = v1::Warning { message: "x".repeat(9000), ..v1::Warning::default() };
        let read = read_warnings(&v1::Health { warnings: vec![warning; 500], ..v1::Health::default() });
        assert_eq!((read.len(), read[0].message.chars().count()), (32, 500));
    }

    #[test]
    fn findings_are_shared_fairly() {
        let cases: [(&[usize], &[usize]); 4] =
            [(&[], &[]), (&[3, 0], &[3, 0]), (&[500, 2], &[98, 2]), (&[500, 10, 60], &[45, 10, 45])];
        for (wanted, expected) in cases {
            assert_eq!(shares(wanted, MAX_FINDINGS), expected);
        }
    }

    #[test]
    fn a_report_keeps_its_counts_and_loses_its_excess() {
        let finding = v1::Finding { message: format!("\x1b[2J{}", "x".repeat(9000)), ..v1::Finding::default() };
        let counts = [("Misplaced".into(), 7000)].into();
        let policy = v1::PolicyReport { counts, findings: vec![finding; 150], ..v1::PolicyReport::default() };

        let read = read_report(&v1::Report { policies: vec![policy] });

        assert_eq!((read[0].counts["Misplaced"], read[0].findings.len()), (7000, MAX_FINDINGS));
        assert_eq!(read[0].findings[0].message, format!(" [2J{}…", "x".repeat(495)));
        assert_eq!(read_report(&write_report(&read)), read);
    }
}
