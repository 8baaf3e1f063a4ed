//! Applies the replicas' receipts to the reports that they are for, whichever of the two arrives first.

use super::state::{Affected, Index, Report, put};
use crate::fleet::receipts::Receipts;

impl Report {
    pub(super) fn apply(&mut self, receipts: &Receipts) {
        let Some(generations) = receipts.find(self.version) else { return };
        for policy in &mut self.policies {
            policy.generation = generations.get(&policy.uid).copied().unwrap_or(policy.generation);
        }
    }
}

impl Index {
    /// A receipt that is gone still counts, since the report that takes its place may have yet to arrive here.
    pub fn put_receipts(&mut self, replica: String, receipts: Option<Receipts>) -> Affected {
        let new = receipts.as_ref().filter(|new| self.receipts.get(&replica) != Some(new));
        let affected = if new.is_some() { Affected::CONTROLLERS_ONLY } else { Affected::NoChange };
        if let Some(new) = new {
            let of_replica = self.reports.values_mut().filter(|report| report.link.replica == replica);
            of_replica.for_each(|report| report.apply(new));
        }
        put(&mut self.receipts, replica, receipts);
        affected
    }
}

#[cfg(test)]
mod tests {
    use berth_crds::berth::ClusterReport;
    use serde_json::json;

    use super::*;
    use crate::fleet::receipts::{OwnReceipts, ReportVersion};

    fn report(replica: &str, session: &str, version: &str) -> ClusterReport {
        let policies = json!([{"uid": "a", "generation": 1}, {"uid": "b", "generation": 1}]);
        let link = json!({"replica": replica, "session": session});
        serde_json::from_value(json!({"metadata": {"resourceVersion": version}, "link": link, "policies": policies}))
            .unwrap()
    }

    #[test]
    fn a_receipt_counts_for_just_the_version_of_the_report_that_it_names() {
        let own = OwnReceipts::default();
        let _held = own.issue(ReportVersion::of(&report("r", "s", "7").spec.link, "7"), [("a".into(), 2)].into());
        let receipts = || Some(Receipts::read(&own.annotation().unwrap()));
        let cases = [(["r", "s", "7"], 2), (["r", "s", "8"], 1), (["r", "t", "7"], 1), (["other", "s", "7"], 1)];
        for ([replica, session, version], expected) in cases {
            for report_comes_first in [true, false] {
                let mut index = Index::new("leader".into());
                let _ = index.put_receipts("r".into(), receipts().filter(|_| !report_comes_first));
                let _ = index.put_report("east".into(), Some(report(replica, session, version)));
                let _ = index.put_receipts("r".into(), receipts().filter(|_| report_comes_first));
                let generations = Vec::from_iter(index.reports["east"].policies.iter().map(|policy| policy.generation));
                assert_eq!(generations, [expected, 1], "{replica} {session} {version}");
            }
        }
    }
}
