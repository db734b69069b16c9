//! A policy's rules for one tool: its arguments, its state, and what it may write.

use serde_json::json;

use crate::harness::{NOT_FOUND, RunExt, User, World};

#[test]
fn a_tool_refuses_arguments_that_its_rules_do_not_allow() {
    for world in World::each() {
        world.user_policy(
            "tools:\n  say: {command: [echo], allow: [pr list **, issue view *, [title, 'WIP *']], \
             deny: ['** --web **']}\n  never: {command: [echo], allow: []}",
        );
        assert_eq!(
            world.inside("say pr list; say pr list -L 5; say issue view 'a b'; say title 'WIP x'").ok(),
            "pr list\npr list -L 5\nissue view a b\ntitle WIP x"
        );
        for (call, cause) in [
            ("say issue view 1 2", "allows only `pr list **`, `issue view *`"),
            ("say 'pr list'", "allows only"),
            ("say title WIP x", "allows only"),
            ("say pr list --web", "denies `** --web **`"),
            ("never", "allows no call"),
        ] {
            let outcome = world.inside(call);
            outcome.exits_with(126, cause);
            assert_eq!(outcome.stdout, "");
        }
        let denied = &world.events("exec.deny")[0];
        assert_eq!(
            (&denied["reason"], &denied["args"]),
            (&json!("arguments"), &json!(["issue", "view", "1", "2"]))
        );
    }
}

#[test]
fn a_tools_state_is_private_and_lasts_for_the_session() {
    for world in World::each() {
        world.user_policy("tools:\n  one: &tool {command: [sh, -c], env: {D: '{tool_state}'}}\n  two: *tool");
        let mut shell = world.shell(&["--allow-read", "/", "--allow-write", "~"]);
        assert_eq!(
            shell.eval(
                "one 'echo kept >$D/file; mkdir -p $D/a/b; chmod 0 $D/a'; one 'cat $D/file'; two 'ls $D'"
            ),
            "kept"
        );
        assert_eq!(world.outside("cat ~/.airlock/tool-state/*/one/file").ok(), "kept");
        let errors = shell.eval("cat $(one 'echo $D')/file ~/.airlock/tool-state/*/one/file");
        assert_eq!(errors.matches(NOT_FOUND).count(), 2, "{errors}");
        shell.finish().ok();
        assert_eq!(world.outside("ls ~/.airlock/tool-state").ok(), "");
    }
}

#[test]
fn trust_and_explain_warn_of_a_tool_that_holds_a_secret_and_can_write_the_workspace() {
    let world = World::new(User::Unprivileged);
    let warning = "airlock.yaml:3: the tool t holds a secret and can write the workspace at ./out";
    for (keys, is_warned_of) in [
        ("fs: [rw:out], env: {T: {secret: S}}", true),
        ("fs: [rw:out]", false),
        ("fs: [ro:out], env: {T: {secret: S}}", false),
    ] {
        world.write("airlock.yaml", &format!("secrets: {{S: {{env: TOKEN}}}}\ntools:\n  t: {{{keys}}}"));
        let [trust, explain, json] = [&["trust", "--yes"][..], &["explain"], &["explain", "--json"]]
            .map(|args| world.airlock(args).run());
        assert_eq!(
            [&trust.stderr, &explain.stdout, &json.stdout].map(|text| text.contains(warning)),
            [is_warned_of; 3],
            "{keys}"
        );
    }
}

#[test]
fn the_agent_cannot_replace_a_tools_script() {
    let world = World::new(User::Unprivileged);
    world.write("run.sh", "echo mine");
    let with = |script: &str| {
        world.policy(&format!(
            "fs: [deny-write:run.sh]\nsecrets: {{S: {{env: TOKEN}}}}\n\
             tools: {{t: {{command: [sh, '{script}'], env: {{T: {{secret: S}}}}}}}}"
        ))
    };
    assert_eq!(
        world
            .sandbox(&["--policy", &with("run.sh")], "mkdir sub; cd sub; echo 'echo agents' >run.sh; t")
            .run()
            .ok(),
        "mine"
    );
    for absent in ["{workspace}/later.sh", "./later.sh"] {
        world
            .sandbox(&["--policy", &with(absent)], "true")
            .run()
            .exits_with(125, "which the sandbox can change");
    }
}
