//! The way to one roost, for the holder of one token.

use std::io;
use std::net::Ipv4Addr;

use airlock_base::Context;
use airlock_policy::blueprint::egress::own_egress;
use airlock_policy::setting::Setting;
use airlock_proxy::{Certificate, Egress};
use airlock_remote::cipher::LARGEST_FRAME;
use airlock_remote::line::{Frame, Line, PLAINTEXT, READ_BUFFER};
use airlock_remote::portal::listen;
use axum::Router;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{Method, Request, Response};
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, WebSocketConfig};
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_tungstenite::{WebSocketStream, client_async_with_config};

use crate::Error;
use crate::fetch::{Duplex, PATIENCE, connect, fetch, parse_url};

const LONGEST_REFUSAL: usize = 300;

pub struct Dialler {
    pub url: String,
    token: String,
    egress: Egress,
    /// The roost itself, if its WebSockets are in this process.
    built_in: Option<Router>,
}

impl Dialler {
    pub fn new(setting: &Setting, url: &str, token: &str, roots: &[Certificate]) -> Result<Self, Error> {
        let mut egress = own_egress(setting)?;
        egress.roots.extra.extend_from_slice(roots);
        Ok(Self { url: url.to_owned(), token: token.to_owned(), egress, built_in: None })
    }

    pub fn built_in(url: String, token: String, roost: Router) -> Self {
        Self { url, token, egress: Egress::default(), built_in: Some(roost) }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.ask(Method::GET, path, &()).await
    }

    /// A `body` that is null is not sent.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, Error> {
        let asking = async {
            let body = Some(serde_json::to_vec(body)?).filter(|body| body != b"null").unwrap_or_default();
            let request = Request::builder()
                .method(method)
                .uri(format!("{}{path}", self.url))
                .header(AUTHORIZATION, format!("Bearer {}", self.token))
                .header(CONTENT_TYPE, "application/json");
            fetch(&self.egress, request.body(body).map_err(io::Error::other)?).await
        };
        let answer = asking.await.map_err(|error| self.unreachable(error))?;
        if !answer.status().is_success() {
            return Err(self.refusal(answer));
        }
        Ok(serde_json::from_slice(answer.body()).context(format_args!("take {} for a roost", self.url))?)
    }

    pub async fn line(&self, path: &str) -> Result<Line, Error> {
        let dialling = async {
            let mut request =
                format!("{}{path}", self.url.replacen("http", "ws", 1)).into_client_request()?;
            request.headers_mut().insert(AUTHORIZATION, format!("Bearer {}", self.token).parse()?);
            let config = WebSocketConfig::default()
                .read_buffer_size(READ_BUFFER)
                .max_message_size(Some(LARGEST_FRAME))
                .max_frame_size(Some(LARGEST_FRAME));
            client_async_with_config(request, self.stream().await?, Some(config)).await
        };
        match tokio::time::timeout(PATIENCE, dialling)
            .await
            .map_err(|_| self.unreachable("the time ran out"))?
        {
            Ok((socket, _)) => Ok(line_on(socket)),
            Err(tungstenite::Error::Http(answer)) => Err(self.refusal(answer.map(Option::unwrap_or_default))),
            Err(tungstenite::Error::Io(error)) => Err(self.unreachable(error)),
            Err(error) => Err(self.unreachable(error)),
        }
    }

    async fn stream(&self) -> io::Result<Box<dyn Duplex>> {
        let Some(roost) = &self.built_in else {
            return connect(&self.egress, &parse_url(&self.url).map_err(io::Error::other)?).await;
        };
        let (ours, theirs) = tokio::io::duplex(LARGEST_FRAME);
        tokio::spawn(listen::speak(theirs, Ipv4Addr::LOCALHOST.into(), roost.clone()));
        Ok(Box::new(ours))
    }

    fn unreachable(&self, cause: impl ToString) -> Error {
        let cause = cause.to_string();
        let advice = if cause.contains("certificate") {
            "if a private authority has signed it, pass that to `airlock login` with --ca"
        } else {
            "check the address, and that the roost runs"
        };
        Error::Refused(format!("cannot reach {}: {cause}; {advice}", self.url))
    }

    /// A roost refuses in plain text. Anything else is from a proxy in front of it, or from some other server.
    fn refusal(&self, answer: Response<Vec<u8>>) -> Error {
        let is_plain =
            answer.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/plain"));
        let words: String =
            String::from_utf8_lossy(answer.body()).trim().chars().take(LONGEST_REFUSAL).collect();
        Error::Refused(if is_plain && !words.is_empty() {
            words
        } else {
            format!("{} answers {}; check the address, and that the roost runs", self.url, answer.status())
        })
    }
}

fn line_on(socket: WebSocketStream<Box<dyn Duplex>>) -> Line {
    let wrap = |frame| match frame {
        Frame::Data(bytes) => Message::Binary(bytes),
        Frame::Ping => Message::Ping(Bytes::new()),
        Frame::End(reason) => {
            Message::Close(Some(CloseFrame { code: CloseCode::Normal, reason: reason.into() }))
        }
    };
    Line::over(socket, wrap, |message| match message {
        Message::Binary(bytes) => Frame::Data(bytes),
        Message::Ping(_) | Message::Pong(_) => Frame::Ping,
        Message::Text(_) | Message::Frame(_) => Frame::End(PLAINTEXT.to_owned()),
        Message::Close(words) => Frame::End(words.map(|words| words.reason.to_string()).unwrap_or_default()),
    })
}
