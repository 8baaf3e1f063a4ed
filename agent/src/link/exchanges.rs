//! The parts of a stream that answer the hub or wait for its answer, apart from the agent's state.
//!
//! A message that cannot be sent is dropped, since the receiving side reports why the stream has ended.

use std::{collections::BTreeSet, convert::Infallible, future::pending};

use berth_proto::{MAX_MOVE_REPORTS, v1};
use tokio::sync::{Notify, mpsc, watch};

use crate::{channels::Channels, eviction::ledger};

/// What the receiving side of one stream has heard.
#[derive(Default)]
pub struct Heard {
    pub ping: Notify,
    pub moves_recorded: Notify,
    /// How many reports the hub has answered.
    pub reports_answered: watch::Sender<u64>,
    /// The serial of the restrictions that are in force and stored, or 0.
    pub stored_serial: watch::Sender<u64>,
    /// Whether the first batch has arrived, which shows that the greeting has been sent.
    pub first_batch: watch::Sender<bool>,
}

pub struct Exchanges<'a> {
    pub channels: &'a Channels,
    pub heard: &'a Heard,
    pub states: &'a mpsc::Sender<v1::AgentState>,
}

impl Exchanges<'_> {
    pub async fn run(&self) -> Infallible {
        let after_greeting = async {
            let _ = self.heard.first_batch.subscribe().wait_for(|has_arrived| *has_arrived).await;
            tokio::join!(self.confirm_restrictions(), self.report_moves(), self.answer_previews())
        };
        tokio::join!(self.answer_pings(), after_greeting);
        pending().await
    }

    async fn send(&self, state: v1::AgentState) {
        let _ = self.states.send(state).await;
    }

    async fn answer_pings(&self) {
        loop {
            self.heard.ping.notified().await;
            self.send(v1::AgentState::default()).await;
        }
    }

    async fn confirm_restrictions(&self) {
        let mut serials = self.heard.stored_serial.subscribe();
        let mut confirmed = 0;
        while let Ok(serial) = serials.wait_for(|serial| *serial != confirmed).await.map(|serial| *serial) {
            drop(self.channels.acting.write().await);
            confirmed = serial;
            self.send(v1::AgentState { restrictions_confirmed: Some(serial), ..v1::AgentState::default() }).await;
        }
    }

    async fn report_moves(&self) {
        let Channels { move_reports, recorded_moves, .. } = self.channels;
        let mut reports = move_reports.subscribe();
        loop {
            let mut unsent = reports.borrow_and_update().clone();
            let current = BTreeSet::from_iter(unsent.iter().map(ledger::id));
            // The engine need not hear of this, since it has dropped those reports already.
            recorded_moves.send_if_modified(|recorded| {
                recorded.retain(|id| current.contains(id));
                unsent.retain(|report| !recorded.contains(&ledger::id(report)));
                false
            });
            unsent.truncate(MAX_MOVE_REPORTS);
            if unsent.is_empty() {
                let _ = reports.changed().await;
                continue;
            }
            self.send(v1::AgentState { moves: Some(berth_proto::write_moves(&unsent)), ..v1::AgentState::default() })
                .await;
            self.heard.moves_recorded.notified().await;
            recorded_moves.send_modify(|recorded| recorded.extend(unsent.iter().map(ledger::id)));
        }
    }

    async fn answer_previews(&self) {
        let mut answers = self.channels.preview_answers.subscribe();
        let mut sent = Vec::new();
        loop {
            let current = answers.borrow_and_update().clone();
            for answer in current.iter().filter(|answer| !sent.contains(&answer.uid)) {
                self.send(v1::AgentState { preview: Some(answer.clone()), ..v1::AgentState::default() }).await;
            }
            sent = current.into_iter().map(|answer| answer.uid).collect();
            let _ = answers.changed().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn restrictions_are_confirmed_only_once_a_request_under_way_has_ended() {
        let (channels, heard) = (Channels::default(), Heard::default());
        let (states, mut sent) = mpsc::channel::<v1::AgentState>(1);
        let check = async {
            let evicting = channels.acting.read().await;
            heard.stored_serial.send_replace(3);
            heard.first_batch.send_replace(true);
            assert!(timeout(Duration::from_secs(10), sent.recv()).await.is_err());
            drop(evicting);
            assert_eq!(sent.recv().await.unwrap().restrictions_confirmed, Some(3));
        };
        let exchanges = Exchanges { channels: &channels, heard: &heard, states: &states };
        tokio::select! {
            never = exchanges.run() => match never {},
            () = check => {}
        }
    }
}
