//! The console's routes. Each is below the secret, and each link in a page is relative.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Form, Router,
    extract::{self, DefaultBodyLimit, Path, Request, State, rejection::FormRejection},
    http::{HeaderValue, StatusCode, header::CONTENT_TYPE},
    middleware::{self, Next},
    response::{
        Html, IntoResponse, Redirect, Response,
        sse::{Event, Sse},
    },
    routing::get,
};
use berth_console::{ASSETS, Query, pages::what_if::MAX_MANIFEST_BYTES};
use futures::stream;
use serde::Deserialize;
use tokio::time::timeout;

use super::{
    guard::{Guard, HEADERS},
    model::Console,
    pages::Pages,
};

/// A page takes a longer silence for a lost connection.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// A form sends up to three bytes for each one. Twice that lets a manifest that is too long be shown again.
const MAX_BODY_BYTES: usize = 6 * MAX_MANIFEST_BYTES;

#[derive(Deserialize)]
struct WhatIf {
    manifest: String,
}

pub fn router(console: Arc<Console>, guard: Guard) -> Router {
    let mut router = Router::new()
        .route("/{secret}", get(async |Path(secret): Path<String>| Redirect::to(&format!("/{secret}/"))))
        .route("/{secret}/", get(page))
        .route("/{secret}/{page}", get(page))
        .route("/{secret}/what-if", get(page).post(what_if))
        .route("/{secret}/events", get(events));
    for (path, media_type, content) in ASSETS {
        router =
            router.route(&format!("/{{secret}}/{path}"), get(async move || ([(CONTENT_TYPE, media_type)], content)));
    }
    router
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(guard, check))
        .with_state(Arc::new(Pages::new(console)))
}

async fn check(State(guard): State<Guard>, request: Request, next: Next) -> Response {
    let mut response = match guard.check(request.uri().path(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err(why) => (StatusCode::FORBIDDEN, why).into_response(),
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn page(
    State(pages): State<Arc<Pages>>,
    extract::Query(query): extract::Query<Query>,
    request: Request,
) -> Response {
    let path = request.uri().path().rsplit('/').next().unwrap_or_default().to_owned();
    respond(move || pages.get(&path, &query)).await
}

async fn what_if(State(pages): State<Arc<Pages>>, form: Result<Form<WhatIf>, FormRejection>) -> Response {
    let manifest = match form {
        // A form sends each line break as CR LF.
        Ok(Form(WhatIf { manifest })) => Some(manifest.replace("\r\n", "\n")),
        Err(refusal) if refusal.status() == StatusCode::PAYLOAD_TOO_LARGE => None,
        Err(refusal) => return refusal.into_response(),
    };
    respond(move || pages.what_if(manifest.as_deref())).await
}

async fn respond(render: impl FnOnce() -> (String, bool) + Send + 'static) -> Response {
    match tokio::task::spawn_blocking(render).await {
        Ok((html, is_found)) => {
            (if is_found { StatusCode::OK } else { StatusCode::NOT_FOUND }, Html(html)).into_response()
        }
        Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, "This page has failed. The output of berth ui says why.")
            .into_response(),
    }
}

/// The version of the data: at once, at each change, and every few seconds.
async fn events(State(pages): State<Arc<Pages>>) -> impl IntoResponse {
    let mut versions = pages.console.versions();
    versions.mark_changed();
    Sse::new(stream::unfold(versions, |mut versions| async move {
        _ = timeout(HEARTBEAT, versions.changed()).await;
        let version = *versions.borrow_and_update();
        Some((Ok::<_, Infallible>(Event::default().data(version.to_string())), versions))
    }))
}
