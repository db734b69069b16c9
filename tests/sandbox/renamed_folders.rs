//! The host renames and creates folders under a running session.

use rustix::process::Signal;

use crate::harness::{Background, CANARY, Outcome, RunExt, SHELL_TOOLS, User, World, kill, wait_until};

/// Runs a script on the host, in the home folder.
fn at_home(world: &World, script: &str) -> Outcome {
    world.command("sh").args(["-ec", script]).current_dir(&world.home).run()
}

/// Starts a session in a repository at `~/code/app`, with a hidden `.env` at its top and in `api`.
fn start(world: &World, flags: &[&str]) -> Background {
    at_home(world, "mkdir -p code/app/api code/other; git init -q code/app").ok();
    for path in ["code/app/.env", "code/app/api/.env"] {
        world.save_canary(path);
    }
    world.shell(&[&["-C", "../code/app"], flags].concat())
}

#[test]
fn a_renamed_workspace_stays_protected_and_revoke_here_finds_it() {
    let renames = [
        ("mv code/app code/new", "code/new"),
        ("mv code src", "src/app"),
        ("mv code/app ../outside", "../outside"),
        // Another folder takes the old name.
        ("mv code src; mkdir -p code/app", "src/app"),
    ];
    for (rename, new) in renames {
        for world in World::each() {
            let mut shell = start(&world, &[]);
            at_home(&world, rename).ok();
            let path = world.home.join(new).canonicalize().unwrap();
            for file in ["plain", ".env", ".env.local", "api/.env"] {
                world.save_canary(&format!("{new}/{file}"));
            }
            for file in [".env", ".env.local", "api/.env"] {
                shell.wait_until_hidden(file);
            }
            assert_eq!(shell.eval("cat plain; touch .envrc"), CANARY);
            at_home(&world, &format!("git -C {new} config core.abbrev 9")).ok();
            assert_eq!(shell.eval("git config core.pager held; git config core.abbrev"), "9");
            assert_eq!(at_home(&world, &format!("git -C {new} config core.pager || :")).ok(), "");

            let list = at_home(&world, "airlock session list");
            assert!(list.ok().contains(&format!("{} ", path.display())), "{list:?}");
            at_home(&world, "mkdir -p code/app; cd code/app; airlock session revoke --here")
                .exits_with(0, "no session to revoke");
            assert!(
                at_home(&world, &format!("cd {new}/api; airlock session revoke --here"))
                    .ok()
                    .starts_with("revoked")
            );
            let ended = shell.wait();
            ended.exits_with(125, &format!("the workspace was moved to {} during", path.display()));
            ended.exits_with(125, &format!("{}/.env was replaced during the session", path.display()));
            ended.exits_with(125, "held for you to review: .envrc, .git/config;");
        }
    }
}

#[test]
fn a_dotenv_file_in_a_new_or_renamed_folder_is_hidden() {
    for backend in ["namespaces", "bwrap"] {
        for world in World::each() {
            let mut shell = start(&world, &["--sandbox", backend, "--accept-gaps"]);
            let changes = [
                ("mv api server", "server"),
                ("mkdir new", "new"),
                ("mkdir -p a/b/c", "a/b/c"),
                ("mv a z", "z/b/c"),
                ("rm -r new; mkdir new", "new"),
            ];
            for (change, folder) in changes {
                at_home(&world, &format!("cd code/app; {change}")).ok();
                for file in ["plain", ".env"] {
                    world.save_canary(&format!("code/app/{folder}/{file}"));
                }
                shell.wait_until_hidden(&format!("{folder}/.env"));
                assert_eq!(shell.eval(&format!("cat {folder}/plain")), CANARY);
            }
            world.save_canary("code/other/.env");
            at_home(&world, "mv code/other code/app/").ok();
            shell.wait_until_hidden("other/.env");
            let ended = shell.finish();
            ended.exits_with(0, "new/.env appeared during the session and was unprotected until");
            assert!(!ended.stderr.contains("during the session, unprotected"), "{ended:?}");
        }
    }
}

#[test]
fn a_dotenv_file_that_git_tracks_stays_visible_in_a_renamed_workspace() {
    for world in World::each() {
        let mut shell = start(&world, &[]);
        at_home(&world, "cd code/app; echo A=1 >ci; git add ci; git commit -qm m; cd; mv code src").ok();
        at_home(&world, "cd src/app; mkdir new; cp ci new/.env.ci").ok();
        world.save_canary("src/app/new/.env.local");
        shell.wait_until_hidden("new/.env.local");
        assert_eq!(shell.eval("cat new/.env.ci"), "A=1");
    }
}

#[test]
fn a_repository_that_a_session_clones_keeps_the_dotenv_file_that_it_tracks() {
    let world = World::new(User::Unprivileged);
    at_home(&world, "git init -q origin; cd origin; echo A=1 >.env; git add .env; git commit -qm m").ok();
    let mut shell = start(&world, &[]);
    assert_eq!(shell.eval("git clone -q ~/origin dep"), "");
    world.save_canary("code/app/dep/.env.local");
    shell.wait_until_hidden("dep/.env.local");
    assert_eq!(shell.eval("cat dep/.env"), "A=1");
}

#[test]
fn every_folder_of_a_large_workspace_is_watched() {
    let world = World::new(User::Unprivileged);
    world.outside("seq -f 'packages/p%g/src' 300 | xargs mkdir -p").ok();
    let mut shell = world.shell(&[]);
    for folder in ["packages/p7/src", "packages/p299/src", "packages/p300/new"] {
        world.outside(&format!("mkdir -p {folder}")).ok();
        world.save_canary(&format!("project/{folder}/.env"));
        shell.wait_until_hidden(&format!("{folder}/.env"));
    }
    assert_eq!(shell.eval("mkdir packages/p8/src/own && rm -r packages/p8 && echo done"), "done");
}

#[test]
fn a_tool_does_not_run_in_a_folder_that_has_taken_the_workspaces_name() {
    for world in World::each() {
        world.user_policy(SHELL_TOOLS);
        let mut shell = start(&world, &[]);
        at_home(&world, "mv code/app code/new; mkdir code/app").ok();
        let refusal = shell.eval("tool 'echo ran'; echo $?");
        assert!(refusal.contains("the workspace was moved to") && refusal.ends_with(" 125"), "{refusal}");
        at_home(&world, "rmdir code/app; mv code/new code/app").ok();
        assert_eq!(shell.eval("tool 'echo ran'"), "ran");
    }
}

#[test]
fn a_renamed_workspaces_secrets_are_not_readable_under_its_new_name() {
    // The second session starts in a subfolder, and only reads the rest of its repository.
    for folder in ["../code/app", "../code/app/api"] {
        for world in World::each() {
            start(&world, &[]).finish().ok();
            world.save_canary("code/other/plain");
            let mut shell = world.shell(&["-C", folder]);
            for (rename, new) in [
                ("mv code src", "src/app"),
                ("mkdir far; mv src/app far/new", "far/new"),
                ("mv far near", "near/new"),
            ] {
                at_home(&world, rename).ok();
                let search = format!("cat ~/{new}/.env ~/{new}/api/.env");
                wait_until("the new name shows no secret", || !shell.eval(&search).contains(CANARY));
                assert_eq!(
                    shell.eval(&format!("test -d ~/{new} && cat ~/src/other/plain && touch own")),
                    CANARY
                );
            }
        }
    }
}

#[test]
fn a_changed_folder_that_has_become_a_loop_of_symlinks_counts_as_removed() {
    let world = World::new(User::Unprivileged);
    at_home(&world, "mkdir -p code/app/src code/app/api/v1; touch code/app/api/v1/.env").ok();
    let (mut shell, daemon) = (start(&world, &[]), world.daemon_pid());
    // The daemon learns of the changes in the folders only when they are gone.
    kill(daemon, Signal::STOP);
    at_home(&world, "cd code/app; mkdir src/new; rm -r src api; ln -s src src; ln -s api api").ok();
    kill(daemon, Signal::CONT);
    world.save_canary("code/app/.env.local");
    shell.wait_until_hidden(".env.local");
    let outcome = shell.finish();
    assert!(outcome.status == 0 && !outcome.stderr.contains("watch"), "{outcome:?}");
}
