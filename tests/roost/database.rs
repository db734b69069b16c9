//! The roost keeps serving while one request waits for its database.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use crate::harness::{RunExt, TIMEOUT, World, isolated};

const HOLD_LOCK: &str = "import sqlite3, sys
(db := sqlite3.connect(sys.argv[1])).execute('BEGIN IMMEDIATE'); print('locked', flush=True); \
    sys.stdin.read()";

fn send(method_and_path: &str, form: &str) -> TcpStream {
    let mut stream = TcpStream::connect("127.0.0.1:8080").unwrap();
    let request = format!(
        "{method_and_path} HTTP/1.1\r\nHost: localhost:8080\r\nConnection: close\r\n\
         Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {}\r\n\r\n{form}",
        form.len()
    );
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

fn response(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.set_nonblocking(false).and_then(|()| stream.set_read_timeout(Some(TIMEOUT))).unwrap();
    stream.read_to_string(&mut text).unwrap();
    text
}

#[test]
fn a_database_write_that_waits_for_a_lock_delays_no_other_request() {
    for world in World::each() {
        isolated("", || {
            let mut roost = world.airlock(&["roost", "start"]).env("TOKIO_WORKER_THREADS", "1").background();
            assert!(roost.read_line().starts_with("http://localhost:8080"));
            let mut holder = world
                .command("python3")
                .args(["-c", HOLD_LOCK])
                .arg(world.state.join("roost.db"))
                .background();
            assert_eq!(holder.read_line(), "locked");

            let write = send("POST /oauth/token", "grant_type=refresh_token&refresh_token=unknown");
            for _ in 0..10 {
                assert!(response(send("GET /health", "")).ends_with("\r\n\r\nok\n"));
            }
            write.set_nonblocking(true).unwrap();
            assert_eq!(write.peek(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
            holder.finish().ok();
            assert!(response(write).contains("invalid_grant"));
        });
    }
}
