//! A plain HTTP server that handles one request per connection, and counts its connections.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread;

pub struct HttpResponse {
    status: &'static str,
    content_type: &'static str,
    body: Vec<u8>,
}

impl HttpResponse {
    pub fn new(content_type: &'static str, body: impl Into<Vec<u8>>) -> Self {
        Self { status: "200 OK", content_type, body: body.into() }
    }

    pub fn text(body: impl Into<Vec<u8>>) -> Self {
        Self::new("text/plain", body)
    }

    pub fn json(body: &serde_json::Value) -> Self {
        Self::new("application/json", body.to_string())
    }

    /// `status` is a code and its reason phrase, such as `404 Not Found`.
    pub fn with_status(self, status: &'static str) -> Self {
        Self { status, ..self }
    }

    fn to_bytes(&self) -> Vec<u8> {
        let Self { status, content_type, body } = self;
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\
             Connection: close\r\n\r\n",
            body.len()
        );
        [head.as_bytes(), body].concat()
    }
}

/// What a server has seen so far.
#[derive(Default)]
pub(super) struct ServerLog {
    pub accepted: AtomicUsize,
    pub closed: AtomicUsize,
    pub request_heads: Mutex<Vec<String>>,
}

impl ServerLog {
    pub fn open_connections(&self) -> usize {
        // `closed` is read before `accepted`, so that the difference is never negative.
        let closed = self.closed.load(SeqCst);
        self.accepted.load(SeqCst) - closed
    }
}

pub struct HttpServer {
    pub port: String,
    log: Arc<ServerLog>,
}

impl HttpServer {
    /// Responds to every request with `text`.
    pub fn replying(text: &'static str) -> Self {
        Self::replying_at("127.0.0.1:0", text)
    }

    pub fn replying_at(address: &str, text: &'static str) -> Self {
        Self::start(address, move |_, _| HttpResponse::text(text))
    }

    /// Serves the files in `folder`. A path that ends in a slash gets the folder's `index.html`.
    pub fn serving_files(folder: PathBuf) -> Self {
        Self::new(move |head, _| {
            let path = head.split(' ').nth(1).unwrap().trim_start_matches('/');
            let index = if path.ends_with('/') { "index.html" } else { "" };
            match std::fs::read(folder.join(format!("{path}{index}"))) {
                Ok(body) => HttpResponse::new("text/html", body),
                Err(_) => HttpResponse::text("").with_status("404 Not Found"),
            }
        })
    }

    /// `handler` is called with the head (the request line and the headers) and the body of each request.
    pub fn new(handler: impl Fn(&str, &[u8]) -> HttpResponse + Send + Sync + 'static) -> Self {
        Self::start("127.0.0.1:0", handler)
    }

    fn start(address: &str, handler: impl Fn(&str, &[u8]) -> HttpResponse + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let server = Self { port: listener.local_addr().unwrap().port().to_string(), log: Arc::default() };
        let log = server.log.clone();
        let handler = Arc::new(handler);
        thread::spawn(move || {
            for stream in listener.incoming() {
                let stream = stream.unwrap();
                let log = log.clone();
                let handler = handler.clone();
                log.accepted.fetch_add(1, SeqCst);
                thread::spawn(move || serve_connection(stream, &log, &*handler));
            }
        });
        server
    }

    /// The heads of all requests so far, concatenated.
    pub fn request_heads(&self) -> String {
        self.log.request_heads.lock().unwrap().concat()
    }

    pub fn accepted(&self) -> usize {
        self.log.accepted.load(SeqCst)
    }

    pub fn open_connections(&self) -> usize {
        self.log.open_connections()
    }
}

fn serve_connection(mut stream: TcpStream, log: &ServerLog, handler: &impl Fn(&str, &[u8]) -> HttpResponse) {
    if let Some((head, body)) = read_request(&stream) {
        log.request_heads.lock().unwrap().push(head.clone());
        // The client may have disconnected.
        stream.write_all(&handler(&head, &body).to_bytes()).ok();
    }
    log.closed.fetch_add(1, SeqCst);
}

/// Returns the head and the body, or `None` if the connection closes first.
fn read_request(stream: &TcpStream) -> Option<(String, Vec<u8>)> {
    let mut reader = BufReader::new(stream);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head).ok()? == 0 {
            return None;
        }
    }
    let lowercase = head.to_lowercase();
    let length = lowercase.lines().find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    Some((head, body))
}
