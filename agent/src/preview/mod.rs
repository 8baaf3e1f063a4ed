//! Answers the hub's Previews, one at a time, on the leader. It only lists.
//!
//! The watches hold just what the policies in force need, so `listing` reads the cluster anew. `change` then runs the
//! code of `berth audit` on that.

mod change;
mod listing;

use berth_crds::berth::PreviewAnswer;
use berth_labels::Limits;
use berth_proto::v1;
use jiff::Timestamp;
use kube::Client;
use tokio::sync::{Semaphore, watch};

use self::change::Change;
use crate::{
    cache::{AssignmentCache, View},
    channels::Channels,
    labels::LabelOwnership,
};

pub struct Previewer {
    pub client: Client,
    /// The agent's own namespace.
    pub namespace: String,
    pub limits: Limits,
    pub view: View,
    pub assignments: watch::Receiver<AssignmentCache>,
    pub channels: Channels,
}

impl Previewer {
    pub async fn run(mut self) -> anyhow::Result<()> {
        let mut requests = self.channels.preview_requests.subscribe();
        let answers = self.channels.preview_answers.clone();
        loop {
            let mut open = requests.borrow_and_update().clone();
            answers.send_if_modified(|answers| {
                answers.retain(|answer| open.iter().any(|request| request.uid == answer.uid));
                open.retain(|request| answers.iter().all(|answer| request.uid != answer.uid));
                false
            });
            let Some(request) = open.into_iter().next() else {
                requests.changed().await?;
                continue;
            };
            let is_withdrawn = |all: &Vec<v1::PreviewRequest>| all.iter().all(|other| other.uid != request.uid);
            let answer = tokio::select! {
                answer = self.answer(&request) => answer.unwrap_or_else(|error| PreviewAnswer::unanswered(format!("{error:#}"))),
                _ = async { requests.wait_for(is_withdrawn).await.is_ok() } => continue,
            };
            let answer = v1::PreviewAnswer { uid: request.uid, answer_json: serde_json::to_string(&answer)? };
            answers.send_modify(|answers| answers.push(answer));
        }
    }

    async fn answer(&mut self, request: &v1::PreviewRequest) -> anyhow::Result<PreviewAnswer> {
        let assignments = self.assignments.wait_for(|cache| cache.fresh().is_some()).await?.fresh().cloned();
        let ownership = LabelOwnership::read(&self.client, &self.namespace).await?;
        let change = Change::new(request, &assignments.unwrap_or_default(), &ownership, self.limits.clone())?;
        // The work on a Preview that has been withdrawn cannot be stopped, and holds a copy of the cluster.
        static TURN: Semaphore = Semaphore::const_new(1);
        let turn = TURN.acquire().await?;
        let mut listed = listing::list(&self.client, change.kinds_for_pods(), &change.kinds_for_labels()).await?;
        {
            let own = &self.view.read().cluster;
            listed.cluster.protected.clone_from(&own.protected);
            listed.cluster.steerable = own.steerable.clone();
        }
        let max_bytes = request.max_bytes as usize;
        Ok(tokio::task::spawn_blocking(move || {
            let _turn = turn;
            change.answer(listed, max_bytes, Timestamp::now())
        })
        .await?)
    }
}
