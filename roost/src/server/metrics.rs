//! `/health` and `/metrics`. They are open to all, so they hold counts and no names.

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::db::tokens;
use super::refusal::Answer;
use super::{Roost, Shared};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Default)]
pub struct Metrics {
    responses: Family<[(&'static str, u16); 1], Counter>,
    pub relayed: Counter,
    pub kept_out: Counter,
}

impl Metrics {
    pub fn count_response(&self, status: StatusCode) {
        self.responses.get_or_create(&[("status", status.as_u16())]).inc();
    }
}

pub fn routes() -> Router<Arc<Roost>> {
    Router::new().route("/health", get(health)).route("/metrics", get(report))
}

async fn health(State(roost): Shared) -> Answer<&'static str> {
    roost.db.read(|db| tokens::is_live(db, "")).await.map(|_| "ok\n")
}

async fn report(State(roost): Shared) -> Answer<impl IntoResponse> {
    let (Metrics { responses, relayed, kept_out }, board) = (&roost.metrics, &roost.board);
    let (mut registry, mut text) = (Registry::with_prefix("airlock_roost"), String::new());
    registry.register("wings", "Wings that are connected", ConstGauge::new(board.count() as i64));
    registry.register("channels", "Channels that are open", ConstGauge::new(board.seats.count() as i64));
    registry.register("responses", "HTTP responses", responses.clone());
    registry.register("relayed_bytes", "Ciphertext that was relayed", relayed.clone());
    registry.register("relay_refusals", "Channels that hosted_relay has kept out", kept_out.clone());
    prometheus_client::encoding::text::encode(&mut text, &registry).map_err(io::Error::other)?;
    Ok(([(CONTENT_TYPE, OPEN_METRICS)], text))
}
