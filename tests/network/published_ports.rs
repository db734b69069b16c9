//! Published ports, through which the host reaches servers inside a sandbox.

use std::io::{ErrorKind, Read};
use std::net::{TcpListener, TcpStream};

use crate::harness::{Background, RunExt, TIMEOUT, User, World, isolated, wait_until};

fn serve(world: &World, flags: &[&str], address: &str) -> Background {
    world.write("page", "inside");
    let mut server = world.sandbox(flags, &format!("python3 -um http.server -b {address} 3000")).background();
    assert!(server.read_line().starts_with("Serving"));
    server
}

#[test]
fn a_published_port_is_reachable_only_on_the_hosts_loopback() {
    isolated("", || {
        for (world, address) in World::each().zip(["127.0.0.1", "::1"]) {
            let fetch = |host: &str| world.outside(&format!("curl -fsS 'http://{host}/page'"));
            let _closed = serve(&world, &[], address);
            let _open = serve(&world, &["--publish", "8080:3000"], address);
            assert_eq!([fetch("127.0.0.1:8080").ok(), fetch("[::1]:8080").ok()], ["inside"; 2]);
            for closed in ["10.9.0.1:8080", "[fd09::1]:8080", "127.0.0.1:3000"] {
                fetch(closed).exits_with(7, "Failed to connect");
            }
            assert_eq!(world.events("net.inbound")[0]["port"], 3000);
        }
    });
}

#[test]
fn a_port_that_cannot_be_published_stops_the_launch() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        let _taken = TcpListener::bind("127.0.0.1:3000").unwrap();
        world
            .sandbox(&["--publish", "3000"], "true")
            .run()
            .exits_with(125, "cannot publish port 3000 at 127.0.0.1:3000");
        world
            .sandbox(&["--publish", "3001:3000", "--local-port", "3000"], "true")
            .run()
            .exits_with(125, "is a local port too");
        world.sandbox(&["--publish", "3001:3000"], "true").run().ok();
    });
}

#[test]
fn reload_and_revoke_close_a_published_port_and_its_connections() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        for closing_command in [
            "echo >~/.airlock/airlock.yaml; airlock session reload s",
            "airlock session revoke s --keep-running",
        ] {
            world.user_policy("network: {publish: 3000}");
            let _server = serve(&world, &["--name", "s"], "0.0.0.0");
            let mut idle = TcpStream::connect("127.0.0.1:3000").unwrap();
            idle.set_read_timeout(Some(TIMEOUT)).unwrap();
            assert_eq!(world.outside("curl -fsS localhost:3000/page").ok(), "inside");
            world.outside(closing_command).ok();
            assert!(matches!(
                idle.read(&mut [0]).map_err(|error| error.kind()),
                Ok(0) | Err(ErrorKind::ConnectionReset)
            ));
            wait_until("the port is free", || TcpListener::bind("127.0.0.1:3000").is_ok());
            world.outside("airlock session revoke s").ok();
        }
    });
}
