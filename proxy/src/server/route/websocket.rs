//! A WebSocket on a route. The client's bytes pass unchanged, and the server's messages are redacted.

use std::io::{self, Cursor};

use hyper::header::{CONNECTION, HeaderValue, SEC_WEBSOCKET_EXTENSIONS, UPGRADE};
use hyper::upgrade::OnUpgrade;
use hyper::{HeaderMap, Method, Request, Version};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use crate::server::error::BadResponse;
use crate::server::owner::Redactor;

/// A frame with a longer payload is forwarded as several frames, which bounds the memory in use.
const MAX_CHUNK_SIZE: u64 = 256 << 10;
/// The limit that RFC 6455 sets on the payload of a control frame.
const MAX_CONTROL_PAYLOAD: usize = 125;
/// The size of the status code that precedes the reason in a close frame.
const CLOSE_CODE_SIZE: usize = 2;

/// Whether `request` asks to open a WebSocket.
pub fn is_requested<B>(request: &Request<B>) -> bool {
    request.version() == Version::HTTP_11
        && request.method() == Method::GET
        && upgrades_to_websocket(request.headers())
}

/// Whether the headers of a 101 response accept a WebSocket without extensions, whose frames can be redacted.
pub fn is_accepted(headers: &HeaderMap) -> bool {
    upgrades_to_websocket(headers) && !headers.contains_key(SEC_WEBSOCKET_EXTENSIONS)
}

fn upgrades_to_websocket(headers: &HeaderMap) -> bool {
    headers.get(UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// Restores the two hop-by-hop headers of a WebSocket handshake.
pub fn add_upgrade_headers(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// Relays both directions until either ends.
pub async fn relay(client: OnUpgrade, server: OnUpgrade, redactor: impl Redactor + Clone) -> io::Result<()> {
    let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
    let (mut from_client, mut to_client) = tokio::io::split(TokioIo::new(client));
    let (from_server, mut to_server) = tokio::io::split(TokioIo::new(server));
    let result = tokio::select! {
        result = tokio::io::copy(&mut from_client, &mut to_server) => result.map(drop),
        result = redact_frames(BufReader::new(from_server), &mut to_client, redactor) => result,
    };
    to_client.shutdown().await?;
    result
}

/// Copies frames from `server` to `client`. A secret is redacted even if it spans several frames of a message.
async fn redact_frames(
    mut server: impl AsyncRead + Unpin,
    mut client: impl AsyncWrite + Unpin,
    mut data_redactor: impl Redactor + Clone,
) -> io::Result<()> {
    // Control frames can arrive in the middle of a message, so they need their own redactor.
    let mut control_redactor = data_redactor.clone();
    loop {
        let (header, mut remaining) = read_header(&mut server).await?;
        let mut opcode = header.opcode;
        loop {
            let mut chunk = vec![0; remaining.min(MAX_CHUNK_SIZE) as usize];
            server.read_exact(&mut chunk).await?;
            remaining -= chunk.len() as u64;
            let is_final = header.is_final && remaining == 0;
            let payload = match opcode {
                OpCode::Data(_) => data_redactor.redact(&chunk, is_final),
                OpCode::Control(kind) => redact_control_payload(kind, &chunk, &mut control_redactor),
            };
            write_frame(&mut client, FrameHeader { is_final, opcode, ..FrameHeader::default() }, &payload)
                .await?;
            if remaining == 0 {
                break;
            }
            opcode = OpCode::Data(Data::Continue);
        }
    }
}

/// If redaction makes the payload too long for a control frame, only the status code of a close frame is kept.
fn redact_control_payload(kind: Control, payload: &[u8], redactor: &mut impl Redactor) -> Vec<u8> {
    let mut redacted = redactor.redact(payload, true);
    if redacted.len() > MAX_CONTROL_PAYLOAD {
        redacted.truncate(if kind == Control::Close { CLOSE_CODE_SIZE } else { 0 });
    }
    redacted
}

async fn write_frame(
    client: &mut (impl AsyncWrite + Unpin),
    header: FrameHeader,
    payload: &[u8],
) -> io::Result<()> {
    let mut frame = Vec::new();
    header.format(payload.len() as u64, &mut frame).map_err(io::Error::other)?;
    frame.extend_from_slice(payload);
    client.write_all(&frame).await?;
    client.flush().await
}

/// Reads a frame's header and payload length. Rejects a frame whose payload is masked or transformed by an extension,
/// because the redactor could not find a secret in such a payload.
async fn read_header(server: &mut (impl AsyncRead + Unpin)) -> io::Result<(FrameHeader, u64)> {
    let mut bytes = Vec::new();
    let (header, length) = loop {
        bytes.push(server.read_u8().await?);
        if let Some(parsed) = FrameHeader::parse(&mut Cursor::new(&bytes)).map_err(io::Error::other)? {
            break parsed;
        }
    };
    let uses_extension = header.rsv1 || header.rsv2 || header.rsv3;
    let is_too_long = matches!(header.opcode, OpCode::Control(_)) && length > MAX_CONTROL_PAYLOAD as u64;
    if header.mask.is_some() || uses_extension || is_too_long {
        return Err(BadResponse::UnsupportedFrame.into());
    }
    Ok((header, length))
}
