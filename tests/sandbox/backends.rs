//! The backends side by side, their gaps, and how those are accepted.

use std::path::Path;

use serde_json::json;

use crate::harness::{
    Authority, HttpServer, NOT_FOUND, RunExt, TlsServer, Tmux, User, World, isolated, processes_in,
    wait_until,
};
use crate::secrets::REDACTED;

const LANDLOCK: [&str; 3] = ["--sandbox", "landlock", "--accept-gaps"];

#[test]
fn gaps_stop_a_launch_until_the_user_accepts_them_and_then_show_everywhere() {
    for world in World::each() {
        world.outside("git init -q; echo key >.env").ok();
        let exposed = format!("exposed: {}/.env should be hidden", world.workspace.display());
        world.sandbox(&LANDLOCK[..2], "true").run().exits_with(125, &exposed);
        world.write("airlock.yaml", "accept_gaps: true");
        world.inside("true").exits_with(125, "for your own policy only");
        world.write("airlock.yaml", "sandbox: landlock");
        world.sandbox(&["--accept-gaps"], "true").run().exits_with(125, "not approved");
        world.user_policy("accept_gaps: true\nsandbox: bwrap");
        world.outside("airlock trust --yes").ok();

        let (_session, explained) = (world.shell(&[]), world.json(&["explain"]));
        assert!(explained["gaps"][0].as_str().unwrap().starts_with(&exposed));
        for shown in [&world.json(&["session", "list"])[0], world.events("session.start").last().unwrap()] {
            assert_eq!((&shown["backend"], &shown["gaps"]), (&json!("landlock"), &explained["gaps"]));
        }
        assert!(world.outside("airlock session list").ok().contains("landlock (gaps: "));
        assert_eq!(world.json(&["explain", "--sandbox", "auto"])["backend"], "namespaces");
        assert!(!world.outside("rm .env; airlock explain").ok().contains("exposed"));
    }
}

#[test]
fn on_a_terminal_gaps_are_offered_and_remembered_one_by_one() {
    let world = World::new(User::Unprivileged);
    let (tmux, question) = (Tmux::start(&world), "now and in future? [y/N]");
    for (answer, outcome) in [("n", "status 125"), ("y", "status 0")] {
        tmux.enter("clear; airlock run --sandbox landlock true; echo status $?");
        tmux.expect_prompt(question);
        tmux.enter(answer);
        tmux.expect(outcome);
    }
    world.sandbox(&LANDLOCK[..2], "true").run().ok();
    world.write(".env", "key");
    tmux.enter("clear; airlock run --sandbox landlock true");
    tmux.expect_prompt(question);
    assert!(!tmux.screen().contains("hidden from the sandbox"));
    let outcome = world.sandbox(&LANDLOCK[..2], "true").run();
    assert!(
        outcome.status == 125 && outcome.stderr.contains("exposed:") && !outcome.stderr.contains("names:"),
        "{outcome:?}"
    );
}

#[test]
fn with_no_sandbox_supervision_and_the_log_stay() {
    for world in World::each() {
        let server = HttpServer::replying("hello");
        world.user_policy("network: {hosts: {a.test: 127.0.0.1}}");
        let mut session = world.shell(&["--unsandboxed"]);
        assert_eq!(session.eval(&format!("touch ~/new; curl -fsS a.test:{}", server.port)), "hello");
        session.eval("setsid sleep 600 >/dev/null 2>&1 & :");
        assert_eq!(world.json(&["session", "list"])[0]["backend"], "outer-boundary");
        assert_eq!(world.json(&["explain", "--no-sandbox"])["backend"], "outer-boundary");
        assert_eq!(world.events("net.observe")[0]["host"], "a.test");
        world.outside("airlock session revoke --all; test -e ~/new").ok();
        session.wait().exits_with(125, "revoked");
        assert_eq!(processes_in(&world.workspace), []);
        world.write("airlock.yaml", "sandbox: none");
        world.inside("true").exits_with(125, "not approved");
    }
}

#[test]
fn without_a_network_of_its_own_a_sandbox_is_still_cut_off_and_its_proxy_is_its_own() {
    isolated("", || {
        let (world, server) = (World::new(User::Unprivileged), HttpServer::replying_at("0.0.0.0:0", "hello"));
        world.user_policy("network: {domains: a.test, hosts: {a.test: 127.0.0.1}}");
        let mut session = world.shell(&LANDLOCK);
        let fetch = |address: &str| format!("curl -fsS -m 20 --noproxy '*' {address}");
        let direct = fetch(&format!("10.9.0.1:{}", server.port));
        assert_eq!(world.outside(&direct).ok(), "hello");
        assert!(session.eval(&direct).contains("Failed to connect"));

        let proxy = session.eval("echo ${HTTP_PROXY#http://}");
        let through = |proxy: &str| format!("curl -fsS -x {proxy} a.test:{}", server.port);
        let port = proxy.split_once('@').unwrap().1;
        for (scheme, cause) in [("http", "error: 407"), ("socks5h", "curl: (97)")] {
            assert_eq!(session.eval(&through(&format!("{scheme}://{proxy}"))), "hello");
            // curl's status 97 means that the SOCKS handshake was rejected.
            for unauthenticated in [port.to_owned(), format!("airlock:guess@{port}")] {
                world.outside(&through(&format!("{scheme}://{unauthenticated}"))).fails_with(cause);
            }
        }
        world.sandbox(&LANDLOCK, &through(&proxy)).run().exits_with(7, "connect");
    });
}

#[test]
fn routes_published_ports_and_clean_up_work_on_every_backend() {
    for (world, backend) in ["bwrap", "landlock", "none"]
        .into_iter()
        .flat_map(|backend| World::each().map(move |world| (world, backend)))
    {
        isolated("", || {
            let authority = Authority::new(&world);
            let server = TlsServer::echo(&authority, "h2");
            let network = format!(
                "{}, routes: {{api.test: {{secret: TOKEN}}}}, publish: [3000, '8080:3000']",
                authority.network_keys()
            );
            world.user_policy(&format!("secrets: {{TOKEN: {{env: TOKEN}}}}\nnetwork: {{{network}}}\nsandbox: {backend}\naccept_gaps: true"));
            let mut session = world.shell(&[]);
            let answer = session.eval(&format!("curl -fsS https://api.test:{}", server.port));
            assert!(answer.contains(REDACTED), "{backend}: {answer}");
            let temporary = session.eval("echo hello >index.html; python3 -m http.server 3000 >/dev/null 2>&1 & dirname $AIRLOCK_SOCKET");
            for port in [3000, 8080] {
                wait_until(&format!("port {port} reaches the server inside ({backend})"), || {
                    world.outside(&format!("curl -fs 127.0.0.1:{port}")).stdout == "hello\n"
                });
            }
            session.finish().ok();
            assert!(!Path::new(&temporary).exists());
            world.outside("airlock daemon stop").ok();
        });
    }
}

#[test]
fn the_gaps_of_tools_and_in_shared_memory_are_declared_too() {
    let (world, shared) =
        (World::new(User::Unprivileged), tempfile::NamedTempFile::new_in("/dev/shm").unwrap());
    world.write("../out/private/data", "x");
    world.user_policy(&format!("sandbox: landlock\nfs: [deny:{}]\ntools: {{t: {{command: [ls], fs: [rw:~/out, deny:~/out/private]}}}}", shared.path().display()));
    for path in [shared.path(), &world.home.join("out/private")] {
        let gap = format!("exposed: {} should", path.display());
        world.inside("true").exits_with(125, &gap);
        assert!(world.outside("airlock explain").ok().contains(&gap));
    }
}

#[test]
fn a_project_cannot_drop_an_approved_backend_unasked() {
    let world = World::new(User::Unprivileged);
    world.user_policy("sandbox: none");
    world.trusted_policy("sandbox: namespaces");
    world.inside("cat ~/.netrc").fails_with(NOT_FOUND);
    world.write("airlock.yaml", "{}");
    world.inside("cat ~/.netrc").exits_with(125, "sandbox: namespaces");
}

#[test]
fn a_pty_from_the_broker_closes_on_exec_only_if_that_was_asked() {
    let script = r#"python3 -Sc 'import fcntl, os
near, TIOCGPTPEER = os.openpty()[0], 0x5441
for flag in 0, os.O_CLOEXEC: print(os.get_inheritable(fcntl.ioctl(near, TIOCGPTPEER, os.O_RDWR | flag)))'"#;
    for world in World::each() {
        assert_eq!(world.sandbox(&LANDLOCK, script).run().ok(), "True\nFalse");
    }
}

#[test]
fn a_step_that_fails_stops_the_launch_and_is_named() {
    for (limit, operation) in [
        ("user", "create the user and PID namespaces"),
        ("ipc", "create the IPC namespace"),
        ("net", "create the network namespace"),
        ("mnt", "create the mount namespace"),
    ] {
        let world = World::new(User::Root);
        // The limits belong to a user namespace of the test's own. A spare that is there already would not meet them.
        let script = format!(
            "airlock run true; echo 0 >/proc/sys/user/max_{limit}_namespaces; airlock daemon panic Spares; airlock run touch ran"
        );
        world
            .command("unshare")
            .args(["-r", "sh", "-ec", &script])
            .run()
            .exits_with(125, &format!("airlock: cannot {operation}"));
        assert!(!world.workspace.join("ran").exists());
        let reasons: Vec<_> = world.events("session.end").iter().map(|end| end["reason"].clone()).collect();
        assert_eq!(reasons, ["exited", "not-started"]);
    }
    let world = World::new(User::Unprivileged);
    world.limit_landlock_version(0);
    world.inside("true").exits_with(125, "no-landlock");
}
