//! What happens to a host that no rule allows: the modes `observe` and `ask`, `session deny`, and `learn`.

use serde_json::json;

use super::{LOOPBACK_HOSTS, fetch, fetch_script};
use crate::harness::{Background, HttpServer, RunExt, User, World, wait_until};

#[test]
fn learn_turns_the_hosts_of_an_observed_session_into_a_policy() {
    for world in World::each() {
        let server = HttpServer::replying("hello");
        world.user_policy(LOOPBACK_HOSTS);
        world.outside("airlock learn").exits_with(1, "has no sessions");
        let script = format!(
            "curl -fs http://b.test:{0} http://a.test:{0}; \
             curl -so /dev/null -w %{{http_code}} --noproxy '' http://localhost:{0}",
            server.port
        );
        let observed = world.sandbox(&["--network-mode", "observe", "--name", "seen"], &script).run();
        assert_eq!(observed.ok(), "hellohello403");
        observed.exits_with(0, "`airlock learn` lists them");
        assert_eq!(
            world.events("net.").iter().map(|record| record["event"].clone()).collect::<Vec<_>>(),
            ["net.observe", "net.observe", "net.deny"]
        );
        assert_eq!(
            world.json(&["explain", "--network-mode", "observe", "--host", "a.test"])["source"],
            "--network-mode"
        );

        let lines = format!(
            "network:\n  domains:\n    - \"a.test\"\n    - \"b.test\"\n  local_ports:\n    - {}",
            server.port
        );
        assert_eq!(world.outside("airlock learn").ok(), lines);
        world.outside("airlock run true; airlock learn").exits_with(0, "no line to add");
        world.write("airlock.yaml", "# mine\n");
        world
            .outside("airlock learn seen --write; airlock learn seen --write")
            .exits_with(0, "ports are not written");
        assert_eq!(world.read("airlock.yaml"), "# mine\nnetwork: [\"a.test\", \"b.test\"]\n");
        world.inside(&script).exits_with(125, "not approved");
        world.outside("airlock trust --yes").ok();
        assert_eq!(world.inside(&script).ok(), "hellohello403");
    }
}

fn connect_and_wait_for_prompt(world: &World, shell: &mut Background, host: &str, server: &HttpServer) {
    let target = format!("{host}:{}", server.port);
    shell.send(&format!("echo $({})", fetch_script(host, server)));
    wait_until("the connection waits", || world.json(&["session", "list"])[0]["waiting"] == json!([target]));
    let listed = world.outside("airlock session list");
    assert!(listed.ok().lines().any(|line| line.ends_with(&format!("`deny`: {target}"))));
    wait_until("the waiting connection is logged", || {
        world.outside("airlock daemon logs -n 1").ok().contains(&format!("{target} waits for"))
    });
}

#[test]
fn learn_suggests_only_valid_hosts_and_ports_for_the_sessions_own_project() {
    let world = World::new(User::Unprivileged);
    world.user_policy("network: {ports: [443]}");
    world.inside("curl -s a.test:8080 none all").ok();
    assert_eq!(
        world.outside("airlock learn").ok(),
        "network:\n  domains:\n    - \"a.test\"\n  ports:\n    - 8080"
    );
    world.outside("mkdir ~/other; cd ~/other; airlock learn --write").exits_with(1, "/project, not here");
    world.outside("airlock learn --write; grep a.test airlock.yaml").exits_with(0, "none is a keyword");
}

#[test]
fn in_ask_mode_a_connection_waits_for_the_users_decision() {
    for world in World::each() {
        let server = HttpServer::replying("hello");
        world.user_policy(LOOPBACK_HOSTS);
        let mut shell = world.shell(&["--name", "s", "--network-mode", "ask"]);
        for (decision, host, result) in [("deny", "a.test", "refused"), ("allow", "b.test", "hello")] {
            connect_and_wait_for_prompt(&world, &mut shell, host, &server);
            assert_eq!(server.accepted(), 0);
            world.airlock(&["session", decision, "s", host]).run().ok();
            assert_eq!([shell.read_line(), fetch(&mut shell, host, &server)], [result; 2]);
        }
        assert_eq!(
            (world.events("net.ask").len(), &world.json(&["session", "list"])[0]["waiting"]),
            (2, &json!([]))
        );
        connect_and_wait_for_prompt(&world, &mut shell, "c.test", &server);
        world.outside("airlock session revoke s --keep-running").ok();
        // Revoking closes the waiting connection, with no response from the proxy.
        let error = shell.read_line();
        assert!(error.starts_with("curl: (56)"), "{error}");
    }
}

#[test]
fn a_denial_applies_in_every_mode_and_survives_a_reload() {
    let world = World::new(User::Unprivileged);
    world.user_policy(LOOPBACK_HOSTS);
    for mode in ["enforce", "observe", "ask"] {
        let server = HttpServer::replying("hello");
        let mut shell = world.shell(&["--name", mode, "--network-mode", mode, "--allow-domain", "*.test"]);
        shell.send(&format!(
            "curl -sp telnet://a.test:{} --proxy $HTTP_PROXY </dev/null >/dev/null 2>&1 &",
            server.port
        ));
        wait_until("the tunnel is open", || server.open_connections() == 1);
        world
            .outside(&format!(
                "airlock session deny {mode} '*.test'; airlock session reload {mode}; \
                 airlock session allow {mode} b.test"
            ))
            .ok();
        wait_until("the tunnel is closed", || server.open_connections() == 0);
        assert_eq!(
            [fetch(&mut shell, "a.test", &server), fetch(&mut shell, "b.test", &server)],
            ["refused", "hello"]
        );
        world.outside(&format!("airlock learn {mode}")).exits_with(0, "no line to add");
    }
}
