//! A WebRTC data channel between a client and a wing. Each end describes itself to the other inside the pinned channel.

mod crypto;
mod pump;
mod sockets;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use airlock_remote::line::Line;
use airlock_remote::portal::entry::new_token;
use serde::{Deserialize, Serialize};
use str0m::channel::ChannelConfig;
use str0m::crypto::Fingerprint;
use str0m::{Candidate, IceCreds, Rtc};

use self::sockets::{MOST_SOCKETS, Sockets};

/// ICE's checks are also the signs of life on an idle connection.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Description {
    ufrag: String,
    pass: String,
    /// The SHA-256 of the DTLS certificate.
    fingerprint: String,
    addresses: Vec<SocketAddr>,
}

pub struct Peer {
    rtc: Rtc,
    sockets: Sockets,
    /// The offer, or the answer.
    pub description: String,
}

fn failed(error: impl std::fmt::Display) -> String {
    format!("cannot set up a direct connection: {error}")
}

impl Peer {
    pub async fn new(stun: &[String]) -> Result<Self, String> {
        let sockets = Sockets::bind().await.map_err(failed)?;
        let (ufrag, pass) = (new_token().map_err(failed)?, new_token().map_err(failed)?);
        let mut config = Rtc::builder()
            .set_crypto_provider(Arc::new(crypto::PROVIDER))
            .set_dtls_cert(crypto::certificate().map_err(failed)?)
            .set_local_ice_credentials(IceCreds { ufrag: ufrag.clone(), pass: pass.clone() })
            .clear_codecs();
        config.set_max_stun_rto(CHECK_INTERVAL);
        let addresses = sockets.reflect(stun).await.into_iter().chain(sockets.addresses()).collect();
        let mut rtc = config.build(Instant::now());
        for address in sockets.addresses() {
            rtc.add_local_candidate(Candidate::host(address, "udp").map_err(failed)?);
        }
        let fingerprint = hex::encode(&rtc.direct_api().local_dtls_fingerprint().bytes);
        let description =
            serde_json::to_string(&Description { ufrag, pass, fingerprint, addresses }).map_err(failed)?;
        Ok(Self { rtc, sockets, description })
    }

    /// Returns at once. The line ends if no connection comes about, or if the peer shows another certificate.
    pub fn connect(mut self, theirs: &str, is_client: bool) -> Result<Line, String> {
        let Description { ufrag, pass, fingerprint, addresses } =
            serde_json::from_str(theirs).map_err(failed)?;
        // A peer is not to aim packets at what listens on this machine's loopback.
        let is_alone = self.sockets.addresses().all(|own| own.ip().is_loopback());
        let addresses =
            addresses.into_iter().filter(|address| is_alone || !address.ip().to_canonical().is_loopback());
        for candidate in addresses.take(2 * MOST_SOCKETS).flat_map(|address| Candidate::host(address, "udp"))
        {
            self.rtc.add_remote_candidate(candidate);
        }
        let mut api = self.rtc.direct_api();
        api.set_ice_controlling(is_client);
        api.set_remote_ice_credentials(IceCreds { ufrag, pass });
        api.set_remote_fingerprint(Fingerprint {
            hash_func: "sha-256".to_owned(),
            bytes: hex::decode(fingerprint).map_err(failed)?,
        });
        api.start_dtls(is_client).map_err(failed)?;
        api.start_sctp(is_client);
        let channel =
            api.create_data_channel(ChannelConfig { negotiated: Some(0), ..ChannelConfig::default() });
        Ok(pump::start(self.rtc, self.sockets, channel))
    }
}
