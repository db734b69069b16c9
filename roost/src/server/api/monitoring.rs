//! `/health` and `/metrics`. They need no token, so they report only counts and no names.

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::server::db::tokens;
use crate::server::http_error::HttpResult;
use crate::server::state::{Metrics, Roost, RoostState};

const OPEN_METRICS_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn routes() -> Router<Arc<Roost>> {
    Router::new().route("/health", get(health)).route("/metrics", get(metrics))
}

async fn health(State(roost): RoostState) -> HttpResult<&'static str> {
    // Any query shows that the database can be read.
    roost.db.read(|db| tokens::is_valid(db, "")).await?;
    Ok("ok\n")
}

async fn metrics(State(roost): RoostState) -> HttpResult<impl IntoResponse> {
    let Metrics { responses, relayed_bytes, relay_refusals } = &roost.metrics;
    let wing_count = roost.connected_wings.count() as i64;
    let channel_count = roost.connected_wings.channel_limiter.open_count() as i64;

    let mut registry = Registry::with_prefix("airlock_roost");
    registry.register("wings", "Wings that are connected", ConstGauge::new(wing_count));
    registry.register("channels", "Channels that are open", ConstGauge::new(channel_count));
    registry.register("responses", "HTTP responses", responses.clone());
    registry.register("relayed_bytes", "Ciphertext that was relayed", relayed_bytes.clone());
    registry.register("relay_refusals", "Channels that hosted_relay has refused", relay_refusals.clone());

    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).map_err(io::Error::other)?;
    Ok(([(CONTENT_TYPE, OPEN_METRICS_TYPE)], text))
}
