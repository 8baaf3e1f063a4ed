//! The way from the parts of a stream to its agent.

use std::time::Duration;

use berth_proto::v1;
use futures::{StreamExt, stream::BoxStream};
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::session::Session;

pub type Updates = BoxStream<'static, Result<v1::Update, Status>>;

/// The items are boxed, since a channel sets room for 32 aside.
pub struct Outbox(mpsc::Sender<Box<Result<v1::Update, Status>>>);

fn gone() -> Status {
    Status::cancelled("the agent is gone")
}

impl Outbox {
    pub fn new() -> (Self, Updates) {
        let (sender, receiver) = mpsc::channel(1);
        (Self(sender), ReceiverStream::new(receiver).map(|item| *item).boxed())
    }

    /// The change that ends a stream may also cause an update. A deleted cluster has no entries, for instance, and its
    /// agent must not be told to drop everything. So the session is checked before each update is sent.
    pub fn send(&self, session: &Session, update: v1::Update) -> impl Future<Output = Result<(), Status>> {
        let update = Box::new(Ok(update));
        async move {
            let permit = self.0.reserve().await.map_err(|_| gone())?;
            session.check()?;
            permit.send(update);
            Ok(())
        }
    }

    pub async fn closed(&self) -> Status {
        self.0.closed().await;
        gone()
    }

    /// A peer that does not read is not waited for.
    pub async fn end(self, status: Status) {
        let _ = timeout(Duration::from_secs(1), self.0.send(Box::new(Err(status)))).await;
    }
}
