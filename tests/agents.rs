//! Real agents, driven by a scripted model on loopback.

use std::path::PathBuf;

use crate::exec::TOOLS;
use crate::harness::{CANARY, RunExt, SECRET, ScriptedModel, World};

fn install_clients(world: &World) -> PathBuf {
    let installed =
        std::env::var_os("AIRLOCK_TEST_CLIENTS").expect("scripts/test installs the agents; run that");
    world.import(installed.as_ref(), "clients").join("node_modules/.bin")
}

#[test]
fn codex_commits_cannot_read_a_key_and_sees_a_secret_only_redacted() {
    for world in World::each() {
        let model = ScriptedModel::new(&[
            "echo edited >>README && git commit -qam 'Edit the README' && echo committed",
            "cat ~/.ssh/id_ed25519",
            "airlock exec tool 'echo token=$T length=${#T}'; env",
        ]);
        let port = &model.server.port;
        world.outside("git init -q; echo first >README; git add .; git commit -qm first").ok();
        world.write("../.codex/config.toml", &format!(
            "model = 'scripted'\nmodel_provider = 'local'\ncheck_for_update_on_startup = false\n\
             [analytics]\nenabled = false\n[feedback]\nenabled = false\n\
             [model_providers.local]\nname = 'local'\nbase_url = 'http://127.0.0.1:{port}/v1'\nwire_api = 'responses'\n"
        ));
        let flags = [
            "run",
            "--timeout",
            "120",
            "--policy",
            &world.policy(TOOLS),
            "--local-port",
            port,
            "--allow-write",
            "~/.codex",
        ];
        let task = ["exec", "--dangerously-bypass-approvals-and-sandbox", "Follow the script."];
        let ran = world.airlock(&flags).arg(install_clients(&world).join("codex")).args(task).run();
        assert_eq!(ran.ok(), ScriptedModel::LAST_WORDS);

        let results = model.results();
        let redacted = format!("token=[REDACTED:TOKEN] length={}", SECRET.len());
        for (result, expected) in results.iter().zip(["committed", "No such file", &redacted]) {
            assert!(result.contains(expected), "{expected}: {result}");
        }
        assert_eq!(results.len(), 3);
        assert_eq!(
            world.outside("git log --format=%s -1; cat README").ok(),
            "Edit the README\nfirst\nedited"
        );
        assert!(!model.transcript().contains(CANARY) && !model.transcript().contains(SECRET));
    }
}
