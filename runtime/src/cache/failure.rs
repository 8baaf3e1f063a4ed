//! Sends the cache's list requests, and sorts their failures and those of watches by what to do next.

use std::{fmt::Display, time::Duration};

use http::header::RETRY_AFTER;
use kube::{Client, core::Status};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::timeout;

use crate::pace::Backoff;

/// The client has no timeout of its own, and a connection can die without a reset.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(30);

/// Short pauses, so that a watch is back within seconds of its API server.
pub fn backoff() -> Backoff {
    Backoff::new(Duration::from_millis(200), Duration::from_secs(3))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    NotServed,
    Forbidden,
    /// The `resourceVersion` or the list's continue token is too old.
    Expired,
    TooManyRequests,
    Other,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
    /// How long the API server asks to be left alone.
    pub retry_after: Duration,
}

impl Failure {
    pub fn other(error: impl Display) -> Self {
        Self { cause: Cause::Other, message: error.to_string(), retry_after: Duration::ZERO }
    }

    pub fn of_status(status: &Status) -> Self {
        let cause = match status.code {
            403 => Cause::Forbidden,
            404 => Cause::NotServed,
            410 => Cause::Expired,
            429 => Cause::TooManyRequests,
            _ => Cause::Other,
        };
        let seconds = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
        let retry_after = LONGEST_RETRY_AFTER.min(Duration::from_secs(seconds.into()));
        Self { cause, message: status.message.clone(), retry_after }
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::of_status(&status),
            other => Self::other(other),
        }
    }
}

#[derive(Deserialize)]
pub struct Page {
    pub metadata: PageMetadata,
    pub items: Option<Vec<Box<RawValue>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PageMetadata {
    pub resource_version: String,
    #[serde(default, rename = "continue")]
    pub continue_token: String,
}

/// Every API server counts `resourceVersion`s up, and Kubernetes 1.35 made that a promise.
pub fn parse_version(text: &str) -> Result<u64, Failure> {
    text.parse().map_err(|_| Failure::other(format!("the resourceVersion {text:?} is not a number")))
}

pub async fn get_page(
    client: &Client,
    request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
) -> Result<Page, Failure> {
    let get = async {
        let (head, body) = client.send(request.map_err(Failure::other)?.map(Into::into)).await?.into_parts();
        let body = body.collect_bytes().await?;
        if head.status.is_success() {
            return serde_json::from_slice(&body).map_err(Failure::other);
        }
        // The API server's flow control refuses in plain text, and names the pause only in a header.
        let plain = |_| Status { message: head.status.to_string(), ..Status::default() };
        let status = Status { code: head.status.as_u16(), ..serde_json::from_slice(&body).unwrap_or_else(plain) };
        let mut failure = Failure::of_status(&status);
        if let Some(seconds) = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok()) {
            failure.retry_after = LONGEST_RETRY_AFTER.min(Duration::from_secs(seconds));
        }
        Err(failure)
    };
    timeout(REQUEST_TIMEOUT, get).await.map_err(|_| Failure::other("the API server did not answer a list"))?
}
