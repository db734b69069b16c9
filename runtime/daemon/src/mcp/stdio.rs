//! MCP's transport on standard input and output: one message a line. The transport of `rmcp` ignores a
//! line that it cannot parse, which leaves the client waiting; this one answers every request.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Arc;

use airlock_base::output::print_notice;
use parking_lot::Mutex;
use rmcp::RoleServer;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ErrorCode, JsonRpcMessage, RequestId, ServerJsonRpcMessage,
};
use rmcp::transport::Transport;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::mpsc;

use crate::json_rpc::{self, InvalidMessage};

const MAX_LINE_BYTES: usize = 16 << 20;
/// For a line longer than [`MAX_LINE_BYTES`], how many more bytes are searched for the request's id, which many clients
/// write last.
const MAX_ID_SEARCH_BYTES: u64 = 48 << 20;

/// The ids of the requests that have been neither answered nor cancelled. The input thread and the transport share
/// the set.
type PendingRequests = Arc<Mutex<HashSet<RequestId>>>;

pub struct StdioTransport {
    messages: mpsc::Receiver<ClientJsonRpcMessage>,
    pending: PendingRequests,
}

impl StdioTransport {
    /// Starts the thread that reads standard input.
    pub fn start() -> io::Result<Self> {
        let (sender, messages) = mpsc::channel(1);
        let pending = PendingRequests::default();
        let ids = pending.clone();
        std::thread::Builder::new().spawn(move || {
            if let Err(error) = forward(&mut io::stdin().lock(), &sender, &ids) {
                print_notice(format_args!("lost the MCP client: {error}"));
            }
        })?;
        Ok(Self { messages, pending })
    }
}

impl Transport<RoleServer> for StdioTransport {
    type Error = io::Error;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + 'static {
        let answered = match &message {
            JsonRpcMessage::Response(response) => Some(&response.id),
            JsonRpcMessage::Error(error) => error.id.as_ref(),
            JsonRpcMessage::Request(_) | JsonRpcMessage::Notification(_) => None,
        };
        if let Some(id) = answered {
            self.pending.lock().remove(id);
        }
        async { tokio::task::spawn_blocking(move || write_line(&message)).await? }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.messages.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        let ids = std::mem::take(&mut *self.pending.lock());
        let reason =
            "the server's input was closed before this request finished; keep it open until the answer";
        let fail_request = move |id| write_line(&error_for(id, ErrorCode::INTERNAL_ERROR, reason));
        tokio::task::spawn_blocking(move || ids.into_iter().try_for_each(fail_request)).await?
    }
}

/// Passes requests and notifications to `server` until the input ends, and answers those that it cannot pass.
fn forward(
    input: &mut impl BufRead,
    server: &mpsc::Sender<ClientJsonRpcMessage>,
    pending: &PendingRequests,
) -> io::Result<()> {
    while let Some(parsed) = read_message(input)? {
        let message = match parsed {
            Ok(message) => message,
            Err(InvalidMessage { reply: Some(reply), .. }) => {
                write_line(&reply)?;
                continue;
            }
            Err(InvalidMessage { reply: None, reason }) => {
                print_notice(format_args!(
                    "ignored a notification or a response from the MCP client: {reason}"
                ));
                continue;
            }
        };
        match &message {
            // `rmcp` would answer only one of two requests that have the same id.
            JsonRpcMessage::Request(request) if !pending.lock().insert(request.id.clone()) => {
                let reason = "a request with this id is still in progress; give each request its own id";
                write_line(&error_for(request.id.clone(), ErrorCode::INVALID_REQUEST, reason))?;
                continue;
            }
            JsonRpcMessage::Request(_) => {}
            JsonRpcMessage::Notification(message) => {
                if let ClientNotification::CancelledNotification(cancelled) = &message.notification
                    && let Some(id) = &cancelled.params.request_id
                {
                    pending.lock().remove(id);
                }
            }
            // `rmcp` would stop serving if it received a response before `initialize`.
            JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_) => {
                print_notice("ignored a response from the MCP client, as this server makes no requests");
                continue;
            }
        }
        if server.blocking_send(message).is_err() {
            break;
        }
    }
    Ok(())
}

/// Reads the next line that is not blank. Returns `None` at the end of the input.
fn read_message(
    input: &mut impl BufRead,
) -> io::Result<Option<Result<ClientJsonRpcMessage, InvalidMessage>>> {
    while !input.fill_buf()?.is_empty() {
        let mut line = LineReader { input, is_at_end: false };
        let mut bytes = Vec::new();
        line.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        if bytes.len() > MAX_LINE_BYTES {
            let rest = BufReader::new(line.by_ref().take(MAX_ID_SEARCH_BYTES));
            let rejection = json_rpc::too_long(text.chain(rest), MAX_LINE_BYTES);
            return io::copy(&mut line, &mut io::sink()).map(|_| Some(Err(rejection)));
        }
        if !text.trim_ascii().is_empty() {
            return Ok(Some(json_rpc::parse(text)));
        }
    }
    Ok(None)
}

/// Reads `input` up to and including its next line end.
struct LineReader<'a, R> {
    input: &'a mut R,
    is_at_end: bool,
}

impl<R: BufRead> Read for LineReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.is_at_end {
            return Ok(0);
        }
        let available = self.input.fill_buf()?;
        let available = &available[..available.len().min(buffer.len())];
        let end = available.iter().position(|byte| *byte == b'\n');
        let size = end.map_or(available.len(), |end| end + 1);
        buffer[..size].copy_from_slice(&available[..size]);
        self.is_at_end = end.is_some();
        self.input.consume(size);
        Ok(size)
    }
}

fn error_for(id: RequestId, code: ErrorCode, reason: &str) -> Value {
    json_rpc::error(Some(id.into_json_value()), code, reason)
}

/// The lock on standard output keeps the lines of several threads from interleaving.
fn write_line(message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    let mut output = io::stdout().lock();
    output.write_all(&line).and_then(|()| output.flush())
}
