//! Routes while a session changes: WebSockets, reloads, refreshed secrets and revocation.

use super::{PROTOCOLS, REDACTED, routed};
use crate::harness::{Authority, RunExt, SECRET, TlsServer, User, World, wait_until};

#[test]
fn a_websocket_streams_through_a_tunnel_and_through_a_route_until_that_changes() {
    for world in World::each() {
        let authority = Authority::new(&world);
        world.user_policy(&routed(&authority, ""));
        world.write("talk.py", include_str!("../fixtures/websocket.py"));
        let mut server =
            world.command("/usr/bin/python3").args(["talk.py", "serve"]).arg(&authority.folder).background();
        let port = server.read_line();
        let [mut tunnelled, mut on_route] =
            [("other", "nothing"), ("api", REDACTED)].map(|(name, greeting)| {
                let url = format!("wss://{name}.test:{port}");
                let mut client = world
                    .airlock(&["run", "--name", name, "/usr/bin/python3", "talk.py", "talk", &url])
                    .background();
                assert_eq!(client.read_line(), format!("got {greeting}"));
                client.send("hello");
                assert_eq!(client.read_line(), "hello");
                client
            });
        world.user_policy(&routed(&authority, "allow: []"));
        world.outside("airlock session reload api; airlock session reload other").ok();
        tunnelled.send("still");
        on_route.send("still");
        assert_eq!(tunnelled.read_line(), "still");
        on_route.finish().exits_with(1, "ConnectionClosed");
    }
}

#[test]
fn reload_deny_and_revoke_close_a_routes_connections() {
    let world = World::new(User::Unprivileged);
    let authority = Authority::new(&world);
    for protocol in PROTOCOLS {
        let server = TlsServer::echo(&authority, protocol);
        for (closing_command, cause) in [
            ("echo >~/.airlock/airlock.yaml; airlock session reload s", "403"),
            ("airlock session deny s api.test", "403"),
            ("airlock session revoke s --keep-running", "Failed to connect"),
        ] {
            world.user_policy(&routed(&authority, ""));
            let mut shell = world.shell(&["--name", "s"]);
            let fetch = format!("curl -fsS https://api.test:{}", server.port);
            assert!(shell.eval(&fetch).contains(REDACTED));
            assert_eq!(server.open_connections(), 1);
            world.outside(closing_command).ok();
            wait_until("the pooled connection closes", || server.open_connections() == 0);
            let error = shell.eval(&fetch);
            assert!(error.contains(cause), "{closing_command}: {error}");
            shell.finish();
        }
    }
}

#[test]
fn a_route_that_a_reload_adds_waits_for_a_restart() {
    let world = World::new(User::Unprivileged);
    let authority = Authority::new(&world);
    let server = TlsServer::echo(&authority, "h2");
    let mut shell = world.shell(&["--name", "s"]);
    world.user_policy(&routed(&authority, ""));
    world.outside("airlock session reload s").exits_with(0, "the route to api.test");
    assert!(shell.eval(&format!("curl -ksS https://api.test:{}", server.port)).contains("403"));
    assert_eq!(server.accepted(), 0);
}

#[test]
fn a_route_uses_a_secrets_newest_value_and_none_that_is_stale() {
    let world = World::new(User::Unprivileged);
    let authority = Authority::new(&world);
    let server = TlsServer::echo(&authority, "h2");
    world.write("../.ssh/token", SECRET);
    world
        .user_policy(&routed(&authority, "").replace("{env: TOKEN}", "{file: ~/.ssh/token, refresh: 100ms}"));
    let mut shell = world.shell(&[]);
    let fetch = format!("curl -sS https://api.test:{}", server.port);
    assert!(shell.eval(&fetch).contains(REDACTED));
    world.outside("echo another-value >~/.ssh/new; mv ~/.ssh/new ~/.ssh/token").ok();
    wait_until("the new value is used", || {
        assert!(shell.eval(&fetch).contains(REDACTED));
        server.take_requests().concat().contains("Bearer another-value")
    });
    world.outside("rm ~/.ssh/token").ok();
    wait_until("the secret is stale", || shell.eval(&fetch).contains("the secret TOKEN is stale"));
}
