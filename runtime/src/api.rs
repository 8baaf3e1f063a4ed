//! What every request to the API server needs: a timeout, and an error that is short enough to show.

use std::time::Duration;

use berth_crds::names::clip;

/// Longer than the API server waits for a webhook.
pub const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
#[error("the API server did not answer within {0:?}")]
struct TimedOut(Duration);

/// Gives up on a request that gets no answer, since the client has no timeout of its own.
pub async fn with_timeout<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    with_timeout_of(TIMEOUT, request).await
}

pub async fn with_timeout_of<T>(limit: Duration, request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    match tokio::time::timeout(limit, request).await {
        Ok(reply) => reply,
        Err(_) => Err(kube::Error::Service(TimedOut(limit).into())),
    }
}

/// Whether the object was changed or deleted since it was read. Its watch will then bring the news.
pub fn is_outdated(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if matches!(status.code, 404 | 409))
}

/// Treats "it does not exist" as success, as a deletion should.
pub fn ignore_not_found<T>(result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        other => other.map(drop),
    }
}

/// An error in a few words, for a finding or a status.
pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => clip(&status.message, 300),
        kube::Error::Service(cause) => clip(&cause.to_string(), 300),
        other => clip(&other.to_string(), 300),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_request_without_an_answer_fails() {
        let error = with_timeout(std::future::pending::<kube::Result<()>>()).await.unwrap_err();
        assert_eq!(describe(&error), "the API server did not answer within 15s");
    }
}
