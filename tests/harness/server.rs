//! A server on loopback that answers one HTTP request a connection, and counts its connections.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread;

/// As a content type, this makes the answer a 404.
const NOT_FOUND: &str = "text/x-not-found";

pub struct Server {
    pub port: String,
    counts: Arc<[AtomicUsize; 2]>,
    heads: Arc<Mutex<String>>,
}

impl Server {
    /// As a content type, this makes the answer a 400 in JSON.
    pub const BAD_REQUEST: &str = "application/json; status=400";

    pub fn saying(text: &'static str) -> Self {
        Self::new(move |_, _| ("text/plain", text.into()))
    }

    /// Serves the files beneath `folder`; a path that ends in a slash leads to `index.html`.
    pub fn of_files(folder: PathBuf) -> Self {
        Self::new(move |head, _| {
            let path = head.split(' ').nth(1).unwrap().trim_start_matches('/');
            let index = if path.ends_with('/') { "index.html" } else { "" };
            std::fs::read(folder.join(format!("{path}{index}")))
                .map_or((NOT_FOUND, Vec::new()), |body| ("text/html", body))
        })
    }

    /// `answer` gets the request's head and body, and gives a content type and a body.
    pub fn new(answer: impl Fn(&str, &[u8]) -> (&'static str, Vec<u8>) + Send + Sync + 'static) -> Self {
        Self::at("127.0.0.1:0", answer)
    }

    pub fn at(
        address: &str,
        answer: impl Fn(&str, &[u8]) -> (&'static str, Vec<u8>) + Send + Sync + 'static,
    ) -> Self {
        let (listener, heads) = (TcpListener::bind(address).unwrap(), Arc::<Mutex<String>>::default());
        let server = Self {
            port: listener.local_addr().unwrap().port().to_string(),
            counts: Arc::default(),
            heads: heads.clone(),
        };
        let answer = move |head: &str, body: &[u8]| {
            heads.lock().unwrap().push_str(head);
            answer(head, body)
        };
        let (counts, answer) = (server.counts.clone(), Arc::new(answer));
        thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                let (counts, answer) = (counts.clone(), answer.clone());
                counts[0].fetch_add(1, SeqCst);
                thread::spawn(move || {
                    if let Some((head, body)) = request(&stream) {
                        let (kind, body) = answer(&head, &body);
                        let status = match kind {
                            NOT_FOUND => "404 Not Found",
                            Self::BAD_REQUEST => "400 Bad Request",
                            _ => "200 OK",
                        };
                        let head = format!(
                            "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                            body.len()
                        );
                        stream.write_all(&[head.as_bytes(), &body].concat()).ok();
                    }
                    counts[1].fetch_add(1, SeqCst);
                });
            }
        });
        server
    }

    /// The head of every request so far.
    pub fn heads(&self) -> String {
        self.heads.lock().unwrap().clone()
    }

    pub fn accepted(&self) -> usize {
        self.counts[0].load(SeqCst)
    }

    pub fn open(&self) -> usize {
        let closed = self.counts[1].load(SeqCst);
        self.accepted() - closed
    }
}

fn request(stream: &TcpStream) -> Option<(String, Vec<u8>)> {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        reader.read_line(&mut head).ok().filter(|size| *size > 0)?;
    }
    let length = head
        .to_lowercase()
        .lines()
        .find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).ok().map(|()| (head, body))
}
