//! The offer of a policy at an agent's first run.

use super::server::Server;
use crate::harness::{RunExt, SECRET, Tmux, User, World, isolated};

const QUESTION: &str = "Write and approve airlock.yaml? [y/n]";
const SECOND_QUESTION: &str = "Allow that too? [y/N]";
/// Only an agent is offered a policy. The profile makes a shell one.
const RUN: &str = "airlock run --profile opencode sh -e";

const POSTGRES: &str = "cd $(ls -d /usr/lib/postgresql/*/bin | tail -1); echo db-password >~/password
    ./initdb -NA scram-sha-256 -U me --pwfile ~/password ~/db >&2
    ./pg_ctl -swD ~/db -l ~/db.log -o \"-k '' -p 5544\" start
    echo ready; read end || ./pg_ctl -sD ~/db stop -m immediate";

#[test]
fn after_one_answer_install_pull_push_the_database_and_the_dev_server_work() {
    Server::run_as(User::Unprivileged, |server| {
        let world = &server.world;
        let mut postgres = world.command("sh").args(["-ec", POSTGRES]).background();
        server.add_remote();
        server.serve_npm_package("https://api.test", "npm", "@corp/lib");
        world.write(
            "../.npmrc",
            &format!("@corp:registry=https://api.test/npm/\n//api.test/npm/:_authToken={SECRET}\n"),
        );
        world.write(
            "package.json",
            r#"{"scripts": {"dev": "vite --port 3100"}, "dependencies": {"@corp/lib": "1"}}"#,
        );
        world.write(
            ".env",
            "DATABASE_URL=postgres://me:db-password@localhost:5544/postgres\nAPI_KEY=hunter2\n",
        );
        world.write(
            "work.sh",
            r#"npm install --silent --no-audit --no-update-notifier; git pull -q origin main
            git commit -q --allow-empty -m second; git push -q origin main
            echo "$(node -p 'require("@corp/lib")') $(psql "$DATABASE_URL" -tAc 'select 6 * 7') [$API_KEY]" >index.html
            exec python3 -m http.server 3100"#,
        );
        assert_eq!(postgres.read_line(), "ready");

        let tmux = Tmux::start(world);
        tmux.enter(&format!("{RUN} work.sh"));
        tmux.expect_prompt(QUESTION);
        tmux.expect("  download from https://api.test/npm, with your stored credential");
        tmux.enter("y");
        tmux.expect_prompt(SECOND_QUESTION);
        tmux.enter("y");
        tmux.expect("Serving HTTP");
        assert_eq!(world.outside("curl -sS localhost:3100").ok(), "installed 42 []");
        assert_eq!(server.remote_refs(), "main second");
        tmux.key("C-c");
        tmux.expect_prompt("host$");
        world.inside("true").ok();
        postgres.finish().ok();
    });
}

#[test]
fn the_offer_needs_an_agent_a_terminal_and_something_to_wire_and_a_no_is_remembered() {
    for world in World::each() {
        let tmux = Tmux::start(&world);
        let runs_unasked = |command: &str, word: &str| {
            tmux.enter(&format!("clear; {command} -c 'echo {word}'"));
            tmux.expect(word);
            tmux.expect_prompt("host$");
        };
        runs_unasked(RUN, "empty");
        world.write("package.json", "{}");
        runs_unasked("airlock run sh", "shell");
        runs_unasked(&format!("</dev/null {RUN}"), "piped");
        for answer in ["", "n"] {
            tmux.enter(&format!("clear; {RUN} -c 'echo started{answer}'"));
            tmux.expect_prompt(QUESTION);
            tmux.enter(answer);
            tmux.expect(&format!("started{answer}"));
            tmux.expect_prompt("host$");
        }
        runs_unasked(RUN, "remembered");
        assert!(!world.workspace.join("airlock.yaml").exists());
    }
}

#[test]
fn no_name_from_the_project_is_looked_up_before_the_answer() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        let name_server = std::net::UdpSocket::bind("127.0.0.1:53").unwrap();
        name_server.set_nonblocking(true).unwrap();
        let was_asked = || name_server.recv(&mut [0; 512]).is_ok();
        world.outside("git init -q; mkdir web").ok();
        world.inside("echo {} >package.json; echo registry=https://from-the-session.test >.npmrc").ok();
        let tmux = Tmux::start(&world);
        tmux.enter(&format!("cd web; {RUN} -c 'echo started'"));
        tmux.expect("Write and approve");
        assert!(!was_asked() && !tmux.screen().contains("another user's"));
        tmux.enter("y");
        tmux.expect("started");
        assert!(was_asked());
    });
}

#[test]
fn no_credential_helper_is_asked_about_a_remote_before_the_answer() {
    isolated("", || {
        for world in World::each() {
            // The helper has a credential for one host only.
            let helper = "#!/bin/sh\ntee -a ~/asked | grep -q host=mine.test || exit 0
                          echo username=me; echo password=a-long-password";
            world.write("../helper", helper);
            world
                .outside("git init -q; chmod +x ~/helper; git config --global credential.helper ~/helper")
                .ok();
            world.inside("git remote add origin https://mine.test/a.git").ok();
            world.inside("git remote add upstream https://public.test/a.git").ok();
            let tmux = Tmux::start(&world);
            for answer in ["", "y"] {
                tmux.enter(&format!("clear; {RUN} -c 'echo started{answer}'"));
                tmux.expect_prompt(QUESTION);
                tmux.expect("  fetch from https://public.test/a.git, with your stored credential");
                assert!(!world.home.join("asked").exists());
                tmux.enter(answer);
                tmux.expect(&format!("started{answer}"));
                tmux.expect_prompt("host$");
            }
            assert!(world.read("../asked").contains("host=public.test"));
            let policy = world.read("airlock.yaml");
            assert!(
                policy.contains(r#""https://mine.test/a.git": {git: push, credential: stored}"#),
                "{policy}"
            );
            assert!(policy.contains(r#""https://public.test/a.git": {git: fetch}"#), "{policy}");
        }
    });
}
