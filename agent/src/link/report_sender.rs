//! Decides when a stream sends the policies' report, and whether whole or as changes.
//!
//! One report is under way at a time. A slow link therefore skips reports, and never holds a queue of outdated ones.

use berth_proto::v1;

#[derive(Default)]
pub struct ReportSender {
    last: Option<v1::Report>,
    sent: u64,
}

impl ReportSender {
    /// A message with no more than the report, if that is due.
    ///
    /// The hub has answered `answered` reports. If it `has_sent_a_batch` before the first answer, it gives none.
    pub fn next(&mut self, current: v1::Report, answered: u64, has_sent_a_batch: bool) -> v1::AgentState {
        let is_under_way = answered < self.sent && (answered > 0 || !has_sent_a_batch);
        if is_under_way || self.last.as_ref() == Some(&current) {
            return v1::AgentState::default();
        }
        self.sent += 1;
        match self.last.replace(current.clone()).filter(|_| answered > 0) {
            Some(last) => {
                v1::AgentState { report_changes: Some(berth_proto::report_changes(last, current)), ..<_>::default() }
            }
            None => v1::AgentState { report: Some(current), ..<_>::default() },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each step of a report's count, the answers so far and whether a batch has come: what is sent.
    fn sent(steps: &[(u32, u64, bool)]) -> Vec<&'static str> {
        let mut sender = ReportSender::default();
        let step = |&(checked, answered, has_sent_a_batch)| {
            let report = v1::Report { policies: vec![v1::PolicyReport { checked, ..<_>::default() }] };
            match sender.next(report, answered, has_sent_a_batch) {
                v1::AgentState { report: Some(_), .. } => "whole",
                v1::AgentState { report_changes: Some(_), .. } => "changes",
                _ => "-",
            }
        };
        steps.iter().map(step).collect()
    }

    #[test]
    fn a_report_waits_for_the_answer_to_the_last_and_then_goes_as_changes() {
        let steps = [(1, 0, false), (2, 0, false), (3, 1, false), (4, 1, true), (3, 2, true), (5, 2, true)];
        assert_eq!(sent(&steps), ["whole", "-", "changes", "-", "-", "changes"]);
    }

    #[test]
    fn a_hub_that_gives_no_answers_gets_whole_reports() {
        assert_eq!(sent(&[(1, 0, false), (2, 0, true), (2, 0, true), (3, 0, true)]), ["whole", "whole", "-", "whole"]);
    }
}
