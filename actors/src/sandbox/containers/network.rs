//! Serves a container engine's network through the session's proxy, and forwards the engine's ports to the session.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use airlock_base::framing;
use airlock_proxy::{ContainerSockets, LOOPBACK};
use airlock_sandbox::containers::{PortRequest, PortResponse};
use airlock_sandbox::launch::SetupError;
use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable, try_join_all};
use futures_util::stream::FuturesUnordered;
use tokio::net::TcpListener;

use crate::async_io::Channel;
use crate::sandbox::ports::PortListeners;
use crate::sandbox::proxy::{RunningProxy, non_blocking, tcp_listener};
use crate::sandbox::socket_channel::SocketChannel;

/// Each port takes two of the daemon's descriptors.
const MAX_PORTS: usize = 256;

/// Completes when the engine has ended. `fds` are those of `FromEngine::Network`.
pub async fn serve(proxy: RunningProxy, session: Arc<SocketChannel>, fds: Vec<OwnedFd>) -> io::Result<()> {
    let Ok([dns, outbound, loopback, socket_requests, port_requests]) = <[OwnedFd; 5]>::try_from(fds) else {
        return Err(io::Error::other("the container engine did not send its sockets"));
    };
    let sockets = ContainerSockets {
        dns: tokio::net::UdpSocket::from_std(non_blocking(dns)?)?,
        outbound: tcp_listener(outbound)?,
        loopback: tcp_listener(loopback)?,
    };
    let engine = Arc::new(SocketChannel::adopt(socket_requests)?);
    let result = tokio::select! {
        result = proxy.clone().serve_containers(sockets) => result,
        result = forward_ports(&proxy, &session, engine, Channel::adopt(port_requests)?) => result,
    };
    result.or_else(|error| if framing::is_closed(&error) { Ok(()) } else { Err(error) })
}

async fn forward_ports(
    proxy: &RunningProxy,
    session: &SocketChannel,
    engine: Arc<SocketChannel>,
    mut requests: Channel,
) -> io::Result<()> {
    let create_socket = move |is_ipv6| {
        let engine = engine.clone();
        async move { engine.request_socket(is_ipv6).await }
    };
    let (mut ports, mut serving) = (BTreeMap::<u16, AbortHandle>::new(), FuturesUnordered::new());
    loop {
        let request = tokio::select! {
            // A closed port's listeners must be dropped before the next request, which may be for the same port.
            biased;
            Some(result) = serving.next() => {
                if let Ok(Err(error)) = result {
                    return Err(error);
                }
                continue;
            }
            received = requests.receiver.receive() => received?.0,
        };
        match request {
            PortRequest::Close(port) => ports.remove(&port).iter().for_each(AbortHandle::abort),
            PortRequest::Open(port) => {
                let response = if ports.len() >= MAX_PORTS {
                    PortResponse::TooMany
                } else if let Ok(listeners) = listen(session, port).await {
                    let serve =
                        |listener| proxy.clone().serve_container_port(listener, create_socket.clone());
                    let (task, handle) = abortable(try_join_all(listeners.into_iter().map(serve)));
                    serving.push(task);
                    ports.insert(port, handle);
                    PortResponse::Opened
                } else {
                    PortResponse::Unavailable
                };
                requests.sender.send(&response, &[]).await?;
            }
        }
    }
}

/// Listens on `port` of the session's loopback.
async fn listen(session: &SocketChannel, port: u16) -> Result<Vec<TcpListener>, SetupError> {
    let mut listeners = PortListeners::default();
    for address in LOOPBACK {
        listeners
            .add_local(session.request_socket(address.is_ipv6()).await, SocketAddr::new(address, port))?;
    }
    let registered: io::Result<_> =
        listeners.local.into_iter().map(|(socket, _)| tcp_listener(socket)).collect();
    registered.map_err(|cause| SetupError::new("serve a container's port", cause))
}
