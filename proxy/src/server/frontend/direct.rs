//! The front end for programs that ignore the proxy settings and connect to an IP address: either an address from the
//! sandbox's name server, or an address that the rules list.
//!
//! No listener can accept connections on every port. Instead, the kernel leaves the SYN of such a connection
//! unanswered, and the proxy sees the SYN on a raw socket. If the connection is allowed, the proxy connects back to the
//! client from exactly the address and port that the client dialled. TCP merges the two attempts into one connection
//! (a simultaneous open, RFC 9293).
//!
//! The raw socket also shows the resets with which the kernel refuses connections to `127.0.0.1`.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use bytes::Bytes;
use etherparse::{LaxNetSlice, LaxSlicedPacket, PacketBuilder, TransportSlice};
use nix::libc;
use nix::sys::socket::{setsockopt, sockopt};
use parking_lot::Mutex;
use rustix::io::Errno;
use socket2::{SockFilter, SockRef, Socket};
use tokio::net::{TcpSocket, TcpStream, UdpSocket};
use tokio::time::Instant;

use super::closed_ports::ClosedPorts;
use crate::egress::{NetworkIo, set_tcp_options};
use crate::hosts::{DNS_RANGE, Target};
use crate::name_server::NameServer;
use crate::rules::{Decision, Refusal, Via};
use crate::server::dialer::Destination;
use crate::server::owner::Owner;
use crate::server::proxy::Proxy;
use crate::server::timeouts::{DIAL_TIMEOUT, with_deadline};

/// The size of an IP header and a TCP header, both with the most options.
const MAX_HEADERS_SIZE: u32 = 120;
const RESET_TTL: u8 = 64;
/// The most packets that are read after the sandbox's command has exited.
const MAX_UNREAD_PACKETS: usize = 1024;

/// The first packet of a client's connection.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Syn {
    client: SocketAddrV4,
    dialled: SocketAddrV4,
    sequence_number: u32,
}

/// A packet that the proxy acts on.
enum Packet {
    Syn(Syn),
    /// Nothing listens on this port of the sandbox's loopback.
    ClosedPort(u16),
}

/// Watches the connection attempts in a sandbox's network namespace.
pub struct SynListener {
    /// A raw socket. tokio has no type for raw sockets, but its UDP type makes the same system calls.
    socket: UdpSocket,
    /// The SYNs that are being handled. A client retransmits its SYN while it waits, and the copies are ignored.
    pending: Mutex<BTreeSet<Syn>>,
    closed_ports: Arc<ClosedPorts>,
}

impl SynListener {
    /// `raw_socket` is a raw TCP socket in the sandbox's network namespace.
    pub fn new(raw_socket: OwnedFd) -> io::Result<Self> {
        let socket = Socket::from(raw_socket);
        socket.attach_filter(&packet_filter())?;
        socket.set_header_included_v4(true)?;
        socket.set_nonblocking(true)?;
        let socket = UdpSocket::from_std(socket.into())?;
        Ok(Self { socket, pending: Mutex::default(), closed_ports: Arc::default() })
    }

    async fn next_packet(&self) -> io::Result<Packet> {
        let mut packet = [0; MAX_HEADERS_SIZE as usize];
        loop {
            let (size, _) = self.socket.recv_from(&mut packet).await?;
            if let Some(packet) = Packet::parse(&packet[..size]) {
                return Ok(packet);
            }
        }
    }

    /// The packets that have arrived and are not read yet.
    fn unread_packets(&self) -> io::Result<Vec<Packet>> {
        let mut packets = Vec::new();
        let mut packet = [0; MAX_HEADERS_SIZE as usize];
        for _ in 0..MAX_UNREAD_PACKETS {
            // tokio's `try_recv` would miss a packet that the runtime has not noticed yet.
            match rustix::io::read(&self.socket, &mut packet) {
                Err(Errno::AGAIN) => break,
                size => packets.extend(Packet::parse(&packet[..size?])),
            }
        }
        Ok(packets)
    }

    /// Sends a reset, which makes the client's `connect` fail with "connection refused".
    async fn refuse(&self, Syn { client, dialled, sequence_number }: Syn) -> io::Result<()> {
        let mut packet = Vec::new();
        PacketBuilder::ipv4(dialled.ip().octets(), client.ip().octets(), RESET_TTL)
            .tcp(dialled.port(), client.port(), 0, 0)
            .rst()
            .ack(sequence_number.wrapping_add(1))
            .write(&mut packet, &[])
            .map_err(io::Error::other)?;
        self.socket.send_to(&packet, (*client.ip(), 0)).await.map(drop)
    }
}

impl<N: NetworkIo, O: Owner> Proxy<N, O> {
    /// Serves the connections whose SYN arrives at `listener`.
    pub async fn serve_direct(self: Arc<Self>, listener: Arc<SynListener>) -> io::Result<()> {
        self.dialer.owner.spawn(listener.closed_ports.clone().report(self.dialer.clone()));
        loop {
            let syn = match listener.next_packet().await? {
                Packet::Syn(syn) => syn,
                Packet::ClosedPort(port) => {
                    listener.closed_ports.add(port);
                    continue;
                }
            };
            // Without a free slot the SYN is dropped, and the client retransmits it later.
            let Ok(slot) = self.client_slots.clone().try_acquire_owned() else { continue };
            let Some(fds) = self.dialer.fd_share.try_acquire() else { continue };
            let is_new = listener.pending.lock().insert(syn);
            if is_new {
                self.spawn_client(self.clone().serve_syn(syn, listener.clone()), (slot, fds));
            }
        }
    }

    /// The refusals for the closed ports that were unreported when the proxy's tasks were cancelled. The kernel refuses
    /// a connection to such a port by itself, so a command can exit before the proxy has seen the attempt.
    pub async fn unrecorded_refusals(&self, listener: &SynListener) -> io::Result<Vec<Decision>> {
        for packet in listener.unread_packets()? {
            if let Packet::ClosedPort(port) = packet {
                listener.closed_ports.add(port);
            }
        }
        Ok(listener.closed_ports.take_refusals(&self.dialer.rules.current()).await)
    }

    async fn serve_syn(self: Arc<Self>, syn: Syn, listener: Arc<SynListener>) -> io::Result<()> {
        let established = self.establish(syn).await;
        listener.pending.lock().remove(&syn);
        match established {
            Some((client, destination)) => self.serve_destination(client, Bytes::new(), destination).await,
            None => listener.refuse(syn).await,
        }
    }

    /// Opens the destination, and then completes the client's connection. Returns `None` if either step fails.
    async fn establish(&self, syn: Syn) -> Option<(TcpStream, Destination)> {
        let destination = self.open_dialled(syn.dialled, &self.name_server).await?;
        let client = with_deadline(Instant::now() + DIAL_TIMEOUT, self.connect_back(syn)).await.ok()?;
        Some((client, destination))
    }

    /// Opens the destination that a client of `names` means by `dialled`. Returns `None` if that is refused or fails.
    pub(super) async fn open_dialled(
        &self,
        dialled: SocketAddrV4,
        names: &Mutex<NameServer>,
    ) -> Option<Destination> {
        let host = names.lock().host_for(*dialled.ip());
        let Some(host) = host else {
            self.dialer.refuse(None, Via::Direct, Refusal::Malformed).await;
            return None;
        };
        self.dialer.open(&Target { host, port: dialled.port() }, Via::Direct).await.ok()
    }

    /// Connects to the client from the address that it dialled.
    ///
    /// `IP_TRANSPARENT` and `TCP_REPAIR` are privileged options. The daemon may set them in the sandbox's network
    /// namespace because it owns the sandbox's user namespace.
    async fn connect_back(&self, Syn { client, dialled, .. }: Syn) -> io::Result<TcpStream> {
        let socket = TcpSocket::from_std_stream(self.dialer.owner.sandbox_socket(false).await?.into());
        SockRef::from(&socket).set_ip_transparent_v4(true)?;
        socket.set_reuseaddr(true)?;
        set_tcp_options(&socket)?;
        match socket.bind(dialled.into()) {
            Ok(()) => {}
            // A server in the sandbox listens on this port on all addresses. A socket in repair mode can still bind.
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                setsockopt(&socket, sockopt::TcpRepair, &1)?;
                socket.bind(dialled.into())?;
                setsockopt(&socket, sockopt::TcpRepair, &0)?;
                socket.set_reuseaddr(true)?;
            }
            Err(error) => return Err(error),
        }
        socket.connect(client.into()).await
    }
}

impl Packet {
    /// A SYN counts only if it is from a program in the sandbox to an intercepted address. That excludes connections
    /// between two programs in the sandbox, and the proxy's own SYNs.
    fn parse(packet: &[u8]) -> Option<Self> {
        let packet = LaxSlicedPacket::from_ip(packet).ok()?;
        let Some(LaxNetSlice::Ipv4(ip)) = packet.net else { return None };
        let Some(TransportSlice::Tcp(tcp)) = packet.transport else { return None };
        // A reset has the sequence number 0 only if it answers a SYN.
        if tcp.rst() && tcp.sequence_number() == 0 && ip.header().source_addr() == Ipv4Addr::LOCALHOST {
            return Some(Self::ClosedPort(tcp.source_port()));
        }
        if !tcp.syn() || tcp.ack() {
            return None;
        }
        let client = SocketAddrV4::new(ip.header().source_addr(), tcp.source_port());
        let dialled = SocketAddrV4::new(ip.header().destination_addr(), tcp.destination_port());
        if !is_sandbox_loopback(client.ip()) || is_sandbox_loopback(dialled.ip()) || dialled.port() == 0 {
            return None;
        }
        Some(Self::Syn(Syn { client, dialled, sequence_number: tcp.sequence_number() }))
    }
}

fn is_sandbox_loopback(address: &Ipv4Addr) -> bool {
    address.is_loopback() && !DNS_RANGE.contains(address)
}

/// A classic BPF program that accepts resets, and the packets with SYN and without ACK that are not for 127.0.0.1.
fn packet_filter() -> [SockFilter; 9] {
    use libc::{
        BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_IND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_LDX, BPF_MSH,
        BPF_RET, BPF_W,
    };
    const IP_DESTINATION_OFFSET: u32 = 16;
    const TCP_FLAGS_OFFSET: u32 = 13;
    const SYN: u32 = 0x02;
    const RST: u32 = 0x04;
    const ACK: u32 = 0x10;
    let statement = |code: u32, operand| SockFilter::new(code as u16, 0, 0, operand);
    let jump_if_equal = |operand, skip_if_equal, skip_otherwise| {
        SockFilter::new((BPF_JMP | BPF_JEQ) as u16, skip_if_equal, skip_otherwise, operand)
    };
    [
        // Load the length of the IP header, and then the TCP flags that follow that header.
        statement(BPF_LDX | BPF_B | BPF_MSH, 0),
        statement(BPF_LD | BPF_B | BPF_IND, TCP_FLAGS_OFFSET),
        SockFilter::new((BPF_JMP | BPF_JSET) as u16, 4, 0, RST),
        statement(BPF_ALU | BPF_AND, SYN | ACK),
        jump_if_equal(SYN, 0, 3),
        // Drop the packet if its destination is 127.0.0.1.
        statement(BPF_LD | BPF_W | BPF_ABS, IP_DESTINATION_OFFSET),
        jump_if_equal(Ipv4Addr::LOCALHOST.to_bits(), 1, 0),
        // Accept the packet's headers.
        statement(BPF_RET, MAX_HEADERS_SIZE),
        // Drop the packet.
        statement(BPF_RET, 0),
    ]
}
