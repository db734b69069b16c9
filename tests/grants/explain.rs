//! `airlock explain` inside a session.

use serde_json::{Value, json};

use crate::harness::{CANARY, World};

#[test]
fn explain_describes_the_running_session_and_reveals_no_hidden_file() {
    for world in World::each() {
        world.outside(&format!("git init -q; mkdir ~/other; echo {CANARY} >.env; echo >~/other/file")).ok();
        world.outside("ssh-keygen -q -N '' -t ed25519 -f ~/other/id_ed25519").ok();
        world.user_policy("network: [a.test]\ntools: {date: {}}");
        let mut shell = world.shell(&[]);
        world.user_policy("network: [changed.test]");
        world.outside("airlock session allow b.test").ok();
        let mut explain = |arguments: &str| -> Value {
            shell.send(&format!("airlock explain --json {arguments}"));
            serde_json::from_str(&shell.read_line()).unwrap()
        };
        let session = explain("");
        assert_eq!((&session["hosts"], &session["tools"]), (&json!(["a.test", "b.test"]), &json!(["date"])));
        assert!(!session.to_string().contains("id_ed25519"));
        for (host, is_allowed) in [("a.test", true), ("b.test:22", true), ("changed.test", false)] {
            assert_eq!(explain(&format!("--host {host}"))["allowed"], is_allowed);
        }
        for (path, access) in [
            ("new", "rw"),
            (".env", "deny"),
            (".git/hooks/pre-commit", "hold"),
            ("~/.gitconfig", "layer"),
            ("~/other/file", "ro"),
            ("~/other/id_ed25519", "deny"),
            ("~/other/absent", "deny"),
            ("/tmp/x", "private"),
        ] {
            assert_eq!(explain(&format!("--path {path}"))["access"], access, "{path}");
        }
        let [present, absent] = ["id_ed25519", "id_absent"]
            .map(|name| shell.eval(&format!("airlock explain --path ~/other/{name}")));
        assert_eq!(present.replace("id_ed25519", "id_absent"), absent);
        let held = shell.eval("airlock request --write .git/hooks/pre-commit --reason x");
        assert!(held.contains("only after a review"), "{held}");
        assert!(shell.eval("airlock explain | tail -1").contains("airlock request"));
        assert!(shell.eval("airlock explain claude").contains("leave out the agent"));
    }
}
