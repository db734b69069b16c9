//! One session cannot use up what the proxy and the daemon need for other sessions.

use std::net::UdpSocket;

use crate::harness::{HttpServer, RunExt, User, World, isolated, wait_until};

#[test]
fn a_session_that_exhausts_its_proxy_does_not_affect_another_session() {
    isolated("127.0.0.1 a.test", || {
        // The name server never responds, and the HTTP server gets no request to respond to.
        let _name_server = UdpSocket::bind("127.0.0.1:53").unwrap();
        let silent = HttpServer::replying("hello");
        let world = World::new(User::Unprivileged);
        let server = HttpServer::replying("hello");
        world.user_policy("network: ['*.test', 127.0.0.1]");
        world.write("flood_proxy.py", include_str!("../fixtures/flood_proxy.py"));
        let target = format!("a.test:{}", silent.port);
        let mut flooding =
            [(); 3].map(|()| world.airlock(&["run", "python3", "flood_proxy.py", &target]).background());
        for session in &mut flooding {
            assert_eq!(session.read_line(), "holding 600");
        }
        wait_until("a session has reached its limit", || {
            world.events("net.deny").iter().any(|denied| denied["reason"] == "too-many-tunnels")
        });
        assert_eq!(world.inside(&format!("curl -fsS a.test:{}", server.port)).ok(), "hello");
    });
}

#[test]
fn a_session_and_its_tools_cannot_exhaust_the_daemons_descriptors() {
    let world = World::new(User::Unprivileged);
    let server = HttpServer::replying("hello");
    let greedy = "import os, socket, sys
proxy = ('127.0.0.1', int(os.environ['HTTPS_PROXY'].rsplit(':', 1)[1]))
held = [socket.create_connection(proxy) for _ in range(120)]
for client in held: client.sendall(b'CONNECT %s HTTP/1.1\\r\\n\\r\\n' % sys.argv[1].encode())
print('holding', flush=True); sys.stdin.read()";
    world.write("../greedy.py", greedy);
    world.user_policy(&format!(
        "network: 127.0.0.1\ntools: {{t: {{command: [python3, '{}/greedy.py', '127.0.0.1:{}'], \
         network: 127.0.0.1}}}}",
        world.home.display(),
        server.port
    ));
    world.outside("ulimit -n 700; airlock daemon start").ok();
    let mut session = world.sandbox(&[], "for call in 1 2 3 4; do sleep 600 | t & done; wait").background();
    for _ in 0..4 {
        assert_eq!(session.read_line(), "holding");
    }
    assert_eq!(world.inside(&format!("curl -fsS --noproxy '' 127.0.0.1:{}", server.port)).ok(), "hello");
    assert!(world.daemon_status()["descriptors"].as_u64().unwrap() < 400);
}
