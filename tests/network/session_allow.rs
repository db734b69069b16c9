//! `airlock session allow` opens a host for a running session.

use rustix::fs::inotify;

use super::{LOOPBACK_HOSTS, fetch};
use crate::harness::{HttpServer, User, World};

#[test]
fn the_command_in_a_refusal_allows_that_host_for_that_session() {
    for world in World::each() {
        let server = HttpServer::replying("hello");
        world.user_policy(LOOPBACK_HOSTS);
        let (mut shell, mut other) = (world.shell(&[]), world.shell(&[]));
        let refusal = shell.eval("curl -s http://a.test");
        let command = refusal.split('`').nth(1).unwrap();
        assert!(
            shell
                .eval("python3 -c 'import urllib.request as r; r.urlopen(\"https://a.test\")' 2>&1 | tail -1")
                .contains(command)
        );
        assert!(shell.eval(command).contains("run this outside"));
        world.outside(command).ok();
        let fetched = [
            fetch(&mut shell, "a.test", &server),
            fetch(&mut shell, "b.test", &server),
            fetch(&mut other, "a.test", &server),
        ];
        assert_eq!(fetched, ["hello", "refused", "refused"]);
        assert_eq!(world.events("session.allow")[0]["host"], "a.test");
        assert!(!world.workspace.join("airlock.yaml").exists());
        world.outside("airlock session allow nope a.test").exits_with(1, "no session is called nope");
        world
            .outside(&format!("airlock session revoke --all --keep-running; {command}"))
            .exits_with(1, "revoked");
        shell.finish().exits_with(0, "was refused b.test;");
    }
}

#[test]
fn a_saved_host_is_allowed_next_time_without_a_new_approval() {
    let world = World::new(User::Unprivileged);
    let server = HttpServer::replying("hello");
    world.user_policy(LOOPBACK_HOSTS);
    for (host, start, expected) in [
        ("a.test", "rm -f airlock.yaml", "network: [\"a.test\"]\n"),
        (
            "b.test",
            "echo '# mine' >>airlock.yaml; airlock trust --yes",
            "network: [\"a.test\", \"b.test\"]\n# mine\n",
        ),
    ] {
        world.outside(start).ok();
        let mut shell = world.shell(&["--name", "s"]);
        world
            .outside(&format!(
                "cd /; airlock session allow s {host} --save; airlock session allow s {host} --save"
            ))
            .ok();
        assert_eq!(world.read("airlock.yaml"), expected);
        shell.finish();
        assert_eq!(fetch(&mut world.shell(&[]), host, &server), "hello");
    }
}

#[test]
fn saving_a_host_approves_nothing_that_the_session_wrote() {
    let world = World::new(User::Unprivileged);
    let mut shell = world.shell(&["--name", "s"]);
    shell.eval("echo 'fs: [ro:~/.aws]' >staged; mv staged airlock.yaml");
    // The session would fill the name with another placeholder if saving removed the first.
    let events = inotify::init(inotify::CreateFlags::NONBLOCK | inotify::CreateFlags::CLOEXEC).unwrap();
    inotify::add_watch(&events, world.home.join("project"), inotify::WatchFlags::DELETE).unwrap();
    world.outside("airlock session allow s a.test --save; airlock session reload s").ok();
    assert_eq!(rustix::io::read(&events, &mut [0; 512]), Err(rustix::io::Errno::AGAIN));
    assert!(!world.read("airlock.yaml").contains("aws"));
    world.outside("airlock review --accept-all --force").ok();
    world.outside("airlock session allow s b.test --save").exits_with(1, "not approved");
    world.outside("airlock session reload s").exits_with(1, "not approved");
    assert_eq!(world.read("airlock.yaml"), "fs: [ro:~/.aws]\n");
    world.inside("cat ~/.aws/credentials").exits_with(125, "not approved");
}
