//! The proxy, from inside real sandboxes. Every server is the test's own, on loopback; the guard for
//! other private addresses is tested in the proxy's crate, with a fake dialler.

use serde_json::json;

use crate::harness::{RunExt, Server, User, World};

const PINNED: &str =
    "network:\n  domains: ['*.api.test']\n  hosts: {v1.api.test: 127.0.0.1, other.test: 127.0.0.1}\n";

#[test]
fn an_allowed_host_is_reached_a_refused_one_is_not_and_both_are_logged() {
    for world in World::each() {
        let (server, policy) = (Server::saying("hello"), world.policy(PINNED));
        let fetch = |flags: &[&str], host: &str| {
            world
                .sandbox(
                    &[&["--policy", &policy], flags].concat(),
                    &format!("curl -sSp http://{host}:{}", server.port),
                )
                .run()
        };
        assert_eq!(fetch(&[], "V1.api.test.").ok(), "hello");
        fetch(&[], "other.test").exits(56, "403");
        assert_eq!(server.accepted(), 1);
        assert_eq!(fetch(&["--allow-domain", "other.test"], "other.test").ok(), "hello");

        let port: u16 = server.port.parse().unwrap();
        let logged: Vec<_> =
            world.events("net.").iter().map(|net| json!([net["event"], net["host"], net["port"]])).collect();
        let expected =
            [("net.allow", "v1.api.test"), ("net.deny", "other.test"), ("net.allow", "other.test")];
        assert_eq!(logged, expected.map(|(event, host)| json!([event, host, port])));
    }
}

#[test]
fn there_is_no_way_out_but_the_proxy() {
    for world in World::each() {
        let server = Server::saying("hello");
        let direct = format!("curl -sS --noproxy '*' http://127.0.0.1:{}", server.port);
        world.sandbox(&["--allow-domain", "*"], &direct).run().refused();
        assert_eq!(world.outside(&direct).ok(), "hello");
        assert_eq!(
            world.inside("tail -n +3 /proc/net/dev | grep -c 'lo:'; tail -n +2 /proc/net/route").ok(),
            "1"
        );
    }
}

#[test]
fn a_local_port_opens_that_port_alone() {
    for world in World::each() {
        let (open, closed) = (Server::saying("hello"), Server::saying("closed"));
        let curl = |options: &str, server: &Server| {
            let flags = ["--local-port", &open.port, "--allow-domain", "localhost", "--allow-domain", "*"];
            world.sandbox(&flags, &format!("curl -sS {options} http://localhost:{}", server.port)).run()
        };
        for options in ["", "-p --noproxy ''"] {
            assert_eq!(curl(options, &open).ok(), "hello");
            curl(options, &closed).refused();
        }
        assert_eq!(closed.accepted(), 0);
        assert_eq!(world.events("net.allow")[0]["via"], "local-port");
        assert_eq!(world.events("net.deny")[0]["reason"], "private-address");
    }
}

#[test]
fn an_unreachable_host_is_502() {
    let world = World::new(User::Unprivileged);
    // Bound and not listening, so that no other test can take the port.
    let socket =
        rustix::net::socket(rustix::net::AddressFamily::INET, rustix::net::SocketType::STREAM, None).unwrap();
    rustix::net::bind(&socket, &"127.0.0.1:0".parse::<std::net::SocketAddr>().unwrap()).unwrap();
    let port = std::net::TcpListener::from(socket.try_clone().unwrap()).local_addr().unwrap().port();
    let script = format!("curl -sSp http://v1.api.test:{port}");
    world.sandbox(&["--policy", &world.policy(PINNED)], &script).run().exits(56, "502");
}

#[test]
fn a_sandbox_has_256_tunnels() {
    let (world, server) = (World::new(User::Unprivileged), Server::saying("hello"));
    world.write("tunnels.py", include_str!("fixtures/tunnels.py"));
    let script = format!("python3 tunnels.py v1.api.test:{}", server.port);
    assert_eq!(world.sandbox(&["--policy", &world.policy(PINNED)], &script).run().ok(), "256 503\n200");
    assert_eq!(world.events("net.deny")[0]["reason"], "too-many-tunnels");
}
