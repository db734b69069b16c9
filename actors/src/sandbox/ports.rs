//! Opens the listeners for local ports and published ports.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;

use airlock_base::Context;
use airlock_proxy::{LOOPBACK, Rules};
use airlock_sandbox::launch::SetupError;

const BACKLOG: i32 = 1024;

/// Listeners that no proxy serves yet.
#[derive(Default)]
pub struct PortListeners {
    /// The listeners in the sandbox, each with its local port.
    pub local: Vec<(OwnedFd, u16)>,
    /// The listeners on the host, each with the port at which the rules publish.
    pub published: Vec<(TcpListener, u16)>,
    /// For each of those ports that was in use, the port that listens instead.
    pub moved: BTreeMap<u16, u16>,
}

impl PortListeners {
    /// Listens on the host for the ports that `rules` publish and `current` does not. If the sandbox shares the host's
    /// network, a port that keeps its number needs no listener.
    pub fn publish(rules: &Rules, current: &Rules, has_own_network: bool) -> Result<Self, SetupError> {
        let mut listeners = Self::default();
        for (&host_port, &sandbox_port) in &rules.published {
            if current.published.contains_key(&host_port) || (!has_own_network && host_port == sandbox_port) {
                continue;
            }
            let mut bound = listen_on_host(host_port);
            if rules.movable_ports.contains(&host_port)
                && bound.as_ref().is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
            {
                bound = listen_on_free_port().map(|(port, bound)| {
                    listeners.moved.insert(host_port, port);
                    bound
                });
            }
            let advice = format!("publish it at another port, as in 8080:{sandbox_port}");
            let bound = bound
                .context(format_args!("publish port {sandbox_port} at 127.0.0.1:{host_port}"))
                .map_err(|error| SetupError::from(error).advise(&advice))?;
            listeners.published.extend(bound.into_iter().map(|listener| (listener, host_port)));
        }
        Ok(listeners)
    }

    /// Makes `socket`, which is in the sandbox's network, listen on `address`.
    pub fn add_local(&mut self, socket: io::Result<OwnedFd>, address: SocketAddr) -> Result<(), SetupError> {
        let listen = |socket: OwnedFd| {
            rustix::net::sockopt::set_socket_reuseaddr(&socket, true)?;
            rustix::net::bind(&socket, &address)?;
            rustix::net::listen(&socket, BACKLOG)?;
            Ok(socket)
        };
        match socket.and_then(listen) {
            Err(error) if lacks_ipv6(address, &error) => {}
            result => {
                let advice = "end the session's own server on that port first";
                let socket = result
                    .context(format_args!("listen on {address} in the sandbox"))
                    .map_err(|error| SetupError::from(error).advise(advice))?;
                self.local.push((socket, address.port()));
            }
        }
        Ok(())
    }
}

/// A message for the user about each port in `moved`.
pub fn describe_moves(moved: &BTreeMap<u16, u16>, rules: &Rules) -> Vec<String> {
    let describe = |(host_port, port): (&u16, &u16)| {
        let sandbox_port = rules.published.get(host_port).unwrap_or(host_port);
        format!("port {host_port} is in use, so the session's port {sandbox_port} is at localhost:{port}")
    };
    moved.iter().map(describe).collect()
}

fn listen_on_host(port: u16) -> io::Result<Vec<TcpListener>> {
    let mut listeners = Vec::new();
    for address in LOOPBACK.map(|address| SocketAddr::new(address, port)) {
        match TcpListener::bind(address) {
            Err(error) if lacks_ipv6(address, &error) => {}
            listener => listeners.push(listener?),
        }
    }
    Ok(listeners)
}

fn listen_on_free_port() -> io::Result<(u16, Vec<TcpListener>)> {
    let ipv4 = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = SocketAddr::new(LOOPBACK[1], ipv4.local_addr()?.port());
    let ipv6 = match TcpListener::bind(address) {
        Err(error) if lacks_ipv6(address, &error) => None,
        listener => Some(listener?),
    };
    Ok((address.port(), [ipv4].into_iter().chain(ipv6).collect()))
}

fn lacks_ipv6(address: SocketAddr, error: &io::Error) -> bool {
    address.is_ipv6() && error.kind() != ErrorKind::AddrInUse
}
