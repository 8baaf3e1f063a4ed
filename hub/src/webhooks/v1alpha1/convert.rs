//! The conversion webhook. Anyone who can read a CRD knows its path, so it bounds the memory that callers can take.

use std::{convert::Infallible, fmt, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use berth_crds::v1alpha1;
use futures::StreamExt;
use kube::core::Status;
use serde::{
    Deserialize, Deserializer,
    de::{Error, SeqAccess, Visitor},
};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};
use tokio::{
    sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc},
    task::spawn_blocking,
    time::timeout,
};
use tokio_stream::wrappers::ReceiverStream;

/// The API server sends a whole list in one request. All requests together may hold this much.
const MAX_BYTES: usize = 128 << 20;
/// A request of this size takes nothing from that, so a flood of large ones cannot stop the conversion of one object.
const SMALL_REQUEST: usize = 64 << 10;
/// The API server stores no larger object.
const MAX_OBJECT: usize = 3 << 20;
/// The API server waits no longer for a conversion.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Budget {
    bytes: Arc<Semaphore>,
    /// Held while a large request is converted.
    converting: Arc<Mutex<()>>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { bytes: Arc::new(Semaphore::new(MAX_BYTES)), converting: Arc::default() }
    }
}

type Rejection = (StatusCode, &'static str);

pub async fn answer(State(budget): State<Budget>, body: Body) -> Result<Response, Rejection> {
    let late = (StatusCode::REQUEST_TIMEOUT, "the request did not arrive within 30 s");
    let (request, reserved) = timeout(TRANSFER_TIMEOUT, read(body, &budget)).await.map_err(|_| late)??;
    let malformed = (StatusCode::BAD_REQUEST, "the request is not a ConversionReview");
    let response = if request.len() <= SMALL_REQUEST {
        Body::from(convert_review(&request).ok_or(malformed)?)
    } else {
        // The work outlives a caller that hangs up, and so must its share of the budget.
        let converting = budget.converting.lock_owned().await;
        let convert = move || {
            let _converting = converting;
            Some((convert_review(&request)?, reserved))
        };
        let (response, reserved) = spawn_blocking(convert).await.ok().flatten().ok_or(malformed)?;
        send_in_time(response, reserved)
    };
    Ok(([(CONTENT_TYPE, "application/json")], response).into_response())
}

/// Keeps the response's share of the budget until the caller has read it, or has failed to in time.
fn send_in_time(response: String, reserved: OwnedSemaphorePermit) -> Body {
    let (sender, chunks) = mpsc::channel::<Result<Vec<u8>, Infallible>>(1);
    tokio::spawn(timeout(TRANSFER_TIMEOUT, async move {
        let _reserved = reserved;
        for chunk in response.as_bytes().chunks(SMALL_REQUEST) {
            if sender.send(Ok(chunk.to_vec())).await.is_err() {
                break;
            }
        }
    }));
    Body::from_stream(ReceiverStream::new(chunks))
}

/// Takes from the budget only as bytes arrive, so a caller cannot hold it by announcing them.
async fn read(body: Body, budget: &Budget) -> Result<(Vec<u8>, OwnedSemaphorePermit), Rejection> {
    let reserve = |bytes: usize| {
        let exhausted = (StatusCode::TOO_MANY_REQUESTS, "conversions under way exceed 128 MiB; list in smaller pages");
        budget.bytes.clone().try_acquire_many_owned(bytes.try_into().unwrap_or(u32::MAX)).map_err(|_| exhausted)
    };
    let mut reserved = reserve(0)?;
    let mut request = Vec::new();
    let mut chunks = body.into_data_stream();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|_| (StatusCode::BAD_REQUEST, "the request broke off"))?;
        let needed = (request.len() + chunk.len()).saturating_sub(SMALL_REQUEST);
        reserved.merge(reserve(needed - reserved.num_permits())?);
        request.extend_from_slice(&chunk);
    }
    Ok((request, reserved))
}

/// kube's types parse all objects at once, which takes many times their size.
#[derive(Deserialize)]
struct Review<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
struct Request<'a> {
    uid: &'a str,
    #[serde(rename = "desiredAPIVersion")]
    desired_version: String,
    #[serde(borrow)]
    objects: &'a RawValue,
}

fn convert_review(review: &[u8]) -> Option<String> {
    let Review { request } = serde_json::from_slice(review).ok()?;
    let (result, objects) = match request.objects.deserialize_seq(Converter { version: &request.desired_version }) {
        Ok(objects) => (Status::success(), objects),
        Err(_) => {
            let message = "Berth converts only Placements and PlacementDecisions, between v1alpha1 and v1beta1";
            (Status::failure(message, "BadRequest"), String::new())
        }
    };
    let (uid, result) = (json!(request.uid), json!(result));
    Some(format!(
        r#"{{"apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview","response":{{"uid":{uid},"result":{result},"convertedObjects":[{objects}]}}}}"#
    ))
}

/// Converts a list's objects one at a time, into JSON with commas between them.
struct Converter<'a> {
    version: &'a str,
}

impl<'de> Visitor<'de> for Converter<'_> {
    type Value = String;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut objects: A) -> Result<String, A::Error> {
        let convert = if self.version == v1alpha1::API_VERSION { v1alpha1::down } else { v1alpha1::up };
        let mut converted = String::new();
        while let Some(text) = objects.next_element::<&RawValue>()? {
            if text.get().len() > MAX_OBJECT {
                return Err(Error::custom("an object is too large"));
            }
            let mut object: Value = serde_json::from_str(text.get()).map_err(Error::custom)?;
            convert(&mut object);
            if object["apiVersion"] != self.version {
                return Err(Error::custom("an object is of another kind"));
            }
            if !converted.is_empty() {
                converted.push(',');
            }
            converted += to_raw_value(&object).map_err(Error::custom)?.get();
        }
        Ok(converted)
    }
}

#[cfg(test)]
mod tests {
    use futures::stream;

    use super::*;

    fn review(kind: &str, count: usize) -> Vec<u8> {
        let object = json!({"apiVersion": "cluster.open-cluster-management.io/v1beta1", "kind": kind, "spec": {}});
        let request = json!({"uid": "1", "desiredAPIVersion": v1alpha1::API_VERSION, "objects": vec![object; count]});
        json!({"request": request}).to_string().into()
    }

    async fn call(budget: &Budget, body: impl Into<Body>) -> Result<Value, StatusCode> {
        let response = answer(State(budget.clone()), body.into()).await.map_err(|(code, _)| code)?;
        let bytes = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap();
        Ok(serde_json::from_slice::<Value>(&bytes).unwrap()["response"].take())
    }

    #[tokio::test]
    async fn a_list_is_converted_whole_or_not_at_all() {
        for (kind, count, status, converted) in
            [("Placement", 2, "Success", 2), ("Placement", 2000, "Success", 2000), ("Pod", 2, "Failure", 0)]
        {
            let response = call(&Budget::default(), review(kind, count)).await.unwrap();
            let objects = response["convertedObjects"].as_array().unwrap();
            assert_eq!(
                (&response["uid"], &response["result"]["status"], objects.len()),
                (&json!("1"), &json!(status), converted)
            );
            assert!(objects.iter().all(|object| object["apiVersion"] == v1alpha1::API_VERSION));
        }
        assert_eq!(call(&Budget::default(), "{}").await, Err(StatusCode::BAD_REQUEST));
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_that_holds_the_budget_stops_only_long_lists_and_only_until_its_timeout() {
        let budget = Budget { bytes: Arc::new(Semaphore::new(1 << 20)), ..Budget::default() };
        let never_ends = stream::iter([Ok::<_, std::io::Error>(vec![b' '; 1 << 20])]).chain(stream::pending());
        let meanwhile =
            async { [call(&budget, review("Placement", 1)).await, call(&budget, review("Placement", 2000)).await] };
        let (holder, [one, list]) = tokio::join!(biased; call(&budget, Body::from_stream(never_ends)), meanwhile);
        assert!(one.is_ok());
        assert_eq!((list, holder), (Err(StatusCode::TOO_MANY_REQUESTS), Err(StatusCode::REQUEST_TIMEOUT)));
        assert!(call(&budget, review("Placement", 2000)).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_response_that_is_never_read_counts_against_the_budget_until_its_timeout() {
        let budget = Budget::default();
        let _unread = answer(State(budget.clone()), review("Placement", 5000).into()).await.unwrap();
        tokio::time::sleep(TRANSFER_TIMEOUT / 2).await;
        assert!(budget.bytes.available_permits() < MAX_BYTES);
        tokio::time::sleep(TRANSFER_TIMEOUT).await;
        assert_eq!(budget.bytes.available_permits(), MAX_BYTES);
    }
}
