//! A UDP socket on each address of this machine, and the addresses at which a peer may find them.

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::task::Poll;
use std::time::Duration;

use airlock_base::output::print_notice;
use airlock_base::random;
use futures_util::future::{join_all, select_ok};
use nix::net::if_::InterfaceFlags;
use str0m::Candidate;
use tokio::io::ReadBuf;
use tokio::net::{UdpSocket, lookup_host};

pub const MOST_SOCKETS: usize = 16;
const STUN_TRIES: usize = 3;
const STUN_PATIENCE: Duration = Duration::from_millis(300);
/// From RFC 8489.
const STUN_COOKIE: [u8; 4] = [0x21, 0x12, 0xa4, 0x42];
const XOR_MAPPED_ADDRESS: [u8; 2] = [0, 0x20];

pub struct Sockets(Vec<(SocketAddr, UdpSocket)>);

impl Sockets {
    /// Loopback only on a machine that has no other address.
    pub async fn bind() -> io::Result<Self> {
        let mut sockets = Vec::new();
        for ip in own_addresses()? {
            // One that is link-local, or still tentative, is of no use.
            if let (Ok(socket), Ok(_)) =
                (UdpSocket::bind((ip, 0)).await, Candidate::host((ip, 1).into(), "udp"))
            {
                sockets.push((socket.local_addr()?, socket));
            }
        }
        if sockets.iter().any(|(address, _)| !address.ip().is_loopback()) {
            sockets.retain(|(address, _)| !address.ip().is_loopback());
        }
        sockets.truncate(MOST_SOCKETS);
        Ok(Self(sockets))
    }

    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.0.iter().map(|(address, _)| *address)
    }

    /// How the sockets look from beyond a NAT, as the first of `servers` to answer says.
    pub async fn reflect(&self, servers: &[String]) -> Vec<SocketAddr> {
        if servers.is_empty() {
            return Vec::new();
        }
        let asking = self.0.iter().map(|(_, socket)| {
            select_ok(servers.iter().map(move |server| Box::pin(reflect(socket, server))))
        });
        let found = Vec::from_iter(join_all(asking).await.into_iter().flatten().map(|(address, _)| address));
        if found.is_empty() {
            print_notice(format_args!(
                "no STUN server answers ({}), so no direct connection will pass a NAT",
                servers.join(", ")
            ));
        }
        found
    }

    /// ICE tries pairs that have no route, and sends again what is lost.
    pub async fn send(&self, from: SocketAddr, to: SocketAddr, packet: &[u8]) {
        if let Some((_, socket)) = self.0.iter().find(|(address, _)| *address == from) {
            socket.send_to(packet, to).await.ok();
        }
    }

    /// Returns a packet's size, where it came from, and where it came to.
    pub async fn receive(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr, SocketAddr)> {
        poll_fn(|context| {
            let mut buffer = ReadBuf::new(buffer);
            for (to, socket) in &self.0 {
                if let Poll::Ready(from) = socket.poll_recv_from(context, &mut buffer) {
                    return Poll::Ready(from.map(|from| (buffer.filled().len(), from, *to)));
                }
            }
            Poll::Pending
        })
        .await
    }
}

fn own_addresses() -> io::Result<Vec<IpAddr>> {
    let interfaces = nix::ifaddrs::getifaddrs()?.filter(|found| found.flags.contains(InterfaceFlags::IFF_UP));
    let addresses = interfaces.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|found| IpAddr::V4(found.ip()));
        v4.or_else(|| address.as_sockaddr_in6().map(|found| found.ip().into()))
    });
    Ok(addresses.collect())
}

async fn reflect(socket: &UdpSocket, server: &str) -> io::Result<SocketAddr> {
    let (is_v4, mut answer) = (socket.local_addr()?.is_ipv4(), [0; 512]);
    let mut found = tokio::time::timeout(STUN_PATIENCE * 5, lookup_host(server)).await??;
    let server = found.find(|server| server.is_ipv4() == is_v4).ok_or(io::ErrorKind::NotFound)?;
    let request = [&[0, 1, 0, 0][..], &STUN_COOKIE, &random::<12>()?[..]].concat();
    for _ in 0..STUN_TRIES {
        socket.send_to(&request, server).await?;
        if let Ok(received) = tokio::time::timeout(STUN_PATIENCE, socket.recv(&mut answer)).await
            && let Some(address) = mapped_address(&answer[..received?], &request[4..])
        {
            return Ok(address);
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

/// `mask` is the request's cookie and id. str0m's parser takes only the signed answers of ICE.
fn mapped_address(answer: &[u8], mask: &[u8]) -> Option<SocketAddr> {
    let mut attributes = answer.strip_prefix(&[1, 1])?.get(2..)?.strip_prefix(mask)?;
    loop {
        let ([kind @ .., high, low], rest) = attributes.split_first_chunk::<4>()?;
        let size = usize::from(u16::from_be_bytes([*high, *low]));
        if *kind == XOR_MAPPED_ADDRESS {
            let unmask = |bytes: &[u8]| Vec::from_iter(bytes.iter().zip(mask).map(|(byte, key)| byte ^ key));
            let (port, ip) = (unmask(rest.get(2..4)?), unmask(rest.get(4..size)?));
            let ip =
                <[u8; 4]>::try_from(&ip[..]).map(IpAddr::from).or(<[u8; 16]>::try_from(ip).map(IpAddr::from));
            return Some((ip.ok()?, u16::from_be_bytes(port.try_into().ok()?)).into());
        }
        attributes = rest.get(size.next_multiple_of(4)..)?;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use str0m::ice::{StunMessage, TransId};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(10), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_stun_answer_counts_only_whole_and_for_its_own_request(ip: IpAddr, port: u16, cut in 0..32usize) {
            let (address, mut answer) = (SocketAddr::new(ip, port), [0; 128]);
            let size = StunMessage::binding_reply(TransId::new(), address).to_bytes(None, &mut answer, |_, _| [0; 20]).unwrap();
            prop_assert_eq!(mapped_address(&answer[..size], &answer[4..20]), Some(address));
            prop_assert_eq!(mapped_address(&answer[..size], &[7; 16]), None);
            prop_assert_eq!(mapped_address(&answer[..cut], &answer[4..20]), None);
        }
    }
}
