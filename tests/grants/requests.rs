//! `airlock request`, answered from the command line.

use serde_json::json;

use super::wait_for_requests;
use crate::harness::{User, World};

#[test]
fn with_nobody_attached_a_request_is_listed_and_does_not_wait() {
    for world in World::each() {
        let mut shell = world.shell(&[]);
        let answer =
            shell.eval("airlock request --write ~/other --reason \"$(printf 'fix\\033[2Jit')\"; echo $?");
        assert!(answer.contains("nobody is attached") && answer.ends_with(" 1"), "{answer}");
        let path = world.home.join("other");
        assert_eq!(
            wait_for_requests(&world, 1),
            [json!({"kind": "write", "value": path, "reason": "fix\u{1b}[2Jit"})]
        );
        let listing = world.outside("airlock ls").ok().to_owned();
        assert!(
            listing.contains(&format!("--write {}`", path.display())) && !listing.contains('\x1b'),
            "{listing}"
        );
        let report = shell.finish().stderr;
        assert!(report.contains("nobody answered") && !report.contains('\x1b'), "{report}");
        assert_eq!(world.events("session.request").len(), 1);
    }
}

#[test]
fn in_ask_mode_a_request_waits_for_its_answer_and_a_denied_one_is_not_asked_again() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir ~/other").ok();
    let mut shell = world.shell(&["--network-mode", "ask"]);
    for (access, command, status) in [
        ("a.test", "allow", "0"),
        ("--write ~/other", "allow", "0"),
        ("--local-port 5999", "allow", "0"),
        ("b.test", "deny", "1"),
        ("--read ~/.ssh", "deny", "1"),
    ] {
        let request = format!("airlock request {access} --reason needed 2>/dev/null; echo $?");
        shell.send(&request);
        wait_for_requests(&world, 1);
        world.outside(&format!("airlock session {command} {access}")).ok();
        assert_eq!([shell.read_line(), shell.eval(&request)], [status; 2]);
        wait_for_requests(&world, 0);
    }
    assert_eq!(shell.eval("touch ~/other/file"), "");
    world.outside("airlock session deny --read ~/other").exits_with(1, "no open request");
}

#[test]
fn requests_are_bounded_and_specific() {
    let world = World::new(User::Unprivileged);
    let mut shell = world.shell(&[]);
    for (arguments, cause) in [
        ("'*' --reason all", "one host"),
        ("localhost --reason db", "--local-port"),
        ("a.test --reason ' '", "give a reason"),
        ("a.test --reason $(seq -s '' 200)", "give a reason"),
        ("--read /$(seq -s / 200) --reason deep", "the path is over"),
        ("a.test", "--reason"),
    ] {
        assert!(shell.eval(&format!("airlock request {arguments}")).contains(cause), "{arguments}");
    }
    wait_for_requests(&world, 0);
    let answers =
        shell.eval("for n in $(seq 33); do airlock request h$n.test --reason r; done 2>&1 | tail -1");
    assert!(answers.contains("32 requests"), "{answers}");
    wait_for_requests(&world, 32);
    world.outside("airlock request a.test --reason r").exits_with(1, "session");
}

#[test]
fn the_operator_sees_where_a_requested_path_really_leads() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir ~/clone; ln -s ../.ssh ~/clone/docs").ok();
    let mut shell = world.shell(&[]);
    shell.eval(
        "for path in ../clone/docs ../clone/../.ssh; do airlock request --read $path --reason docs; done",
    );
    assert_eq!(wait_for_requests(&world, 1)[0]["value"], json!(world.home.join(".ssh")));
}
