//! Sessions behind an upstream proxy, as in a corporate network. The proxies are tinyproxy and microsocks.

use std::net::TcpStream;

use crate::harness::{
    Authority, Background, HttpResponse, HttpServer, RunExt, TlsServer, User, World, isolated, wait_until,
};
use crate::secrets::REDACTED;

const PASSWORD: &str = "c0mpany-pass";

/// Starts the upstream proxy on 10.9.0.1:3128. As is usual in a corporate network, only the proxy can resolve
/// `api.test`.
fn start_tinyproxy(world: &World) -> Background {
    world.write(
        "../proxy.conf",
        &format!("Port 3128\nListen 10.9.0.1\nBasicAuth me {PASSWORD}\nLogFile \"proxy.log\"\n"),
    );
    world.write("../hosts", "127.0.0.1 api.test other.test\n");
    let script = "mount --bind ~/hosts /etc/hosts; exec tinyproxy -d -c ~/proxy.conf";
    let proxy = world.command_as(User::Root, "unshare").args(["-m", "sh", "-ec", script]).background();
    wait_until("the proxy listens", || TcpStream::connect("10.9.0.1:3128").is_ok());
    proxy
}

#[test]
fn every_kind_of_connection_uses_the_launchers_proxy_without_exposing_its_password() {
    isolated("127.0.0.1 near.corp.test", || {
        for world in World::each() {
            let authority = Authority::new(&world);
            let _proxy = start_tinyproxy(&world);
            let secure = TlsServer::echo(&authority, "h2");
            let plain = HttpServer::replying("hello");
            let network = format!(
                "domains: [other.test, near.corp.test, 127.0.0.1], extra_ca: {}/ca.pem",
                authority.folder.display()
            );
            world.user_policy(&format!(
                "env: '*'\nsecrets: {{TOKEN: {{env: TOKEN}}}}\n\
                 network: {{{network}, routes: {{api.test: {{secret: TOKEN}}}}}}"
            ));
            let run = |password: &str, script: &str| {
                let address = format!("http://me:{password}@10.9.0.1:3128");
                let mut command = world.sandbox(&[], script);
                let outcome = command
                    .env("HTTPS_PROXY", &address)
                    .env("ftp_proxy", &address)
                    .env("NO_PROXY", ".corp.test")
                    .run();
                assert!(
                    !outcome.stdout.contains(password) && !outcome.stderr.contains(password),
                    "{outcome:?}"
                );
                outcome
            };
            for (request, expected) in [
                (format!("https://other.test:{}/tunnel", secure.port), "/tunnel"),
                (format!("--noproxy '*' https://other.test:{}/direct", secure.port), "/direct"),
                (format!("https://api.test:{}", secure.port), REDACTED),
                (format!("http://other.test:{}", plain.port), "hello"),
                (format!("http://near.corp.test:{}", plain.port), "hello"),
            ] {
                assert!(
                    run(PASSWORD, &format!("curl -fsS {request}; env")).ok().contains(expected),
                    "{request}"
                );
            }
            assert!(
                run("wrong-pass", &format!("curl -sS https://api.test:{}", secure.port))
                    .ok()
                    .contains("the upstream proxy http://10.9.0.1:3128 failed")
            );
            run(PASSWORD, "curl -fsS https://refused.test").exits_with(22, "403");
            let log = world.read("proxy.log");
            assert!(
                log.contains("GET http://other.test")
                    && !log.contains("near.corp")
                    && !log.contains("refused.test"),
                "{log}"
            );
            assert!(!plain.request_heads().to_lowercase().contains("proxy-authorization"));
            world.outside(&format!("grep -r {PASSWORD} ~/.airlock")).finds_nothing();
        }
    });
}

#[test]
fn the_policys_upstream_proxy_overrides_the_variable() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        let server = HttpServer::replying("hello");
        let authority = Authority::new(&world);
        let _proxy = start_tinyproxy(&world);
        world.write(
            "../plain.conf",
            "Port 3129\nListen 127.0.0.1\nUpstream http me:c0mpany-pass@10.9.0.1:3128\n",
        );
        let _inner = world.command("tinyproxy").args(["-d", "-c", "../plain.conf"]).background();
        wait_until("the proxy listens", || TcpStream::connect("127.0.0.1:3129").is_ok());
        let front = TlsServer::forwarding_to(&authority, "3129");
        let fetch = |key: &str| {
            world.user_policy(&format!(
                "network: {{domains: api.test, extra_ca: {}/ca.pem, {key}}}",
                authority.folder.display()
            ));
            world
                .sandbox(&[], &format!("curl -fsSp api.test:{0}; curl -fsS api.test:{0}", server.port))
                .env("HTTPS_PROXY", "ftp://u:hidden@p")
                .run()
        };
        let outcome = fetch("");
        outcome.exits_with(125, "$HTTPS_PROXY: this is not a proxy's address");
        assert!(!outcome.stderr.contains("hidden"));
        fetch("upstream_proxy: none").exits_with(22, "502");
        assert_eq!(fetch(&format!("upstream_proxy: 'https://localhost:{}'", front.port)).ok(), "hellohello");
        assert_eq!(front.accepted(), 2);
    });
}

#[test]
fn the_upstream_proxy_can_be_socks5() {
    isolated("127.0.0.1 api.test", || {
        let world = World::new(User::Unprivileged);
        let server = HttpServer::replying("hello");
        let _proxy =
            world.command("microsocks").args(["-i", "127.0.0.1", "-u", "me", "-P", PASSWORD]).background();
        wait_until("the proxy listens", || TcpStream::connect("127.0.0.1:1080").is_ok());
        let fetch = |password: &str| {
            world.user_policy(&format!(
                "network: {{domains: [api.test, 127.0.0.1], \
                 upstream_proxy: 'socks5://me:{password}@localhost'}}"
            ));
            world.inside(&format!("curl -sS api.test:{0}; curl -fsSp api.test:{0}", server.port))
        };
        assert_eq!(fetch(PASSWORD).ok(), "hellohello");
        assert!(fetch("wrong-pass").stdout.contains("the upstream proxy socks5://localhost:1080 failed"));
    });
}

#[test]
fn a_proxys_error_page_does_not_show_its_credential() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        let proxy = HttpServer::new(|head, _| HttpResponse::text(head).with_status("404 Not Found"));
        world.user_policy(&format!(
            "network: {{domains: a.test, upstream_proxy: 'http://me:{PASSWORD}@127.0.0.1:{}'}}",
            proxy.port
        ));
        assert!(
            world
                .inside("curl -sS a.test")
                .ok()
                .contains("Proxy-Authorization: Basic [REDACTED:upstream_proxy]")
        );
    });
}
