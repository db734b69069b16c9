//! The front end for names.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::UdpSocket;
use tokio::time::Instant;

use super::Proxy;
use crate::{Host, Network, Owner, Reply, Target, Via};

/// The most that resolvers send.
const LARGEST_QUESTION: usize = 1232;
/// A resolver asks for each kind of address at once. Within this time that is one refusal.
const ONE_LOOKUP: Duration = Duration::from_millis(100);

impl<N: Network, O: Owner> Proxy<N, O> {
    /// Answers the questions on `socket`. Only refusals are logged: an address opens nothing by itself.
    pub async fn serve_names(self: Arc<Self>, socket: UdpSocket) -> io::Result<()> {
        let mut logged: Option<(Host, Instant)> = None;
        loop {
            socket.readable().await?;
            let mut packet = vec![0; LARGEST_QUESTION];
            let (size, client) = match socket.try_recv_from(&mut packet) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                received => received?,
            };
            let reply = self.names.lock().answer(&packet[..size], &self.rules.current());
            if let Some(Reply { packet, refused }) = reply {
                let is_news = |host: &Host| {
                    logged.as_ref().is_none_or(|(last, at)| last != host || at.elapsed() > ONE_LOOKUP)
                };
                if let Some((host, refusal)) = refused.filter(|(host, _)| is_news(host)) {
                    logged = Some((host.clone(), Instant::now()));
                    self.refuse(Some(&Target { host, port: 0 }), Via::Dns, refusal).await;
                }
                // A client that misses the answer asks again.
                socket.send_to(&packet, client).await.ok();
            }
            tokio::task::consume_budget().await;
        }
    }
}
