//! Programs that ignore the proxy variables. They use the sandbox's name server, and connect to the addresses that it
//! returns.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, UdpSocket};

use serde_json::json;

use crate::harness::{HttpServer, Outcome, RunExt, User, World, accept_tcp, isolated, wait_until};

const CURL: &str = "curl -sS --noproxy '*'";

fn hello_at(address: &str) -> HttpServer {
    HttpServer::replying_at(address, "hello")
}

fn python(world: &World, script: &str) -> Outcome {
    world.airlock(&["run", "python3", "-c", &format!("from socket import *\n{script}")]).run()
}

#[test]
fn a_connection_that_ignores_the_proxy_gets_the_same_decision() {
    isolated("10.9.0.1 db.test inner.test", || {
        let _servers = ["10.9.0.1:80", "10.9.0.1:65535", "10.9.0.1:81"].map(hello_at);
        for world in World::each() {
            world.user_policy(
                "network: {domains: [db.test, inner.test], hosts: {db.test: 10.9.0.1}, ports: [80, \
                 82, 65535]}",
            );
            assert_eq!(world.inside(&format!("{CURL} db.test DB.test.:65535")).ok(), "hellohello");
            for (refused, status) in [
                ("db.test:81", 7),
                ("inner.test", 7),
                ("other.test", 6),
                ("127.77.9.9", 7),
                ("10.9.0.1", 7),
                ("db.test:82", 7),
            ] {
                world.inside(&format!("{CURL} {refused}")).exits_with(status, "curl: ");
            }
            let logged: Vec<_> = world
                .events("net.")
                .iter()
                .map(|record| json!([record["via"], record["port"], record["reason"]]))
                .collect();
            let expected = json!([
                ["direct", 80, null],
                ["direct", 65535, null],
                ["direct", 81, "port"],
                ["direct", 80, "private-address"],
                ["dns", null, "not-listed"],
                ["direct", null, "malformed"],
                ["direct", 82, null],
            ]);
            assert_eq!(json!(logged), expected);
            world.inside("getent hosts new.test").exits_with(2, "domains: [\"new.test\"]");
            assert!(world.outside("airlock learn").ok().contains("new.test"));
            assert_eq!(
                world
                    .sandbox(&["--allow-domain", "10.9.0.0/24"], &format!("{CURL} 10.9.0.1 inner.test"))
                    .run()
                    .ok(),
                "hellohello"
            );
        }
    });
}

#[test]
fn no_dns_query_and_no_datagram_leaves_the_sandbox() {
    isolated("", || {
        let name_server = UdpSocket::bind("127.0.0.1:53").unwrap();
        let other = UdpSocket::bind("0.0.0.0:9").unwrap();
        let world = World::new(User::Root);
        world.user_policy("network: {domains: ['*.ok.test', 10.9.0.1], hosts: {a.ok.test: 10.9.0.1}}");
        // getent's status 2 means that the name was not found.
        world.inside("getent hosts secret.evil.test").exits_with(2, "refused secret.evil.test");
        world.inside("curl -fsS secret.evil.test").exits_with(22, "403");
        world.inside(&format!("{CURL} secret.evil.test")).exits_with(6, "Could not resolve host");
        world.inside("getent hosts b.ok.test").ok();
        python(
            &world,
            "[socket(type=SOCK_DGRAM).sendto(b'x', (host, 9)) for host in ['a.ok.test', \
             '10.9.0.1', '127.0.0.1']]",
        )
        .ok();
        python(&world, "socket(type=SOCK_RAW, proto=IPPROTO_ICMP)").exits_with(1, "PermissionError");
        python(&world, "socket(type=SOCK_DGRAM).connect(('10.9.0.2', 9))").exits_with(1, "unreachable");
        for socket in [&name_server, &other] {
            socket.set_nonblocking(true).unwrap();
            assert_eq!(socket.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        }
        let _connecting = world.sandbox(&[], &format!("{CURL} b.ok.test")).background();
        wait_until("an allowed name is looked up", || name_server.recv(&mut [0]).is_ok());
    });
}

#[test]
fn a_server_inside_and_an_allowed_host_can_have_the_same_port() {
    let world = World::new(User::Unprivileged);
    let server = HttpServer::replying("hello");
    world.user_policy("network: {domains: a.test, hosts: {a.test: 127.0.0.1}}");
    let script = format!(
        "for _ in range(2):
    with create_server(('', {0})) as own, create_connection(('a.test', {0})) as far, \
            create_connection(('localhost', {0})):
        far.sendall(b'GET / HTTP/1.0\\r\\n\\r\\n'); \
            print(far.makefile().read()[-5:], own.accept()[0].getsockname()[0])
print(gethostbyname(gethostname())[:4], gethostbyname('app.localhost'))",
        server.port
    );
    let outcome = python(&world, &script);
    assert_eq!(
        (outcome.ok(), outcome.stderr.as_str()),
        ("hello 127.0.0.1\nhello 127.0.0.1\n127. 127.0.0.1", "")
    );
}

#[test]
fn a_half_closed_connection_keeps_receiving_until_it_is_revoked() {
    let world = World::new(User::Unprivileged);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    world.user_policy("network: {domains: a.test, hosts: {a.test: 127.0.0.1}}");
    let script = format!(
        "from socket import *\nfar = create_connection(('a.test', {})); far.shutdown(SHUT_WR)\n\
         for line in far.makefile(): print(line, end='')\nprint('cut')",
        listener.local_addr().unwrap().port()
    );
    let mut client = world.airlock(&["run", "--name", "s", "python3", "-uc", &script]).background();
    let mut server = accept_tcp(&listener);
    assert_eq!(server.read(&mut [0]).unwrap(), 0);
    writeln!(server, "greeting").unwrap();
    assert_eq!(client.read_line(), "greeting");
    world.outside("airlock session revoke s --keep-running").ok();
    assert_eq!(client.wait().ok(), "cut");
}

#[test]
fn in_ask_mode_a_direct_connection_waits_for_the_users_decision() {
    let world = World::new(User::Unprivileged);
    let server = HttpServer::replying("hello\n");
    world.user_policy("network: {mode: ask, hosts: {a.test: 127.0.0.1}}");
    let mut client = world.sandbox(&["--name", "s"], &format!("{CURL} a.test:{}", server.port)).background();
    wait_until("the connection waits for a decision", || world.events("net.ask").len() == 1);
    world.outside("airlock session allow s a.test").ok();
    assert_eq!((client.wait().ok(), server.accepted()), ("hello", 1));
}

#[test]
fn a_host_is_reached_on_whichever_of_its_ipv4_and_ipv6_addresses_accepts() {
    isolated("fd09::1 six.test both.test\n10.9.0.1 both.test", || {
        let world = World::new(User::Unprivileged);
        let _servers = ["[fd09::1]:6", "10.9.0.1:4"].map(hello_at);
        world.user_policy("network: [six.test, both.test]");
        world.inside("curl -fsS six.test:6").exits_with(22, "403");
        world.user_policy("network: [six.test, both.test, 'fd09::/64', 10.9.0.1]");
        let script =
            format!("curl -fsS 'http://[FD09:0::1]:6' six.test:6; {CURL} six.test:6 both.test:6 both.test:4");
        assert_eq!(world.inside(&script).ok(), "hello".repeat(5));
    });
}
