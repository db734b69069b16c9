//! The SOCKS5 front end (RFC 1928). It supports only `CONNECT`, with a password (RFC 1929) if the proxy has one.

use std::io::{self, ErrorKind};
use std::net::IpAddr;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::Instant;

use crate::egress::NetworkIo;
use crate::hosts::{Host, Target};
use crate::rules::{Refusal, Via};
use crate::server::auth::ProxyAuth;
use crate::server::error::ProxyError;
use crate::server::owner::Owner;
use crate::server::proxy::Proxy;
use crate::server::timeouts::with_deadline;

/// The first byte of a SOCKS5 message. No HTTP request starts with this byte.
pub const VERSION: u8 = 5;

const METHOD_NO_AUTH: u8 = 0;
const METHOD_PASSWORD: u8 = 2;
const METHOD_NONE_ACCEPTABLE: u8 = 0xff;

const AUTH_SUCCESS: u8 = 0;
const AUTH_FAILURE: u8 = 1;

const COMMAND_CONNECT: u8 = 1;

const ADDRESS_IPV4: u8 = 1;
const ADDRESS_NAME: u8 = 3;
const ADDRESS_IPV6: u8 = 4;

#[derive(Clone, Copy)]
enum Reply {
    Succeeded = 0,
    GeneralFailure = 1,
    NotAllowed = 2,
    HostUnreachable = 4,
    ConnectionRefused = 5,
    CommandNotSupported = 7,
}

impl Reply {
    fn for_error(error: &ProxyError) -> Self {
        match error {
            ProxyError::Refused(Refusal::NotConnect) => Self::CommandNotSupported,
            ProxyError::Refused(Refusal::TooManyTunnels | Refusal::Malformed)
            | ProxyError::SecretUnavailable(_)
            | ProxyError::InvalidCredential(_)
            | ProxyError::AuditLog(_) => Self::GeneralFailure,
            ProxyError::Refused(_)
            | ProxyError::Service(_)
            | ProxyError::InvalidPush(_)
            | ProxyError::PushRefused { .. } => Self::NotAllowed,
            ProxyError::Unreachable(error) if error.kind() == ErrorKind::ConnectionRefused => {
                Self::ConnectionRefused
            }
            ProxyError::Unreachable(_) => Self::HostUnreachable,
        }
    }

    /// The bound address is always 0.0.0.0:0, so that the sandbox does not learn the host's address.
    fn encode(self) -> [u8; 10] {
        [VERSION, self as u8, 0, ADDRESS_IPV4, 0, 0, 0, 0, 0, 0]
    }
}

/// The client must have sent its request by `deadline`.
pub async fn serve_client<N: NetworkIo, O: Owner>(
    proxy: &Proxy<N, O>,
    mut client: TcpStream,
    auth: Option<&ProxyAuth>,
    deadline: Instant,
) -> io::Result<()> {
    let result = match with_deadline(deadline, negotiate(&mut client, auth)).await? {
        // Boxed, so that the memory used for dialling is freed before a long-lived tunnel starts.
        Ok(target) => Box::pin(proxy.dialer.open(&target, Via::Socks)).await,
        Err(refusal) => Err(proxy.dialer.refuse(None, Via::Socks, refusal).await),
    };
    match result {
        Ok(destination) => {
            client.write_all(&Reply::Succeeded.encode()).await?;
            proxy.serve_destination(client, Bytes::new(), destination).await
        }
        Err(error) => client.write_all(&Reply::for_error(&error).encode()).await,
    }
}

/// Runs a SOCKS5 handshake without authentication, and returns the target that the client requests.
///
/// No byte past the request is read, so data that the client sends early stays available for the tunnel.
pub async fn negotiate_socks(
    client: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> io::Result<Result<Target, Refusal>> {
    negotiate(client, None).await
}

async fn negotiate(
    client: &mut (impl AsyncRead + AsyncWrite + Unpin),
    auth: Option<&ProxyAuth>,
) -> io::Result<Result<Target, Refusal>> {
    let method = if auth.is_some() { METHOD_PASSWORD } else { METHOD_NO_AUTH };
    let _version = client.read_u8().await?;
    let offered_methods = read_length_prefixed(client).await?;
    if !offered_methods.contains(&method) {
        client.write_all(&[VERSION, METHOD_NONE_ACCEPTABLE]).await?;
        return Err(ErrorKind::Unsupported.into());
    }
    client.write_all(&[VERSION, method]).await?;
    if let Some(auth) = auth {
        authenticate(client, auth).await?;
    }
    read_request(client).await
}

async fn authenticate(
    client: &mut (impl AsyncRead + AsyncWrite + Unpin),
    auth: &ProxyAuth,
) -> io::Result<()> {
    let version = client.read_u8().await?;
    let user = read_length_prefixed(client).await?;
    let password = read_length_prefixed(client).await?;
    if auth.accepts(&[user, password].join(&b':')) {
        client.write_all(&[version, AUTH_SUCCESS]).await
    } else {
        client.write_all(&[version, AUTH_FAILURE]).await?;
        Err(ErrorKind::PermissionDenied.into())
    }
}

async fn read_request(client: &mut (impl AsyncRead + Unpin)) -> io::Result<Result<Target, Refusal>> {
    let [version, command, _reserved, address_type] = read_array(client).await?;
    if version != VERSION {
        return Ok(Err(Refusal::Malformed));
    }
    let host = match address_type {
        ADDRESS_IPV4 => Some(Host::Address(IpAddr::from(read_array::<4>(client).await?))),
        ADDRESS_IPV6 => Some(Host::Address(IpAddr::from(read_array::<16>(client).await?).to_canonical())),
        ADDRESS_NAME => {
            let name = read_length_prefixed(client).await?;
            str::from_utf8(&name).ok().and_then(|name| name.parse().ok())
        }
        _ => return Ok(Err(Refusal::Malformed)),
    };
    let port = client.read_u16().await?;
    if command != COMMAND_CONNECT {
        return Ok(Err(Refusal::NotConnect));
    }
    match host {
        Some(host) if port != 0 => Ok(Ok(Target { host, port })),
        _ => Ok(Err(Refusal::Malformed)),
    }
}

async fn read_array<const SIZE: usize>(client: &mut (impl AsyncRead + Unpin)) -> io::Result<[u8; SIZE]> {
    let mut bytes = [0; SIZE];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}

/// Reads a one-byte length, and then that many bytes.
async fn read_length_prefixed(client: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Returns the outcome of the handshake, and the number of bytes left unread.
    fn run_handshake(request: &[u8]) -> (Option<Result<Target, Refusal>>, usize) {
        let input = [&[VERSION, 2, METHOD_PASSWORD, METHOD_NO_AUTH], request].concat();
        let mut client = tokio::io::join(&input[..], tokio::io::sink());
        let outcome = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap()
            .block_on(negotiate_socks(&mut client));
        (outcome.ok(), client.reader().len())
    }

    /// Returns `address` as a SOCKS5 request encodes it, and as the host of an HTTP `CONNECT`.
    fn encode_address(address: IpAddr) -> (Vec<u8>, String) {
        match address {
            IpAddr::V4(address) => ([&[ADDRESS_IPV4][..], &address.octets()].concat(), address.to_string()),
            IpAddr::V6(address) => {
                ([&[ADDRESS_IPV6][..], &address.octets()].concat(), format!("[{address}]"))
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::with_cases(1000)
        })]

        #[test]
        fn a_request_names_the_same_target_as_an_http_connect(
            name in "[a-fxA-F0-9._ü-]{0,12}", address: IpAddr, port: u16,
            early_data in prop::collection::vec(any::<u8>(), 0..4),
        ) {
            let by_address = encode_address(address);
            let by_name = ([&[ADDRESS_NAME, name.len() as u8], name.as_bytes()].concat(), name.clone());
            for (bytes, text) in [by_name, by_address] {
                let header = [VERSION, COMMAND_CONNECT, 0];
                let request = [&header[..], &bytes, &port.to_be_bytes(), &early_data].concat();
                let expected = format!("{text}:{port}").parse().map_err(|_| Refusal::Malformed);
                prop_assert_eq!(run_handshake(&request), (Some(expected), early_data.len()));
            }
        }

        #[test]
        fn only_a_complete_connect_request_yields_a_target(request in prop::collection::vec(0u8..6, 0..14)) {
            if let (Some(Ok(_)), unread) = run_handshake(&request) {
                prop_assert!(request.starts_with(&[VERSION, COMMAND_CONNECT]) && request.len() - unread >= 8);
            }
        }
    }
}
