//! The proxy, used from inside real sandboxes. The proxy's crate tests the guard against private addresses other than
//! loopback, with a fake dialler.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use serde_json::json;

use crate::harness::{HttpResponse, HttpServer, RunExt, User, World, accept_tcp};

const API_POLICY: &str =
    "network:\n  domains: ['*.api.test']\n  hosts: {v1.api.test: 127.0.0.1, other.test: 127.0.0.1}\n";

#[test]
fn only_an_allowed_host_is_reached_and_every_decision_is_logged() {
    for world in World::each() {
        let server = HttpServer::replying("hello");
        let policy = world.policy(API_POLICY);
        let fetch = |flags: &[&str], host: &str| {
            world
                .sandbox(
                    &[&["--policy", &policy], flags].concat(),
                    &format!("curl -sSp http://{host}:{}", server.port),
                )
                .run()
        };
        assert_eq!(fetch(&[], "V1.api.test.").ok(), "hello");
        fetch(&[], "other.test").exits_with(56, "403");
        assert_eq!(server.accepted(), 1);
        assert_eq!(fetch(&["--allow-domain", "other.test"], "other.test").ok(), "hello");

        let port: u16 = server.port.parse().unwrap();
        let logged: Vec<_> = world
            .events("net.")
            .iter()
            .map(|record| json!([record["event"], record["host"], record["port"]]))
            .collect();
        let expected =
            [("net.allow", "v1.api.test"), ("net.deny", "other.test"), ("net.allow", "other.test")];
        assert_eq!(logged, expected.map(|(event, host)| json!([event, host, port])));
    }
}

#[test]
fn the_proxy_is_the_only_route_out_of_the_sandbox() {
    for world in World::each() {
        let server = HttpServer::replying("hello");
        let direct = format!("curl -sS --noproxy '*' http://127.0.0.1:{}", server.port);
        world.sandbox(&["--allow-domain", "*"], &direct).run().exits_with(7, "Failed to connect");
        assert_eq!(world.outside(&direct).ok(), "hello");
        assert_eq!(
            world.inside("tail -n +3 /proc/net/dev | grep -c 'lo:'; tail -n +2 /proc/net/route").ok(),
            "1"
        );
    }
}

#[test]
fn a_local_port_opens_only_that_port() {
    for world in World::each() {
        let open = HttpServer::replying("hello");
        let closed = HttpServer::replying("closed");
        let curl = |options: &str, server: &HttpServer| {
            let flags = ["--local-port", &open.port, "--allow-domain", "localhost", "--allow-domain", "*"];
            world.sandbox(&flags, &format!("curl -sS {options} http://localhost:{}", server.port)).run()
        };
        for (options, cause) in [("", "Failed to connect"), ("-p --noproxy ''", "response 403")] {
            assert_eq!(curl(options, &open).ok(), "hello");
            curl(options, &closed).fails_with(cause);
        }
        assert_eq!(closed.accepted(), 0);
        assert_eq!(world.events("net.allow")[0]["via"], "local-port");
        // The direct connection may be logged before the one through the proxy.
        let refused = world.events("net.deny").into_iter().find(|event| event["via"] == "proxy").unwrap();
        assert_eq!(refused["reason"], "private-address");
    }
}

#[test]
fn an_unreachable_host_gets_status_502() {
    let world = World::new(User::Unprivileged);
    // The socket is bound, so that no other test can take the port, but does not listen.
    let socket =
        rustix::net::socket(rustix::net::AddressFamily::INET, rustix::net::SocketType::STREAM, None).unwrap();
    rustix::net::bind(&socket, &"127.0.0.1:0".parse::<std::net::SocketAddr>().unwrap()).unwrap();
    let port = TcpListener::from(socket.try_clone().unwrap()).local_addr().unwrap().port();
    let script = format!("curl -sSp http://v1.api.test:{port}");
    world.sandbox(&["--policy", &world.policy(API_POLICY)], &script).run().exits_with(56, "502");
}

#[test]
fn a_sandbox_is_limited_to_256_tunnels() {
    let world = World::new(User::Unprivileged);
    let server = HttpServer::replying("hello");
    world.write("open_tunnels.py", include_str!("../fixtures/open_tunnels.py"));
    let script = format!("python3 open_tunnels.py v1.api.test:{}", server.port);
    assert_eq!(world.sandbox(&["--policy", &world.policy(API_POLICY)], &script).run().ok(), "256 503\n200");
    assert_eq!(world.events("net.deny")[0]["reason"], "too-many-tunnels");
}

/// curl's flags for a CONNECT tunnel, plain HTTP and SOCKS, each with the `via` field that the audit log gives it.
const PROXY_MODES: [(&str, &str); 3] =
    [("-p", "proxy"), ("", "proxy"), ("-x socks5h://${HTTP_PROXY#http://}", "socks")];

#[test]
fn tunnels_plain_http_and_socks_obey_the_same_hosts_and_ports() {
    for world in World::each() {
        let open = HttpServer::replying("hello");
        let closed = HttpServer::replying("closed");
        world.user_policy(&format!("{API_POLICY}  ports: {}", open.port));
        for (curl_flags, via) in PROXY_MODES {
            let fetch = |host: &str, server: &HttpServer| {
                world.inside(&format!("curl -fsS {curl_flags} http://{host}:{}", server.port))
            };
            assert_eq!(fetch("v1.api.test", &open).ok(), "hello");
            fetch("other.test", &open).fails_with("refused other.test");
            fetch("v1.api.test", &closed).fails_with(&format!("network: {{ports: [{}]}}", closed.port));
            let logged: Vec<_> = world
                .events("net.")
                .iter()
                .rev()
                .take(3)
                .map(|record| json!([record["via"], record["reason"]]))
                .collect();
            assert_eq!(logged, [json!([via, "port"]), json!([via, "not-listed"]), json!([via, null])]);
        }
        assert_eq!((open.accepted(), closed.accepted()), (3, 0));
        let explanation = world.json(&["explain", "--host", &format!("v1.api.test:{}", closed.port)]);
        assert!(
            explanation["allowed"] == false && explanation["source"].as_str().unwrap().ends_with(":4"),
            "{explanation}"
        );
    }
}

#[test]
fn each_plain_http_request_on_a_connection_is_checked_and_forwarded_intact() {
    let world = World::new(User::Unprivileged);
    let server = HttpServer::new(|head, body| HttpResponse::text(format!("{head}{}\n", body.len())));
    let port = &server.port;
    let headers = "-H 'Host: other.test' -H 'Connection: X-Hop' -H 'X-Hop: 1' -H 'X-keptAsIs: 1' -U u:p";
    let script = format!(
        "head -c 3000000 /dev/zero >body; \
         curl -sS {headers} --data-binary @body 'http://v1.api.test:{port}?q=%2f' \
         http://other.test:{port}"
    );
    world.user_policy(API_POLICY);
    let outcome = world.inside(&script);
    for part in [
        "POST /?q=%2f HTTP/1.1\r\n",
        &format!("Host: v1.api.test:{port}\r\n"),
        "X-keptAsIs: 1\r\n",
        "\r\n3000000\nairlock: other.test is not",
    ] {
        assert!(outcome.ok().contains(part), "{part}: {outcome:?}");
    }
    assert!(
        !outcome.stdout.contains("X-Hop") && !outcome.stdout.contains("Proxy-") && server.accepted() == 1,
        "{outcome:?}"
    );
}

#[test]
fn a_plain_http_response_streams_until_its_host_is_no_longer_allowed() {
    let world = World::new(User::Unprivileged);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let policy = world.policy(API_POLICY);
    let script =
        format!("curl -sN http://v1.api.test:{} || echo curl-$?", listener.local_addr().unwrap().port());
    let mut client = world.sandbox(&["--name", "s", "--policy", &policy], &script).background();
    let mut server = accept_tcp(&listener);
    let request = BufReader::new(&server).lines().map(Result::unwrap);
    assert!(request.take_while(|line| !line.is_empty()).count() > 1);
    server
        .write_all(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n",
        )
        .unwrap();
    for event in ["one", "two"] {
        write!(server, "4\r\n{event}\n\r\n").unwrap();
        assert_eq!(client.read_line(), event);
    }
    world.policy("");
    world.outside("airlock session reload s").ok();
    // curl's status 18 means that the response was cut short.
    assert_eq!(client.read_line(), "curl-18");
    assert_eq!(server.read(&mut [0]).unwrap(), 0);
}
