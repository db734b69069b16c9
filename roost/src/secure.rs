//! A native client's end of a channel to a wing's daemon. It makes one call at a time.

use std::time::Duration;

use airlock_control::purpose::Purpose;
use airlock_remote::call::{LARGEST_CALL, PING};
use airlock_remote::cipher::{Fault, Handshake, Message, Opener, Sealer};
use airlock_remote::line::{Frame, Line};
use airlock_remote::static_key::StaticKey;
use serde::Deserialize;
use serde_json::{Value, json};

const LARGEST_ANSWER: usize = 32 << 20;
const PING_TIME: Duration = Duration::from_secs(1);
const UNFIT: &str = "the wing's answer is of no known kind; run the same Airlock on both machines";

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Said {
    Signal { answer: String, lease_seconds: u64 },
    Answer { result: Option<Value>, error: Option<String> },
    Refused { message: String },
}

pub struct Secure {
    pub line: Line,
    sealer: Sealer,
    opener: Opener,
}

fn explain(fault: Fault) -> String {
    match fault {
        Fault::Carrier(error) => error.to_string(),
        Fault::Handshake => {
            "the handshake with the wing has failed; something else may be answering in its place".to_owned()
        }
        Fault::Forged => "a frame was not what the wing sent, so the connection was closed".to_owned(),
        Fault::Unfit => UNFIT.to_owned(),
        Fault::Refused(message) => message,
    }
}

impl Secure {
    /// `trust` judges the fingerprint of the key that answers, before this end has said who it is.
    pub async fn greet<T: Future<Output = Result<(), String>>>(
        mut line: Line,
        own: &StaticKey,
        (machine, purpose): (&str, Purpose),
        trust: impl FnOnce(String) -> T,
    ) -> Result<Self, String> {
        let mut handshake = Handshake::new(own, &purpose.prologue(machine), true).map_err(explain)?;
        print_notice(&mut line, vec![handshake.print_notice().map_err(explain)?]).await?;
        handshake.hear(&line.inbound.receive().await?).map_err(explain)?;
        trust(handshake.peer().map_err(explain)?).await?;
        print_notice(&mut line, vec![handshake.print_notice().map_err(explain)?]).await?;
        let (sealer, mut opener) = handshake.finish().map_err(explain)?;
        opener.largest = LARGEST_ANSWER;
        Ok(Self { line, sealer, opener })
    }

    /// Returns the wing's answer to `offer`, and how long it will serve.
    pub async fn signal(&mut self, offer: &str) -> Result<(String, Duration), String> {
        match self.ask(&json!({"offer": offer})).await? {
            Said::Signal { answer, lease_seconds } => Ok((answer, Duration::from_secs(lease_seconds))),
            _ => Err(UNFIT.to_owned()),
        }
    }

    /// The outer error ends the channel. The inner one is the tool's.
    pub async fn call(&mut self, name: &str, arguments: Value) -> Result<Result<Value, String>, String> {
        let call = json!({"id": 0, "name": name, "arguments": arguments});
        if call.to_string().len() > LARGEST_CALL {
            return Ok(Err(format!(
                "the arguments are longer than {LARGEST_CALL} bytes; send less at a time"
            )));
        }
        match self.ask(&call).await? {
            Said::Answer { error: Some(error), .. } => Ok(Err(error)),
            Said::Answer { result: Some(result), .. } => Ok(Ok(result)),
            _ => Err(UNFIT.to_owned()),
        }
    }

    /// A call that is sent to a wing that has gone could not be told from one that was carried out.
    pub async fn is_open(&mut self) -> bool {
        matches!(tokio::time::timeout(PING_TIME, self.call(PING, Value::Null)).await, Ok(Ok(Ok(_))))
    }

    async fn ask(&mut self, question: &Value) -> Result<Said, String> {
        // The wing's own words may be waiting, if it has closed.
        let sent = send(&mut self.line, self.sealer.json(question).map_err(explain)?).await;
        loop {
            match self.opener.open(&self.line.inbound.receive().await?).map_err(explain)? {
                None => {}
                Some(Message::Json(Said::Refused { message })) => return Err(message),
                Some(Message::Json(said)) => return sent.map(|()| said),
                Some(Message::Bytes(_)) => return Err(UNFIT.to_owned()),
            }
        }
    }
}

async fn send(line: &mut Line, frames: Vec<Vec<u8>>) -> Result<(), String> {
    for frame in frames {
        line.outbound.send(Frame::Data(frame.into())).await?;
    }
    Ok(())
}

/// If that fails, the other end has the better words for why.
async fn print_notice(line: &mut Line, frames: Vec<Vec<u8>>) -> Result<(), String> {
    match send(line, frames).await {
        Err(error) => line.inbound.receive().await.and(Err(error)),
        sent => sent,
    }
}
