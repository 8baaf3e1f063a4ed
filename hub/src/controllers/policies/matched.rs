//! The condition `Matched`: whether a policy's targets find anything. It has no bearing on `Compliant`.

use berth_crds::{
    berth::{NO_MATCH, PARTIAL_MATCH, PolicyReport},
    condition::Status,
};

use super::names::Names;

/// Counts the clusters that have applied the current generation.
#[derive(Default)]
pub struct Matches<'a> {
    matching: u32,
    not_matching: Names<'a>,
}

impl<'a> Matches<'a> {
    pub fn add(&mut self, cluster: &'a str, report: &PolicyReport) {
        // An agent that cannot apply the policy has not looked.
        if !report.error.is_empty() {
            return;
        }
        if report.matches_nothing() {
            self.not_matching.push(cluster);
        } else {
            self.matching += 1;
        }
    }

    /// The condition's status, reason and message, for a policy that is sent to `selected` clusters.
    pub fn verdict(&self, selected: u32) -> (Status, &'static str, String) {
        let (matching, names) = (self.matching, &self.not_matching);
        let not_matching = names.count();
        let silent = match selected - matching - not_matching {
            0 => String::new(),
            count => format!(", and {count} have not applied it"),
        };
        let nothing = format!("The policy matches nothing in {not_matching} of {selected} clusters");
        match (matching, not_matching) {
            (0, 0) => (Status::Unknown, "Waiting", "No cluster has applied this generation yet".into()),
            (0, _) => (Status::False, NO_MATCH, format!("{nothing}{silent}; check its names and selectors")),
            (_, 0) => {
                let message = format!("The policy matches something in {matching} of {selected} clusters{silent}");
                (Status::True, "Matched", message)
            }
            _ => (Status::True, PARTIAL_MATCH, format!("{nothing} ({names}){silent}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_policy_has_no_match_only_if_no_cluster_that_applied_it_found_anything() {
        let (nothing, something) = (|| json!({}), || json!({"checked": 1}));
        let cases: [(&str, Vec<Value>, u32, &str, &str); 7] = [
            ("no answer", vec![], 2, "Unknown Waiting", "No cluster has applied"),
            ("an agent that cannot apply it", vec![json!({"error": "x"})], 1, "Unknown Waiting", "No cluster"),
            ("nothing anywhere", vec![nothing(), nothing()], 2, "False NoMatch", "nothing in 2 of 2 clusters; check"),
            ("nothing so far", vec![nothing()], 3, "False NoMatch", "1 of 3 clusters, and 2 have not applied it"),
            ("something everywhere", vec![something(), something()], 2, "True Matched", "something in 2 of 2"),
            ("nothing in one", vec![something(), nothing()], 2, "True PartialMatch", "nothing in 1 of 2 clusters (b)"),
            (
                "nothing in many",
                vec![nothing(), nothing(), nothing(), nothing(), something()],
                5,
                "True PartialMatch",
                "4 of 5 clusters (a, b, c and 1 more)",
            ),
        ];
        for (case, reports, selected, expected, words) in cases {
            let mut matches = Matches::default();
            for (cluster, report) in ["a", "b", "c", "d", "e"].into_iter().zip(reports) {
                matches.add(cluster, &from_value(report).unwrap());
            }
            let (status, reason, message) = matches.verdict(selected);
            assert_eq!(format!("{} {reason}", status.as_str()), expected, "{case}");
            assert!(message.contains(words), "{case}: {message}");
        }
    }
}
