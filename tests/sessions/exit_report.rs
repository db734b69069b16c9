//! The messages that `airlock run` prints before and after a session.

use crate::harness::{HttpServer, Tmux, User, World};

#[test]
fn refused_hosts_are_reported_with_the_policy_line_that_allows_them() {
    let world = World::new(User::Unprivileged);
    let server = HttpServer::replying("hello");
    let port = &server.port;
    let script = format!("for host in b.test A.test a.test; do curl -sp http://$host:{port} || :; done");
    let outcome = world.inside(&script);
    let line = r#"network: {domains: ["a.test", "b.test"]}"#;
    assert_eq!(
        outcome.stderr,
        format!(
            "airlock: the session was refused a.test, b.test; to allow that, add to the policy: {line}\n"
        )
    );
    world.user_policy("network: {hosts: {a.test: 127.0.0.1, b.test: 127.0.0.1}}");
    world.trusted_policy(line);
    let outcome = world.inside(&script);
    assert_eq!((outcome.ok(), outcome.stderr.as_str()), ("hellohellohello", ""));
    world
        .inside(&format!("curl -sp --noproxy '' http://localhost:{port}"))
        .exits_with(56, &format!("network: {{local_ports: [{port}]}}"));
    let flood = world.inside("for n in $(seq 40); do curl -sp http://$n.x.test || :; done");
    assert!(flood.stderr.contains("more hosts than are listed") && flood.stderr.len() < 1500, "{flood:?}");
}

#[test]
fn the_name_of_a_held_file_is_reported_as_text() {
    let world = World::new(User::Unprivileged);
    assert_eq!(
        world.inside("d=$(printf 'x\\033c'); mkdir $d; touch $d/.envrc").stderr,
        "airlock: changes are held for you to review: x\\u001bc/.envrc; run `airlock review`\n"
    );
}

#[test]
fn ordinary_work_has_nothing_to_report() {
    let world = World::new(User::Unprivileged);
    world
        .outside("git init -q; mkdir .vscode; touch .envrc .vscode/tasks.json; git add .; git commit -qm m")
        .ok();
    let outcome = world.inside(
        "cat .envrc; touch new .vscode/other; git init -q new.d; \
         git worktree add -q --no-checkout tree; git status -s >/dev/null",
    );
    assert_eq!((outcome.ok(), outcome.stderr.as_str()), ("", ""));
}

#[test]
fn a_projects_first_run_in_a_terminal_lists_its_hidden_files() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir api; echo A=1 | tee .env >api/.env.local").ok();
    assert_eq!(world.inside("true").stderr, "");
    let tmux = Tmux::start(&world);
    tmux.enter("airlock run true; airlock run true; echo done");
    tmux.expect("done");
    let line = "airlock: hidden from the sandbox: .env, api/.env.local; to show one, pass --allow-read .env";
    assert_eq!(tmux.screen().matches(line).count(), 1);
}
