//! The DNS front end: passes the sandbox's queries to its name server.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::UdpSocket;
use tokio::time::Instant;

use crate::egress::NetworkIo;
use crate::hosts::{Host, Target};
use crate::name_server::{DnsReply, NameServer};
use crate::rules::Via;
use crate::server::owner::Owner;
use crate::server::proxy::Proxy;

/// The largest UDP packet that resolvers send.
const MAX_QUERY_SIZE: usize = 1232;
/// A resolver sends its A and AAAA queries together. Refusals of the same name within this time are logged once.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(100);

/// The most recent refusal that was logged.
struct LoggedRefusal {
    host: Host,
    time: Instant,
}

impl LoggedRefusal {
    fn is_repeated_by(&self, host: &Host) -> bool {
        self.host == *host && self.time.elapsed() <= DUPLICATE_WINDOW
    }
}

impl<N: NetworkIo, O: Owner> Proxy<N, O> {
    /// Answers the DNS queries on `socket`. Only refusals are logged, because getting an address grants no access.
    pub async fn serve_dns(self: Arc<Self>, socket: UdpSocket) -> io::Result<()> {
        self.answer_queries(&socket, &self.name_server).await
    }

    pub(super) async fn answer_queries(
        &self,
        socket: &UdpSocket,
        names: &Mutex<NameServer>,
    ) -> io::Result<()> {
        let mut last_logged: Option<LoggedRefusal> = None;
        loop {
            // Waiting before allocating means that an idle sandbox holds no buffer.
            socket.readable().await?;
            let mut query = vec![0; MAX_QUERY_SIZE];
            let (size, client) = match socket.try_recv_from(&mut query) {
                Ok(received) => received,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                Err(error) => return Err(error),
            };
            let reply = names.lock().answer(&query[..size], &self.dialer.rules.current());
            if let Some(DnsReply { packet, refused }) = reply {
                if let Some((host, refusal)) = refused
                    && !last_logged.as_ref().is_some_and(|last| last.is_repeated_by(&host))
                {
                    last_logged = Some(LoggedRefusal { host: host.clone(), time: Instant::now() });
                    self.dialer.refuse(Some(&Target { host, port: 0 }), Via::Dns, refusal).await;
                }
                // If the response is lost, the client repeats its query.
                socket.send_to(&packet, client).await.ok();
            }
            tokio::task::consume_budget().await;
        }
    }
}
