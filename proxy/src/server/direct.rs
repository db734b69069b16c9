//! The front end for programs that know no proxy, and dial an address that a name was given.
//!
//! No listener can take every port. So the kernel leaves the first packet of such a connection unanswered, and a raw
//! socket shows it to the proxy. If the connection is allowed, the proxy connects back from the very address and
//! port that were dialled, and TCP joins the two attempts into one connection (a simultaneous open, RFC 9293).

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
use socket2::{SockFilter, SockRef, Socket};
use tokio::net::{TcpSocket, TcpStream, UdpSocket};
use tokio::time::Instant;

use super::{DIAL_TIME, Proxy, within};
use crate::keep_alive::keep_alive;
use crate::names::RANGE;
use crate::{Host, Network, Owner, Refusal, Target, Via};

/// The IP and TCP headers with all their options.
const LONGEST_HEADERS: u32 = 120;

/// A client's first packet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Attempt {
    client: SocketAddrV4,
    dialled: SocketAddrV4,
    sequence: u32,
}

struct Watch {
    /// Not UDP, but read and written alike.
    raw: UdpSocket,
    /// A client repeats its first packet while it waits.
    deciding: Mutex<BTreeSet<Attempt>>,
}

impl<N: Network, O: Owner> Proxy<N, O> {
    /// Serves the connections that `raw`, a raw TCP socket of the sandbox's network, shows.
    pub async fn serve_direct(self: Arc<Self>, raw: OwnedFd) -> io::Result<()> {
        let raw = Socket::from(raw);
        raw.attach_filter(&first_packets())?;
        raw.set_header_included_v4(true)?;
        raw.set_nonblocking(true)?;
        let watch = Arc::new(Watch { raw: UdpSocket::from_std(raw.into())?, deciding: Mutex::default() });
        let mut packet = [0; LONGEST_HEADERS as usize];
        loop {
            let (size, _) = watch.raw.recv_from(&mut packet).await?;
            let Some(attempt) = Attempt::read(&packet[..size]) else { continue };
            // With no slot free, the client's next try may find one.
            if let Some(slot) = self.clients.clone().try_acquire_owned().ok().zip(self.share.try_take())
                && watch.deciding.lock().insert(attempt)
            {
                let answering = Box::pin(self.clone().answer_attempt(attempt, watch.clone()));
                self.owner.spawn(async move { drop((answering.await, slot)) });
            }
        }
    }

    async fn answer_attempt(self: Arc<Self>, attempt: Attempt, watch: Arc<Watch>) -> io::Result<()> {
        let address = *attempt.dialled.ip();
        let host = if RANGE.contains(&address) {
            self.names.lock().host_at(address).cloned()
        } else {
            Some(Host::Address(address.into()))
        };
        let opened = match host {
            Some(host) => self.open(&Target { host, port: attempt.dialled.port() }, Via::Direct).await,
            None => Err(self.refuse(None, Via::Direct, Refusal::Malformed).await),
        };
        let joined = match opened {
            Ok(opened) => {
                within(Instant::now() + DIAL_TIME, self.connect_back(attempt)).await.ok().zip(Some(opened))
            }
            Err(_) => None,
        };
        watch.deciding.lock().remove(&attempt);
        match joined {
            Some((client, opened)) => self.carry(client, Bytes::new(), opened).await,
            None => watch.raw.send_to(&attempt.refusal()?, (*attempt.client.ip(), 0)).await.map(drop),
        }
    }

    /// The daemon owns the sandbox's user namespace, which gives it the right to these options there.
    async fn connect_back(&self, Attempt { client, dialled, .. }: Attempt) -> io::Result<TcpStream> {
        let socket = TcpSocket::from_std_stream(self.owner.socket_inside(false).await?.into());
        SockRef::from(&socket).set_ip_transparent_v4(true)?;
        socket.set_reuseaddr(true)?;
        keep_alive(&socket)?;
        match socket.bind(dialled.into()) {
            // A server inside listens on this port of every address. In repair mode a socket binds all the same.
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                setsockopt(&socket, sockopt::TcpRepair, &1)?;
                socket.bind(dialled.into())?;
                setsockopt(&socket, sockopt::TcpRepair, &0)?;
                socket.set_reuseaddr(true)?;
            }
            bound => bound?,
        }
        socket.connect(client.into()).await
    }
}

impl Attempt {
    /// `None` for what is between two programs inside, or is the proxy's own.
    fn read(packet: &[u8]) -> Option<Self> {
        let packet = LaxSlicedPacket::from_ip(packet).ok()?;
        let (Some(LaxNetSlice::Ipv4(ip)), Some(TransportSlice::Tcp(tcp))) = (packet.net, packet.transport)
        else {
            return None;
        };
        let client = SocketAddrV4::new(ip.header().source_addr(), tcp.source_port());
        let dialled = SocketAddrV4::new(ip.header().destination_addr(), tcp.destination_port());
        let is_inside = |address: &Ipv4Addr| address.is_loopback() && !RANGE.contains(address);
        let is_wanted = tcp.syn()
            && !tcp.ack()
            && is_inside(client.ip())
            && !is_inside(dialled.ip())
            && dialled.port() != 0;
        is_wanted.then(|| Self { client, dialled, sequence: tcp.sequence_number() })
    }

    /// The reset that makes the client's `connect` fail as refused.
    fn refusal(&self) -> io::Result<Vec<u8>> {
        let Self { client, dialled, sequence } = self;
        let headers = PacketBuilder::ipv4(dialled.ip().octets(), client.ip().octets(), 64).tcp(
            dialled.port(),
            client.port(),
            0,
            0,
        );
        let mut packet = Vec::new();
        headers.rst().ack(sequence.wrapping_add(1)).write(&mut packet, &[]).map_err(io::Error::other)?;
        Ok(packet)
    }
}

/// Has the kernel pass on only packets with SYN and no ACK, and none for 127.0.0.1.
fn first_packets() -> [SockFilter; 8] {
    use libc::{
        BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_IND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET, BPF_W,
    };
    const DESTINATION: u32 = 16;
    const TCP_FLAGS: u32 = 13;
    const SYN: u32 = 0x02;
    const ACK: u32 = 0x10;
    let step =
        |code: u32, operand, if_true, if_false| SockFilter::new(code as u16, if_true, if_false, operand);
    [
        step(BPF_LD | BPF_W | BPF_ABS, DESTINATION, 0, 0),
        step(BPF_JMP | BPF_JEQ, Ipv4Addr::LOCALHOST.to_bits(), 5, 0),
        step(BPF_LDX | BPF_B | BPF_MSH, 0, 0, 0),
        step(BPF_LD | BPF_B | BPF_IND, TCP_FLAGS, 0, 0),
        step(BPF_ALU | BPF_AND, SYN | ACK, 0, 0),
        step(BPF_JMP | BPF_JEQ, SYN, 0, 1),
        step(BPF_RET, LONGEST_HEADERS, 0, 0),
        step(BPF_RET, 0, 0, 0),
    ]
}
