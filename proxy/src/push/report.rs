//! The answer to a refused push, in the form in which git expects it from a server.

use super::commands::{FLUSH_PACKET, Push};
use super::rules::PushRefusal;

/// The side band that carries the report. The others carry progress and errors.
const DATA_BAND: u8 = 1;
/// Fits the packets of both `side-band` and `side-band-64k`.
const MAX_BAND_PAYLOAD: usize = 995;

impl Push {
    /// A report that rejects every ref. Returns `None` if the client has not asked for a report.
    pub fn rejection(&self, refusal: &PushRefusal) -> Option<Vec<u8>> {
        if !self.has_capability("report-status") && !self.has_capability("report-status-v2") {
            return None;
        }
        let mut report = packet(&[b"unpack ok\n"]);
        let reason = format!(" airlock: {refusal}\n");
        for update in &self.updates {
            report.extend(packet(&[b"ng ", &update.name, reason.as_bytes()]));
        }
        report.extend(FLUSH_PACKET);
        if !self.has_capability("side-band-64k") && !self.has_capability("side-band") {
            return Some(report);
        }
        let packets = report.chunks(MAX_BAND_PAYLOAD).flat_map(|chunk| packet(&[&[DATA_BAND], chunk]));
        Some(packets.chain(*FLUSH_PACKET).collect())
    }
}

fn packet(parts: &[&[u8]]) -> Vec<u8> {
    let payload = parts.concat();
    [format!("{:04x}", payload.len() + 4).as_bytes(), &payload].concat()
}
