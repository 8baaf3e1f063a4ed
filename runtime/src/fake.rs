//! An API server that a unit test plays by hand, for async code under paused time.

use std::{convert::Infallible, time::Duration};

use futures::StreamExt;
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use kube::{Client, client::Body};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;

pub struct FakeApi(mpsc::UnboundedReceiver<Request>);

/// Dropping one without a reply is a broken connection. Keeping one is a request that hangs.
pub struct Request {
    pub method: http::Method,
    /// The path and the query.
    pub uri: String,
    /// Whether it asks for metadata alone.
    pub is_metadata_only: bool,
    /// Null if there is none.
    pub body: Value,
    reply: oneshot::Sender<http::Response<mpsc::UnboundedReceiver<Value>>>,
}

pub struct Reply {
    pub code: u16,
    pub body: Value,
    pub retry_after: Option<u32>,
}

impl Reply {
    pub fn ok(body: Value) -> Self {
        Self { code: 200, body, retry_after: None }
    }

    pub fn status(code: u16, reason: &str) -> Self {
        let body = json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason});
        Self { code, body, retry_after: None }
    }
}

impl FakeApi {
    pub fn start() -> (Self, Client) {
        let (sender, requests) = mpsc::unbounded_channel();
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let sender = sender.clone();
            async move {
                let ((head, body), (reply, replied)) = (request.into_parts(), oneshot::channel());
                let accept = head.headers.get(http::header::ACCEPT).and_then(|accept| accept.to_str().ok());
                let _ = sender.send(Request {
                    method: head.method.clone(),
                    uri: head.uri.to_string(),
                    is_metadata_only: accept.is_some_and(|accept| accept.contains("PartialObjectMetadata")),
                    body: serde_json::from_slice(&body.collect_bytes().await?).unwrap_or_default(),
                    reply,
                });
                let line = |value| Ok::<_, Infallible>(Frame::data(Bytes::from(format!("{value}\n"))));
                anyhow::Ok(replied.await?.map(|lines| StreamBody::new(UnboundedReceiverStream::new(lines).map(line))))
            }
        });
        (Self(requests), Client::new(service, "default"))
    }

    /// Panics if no request comes within ten minutes, which paused time skips.
    pub async fn next(&mut self) -> Request {
        self.next_within(Duration::from_mins(10)).await.expect("no request has come")
    }

    pub async fn next_within(&mut self, limit: Duration) -> Option<Request> {
        tokio::time::timeout(limit, self.0.recv()).await.ok().flatten()
    }
}

impl Request {
    pub fn reply(self, Reply { code, body, retry_after }: Reply) {
        let mut head = http::Response::builder().status(code);
        if let Some(seconds) = retry_after {
            head = head.header(http::header::RETRY_AFTER, seconds);
        }
        let _ = self.respond(head).send(body);
    }

    /// Accepts a watch. Each value that is sent is one line, and dropping the sender ends the watch.
    pub fn stream(self) -> mpsc::UnboundedSender<Value> {
        self.respond(http::Response::builder())
    }

    fn respond(self, head: http::response::Builder) -> mpsc::UnboundedSender<Value> {
        let (sender, lines) = mpsc::unbounded_channel();
        let _ = self.reply.send(head.body(lines).expect("the status is valid"));
        sender
    }
}
