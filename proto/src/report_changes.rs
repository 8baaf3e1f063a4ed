//! Describes a report by what it shares with the one before, so that a changed finding costs the link only its own size.

use std::{collections::HashMap, mem::take};

use prost::Message;
use tonic::Status;

use crate::{
    MAX_AGENT_MESSAGE,
    v1::{self, report_part::Part},
};

/// More than an agent ever sends. Empty parts take no bytes on the link, but they do take memory.
const MAX_PARTS: usize = 2000;

fn parts(report: v1::Report) -> Vec<v1::ReportPart> {
    let mut parts = Vec::new();
    for mut policy in report.policies {
        let findings = take(&mut policy.findings).into_iter().map(Part::Finding);
        let sources = take(&mut policy.sources).into_iter().map(Part::Source);
        let pools = take(&mut policy.pools).into_iter().map(Part::Pool);
        let all = [Part::Policy(policy)].into_iter().chain(findings).chain(sources).chain(pools);
        parts.extend(all.map(|part| v1::ReportPart { part: Some(part) }));
    }
    parts
}

pub fn report_changes(last: v1::Report, next: v1::Report) -> v1::ReportChanges {
    let positions: HashMap<_, u32> = parts(last).iter().map(Message::encode_to_vec).zip(0..).collect();
    let mut changes = Vec::<v1::ReportPart>::new();
    for part in parts(next) {
        match (positions.get(&part.encode_to_vec()), changes.last_mut().and_then(|last| last.part.as_mut())) {
            (Some(&position), Some(Part::Unchanged(run))) if run.first + run.count == position => run.count += 1,
            (Some(&first), _) => {
                changes.push(v1::ReportPart { part: Some(Part::Unchanged(v1::UnchangedParts { first, count: 1 })) });
            }
            (None, _) => changes.push(part),
        }
    }
    v1::ReportChanges { parts: changes }
}

pub fn apply_report_changes(last: v1::Report, changes: &v1::ReportChanges) -> Result<v1::Report, Status> {
    let misfit = || Status::invalid_argument("these changes do not fit the last report; send a whole one");
    let last = parts(last);
    let mut next = v1::Report::default();
    let (mut size, mut count) = (0, 0);
    for change in &changes.parts {
        let stands_for = match &change.part {
            Some(Part::Unchanged(run)) => {
                last.get(run.first as usize..).and_then(|rest| rest.get(..run.count as usize)).ok_or_else(misfit)?
            }
            _ => std::slice::from_ref(change),
        };
        for part in stands_for {
            size += part.encoded_len();
            count += 1;
            if size > MAX_AGENT_MESSAGE || count.max(last.len()) > MAX_PARTS {
                let message = format!(
                    "a report is over the limit of {MAX_AGENT_MESSAGE} bytes or {MAX_PARTS} parts; send fewer findings"
                );
                return Err(Status::out_of_range(message));
            }
            match (part.part.clone(), next.policies.last_mut()) {
                (Some(Part::Policy(policy)), _) => next.policies.push(policy),
                (Some(Part::Finding(finding)), Some(policy)) => policy.findings.push(finding),
                (Some(Part::Source(source)), Some(policy)) => policy.sources.push(source),
                (Some(Part::Pool(pool)), Some(policy)) => policy.pools.push(pool),
                _ => return Err(misfit()),
            }
        }
    }
    Ok(next)
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;

    /// Each policy has the findings with these numbers.
    fn report(policies: &[&[usize]]) -> v1::Report {
        let finding =
            |number: &usize| v1::Finding { name: format!("web-{number}"), message: "m".repeat(400), ..<_>::default() };
        let policy = |(position, findings): (usize, &&[usize])| v1::PolicyReport {
            name: format!("policy-{position}"),
            checked: findings.len() as u32,
            findings: findings.iter().map(finding).collect(),
            sources: vec![v1::SourceReport::default(); position],
            pools: vec![v1::PoolReport::default()],
            ..<_>::default()
        };
        v1::Report { policies: policies.iter().enumerate().map(policy).collect() }
    }

    #[test]
    fn changes_turn_any_report_into_any_other() {
        let shapes: [&[&[usize]]; 7] =
            [&[], &[&[]], &[&[1, 2, 3]], &[&[3, 2, 1]], &[&[1, 1, 4]], &[&[1], &[2, 3]], &[&[2, 3], &[], &[1]]];
        for (last, next) in shapes.iter().flat_map(|last| shapes.map(|next| (report(last), report(next)))) {
            let changes = report_changes(last.clone(), next.clone());
            assert_eq!(apply_report_changes(last, &changes).unwrap(), next);
        }
    }

    #[test]
    fn one_new_finding_among_a_hundred_takes_little_more_than_its_own_size() {
        let last = Vec::from_iter(0..100);
        let next = Vec::from_iter((0..50).chain([777]).chain(50..99));
        assert!(report(&[&next]).encoded_len() > 40_000);
        assert!(report_changes(report(&[&last]), report(&[&next])).encoded_len() < 500);
    }

    #[test]
    fn changes_that_do_not_fit_or_that_multiply_a_report_are_refused() {
        let unchanged = |first, count| Some(Part::Unchanged(v1::UnchangedParts { first, count }));
        let cases = [
            (vec![unchanged(0, 6)], Code::InvalidArgument),
            (vec![unchanged(u32::MAX, u32::MAX)], Code::InvalidArgument),
            (vec![unchanged(1, 1)], Code::InvalidArgument),
            (vec![None], Code::InvalidArgument),
            (vec![unchanged(0, 5); 1000], Code::OutOfRange),
        ];
        for (parts, code) in cases {
            let changes = v1::ReportChanges { parts: parts.into_iter().map(|part| v1::ReportPart { part }).collect() };
            assert_eq!(apply_report_changes(report(&[&[1, 2, 3]]), &changes).unwrap_err().code(), code);
        }
        let findings = vec![v1::Finding::default(); MAX_PARTS];
        let swollen = v1::Report { policies: vec![v1::PolicyReport { findings, ..<_>::default() }] };
        let changes = v1::ReportChanges { parts: vec![v1::ReportPart { part: unchanged(0, 1) }] };
        assert_eq!(apply_report_changes(swollen, &changes).unwrap_err().code(), Code::OutOfRange);
    }
}
