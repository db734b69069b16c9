//! The setup of one end of a direct connection.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use airlock_remote::channel::Transport;
use airlock_remote::portal::credentials::new_token;
use serde::{Deserialize, Serialize};
use str0m::channel::ChannelConfig;
use str0m::crypto::Fingerprint;
use str0m::error::IceError;
use str0m::{Candidate, IceCreds, Rtc, RtcError};

use super::sockets::{MAX_SOCKETS, Sockets};
use super::{crypto, driver};

/// ICE's connectivity checks are also the keepalive of an idle connection.
const ICE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Each socket of the remote peer has a local address, and perhaps a public address.
const MAX_REMOTE_CANDIDATES: usize = 2 * MAX_SOCKETS;

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("cannot set up a direct connection: {0}")]
    Io(#[from] io::Error),
    #[error("cannot create a certificate for a direct connection: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot use a local address for a direct connection: {0}")]
    Candidate(#[from] IceError),
    #[error("cannot set up a direct connection, because the offer or answer is invalid: {0}")]
    Description(#[from] serde_json::Error),
    #[error("cannot set up a direct connection, because the peer's fingerprint is invalid: {0}")]
    Fingerprint(#[from] hex::FromHexError),
    #[error("cannot start DTLS for a direct connection: {0}")]
    Dtls(#[from] RtcError),
}

/// The client makes the offer, controls ICE, and starts the DTLS and SCTP handshakes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PeerRole {
    Client,
    Wing,
}

/// An offer or an answer. It takes the place of SDP, since both ends are Airlock.
#[derive(Serialize, Deserialize)]
struct Description {
    /// The ICE user name fragment.
    ufrag: String,
    /// The ICE password.
    pass: String,
    /// The SHA-256 digest of the DTLS certificate, in hex.
    fingerprint: String,
    addresses: Vec<SocketAddr>,
}

/// The local end of a direct connection that has not started yet.
pub struct Peer {
    rtc: Rtc,
    sockets: Sockets,
    /// The offer or answer to send to the remote peer.
    pub local_description: String,
}

impl Peer {
    /// Binds the sockets, and asks `stun_servers` for their public addresses.
    pub async fn bind(stun_servers: &[String]) -> Result<Self, SetupError> {
        let sockets = Sockets::bind().await?;
        let (ufrag, pass) = (new_token()?, new_token()?);
        let mut config = Rtc::builder()
            .set_crypto_provider(Arc::new(crypto::PROVIDER))
            .set_dtls_cert(crypto::self_signed_certificate()?)
            .set_local_ice_credentials(IceCreds { ufrag: ufrag.clone(), pass: pass.clone() })
            .clear_codecs();
        config.set_max_stun_rto(ICE_CHECK_INTERVAL);

        let mut addresses = sockets.public_addresses(stun_servers).await;
        addresses.extend(sockets.local_addresses());

        let mut rtc = config.build(Instant::now());
        for address in sockets.local_addresses() {
            rtc.add_local_candidate(Candidate::host(address, "udp")?);
        }
        let fingerprint = hex::encode(&rtc.direct_api().local_dtls_fingerprint().bytes);
        let local_description = serde_json::to_string(&Description { ufrag, pass, fingerprint, addresses })?;
        Ok(Self { rtc, sockets, local_description })
    }

    /// Starts connecting in a task, and returns immediately. The returned connection closes with an error if the remote
    /// peer is unreachable, or if its certificate is not the one in `remote_description`.
    pub fn connect(mut self, remote_description: &str, role: PeerRole) -> Result<Transport, SetupError> {
        let Description { ufrag, pass, fingerprint, addresses } = serde_json::from_str(remote_description)?;
        self.add_remote_candidates(addresses);

        let is_client = role == PeerRole::Client;
        let mut api = self.rtc.direct_api();
        api.set_ice_controlling(is_client);
        api.set_remote_ice_credentials(IceCreds { ufrag, pass });
        api.set_remote_fingerprint(Fingerprint {
            hash_func: "sha-256".to_owned(),
            bytes: hex::decode(fingerprint)?,
        });
        api.start_dtls(is_client)?;
        api.start_sctp(is_client);
        let channel =
            api.create_data_channel(ChannelConfig { negotiated: Some(0), ..ChannelConfig::default() });
        Ok(driver::spawn(self.rtc, self.sockets, channel))
    }

    fn add_remote_candidates(&mut self, mut addresses: Vec<SocketAddr>) {
        // The remote peer must not be able to direct packets at the services on this machine's loopback interface.
        // The exception is a machine with no other address, where the remote peer can only be local.
        let has_only_loopback = self.sockets.local_addresses().all(|address| address.ip().is_loopback());
        if !has_only_loopback {
            addresses.retain(|address| !address.ip().to_canonical().is_loopback());
        }
        for address in addresses.into_iter().take(MAX_REMOTE_CANDIDATES) {
            if let Ok(candidate) = Candidate::host(address, "udp") {
                self.rtc.add_remote_candidate(candidate);
            }
        }
    }
}
