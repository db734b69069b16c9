//! The host and sessions change the same file, or a session leaves a file damaged.

use serde_json::{Value, json};

use super::{
    CLAUDE, HISTORY, LOGIN, SETTINGS, SHARED_FILE, as_claude, json_at, read_file_named_after, save,
    wait_for_next_file_time,
};
use crate::harness::{Background, User, World, kill, wait_until};

fn login(token: &str) -> Value {
    json!({"claudeAiOauth": {"accessToken": token, "refreshToken": token, "subscriptionType": "max"}})
}

#[test]
fn an_empty_blanked_or_half_written_file_never_replaces_a_good_one() {
    for world in World::each() {
        let account = json!({"oauthAccount": {"id": 1}, "userID": "u", "theme": "dark"});
        let files = [
            (LOGIN, login("good")),
            (SETTINGS, json!({"model": "a"})),
            ("../.claude.json", account),
            (SHARED_FILE, json!([1])),
        ];
        for (path, content) in &files {
            world.write(path, &content.to_string());
        }
        let for_each_file = |script: &str| {
            format!(
                "for f in {LOGIN} {SETTINGS} ../.claude.json {SHARED_FILE}; do {script}; done; kill -9 $$"
            )
        };
        for damage in [
            ": >$f",
            "echo {} >$f",
            "truncate -s -1 $f",
            r#"printf '{"model": "b", "the' >$f"#,
            "head -c 99 /dev/zero >$f",
        ] {
            let outcome = as_claude(&world, &for_each_file(damage));
            assert_eq!(
                (outcome.status, outcome.stderr.matches("the last good version is kept").count()),
                (137, 4),
                "{outcome:#?}"
            );
            for (path, content) in &files {
                assert_eq!(json_at(&world, path), *content, "{damage}");
            }
        }
        as_claude(&world, &save(LOGIN, &login(""))).exits_with(0, "the last good version is kept");
        as_claude(&world, &save("../.claude.json", &json!({"numStartups": 1})))
            .exits_with(0, "lost most of its keys");
        assert_eq!(
            [&json_at(&world, LOGIN), &json_at(&world, "../.claude.json")["oauthAccount"]],
            [&login("good"), &json!({"id": 1})]
        );
        let mut changed = login("good");
        changed["claudeAiOauth"]["subscriptionType"] = "pro".into();
        assert_eq!(as_claude(&world, &save(LOGIN, &changed)).stderr, "");
        assert_eq!(json_at(&world, LOGIN), changed);
    }
}

#[test]
fn a_session_whose_login_is_blanked_gets_the_one_that_the_host_renews() {
    let world = World::new(User::Unprivileged);
    world.write(LOGIN, &login("old").to_string());
    let mut shell = world.shell(&CLAUDE);
    shell.eval(&save(LOGIN, &login("")));
    world.outside(&save(LOGIN, &login("new"))).ok();
    wait_until("the session has the new login", || {
        shell.eval(&format!("cat {LOGIN}")).contains(r#""refreshToken":"new""#)
    });
    assert_eq!((shell.finish().stderr.as_str(), json_at(&world, LOGIN)), ("", login("new")));
}

#[test]
fn the_later_of_two_changes_wins_and_the_earlier_is_set_aside() {
    use rustix::process::Signal;
    let world = World::new(User::Unprivileged);
    let mcp_login = |token: &str| json!({"mcpOAuth": {"server": {"accessToken": token}}});
    let content = |path, value: &str| if path == LOGIN { mcp_login(value) } else { json!({"model": value}) };
    for path in [LOGIN, SETTINGS, SHARED_FILE] {
        // The order of the two writers. `Some` is the index of a session, and `None` is the host.
        for order in [[Some(0), None], [None, Some(0)], [Some(0), Some(1)], [Some(1), Some(0)]] {
            world.write(path, &content(path, "first").to_string());
            let mut shells = [world.shell(&CLAUDE), world.shell(&CLAUDE)];
            let daemon = world.daemon_pid();
            // With the daemon stopped, both changes are made before either is saved.
            kill(daemon, Signal::STOP);
            for (writer, value) in order.into_iter().zip(["earlier", "later"]) {
                wait_for_next_file_time();
                let script = save(path, &content(path, value));
                match writer {
                    Some(index) => assert_eq!(shells[index].eval(&script), ""),
                    None => assert_eq!(world.outside(&script).ok(), ""),
                }
            }
            kill(daemon, Signal::CONT);
            let outcome = shells.each_mut().map(Background::finish);
            assert_eq!(json_at(&world, path), content(path, "later"), "{path} {order:?}");
            let reporting = outcome
                .iter()
                .find(|outcome| outcome.stderr.contains("later change wins"))
                .unwrap_or_else(|| panic!("{outcome:#?}"));
            assert!(read_file_named_after(reporting, " is in ").contains("earlier"), "{reporting:#?}");
        }
    }
}

#[test]
fn counters_that_two_sessions_change_do_not_conflict() {
    let world = World::new(User::Unprivileged);
    world.write("../.claude.json", r#"{"numStartups": 1}"#);
    let mut shells = [world.shell(&CLAUDE), world.shell(&CLAUDE)];
    for (shell, count) in shells.iter_mut().zip([2, 3]) {
        wait_for_next_file_time();
        shell.eval(&save("../.claude.json", &json!({"numStartups": count})));
        assert_eq!(shell.finish().stderr, "");
    }
    assert_eq!(json_at(&world, "../.claude.json"), json!({"numStartups": 3}));
}

#[test]
fn every_line_survives_when_one_side_rewrites_a_log_and_the_other_appends() {
    let world = World::new(User::Unprivileged);
    let rewrite =
        format!("{{ tail -n +2 {HISTORY}; echo rewritten; }} >{HISTORY}.tmp; mv {HISTORY}.tmp {HISTORY}");
    let append = format!("echo appended >>{HISTORY}; echo appended >>{HISTORY}");
    // With 50,000 lines the history is over 4 MiB.
    for lines in [3, 50_000] {
        for (inside, outside, kept) in [(&rewrite, &append, lines), (&append, &rewrite, lines - 1)] {
            world.outside(&format!("mkdir -p ~/.claude; seq -f '%099.0f' {lines} >{HISTORY}")).ok();
            let mut shell = world.shell(&CLAUDE);
            assert_eq!(shell.eval(inside), "");
            world.outside(outside).ok();
            shell.eval(&format!("echo last >>{HISTORY}"));
            assert_eq!(shell.finish().stderr, "");
            let counted = world.outside(&format!("grep -c ^0 {HISTORY}; grep -v ^0 {HISTORY} | sort"));
            assert_eq!(counted.ok(), format!("{kept}\nappended\nappended\nlast\nrewritten"));
        }
    }
    let before = world.read(HISTORY);
    for damage in [format!(": >{HISTORY}"), format!("rm {HISTORY}"), format!("truncate -s 150 {HISTORY}")] {
        as_claude(&world, &damage).ok();
        assert!(world.read(HISTORY) == before, "{damage}");
    }
}

#[test]
fn two_sessions_that_make_the_same_folder_are_both_saved() {
    let world = World::new(User::Unprivileged);
    let mut shells = [world.shell(&CLAUDE), world.shell(&CLAUDE)];
    for (shell, name) in shells.iter_mut().zip(["one", "two"]) {
        shell.eval(&format!(
            "cd ~/.claude; for d in todos/deep unknown/deep; do mkdir -p $d; echo same >$d/a; \
             echo {name} | tee $d/{name} >$d/all.log; done"
        ));
    }
    for shell in &mut shells {
        assert_eq!(shell.finish().stderr, "");
    }
    let merged = "same\none\ntwo\none\ntwo";
    assert_eq!(world.outside("cat ~/.claude/todos/deep/*").ok(), merged);
    assert_eq!(as_claude(&world, "cat ~/.claude/unknown/deep/*").ok(), merged);
}

#[test]
fn thirty_sessions_that_end_together_all_save_their_changes_to_large_settings() {
    let world = World::new(User::Unprivileged);
    let project =
        |index| (format!("/p/{index}"), json!({"history": [{"display": "x".repeat(4000)}], "lastCost": 1}));
    let settings =
        json!({"tipsHistory": {"seen": 1}, "projects": serde_json::Map::from_iter((0..1000).map(project))});
    let path = world.home.join(".claude.json");
    world.write("../.claude.json", "");
    std::fs::write(&path, settings.to_string()).unwrap();
    assert!(path.metadata().unwrap().len() > 4_000_000);
    let mut shells = Vec::from_iter((0..30).map(|_| world.shell(&CLAUDE)));
    for (index, shell) in shells.iter_mut().enumerate() {
        shell.send(&format!(r#"sed -i 's/"seen":1/&,"s{index}":1/' ~/.claude/.claude.json; exit"#));
    }
    for outcome in shells.iter_mut().map(Background::finish) {
        assert_eq!((outcome.ok(), outcome.stderr.as_str()), ("", ""));
    }
    let saved = json_at(&world, "../.claude.json");
    assert_eq!(saved["tipsHistory"].as_object().unwrap().len(), 31);
    assert!(saved["projects"] == settings["projects"]);
}
