//! A WebSocket on a route. The client's bytes pass as they are; the server's messages are redacted.

use std::io::{self, Cursor};

use hyper::HeaderMap;
use hyper::header::{SEC_WEBSOCKET_EXTENSIONS, UPGRADE};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use crate::Redactor;

/// A longer frame is passed on as several.
const LARGEST_PIECE: u64 = 256 << 10;
const LARGEST_CONTROL: usize = 125;
/// The status code in front of a close frame's reason.
const CLOSE_CODE: usize = 2;

/// Whether the headers of a 101 are those of a WebSocket whose frames can be read.
pub fn is_accepted(headers: &HeaderMap) -> bool {
    headers.get(UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
        && !headers.contains_key(SEC_WEBSOCKET_EXTENSIONS)
}

pub async fn relay(client: OnUpgrade, server: OnUpgrade, redactor: impl Redactor + Clone) -> io::Result<()> {
    let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
    let [(mut from_client, mut to_client), (from_server, mut to_server)] =
        [client, server].map(|side| tokio::io::split(TokioIo::new(side)));
    let ended = tokio::select! {
        ended = tokio::io::copy(&mut from_client, &mut to_server) => ended.map(drop),
        ended = redact_frames(BufReader::new(from_server), &mut to_client, redactor) => ended,
    };
    to_client.shutdown().await.and(ended)
}

/// A secret is found wherever the frames of a message cut it.
async fn redact_frames(
    mut server: impl AsyncRead + Unpin,
    mut client: impl AsyncWrite + Unpin,
    mut redactor: impl Redactor + Clone,
) -> io::Result<()> {
    // Control frames may come in the middle of a message.
    let mut of_controls = redactor.clone();
    loop {
        let (FrameHeader { is_final, mut opcode, .. }, mut left) = read_header(&mut server).await?;
        loop {
            let mut piece = vec![0; left.min(LARGEST_PIECE) as usize];
            left -= server.read_exact(&mut piece).await? as u64;
            let is_final = is_final && left == 0;
            let payload = match opcode {
                OpCode::Data(_) => redactor.redact(&piece, is_final),
                OpCode::Control(kind) => {
                    let mut payload = of_controls.redact(&piece, true);
                    if payload.len() > LARGEST_CONTROL {
                        payload.truncate(if kind == Control::Close { CLOSE_CODE } else { 0 });
                    }
                    payload
                }
            };
            let mut frame = Vec::new();
            FrameHeader { is_final, opcode, ..FrameHeader::default() }
                .format(payload.len() as u64, &mut frame)
                .map_err(io::Error::other)?;
            frame.extend(payload);
            client.write_all(&frame).await?;
            client.flush().await?;
            if left == 0 {
                break;
            }
            opcode = OpCode::Data(Data::Continue);
        }
    }
}

/// Refuses a frame whose payload is not what it seems: masked, or transformed by an extension.
async fn read_header(server: &mut (impl AsyncRead + Unpin)) -> io::Result<(FrameHeader, u64)> {
    let mut bytes = Vec::new();
    loop {
        bytes.push(server.read_u8().await?);
        if let Some((header, length)) =
            FrameHeader::parse(&mut Cursor::new(&bytes)).map_err(io::Error::other)?
        {
            let is_too_long = matches!(header.opcode, OpCode::Control(_)) && length > LARGEST_CONTROL as u64;
            if header.mask.is_some() || header.rsv1 || header.rsv2 || header.rsv3 || is_too_long {
                return Err(io::Error::other("the server sent a frame that cannot be read"));
            }
            return Ok((header, length));
        }
    }
}
