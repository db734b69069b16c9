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

use super::message;
use super::message::Rejection;

const LONGEST_LINE: usize = 16 << 20;
/// How much more of a longer line is searched for its id, which many clients write last.
const LONGEST_SEARCH: u64 = 48 << 20;

/// The ids of the requests that have been neither answered nor cancelled.
type Unanswered = Arc<Mutex<HashSet<RequestId>>>;

pub struct Stdio {
    messages: mpsc::Receiver<ClientJsonRpcMessage>,
    unanswered: Unanswered,
}

impl Stdio {
    /// Starts the thread that reads standard input.
    pub fn start() -> io::Result<Self> {
        let ((sender, messages), unanswered) = (mpsc::channel(1), Unanswered::default());
        let ids = unanswered.clone();
        std::thread::Builder::new().spawn(move || {
            if let Err(error) = forward(&mut io::stdin().lock(), &sender, &ids) {
                print_notice(format_args!("lost the MCP client: {error}"));
            }
        })?;
        Ok(Self { messages, unanswered })
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + 'static {
        let answered = match &message {
            JsonRpcMessage::Response(response) => Some(&response.id),
            JsonRpcMessage::Error(error) => error.id.as_ref(),
            JsonRpcMessage::Request(_) | JsonRpcMessage::Notification(_) => None,
        };
        if let Some(id) = answered {
            self.unanswered.lock().remove(id);
        }
        async { tokio::task::spawn_blocking(move || write_line(&message)).await? }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.messages.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        let ids = std::mem::take(&mut *self.unanswered.lock());
        let reason =
            "the server's input was closed before this request finished; keep it open until the answer";
        let abandon = move |id| write_line(&error_for(id, ErrorCode::INTERNAL_ERROR, reason));
        tokio::task::spawn_blocking(move || ids.into_iter().try_for_each(abandon)).await?
    }
}

/// Passes requests and notifications to `server` until the input ends, and answers those that it cannot pass.
fn forward(
    input: &mut impl BufRead,
    server: &mpsc::Sender<ClientJsonRpcMessage>,
    unanswered: &Unanswered,
) -> io::Result<()> {
    while let Some(parsed) = read_message(input)? {
        let message = match parsed {
            Ok(message) => message,
            Err(Rejection { reply: Some(reply), .. }) => {
                write_line(&reply)?;
                continue;
            }
            Err(Rejection { reply: None, reason }) => {
                print_notice(format_args!(
                    "ignored a notification or a response from the MCP client: {reason}"
                ));
                continue;
            }
        };
        match &message {
            // `rmcp` would answer only one of the two requests.
            JsonRpcMessage::Request(request) if !unanswered.lock().insert(request.id.clone()) => {
                let reason = "a request with this id is still in progress; give each request its own id";
                write_line(&error_for(request.id.clone(), ErrorCode::INVALID_REQUEST, reason))?;
                continue;
            }
            JsonRpcMessage::Request(_) => {}
            JsonRpcMessage::Notification(sent) => {
                if let ClientNotification::CancelledNotification(cancelled) = &sent.notification
                    && let Some(id) = &cancelled.params.request_id
                {
                    unanswered.lock().remove(id);
                }
            }
            // Before `initialize`, a response would stop `rmcp`.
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
fn read_message(input: &mut impl BufRead) -> io::Result<Option<Result<ClientJsonRpcMessage, Rejection>>> {
    while !input.fill_buf()?.is_empty() {
        let (mut line, mut bytes) = (OneLine { input, is_over: false }, Vec::new());
        line.by_ref().take(LONGEST_LINE as u64 + 1).read_to_end(&mut bytes)?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        if bytes.len() > LONGEST_LINE {
            let rest = BufReader::new(line.by_ref().take(LONGEST_SEARCH));
            let rejection = message::too_long(text.chain(rest), LONGEST_LINE);
            return io::copy(&mut line, &mut io::sink()).map(|_| Some(Err(rejection)));
        }
        if !text.trim_ascii().is_empty() {
            return Ok(Some(message::parse(text)));
        }
    }
    Ok(None)
}

/// Reads `input` up to and including its next line end.
struct OneLine<'a, R> {
    input: &'a mut R,
    is_over: bool,
}

impl<R: BufRead> Read for OneLine<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.is_over {
            return Ok(0);
        }
        let ready = self.input.fill_buf()?;
        let ready = &ready[..ready.len().min(into.len())];
        let end = ready.iter().position(|byte| *byte == b'\n');
        let size = end.map_or(ready.len(), |end| end + 1);
        into[..size].copy_from_slice(&ready[..size]);
        self.is_over = end.is_some();
        self.input.consume(size);
        Ok(size)
    }
}

fn error_for(id: RequestId, code: ErrorCode, reason: &str) -> Value {
    message::error(Some(id.into_json_value()), code, reason)
}

/// The lock on standard output keeps the lines of several threads apart.
fn write_line(message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    let mut output = io::stdout().lock();
    output.write_all(&line).and_then(|()| output.flush())
}
