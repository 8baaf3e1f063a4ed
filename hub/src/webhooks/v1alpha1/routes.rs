//! The conversion webhook and the guard.

use axum::{Json, Router, routing::post};
use berth_crds::v1alpha1::{self, GuardError, Guarded, Part};

use super::convert;
use crate::webhooks::admission::{self, Allowed, Answer, Request};

pub const CONVERT: &str = "/v1alpha1/convert";
pub const GUARD: &str = "/v1alpha1/guard";

pub fn routes() -> Router {
    Router::new().route(CONVERT, post(convert::answer)).route(GUARD, post(guard)).with_state(convert::Budget::default())
}

async fn guard(Json(request): Json<Request>) -> Answer {
    admission::answer(&request, restore)
}

fn restore(request: &Request) -> Result<Allowed, GuardError> {
    let part = if request.details.sub_resource.as_deref() == Some("status") { Part::Status } else { Part::Spec };
    let manager =
        request.details.options.as_ref().and_then(|options| options.0["fieldManager"].as_str()).unwrap_or_default();
    let Guarded { object, kept } = v1alpha1::guard(&request.old_object, &request.object, part, manager)?;
    let warnings = kept.iter().map(|path| format!("kept {path}; to remove or reset it, use v1beta1")).collect();
    Ok(Allowed { object, warnings })
}
