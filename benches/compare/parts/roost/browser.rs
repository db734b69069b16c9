//! Makes the requests that a signed-in browser would make to a roost or a portal.

use std::net::TcpStream;

use serde_json::Value;
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder};

use super::websocket::Socket;
use crate::harness::fixture::Fixture;
use crate::harness::process::run_checked;

pub struct Browser<'a> {
    fixture: &'a Fixture,
    /// The server's `host:port`.
    pub host: String,
    cookie: String,
    /// The bearer token that the server embeds in its page.
    pub page_secret: String,
}

impl<'a> Browser<'a> {
    /// Opens the sign-in link that the server printed.
    pub fn sign_in(fixture: &'a Fixture, link: &str) -> Self {
        let response = run_checked(fixture.command("curl").args(["-sfi", link]));
        Self {
            fixture,
            host: text_between(link, "http://", '/'),
            cookie: text_between(&response, "set-cookie: ", ';'),
            page_secret: text_between(&response, "\"secret\" content=\"", '"'),
        }
    }

    pub fn get(&self, path: &str) -> String {
        self.request(path, &[])
    }

    pub fn post(&self, path: &str, body: Value) -> Value {
        let response = self.request(path, &["--json", &body.to_string()]);
        serde_json::from_str(&response).unwrap()
    }

    pub fn open_websocket(&self, path: &str, bearer_token: &str) -> Socket {
        let stream = TcpStream::connect(&self.host).unwrap();
        stream.set_nodelay(true).unwrap();
        let request = ClientRequestBuilder::new(format!("ws://{}{path}", self.host).parse().unwrap())
            .with_header("Origin", format!("http://{}", self.host))
            .with_header("Cookie", &self.cookie)
            .with_header("Authorization", format!("Bearer {bearer_token}"));
        let (socket, _response) = tungstenite::client(request, stream).unwrap();
        socket
    }

    fn request(&self, path: &str, curl_flags: &[&str]) -> String {
        let mut curl = self.fixture.command("curl");
        curl.args(["-sf", "--cookie", &self.cookie, "--oauth2-bearer", &self.page_secret]).args(curl_flags);
        run_checked(curl.arg(format!("{}{path}", self.host)))
    }
}

/// Returns the text after the first `prefix`, up to the next `terminator` or the end.
fn text_between(text: &str, prefix: &str, terminator: char) -> String {
    let (_, rest) = text.split_once(prefix).unwrap();
    rest.split(terminator).next().unwrap().to_owned()
}
