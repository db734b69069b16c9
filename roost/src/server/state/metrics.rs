//! The counters that `/metrics` reports.

use axum::http::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

#[derive(Default)]
pub struct Metrics {
    /// HTTP responses, labelled by status.
    pub responses: Family<[(&'static str, u16); 1], Counter>,
    pub relayed_bytes: Counter,
    /// Channels that were rejected because of a wing's `hosted_relay: deny`.
    pub relay_refusals: Counter,
}

impl Metrics {
    pub fn count_response(&self, status: StatusCode) {
        self.responses.get_or_create(&[("status", status.as_u16())]).inc();
    }
}
