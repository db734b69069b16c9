//! The STUN binding request (RFC 8489), which finds the public address of a socket behind a NAT.
//!
//! str0m's STUN parser cannot be used for the response, because it accepts only the signed messages of ICE.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use airlock_base::random;
use tokio::net::{UdpSocket, lookup_host};
use tokio::time::timeout;

const MAX_ATTEMPTS: usize = 3;
const RESPONSE_TIMEOUT: Duration = Duration::from_millis(300);
const LOOKUP_TIMEOUT: Duration = Duration::from_millis(1500);

const BINDING_REQUEST: [u8; 2] = [0, 1];
const BINDING_SUCCESS: [u8; 2] = [1, 1];
/// The length field of a message with no attributes.
const ZERO_LENGTH: [u8; 2] = [0, 0];
const MAGIC_COOKIE: [u8; 4] = [0x21, 0x12, 0xa4, 0x42];
const XOR_MAPPED_ADDRESS: [u8; 2] = [0, 0x20];

/// Asks `server`, which is `HOST:PORT`, for the address from which it receives the packets of `socket`.
pub async fn query(socket: &UdpSocket, server: &str) -> io::Result<SocketAddr> {
    let is_ipv4 = socket.local_addr()?.is_ipv4();
    let mut addresses = timeout(LOOKUP_TIMEOUT, lookup_host(server)).await??;
    let server = addresses.find(|address| address.is_ipv4() == is_ipv4).ok_or(io::ErrorKind::NotFound)?;

    let cookie_and_id = [&MAGIC_COOKIE[..], &random::<12>()?].concat();
    let request = [&BINDING_REQUEST[..], &ZERO_LENGTH, &cookie_and_id].concat();
    let mut response = [0; 512];
    for _ in 0..MAX_ATTEMPTS {
        socket.send_to(&request, server).await?;
        if let Ok(len) = timeout(RESPONSE_TIMEOUT, socket.recv(&mut response)).await
            && let Some(address) = parse_response(&response[..len?], &cookie_and_id)
        {
            return Ok(address);
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

/// `cookie_and_id` is the magic cookie followed by the request's transaction id.
fn parse_response(response: &[u8], cookie_and_id: &[u8]) -> Option<SocketAddr> {
    let after_length = response.strip_prefix(&BINDING_SUCCESS)?.get(2..)?;
    let mut attributes = after_length.strip_prefix(cookie_and_id)?;
    loop {
        let (kind, rest) = attributes.split_first_chunk::<2>()?;
        let (len, rest) = rest.split_first_chunk::<2>()?;
        let len = usize::from(u16::from_be_bytes(*len));
        if *kind == XOR_MAPPED_ADDRESS {
            return parse_xor_mapped_address(rest.get(..len)?, cookie_and_id);
        }
        attributes = rest.get(len.next_multiple_of(4)..)?;
    }
}

/// The value has two bytes for the address family, then the port, and then the IP address.
fn parse_xor_mapped_address(value: &[u8], mask: &[u8]) -> Option<SocketAddr> {
    let unmask = |bytes: &[u8]| Vec::from_iter(bytes.iter().zip(mask).map(|(byte, key)| byte ^ key));
    let port = u16::from_be_bytes(unmask(value.get(2..4)?).try_into().ok()?);
    let octets = unmask(value.get(4..)?);
    let ip = match <[u8; 4]>::try_from(octets) {
        Ok(v4) => IpAddr::from(v4),
        Err(octets) => IpAddr::from(<[u8; 16]>::try_from(octets).ok()?),
    };
    Some(SocketAddr::new(ip, port))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use str0m::ice::{StunMessage, TransId};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(10),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn a_response_is_accepted_only_if_it_is_complete_and_matches_the_request(
            ip: IpAddr,
            port: u16,
            truncated_len in 0..32usize,
        ) {
            let address = SocketAddr::new(ip, port);
            let mut response = [0; 128];
            let message = StunMessage::binding_reply(TransId::new(), address);
            let len = message.to_bytes(None, &mut response, |_, _| [0; 20]).unwrap();
            let cookie_and_id = &response[4..20];
            prop_assert_eq!(parse_response(&response[..len], cookie_and_id), Some(address));
            prop_assert_eq!(parse_response(&response[..len], &[7; 16]), None);
            prop_assert_eq!(parse_response(&response[..truncated_len], cookie_and_id), None);
        }
    }
}
