//! The SOCKS5 front end (RFC 1928): `CONNECT` alone, with a password (RFC 1929) only where the proxy has one.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::failure::Failure;
use super::{Key, Proxy, within};
use crate::{Host, Network, Owner, Refusal, Target, Via};

/// The first byte of each message. No HTTP request starts with it.
pub const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const PASSWORD: u8 = 2;
const NO_METHOD: u8 = 0xff;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

#[derive(Clone, Copy)]
enum Reply {
    Succeeded = 0,
    Failed = 1,
    NotAllowed = 2,
    Unreachable = 4,
    ConnectionRefused = 5,
    NoSuchCommand = 7,
}

impl<N: Network, O: Owner> Proxy<N, O> {
    pub(super) async fn serve_socks(
        self: &Arc<Self>,
        mut client: TcpStream,
        deadline: Instant,
    ) -> io::Result<()> {
        let opened = match within(deadline, negotiate_with(&mut client, self.key.get())).await? {
            Ok(target) => self.open(&target, Via::Socks).await,
            Err(refusal) => Err(self.refuse(None, Via::Socks, refusal).await),
        };
        let reply = match &opened {
            Ok(_) => Reply::Succeeded,
            Err(Failure::Refused(Refusal::NotConnect)) => Reply::NoSuchCommand,
            Err(Failure::Refused(Refusal::TooManyTunnels | Refusal::Malformed) | Failure::Unlogged(_)) => {
                Reply::Failed
            }
            Err(Failure::Refused(_)) => Reply::NotAllowed,
            Err(Failure::Unreachable(error)) if error.kind() == ErrorKind::ConnectionRefused => {
                Reply::ConnectionRefused
            }
            Err(Failure::Unreachable(_)) => Reply::Unreachable,
        };
        // The address that the proxy dials from is none of the sandbox's business.
        client.write_all(&[VERSION, reply as u8, 0, IPV4, 0, 0, 0, 0, 0, 0]).await?;
        match opened {
            Ok(opened) => self.carry(client, Bytes::new(), opened).await,
            Err(_) => Ok(()),
        }
    }
}

/// Finds out where a SOCKS5 client wants to go. It reads not a byte beyond the request, so what a client sends right
/// behind that stays for the tunnel.
pub async fn negotiate(
    client: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> io::Result<Result<Target, Refusal>> {
    negotiate_with(client, None).await
}

async fn negotiate_with(
    client: &mut (impl AsyncRead + AsyncWrite + Unpin),
    key: Option<&Key>,
) -> io::Result<Result<Target, Refusal>> {
    let method = key.map_or(NO_AUTHENTICATION, |_| PASSWORD);
    client.read_u8().await?;
    if !counted(client).await?.contains(&method) {
        client.write_all(&[VERSION, NO_METHOD]).await?;
        return Err(ErrorKind::Unsupported.into());
    }
    client.write_all(&[VERSION, method]).await?;
    if let Some(key) = key {
        let version = client.read_u8().await?;
        let is_right = key.is(&[counted(client).await?, counted(client).await?].join(&b':'));
        client.write_all(&[version, u8::from(!is_right)]).await?;
        is_right.then_some(()).ok_or(ErrorKind::PermissionDenied)?;
    }
    let [version, command, _, kind] = fixed(client).await?;
    let host = match (version, kind) {
        (VERSION, IPV4) => Some(Host::Address(IpAddr::from(fixed::<4>(client).await?))),
        (VERSION, IPV6) => Some(Host::Address(IpAddr::from(fixed::<16>(client).await?).to_canonical())),
        (VERSION, NAME) => String::from_utf8(counted(client).await?).ok().and_then(|name| name.parse().ok()),
        _ => return Ok(Err(Refusal::Malformed)),
    };
    Ok(match (host, client.read_u16().await?) {
        _ if command != CONNECT => Err(Refusal::NotConnect),
        (Some(host), port @ 1..) => Ok(Target { host, port }),
        _ => Err(Refusal::Malformed),
    })
}

async fn fixed<const SIZE: usize>(client: &mut (impl AsyncRead + Unpin)) -> io::Result<[u8; SIZE]> {
    let mut bytes = [0; SIZE];
    client.read_exact(&mut bytes).await.map(|_| bytes)
}

/// A length, and that many bytes.
async fn counted(client: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await.map(|_| bytes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The outcome, and how many bytes were left unread.
    fn read(request: &[u8]) -> (Option<Result<Target, Refusal>>, usize) {
        let input = [&[VERSION, 2, 2, NO_AUTHENTICATION], request].concat();
        let mut client = tokio::io::join(&input[..], tokio::io::sink());
        let outcome =
            tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(negotiate(&mut client));
        (outcome.ok(), client.reader().len())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(1000) })]

        #[test]
        fn a_request_names_the_same_target_as_connect_would(
            name in "[a-fxA-F0-9._ü-]{0,12}", address: IpAddr, port: u16, behind in prop::collection::vec(any::<u8>(), 0..4),
        ) {
            let by_address = match address {
                IpAddr::V4(address) => ([&[IPV4][..], &address.octets()].concat(), address.to_string()),
                IpAddr::V6(address) => ([&[IPV6][..], &address.octets()].concat(), format!("[{address}]")),
            };
            for (bytes, text) in [([&[NAME, name.len() as u8], name.as_bytes()].concat(), name.clone()), by_address] {
                let request = [&[VERSION, CONNECT, 0][..], &bytes, &port.to_be_bytes(), &behind].concat();
                let expected = format!("{text}:{port}").parse().map_err(|_| Refusal::Malformed);
                prop_assert_eq!(read(&request), (Some(expected), behind.len()));
            }
        }

        #[test]
        fn nothing_but_a_whole_connect_gives_a_target(request in prop::collection::vec(0u8..6, 0..14)) {
            if let (Some(Ok(_)), unread) = read(&request) {
                prop_assert!(request.starts_with(&[VERSION, CONNECT]) && request.len() - unread >= 8);
            }
        }
    }
}
