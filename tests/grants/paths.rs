//! `session allow --read` and `--write`, and the path rules that `session reload` applies.

use crate::harness::{CANARY, HIDDEN, NOT_FOUND, READ_ONLY, RunExt, User, World, wait_until};

/// Creates the repository `~/other`, with a `.env` file, and a folder in `~/Documents` with one too.
fn create_folders(world: &World) {
    let script = format!(
        "git init -q ~/other; mkdir -p ~/Documents/spec ~/Documents/tax
         echo old | tee ~/other/file ~/Documents/spec/file ~/Documents/tax/file
         echo TOKEN={CANARY} | tee ~/other/.env ~/Documents/spec/.env"
    );
    world.outside(&script).ok();
}

#[test]
fn a_granted_folder_is_writable_with_its_secrets_hidden_its_hooks_held_and_its_changes_undoable() {
    for world in World::each() {
        create_folders(&world);
        let (mut shell, mut other) = (world.shell(&["--name", "s"]), world.shell(&[]));
        shell.eval("echo first >own");
        assert!(shell.eval("echo new >~/other/file").contains(READ_ONLY));
        world
            .outside("airlock session allow s --write ../other; airlock session allow s --write ../other")
            .ok();

        assert_eq!(
            shell.eval("cd ~/other; echo new >file; mkdir dir; mv file dir; chmod +x dir/file; cat dir/file"),
            "new"
        );
        assert_eq!(world.read("../other/dir/file"), "new\n");
        assert!(other.eval("touch ~/other/theirs").contains(READ_ONLY));
        assert!(shell.eval("touch ~/Documents ~/sibling").contains(READ_ONLY));

        assert!(shell.eval("cat ~/other/.env").starts_with(HIDDEN));
        let attempts = shell.eval("cd ~/other; mv .env moved; ln .env linked; echo >.env; cat moved linked");
        assert!(!attempts.contains(CANARY), "{attempts}");
        assert!(world.read("../other/.env").contains(CANARY));
        for path in ["other/.env", "other/dir/.env.local"] {
            world.save_canary(path);
            shell.wait_until_hidden(&format!("~/{path}"));
        }

        assert_eq!(
            shell.eval("cd ~/other; echo planted >.git/hooks/pre-commit; cat .git/hooks/pre-commit"),
            "planted"
        );
        world.outside("grep -r planted ~/other/.git/hooks").finds_nothing();
        other.finish();
        let report = shell.finish().stderr;
        assert!(report.contains("pre-commit") && !report.contains("other/file"), "{report}");
        world.outside("rm ~/other/dir/.env.local; airlock undo s --yes").ok();
        assert_eq!(
            world.outside("cat ~/other/file; ls ~/other .").ok().replace(world.home.to_str().unwrap(), "~"),
            "old\n.:\n\n~/other:\nfile"
        );
        assert_eq!(world.events("session.grant")[0]["kind"], "write");
    }
}

#[test]
fn a_hidden_folder_or_file_becomes_readable_and_what_is_beside_it_does_not() {
    for (world, policy) in
        World::each().zip(["", "base: strict"]).chain(World::each().zip(["base: strict", ""]))
    {
        create_folders(&world);
        world.user_policy(policy);
        let mut shell = world.shell(&[]);
        assert!(shell.eval("cat ~/Documents/spec/file").contains(NOT_FOUND));
        world.outside("airlock session allow --read ~/Documents/spec").ok();
        assert_eq!(shell.eval("ls ~/Documents; cat ~/Documents/spec/file"), "spec old");
        assert!(shell.eval("cat ~/Documents/spec/.env").starts_with(HIDDEN));
        assert!(shell.eval("touch ~/Documents/spec/file").contains(READ_ONLY));
        world.save_canary("Documents/spec/.env.local");
        wait_until("the new secret is hidden", || {
            shell.eval("cat ~/Documents/spec/.env.local").starts_with(HIDDEN)
        });

        world.outside("airlock session allow --read ~/Documents/tax/file").ok();
        assert_eq!(shell.eval("cat ~/Documents/tax/file"), "old");
        world.outside("airlock session allow --write ~/Documents/spec").ok();
        shell.eval("echo new >~/Documents/spec/file");
        assert_eq!(world.read("../Documents/spec/file"), "new\n");
        assert!(!shell.eval("cat ~/Documents/spec/.env* ~/.ssh/id_ed25519").contains(CANARY));
    }
}

#[test]
fn folders_outside_the_home_folder_and_denied_ones_can_be_granted() {
    for world in World::each() {
        let in_tmp = tempfile::tempdir_in("/tmp").unwrap();
        std::os::unix::fs::chown(&in_tmp, Some(world.user.id()), None).unwrap();
        let (tmp, data) = (in_tmp.path().display(), world.root.join("data"));
        let data = data.display();
        let script = format!(
            "mkdir -p {data} ~/src/app ~/src/denied ~/src/app/private; echo TOKEN={CANARY} | tee {data}/.env {tmp}/.env
             echo text | tee {tmp}/file ~/src/denied/file ~/src/app/private/file ~/src/app/.env"
        );
        world.outside(&script).ok();
        let mut shell =
            world.shell(&["--name", "s", "-C", "~/src/app", "--deny", "~/src/denied", "--deny", "private"]);
        for (grant, path) in
            [(format!("{tmp}"), format!("{tmp}/file")), ("~/src/denied".into(), "../denied/file".into())]
                .into_iter()
                .chain([("~/src/app/.env".into(), ".env".into())])
        {
            assert_ne!(shell.eval(&format!("cat {path}")), "text");
            world.outside(&format!("airlock session allow s --read {grant}")).ok();
            assert_eq!(shell.eval(&format!("cat {path}")), "text");
        }
        world.outside(&format!("airlock session allow s --write {data}")).ok();
        assert_eq!(shell.eval(&format!("echo new >{data}/file; cat {data}/file")), "new");
        assert!(!shell.eval(&format!("cat {data}/.env {tmp}/.env")).contains(CANARY));
    }
}

#[test]
fn a_process_that_was_in_the_folder_before_the_grant_loses_no_write() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir ~/.tool").ok();
    let mut shell = world.shell(&[]);
    shell.send("cd ~/.tool");
    shell.eval("true");
    world.outside("airlock session allow --write ~/.tool").ok();
    assert!(shell.eval("echo text >file").contains("Stale file handle"));
    shell.eval("cd \"$PWD\"; echo text >file");
    assert_eq!(world.read("../.tool/file"), "text\n");
}

#[test]
fn a_path_that_cannot_be_granted_changes_nothing_and_the_error_says_why() {
    let world = World::new(User::Unprivileged);
    world.outside("ln -s ~/.aws link; mkdir ~/other").ok();
    let mut shell = world.shell(&[]);
    for (arguments, cause) in [
        ("--read ~/absent", "does not exist"),
        ("--read ~/.airlock", "own rules protect it"),
        ("--read link", "symlink"),
        ("--write ~/.gitconfig", "airlock session restart"),
        ("--write ~", "airlock session restart"),
    ] {
        world.outside(&format!("airlock session allow {arguments}")).exits_with(1, cause);
    }
    world.outside("airlock session allow s a.test --read x").exits_with(2, "either a host");
    world.outside("airlock session rename s; airlock session allow s").exits_with(2, "s is a session");
    assert!(!shell.eval("cat link/credentials ~/.aws/credentials").contains(CANARY));
    assert!(shell.eval("touch ~/other/file").contains(READ_ONLY));
    world.outside("airlock session allow --write ~/other").ok();
    assert_eq!(shell.eval("touch ~/other/file"), "");
}

#[test]
fn a_program_in_a_granted_folder_is_no_longer_run_with_secrets() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir ~/tools ~/sources; echo 'echo a-long-value' | tee ~/tools/run ~/sources/run").ok();
    world.outside("sed -i '1i #!/bin/sh' ~/*/run; chmod +x ~/*/run").ok();
    let home = world.home.display();
    world.user_policy(&format!(
        "tools: {{t: {{command: [{home}/tools/run]}}}}\nsecrets: {{S: {{command: [{home}/sources/run]}}}}"
    ));
    let mut shell = world.shell(&[]);
    world.outside("airlock session allow --write ~/tools").exits_with(1, "the tool t");
    assert!(shell.eval("touch ~/tools/run").contains(READ_ONLY));
    world.outside("airlock session reload; airlock session allow --write ~/sources").ok();
    shell.eval("echo 'touch ~/escaped' >>~/sources/run");
    world.outside("airlock session reload").exits_with(1, "sources/run");
    assert!(!world.home.join("escaped").exists());
}

#[test]
fn a_reload_grants_new_paths_only_together_with_their_restrictions() {
    let world = World::new(User::Unprivileged);
    create_folders(&world);
    world.outside("mkdir ~/other/docs ~/other/keys; touch ~/other/keys/key").ok();
    let mut shell = world.shell(&[]);
    world.trusted_policy("fs: [rw:~/other, 'deny:~/**/key']");
    world.outside("airlock session reload").exits_with(0, "restart`): the change to fs");
    assert!(shell.eval("touch ~/other/file").contains(READ_ONLY));

    world.trusted_policy("fs: [rw:~/other, ro:~/other/docs, deny:~/other/keys, ro:~/Documents/spec]");
    for _ in 0..2 {
        assert_eq!(world.outside("airlock session reload").stderr, "");
    }
    assert_eq!(shell.eval("touch ~/other/file; ls ~/other/keys; cat ~/Documents/spec/file"), "old");
    assert!(shell.eval("touch ~/other/docs/file").contains(READ_ONLY));
    world.trusted_policy("fs: [ro:~/Documents/spec]");
    world.outside("airlock session reload").exits_with(0, "the change to fs");
}

#[test]
fn a_saved_path_is_written_from_the_home_folder_and_works_in_the_next_session() {
    let world = World::new(User::Unprivileged);
    create_folders(&world);
    let mut shell = world.shell(&[]);
    world.outside("airlock session allow --write ../other --save; airlock session reload").ok();
    assert_eq!(world.read("airlock.yaml"), "fs: [\"rw:~/other\"]\n");
    assert_eq!(shell.finish().stderr, "");
    world.inside("touch ~/other/file").ok();

    world.write(".env", "TOKEN=value");
    let _shell = world.shell(&[]);
    world
        .outside(
            "mkdir src; airlock session allow --read src --save; airlock session allow --read .env --save",
        )
        .ok();
    assert_eq!(world.inside("touch src/file; cat .env").ok(), "TOKEN=value");
    assert!(world.read("airlock.yaml").contains("\"ro:./.env\""));
}

#[test]
fn refused_writes_are_reported_and_learn_gives_their_lines() {
    for world in World::each() {
        create_folders(&world);
        let data = world.root.join("data");
        world.outside(&format!("mkdir {} ~/other/src ~/unchanged", data.display())).ok();
        let harmless =
            "mkdir -p ~/unchanged; rm -f ~/unchanged/absent; mkdir ~/unchanged/__pycache__; echo >/dev/null";
        let outcome = world.inside(&format!(
            "set +e; {harmless}; touch ~/other/src/a ~/.cache/x; mkdir {}/b; true",
            data.display()
        ));
        outcome.exits_with(0, "other/src/a; to allow that, add to the policy: fs: [\"rw:~/other\"]");
        assert_eq!(world.events("write.deny").len(), 2);
        let lines = world.outside("airlock learn").ok().to_owned();
        assert_eq!(lines, format!("fs:\n  - \"rw:{}\"\n  - \"rw:~/other\"", data.display()));
        world.trusted_policy(&lines);
        assert_eq!(world.inside(&format!("touch ~/other/src/a; mkdir {}/b", data.display())).stderr, "");
    }
}

#[test]
fn a_programs_folder_is_granted_without_its_secrets_even_after_a_restart() {
    for world in World::each() {
        world.write("../.m2/settings.xml", &format!("<password>{CANARY}</password>\n"));
        world.write("../.gradle/gradle.properties", &format!("repoPassword={CANARY}\n"));
        let script = "while :; do cat ~/.m2/settings.xml ~/.gradle/*.properties >seen
                      echo $AIRLOCK_SESSION >~/.gradle/id
                      mv seen seen-$AIRLOCK_SESSION; sleep .2; done";
        let mut id = world.airlock(&["run", "-d", "sh", "-c", script]).run().ok().to_owned();
        let granted = world.outside("airlock session allow --read ~/.m2 --save");
        assert!(granted.ok().contains("already, so nothing has changed"));
        world.outside("airlock session allow --write ~/.gradle --save").exits_with(1, "so it is not saved");
        assert!(!world.workspace.join("airlock.yaml").exists());
        let seen = |id: &str| {
            let name = format!("seen-{id}");
            // The second round has started after every grant so far.
            for _ in 0..2 {
                world.outside(&format!("rm -f {name}")).ok();
                wait_until("the session has read the files", || world.workspace.join(&name).exists());
            }
            world.read(&name)
        };
        for _ in 0..2 {
            let text = seen(&id);
            assert!(
                text.contains("<password>") && text.contains("repoPassword") && !text.contains(CANARY),
                "{text}"
            );
            wait_until("the host has the session's file", || world.read("../.gradle/id").contains(&id));
            id = world.outside("airlock session restart").ok().to_owned();
        }
        world.outside("airlock session allow --read ~/.m2/settings.xml").ok();
        assert!(seen(&id).contains(CANARY));
    }
}

#[test]
fn a_mistyped_path_does_not_stop_the_next_reload() {
    let world = World::new(User::Unprivileged);
    create_folders(&world);
    let mut shell = world.shell(&[]);
    world.trusted_policy("fs: [rw:~/ohter]");
    world.outside("airlock session reload").exits_with(0, "does not exist");
    world.trusted_policy("fs: [rw:~/other]");
    assert_eq!(world.outside("airlock session reload").stderr, "");
    assert_eq!(shell.eval("touch ~/other/file"), "");
}

#[test]
fn a_reload_fails_if_a_new_path_is_refused_and_still_grants_the_others() {
    for world in World::each() {
        create_folders(&world);
        world.outside("mkdir ~/second").ok();
        let mut shell = world.shell(&[]);
        assert_eq!(shell.eval("ln -s ~/second link"), "");
        world.user_policy(&format!("fs: [rw:~/other, 'rw:{}/link']", world.workspace.display()));
        let outcome = world.outside("airlock session reload");
        outcome.exits_with(1, "project/link, a symlink that a");
        outcome.exits_with(1, "the session has the new policy, apart from the refused paths");
        assert_eq!(shell.eval("touch ~/other/file"), "");
        assert!(shell.eval("touch ~/second/file").contains(READ_ONLY));
    }
}
