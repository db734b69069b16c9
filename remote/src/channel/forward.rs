//! Forwards a channel's encrypted frames between a transport and the daemon's control socket.

use airlock_actors::Channel;
use airlock_control::protocol::{ClientMessage, Reply};

use super::transport::{Frame, Transport, TransportError};

/// Why [`Transport::forward`] finished without an error.
#[derive(Debug)]
pub enum ForwardOutcome {
    /// The daemon has finished serving the channel.
    Finished,
    /// The client has offered a direct connection. The daemon waits for the answer to this WebRTC offer.
    WebRtcOffer(String),
}

impl Transport {
    /// Forwards frames in both directions between this transport and `daemon`, without decrypting them, until either
    /// side closes or the daemon passes on a WebRTC offer.
    pub async fn forward(&mut self, daemon: &mut Channel) -> Result<ForwardOutcome, TransportError> {
        let Self { outbound, inbound } = self;
        let Channel { sender, receiver } = daemon;
        let to_daemon = async {
            loop {
                let frame = inbound.receive().await?;
                if sender.send(&ClientMessage::Frame(frame.into()), &[]).await.is_err() {
                    // The other direction still has to forward the daemon's last replies, and then reports the end.
                    return std::future::pending().await;
                }
            }
        };
        let to_client = async {
            loop {
                match receiver.receive().await {
                    Ok((Reply::Frame(frame), _)) => outbound.send(Frame::Data(frame.into())).await?,
                    Ok((Reply::WebRtcOffer(offer), _)) => return Ok(ForwardOutcome::WebRtcOffer(offer)),
                    Ok((Reply::Done, _)) => return Ok(ForwardOutcome::Finished),
                    Ok((Reply::Refused(reason), _)) => return Err(TransportError::DaemonRefused(reason)),
                    _ => return Err(TransportError::DaemonClosed),
                }
            }
        };
        tokio::select! {
            result = to_daemon => result,
            result = to_client => result,
        }
    }
}
