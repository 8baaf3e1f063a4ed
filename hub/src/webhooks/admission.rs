//! Turns an admission rule, which is a plain function on JSON, into the answer that the API server expects.

use axum::{Json, http::StatusCode};
use kube::core::{
    DynamicObject,
    admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
};
use serde::Deserialize;
use serde_json::{Value, json};

/// A request with its objects as JSON, so that a patch touches only what a rule changes.
#[derive(Deserialize)]
#[serde(try_from = "AdmissionReview<DynamicObject>")]
pub struct Request {
    pub details: AdmissionRequest<DynamicObject>,
    /// Null on deletion.
    pub object: Value,
    /// Null on creation.
    pub old_object: Value,
}

impl TryFrom<AdmissionReview<DynamicObject>> for Request {
    type Error = kube::core::admission::ConvertAdmissionReviewError;

    fn try_from(review: AdmissionReview<DynamicObject>) -> Result<Self, Self::Error> {
        let mut details: AdmissionRequest<DynamicObject> = review.try_into()?;
        Ok(Self { object: json!(details.object.take()), old_object: json!(details.old_object.take()), details })
    }
}

/// The object to store, and what to tell the client.
pub struct Allowed {
    pub object: Value,
    pub warnings: Vec<String>,
}

/// A refusal with its HTTP status. Any error is one, with 400.
pub struct Denial {
    pub code: u16,
    pub message: String,
}

impl<E: std::error::Error> From<E> for Denial {
    fn from(error: E) -> Self {
        Self { code: 400, message: error.to_string() }
    }
}

pub type Answer = Result<Json<AdmissionReview<DynamicObject>>, StatusCode>;

/// An error from `rule` refuses the write with that message.
pub fn answer<E: Into<Denial>>(request: &Request, rule: impl FnOnce(&Request) -> Result<Allowed, E>) -> Answer {
    let mut response = AdmissionResponse::from(&request.details);
    match rule(request).map_err(E::into) {
        Ok(Allowed { object, warnings }) => {
            response.warnings = Some(warnings);
            if object != request.object {
                let patch = json_patch::diff(&request.object, &object);
                response = response.with_patch(patch).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
            }
        }
        Err(Denial { code, message }) => {
            response = response.deny(message);
            response.result.code = code;
        }
    }
    Ok(Json(response.into_review()))
}
