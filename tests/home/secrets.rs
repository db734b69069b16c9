//! Secrets are hidden by their kind, wherever they are.

use std::fs;
use std::io::Write;

use super::{KEY, leaks, on_host, wait_for};
use crate::harness::{CANARY, DENIED, HangingMount, NOT_FOUND, RunExt, SHELL_TOOLS, User, World, isolated};

/// Plants 16 secrets, besides the world's three.
fn plant_secrets(world: &World) {
    on_host(
        world,
        &format!(
            r#"for f in other/.env other/a/b/c/d/e/.env.local project/.env project/a/b/c/d/e/.env; do put $f A=$C; done
               for f in backup/server other/tls.pem project/deploy.key project/a/id_work; do put $f {KEY}; done
               put other/account.json "{{\"private_key\": \"-----BEGIN PRIVATE KEY-----\\\\n$C\"}}"
               put other/terraform.tfstate $C; put project/terraform.tfstate.backup $C
               put .unknown/login $C; put .config/app/state.db $C; chmod 600 .unknown/login .config/app/state.db
               put .local/share/app/session $C; chmod 700 .local/share/app .local/share .local .config
               put .config/cli/credentials.json $C; put .cache/app/cookie $C; chmod 600 .cache/app/cookie
               put other/README open; put other/cert.pem open; put other/.env.example open; put .config/app/theme open
               put .cache/pip/http/a open; put .rustup/settings open; put other/notes open
               chmod 600 .cache/pip/http/a .rustup/settings other/notes"#
        ),
    );
}

#[test]
fn no_secret_of_any_kind_is_readable_and_everything_else_is() {
    for world in World::each() {
        plant_secrets(&world);
        world.user_policy(SHELL_TOOLS);
        assert_eq!(world.outside(&format!("grep -rl {CANARY} ~ | wc -l")).ok(), "19");
        assert_eq!(leaks(&world, &[]), "");
        assert_eq!(leaks(&world, &["--sandbox", "bwrap", "--accept-gaps"]), "");
        assert_eq!(leaks(&world, &["--allow-write", "~/other", "--allow-read", "~/.config"]), "");
        assert_eq!(world.inside(&format!("bare 'grep -rs {CANARY} ~; cat ~/other/README'")).ok(), "open");
        assert_eq!(world.inside("grep -rx open ~ | wc -l").ok(), "7");
        // Landlock cannot hide a file in the workspace, and reports that gap.
        let script = "cd ..; grep -rsl $0 . | grep -v ^./project/; cat other/README";
        let flags = ["run", "--sandbox", "landlock", "--accept-gaps", "sh", "-c", script, CANARY];
        assert_eq!(world.airlock(&flags).run().ok(), "open");

        let flags =
            ["--allow-read", "~/other/.env", "--allow-read", "~/.unknown", "--allow-read", "deploy.key"];
        assert_eq!(leaks(&world, &flags), "./.unknown/login\n./other/.env\n./project/deploy.key");
    }
}

#[test]
fn explain_says_why_a_file_is_hidden() {
    let world = World::new(User::Unprivileged);
    plant_secrets(&world);
    on_host(&world, "put .bashrc A_KEY=$C");
    for (path, access, why) in [
        ("~/other/.env", "redacted", "a .env file"),
        ("~/.bashrc", "redacted", "a secret among its settings"),
        ("deploy.key", "redacted", "a private key"),
        ("~/backup/server", "deny", "a private key"),
        ("~/other/terraform.tfstate", "deny", "hold credentials"),
        ("~/.local/share/app/session", "deny", "only its owner"),
    ] {
        let answer = world.json(&["explain", "--path", path]);
        assert!(answer["access"] == access && answer["why"].as_str().unwrap().contains(why), "{answer}");
    }
    assert_eq!(world.json(&["explain", "--path", "~/.config/app/theme"])["access"], "layer");
    assert_eq!(world.json(&["explain", "--path", "~/other/README"])["access"], "ro");
}

#[test]
fn a_project_needs_approval_to_show_a_secret() {
    let world = World::new(User::Unprivileged);
    plant_secrets(&world);
    for path in ["~/other/.env", "~/backup/server", "~/.unknown", "deploy.key"] {
        world.write("airlock.yaml", &format!("fs: ['ro:{path}']"));
        world.inside("true").exits_with(125, "airlock trust");
    }
    world.write("airlock.yaml", "fs: ['ro:~/other', 'ro:~/backup', 'ro:~/backup/later']");
    let mut shell = world.shell(&[]);
    on_host(&world, &format!("put backup/later {KEY}"));
    wait_for(&mut shell, &format!("grep -rsl {CANARY} ~"), "");
}

#[test]
fn a_key_that_git_tracks_stays_visible_in_the_workspace() {
    let world = World::new(User::Unprivileged);
    on_host(
        &world,
        &format!("cd project; git init -q; put tests/key.pem {KEY}; git add .; git commit -qm m"),
    );
    on_host(&world, "cd project; sed s/1/2/ tests/key.pem >tests/real.pem");
    assert_eq!(leaks(&world, &[]), "./project/tests/key.pem");
    assert_eq!(world.inside("git status --short").ok(), "");
}

#[test]
fn secrets_that_appear_during_a_session_are_hidden_even_in_a_folder_that_it_has_open() {
    for (user, flags) in
        [(User::Unprivileged, &[][..]), (User::Root, &[]), (User::Unprivileged, &["--sandbox", "bwrap"])]
    {
        let world = World::new(user);
        on_host(&world, "put other/README open; put .tool/file open; put .bashrc '# clean'");
        let mut shell = world.shell(flags);
        shell.send("cd ~/other; exec 7<~/.tool");
        assert_eq!(shell.eval("cat README ~/.bashrc"), "open # clean");
        let script =
            format!("grep -rsl {CANARY} . /dev/fd/7/ ~; cat .env new/a/.env ~/.bashrc | grep -v '^#'");
        on_host(
            &world,
            "put other/.env A=$C; put other/new/a/.env B=$C; echo MY_KEY=$C >>.bashrc; put .tool/file $C; chmod 600 .tool/file",
        );
        wait_for(&mut shell, &script, "A= B= MY_KEY=\"${MY_KEY-}\"");
        on_host(&world, "put staged Z=$C; mv staged other/.env; echo X=1 >>.bashrc");
        wait_for(&mut shell, &script, "Z= B= MY_KEY=\"${MY_KEY-}\" X=1");
        shell.finish().ok();
    }
}

#[test]
fn a_new_secret_is_hidden_in_a_folder_that_a_rule_shows_beneath_a_hidden_one() {
    for world in World::each() {
        on_host(
            &world,
            "put Documents/plain/a open; put Documents/app/.env A=$C; put Documents/app/a old; put Documents/b $C",
        );
        let mut shell =
            world.shell(&["--allow-read", "~/Documents/plain", "--allow-read", "~/Documents/app"]);
        assert_eq!(shell.eval("cat ~/Documents/*/a"), "old open");
        on_host(
            &world,
            "cd Documents; put plain/.env B=$C; put app/sub/.env D=$C; put staged new; mv staged app/a",
        );
        let script = "cd ~/Documents; ls; cat app/a app/sub/.env plain/.env | grep -v '^#'";
        wait_for(&mut shell, script, "app plain new D= B=");
    }
}

#[test]
fn a_running_session_follows_links_and_modes() {
    for world in World::each() {
        let before =
            "put a/.npmrc fund=false; mkdir b; ln a/.npmrc b; put .tool/state/data $C; put moved/.env A=$C
                      put dot/1/rc fund=false; put dot/2/rc _authToken=$C; ln -s 1 dot/current
                      mkdir .bundle; ln -s ../dot/current/rc .bundle/config";
        on_host(&world, before);
        let mut shell = world.shell(&[]);
        assert_eq!(
            shell.eval("cd; touch .tool/state/own; cat .tool/state/data moved/.env | head -1"),
            CANARY
        );
        let change = "echo _authToken=$C >a/.npmrc; chmod 700 .tool/state; ln -sfn 2 dot/current
                      mv moved new; ln -s new moved";
        on_host(&world, change);
        let script =
            "cd; cat a/.npmrc b/.npmrc .bundle/config; ls .tool/state; readlink moved; tail -1 moved/.env";
        wait_for(&mut shell, script, "_authToken= _authToken= _authToken= own new A=");
    }
}

#[test]
fn a_folder_that_a_session_has_open_can_be_listed_after_its_last_secret_is_removed() {
    let world = World::new(User::Unprivileged);
    on_host(&world, "put other/.env A=$C; put other/file open");
    let mut shell = world.shell(&[]);
    shell.send("cd ~/other");
    assert_eq!(shell.eval("ls -A"), ".env file");
    on_host(&world, "rm other/.env");
    wait_for(&mut shell, "ls -A", "file");
    on_host(&world, "put other/.env B=$C");
    wait_for(&mut shell, "tail -1 .env", "B=");
}

#[test]
fn a_secret_stays_hidden_while_the_host_saves_it() {
    let world = World::new(User::Unprivileged);
    on_host(&world, "put other/.npmrc _authToken=$C");
    let mut shell = world.shell(&[]);
    let emptied = fs::File::create(world.home.join("other/.npmrc")).unwrap();
    on_host(&world, "put other/.env A=$C");
    wait_for(&mut shell, "tail -1 ~/other/.env", "A=");
    assert_eq!(shell.eval("cat ~/other/.npmrc"), "_authToken=");
    drop(emptied);
    wait_for(&mut shell, "cat ~/other/.npmrc", "");
}

#[test]
fn a_file_that_stops_being_a_secret_is_shown_again() {
    let world = World::new(User::Unprivileged);
    on_host(&world, "put .bashrc A_KEY=$C; put .tool/file open; chmod 600 .tool/file; put gone/a/.env A=$C");
    let mut shell = world.shell(&[]);
    assert_eq!(shell.eval("ls ~/.tool; ls -A ~/gone/a"), ".env");
    on_host(&world, "put .bashrc clean; chmod 644 .tool/file; mv gone moved");
    wait_for(
        &mut shell,
        "cd; cat .bashrc .tool/file; ls | xargs; tail -1 moved/a/.env",
        "clean open moved project A=",
    );
}

#[test]
fn a_first_launch_in_a_very_large_home_folder_leaks_nothing_and_gets_the_rest_later() {
    let world = World::new(User::Unprivileged);
    let seed = world.root.join("seed");
    fs::write(&seed, "").unwrap();
    // More entries than a launch examines are in the way to the deep folder.
    for folder in (0..30).map(|number| world.home.join(format!("large/{number}"))) {
        fs::create_dir_all(&folder).unwrap();
        (0..2000).for_each(|number| fs::hard_link(&seed, folder.join(format!("{number}.c"))).unwrap());
    }
    on_host(&world, "put other/a/b/c/.env A=$C; put other/a/b/c/README open");
    let script =
        "until cat ~/other/a/b/c/README 2>/dev/null; do cat ~/other/a/b/c/.env 2>/dev/null || :; done
                  cat ~/other/a/b/c/.env; ls ~/large/29 | wc -l";
    let outcome = world.inside(script);
    assert!(!outcome.stdout.contains(CANARY) && outcome.ok().ends_with("A=\n2000"), "{outcome:?}");
}

#[test]
fn the_projects_beside_a_workspace_outside_the_home_folder_are_searched_too() {
    for world in World::each() {
        on_host(
            &world,
            "put ../work/app/file open; put ../work/other/.env A=$C; put ../work/other/file open",
        );
        let script = "tail -1 ../other/.env; cat ../other/file";
        assert_eq!(
            world.sandbox(&[], script).current_dir(world.root.join("work/app")).run().ok(),
            "A=\nopen"
        );
    }
}

#[test]
fn a_searched_folder_that_is_removed_and_made_again_is_searched_again() {
    for world in World::each() {
        // ext4 gives the new folder the inode number of the old one, once no sandbox has the old one mounted.
        for round in 0..6 {
            on_host(&world, &format!("rm -rf Documents/app; put Documents/app/{round}/.env A=$C"));
            let script = format!("cat ~/Documents/app/{round}/.env");
            let shown = world.sandbox(&["--allow-read", "~/Documents/app"], &script).run();
            assert!(shown.ok().contains("A=") && !shown.ok().contains(CANARY), "{shown:?}");
        }
    }
}

#[test]
fn a_secret_is_hidden_however_the_host_has_made_it_since_the_last_launch() {
    // The host's steps before and after one launch, and the file that then contains the secret.
    let cases = [
        (
            "mkdir .m2; ln -s ../dot/m2 .m2/settings.xml",
            "put dot/m2 \"<password>$C</password>\"",
            ".m2/settings.xml",
        ),
        ("put dot/zsh '# empty'; ln dot/zsh .zshrc", "echo MY_TOKEN=$C >>dot/zsh", ".zshrc"),
        ("put a/target/.env A=$C; touch a/target/CACHEDIR.TAG", "rm a/target/CACHEDIR.TAG", "a/target/.env"),
        ("put b/.env A=$C; chmod 644 b", "chmod 755 b", "b/.env"),
    ];
    for world in World::each() {
        on_host(&world, "put .bashrc '# empty'");
        cases.iter().for_each(|(before, ..)| on_host(&world, before));
        world.inside("true").ok();
        cases.iter().for_each(|(_, after, _)| on_host(&world, after));
        let mut still_open = fs::File::options().append(true).open(world.home.join(".bashrc")).unwrap();
        writeln!(still_open, "export MY_TOKEN={CANARY}").unwrap();

        let files = cases.map(|(.., file)| file).join(" ");
        let script = format!("cd; for file in {files} .bashrc; do cat $file; done");
        assert_eq!(world.outside(&script).ok().matches(CANARY).count(), cases.len() + 1);
        let shown = world.inside(&script);
        assert!(!shown.ok().contains(CANARY), "{shown:?}");
    }
}

#[test]
fn a_secret_is_hidden_after_the_host_has_swapped_a_mount() {
    isolated("", || {
        let world = World::new(User::Root);
        on_host(&world, "mkdir disk ../first; put ../second/.env A=$C; mount --bind ../first disk");
        // The kernel often gives the new mount the id of the old one. Its source has the old path too.
        let swap = "umount disk; mv ../first ../old; mv ../second ../first; mount --bind ../first disk";
        world.inside("true").ok();
        on_host(&world, swap);
        assert!(world.inside("cat ~/disk/.env").ok().ends_with("A="));
        on_host(&world, "umount disk; put disk/.env B=$C");
        assert!(world.inside("cat ~/disk/.env").ok().ends_with("B="));
    });
}

#[test]
fn programs_on_the_path_run_from_a_private_folder() {
    let world = World::new(User::Unprivileged);
    on_host(&world, "put .tool/bin/hello 'echo hello'; put .tool/login $C; chmod 700 .tool .tool/bin/hello");
    assert_eq!(
        world.outside("PATH=~/.tool/bin:$PATH airlock run sh -c 'hello; ls ~/.tool'").ok(),
        "hello\nbin"
    );
}

#[test]
fn a_folder_that_cannot_be_searched_is_hidden() {
    let world = World::new(User::Unprivileged);
    on_host(&world, "put closed/.env A=$C; chmod 300 closed; mkdir remote");
    world.inside("cat ~/closed/.env").fails_with(NOT_FOUND);
    world.outside("ls ~/closed").fails_with(DENIED);
    world.outside("airlock daemon stop").ok();
    isolated("", || {
        let mut mount = HangingMount::over(&world.home.join("remote"), &world);
        world.sandbox(&["--allow-read", "~/remote"], "test -d ~/remote").run().ok();
        mount.hang();
        world.inside("ls ~/remote").fails_with(NOT_FOUND);
        world.outside("airlock daemon stop").ok();
        mount.unmount();
    });
}

#[test]
fn dot_folders_that_are_symlinks_are_treated_like_the_others() {
    let world = World::new(User::Unprivileged);
    on_host(
        &world,
        r#"for f in dotfiles/tool/login dotfiles/app/login dotfiles/toolrc ../disk/far/login; do put $f $C; chmod 600 $f; done
           put dotfiles/fish/config.fish "set -gx A_TOKEN $C"; put dotfiles/local.zsh A_KEY=$C; put dotfiles/tool/theme open
           mkdir .config; ln -s ../dotfiles/app ../dotfiles/fish .config; ln -s ../disk/far .far
           ln -s dotfiles/tool .tool; ln -s dotfiles/toolrc .toolrc; ln -s dotfiles/local.zsh .zshrc
           for f in .bash_secrets .bashrc~ .npmrc.bak .config/git/work other/.env-prod other/vars; do put $f A_TOKEN=$C; done
           ln -s vars other/.env"#,
    );
    let search = format!("cd; grep -Rsl {CANARY} . | wc -l; cat .tool/theme");
    assert_eq!(world.outside(&search).ok(), "21\nopen");
    assert_eq!(world.inside(&format!("touch ~/.tool/state ~/.far/state; {search}")).ok(), "0\nopen");
    assert!(!world.home.join(".tool/state").exists());
    assert_eq!(world.sandbox(&[], &search).current_dir(world.home.join("dotfiles")).run().ok(), "0\nopen");
}

#[test]
fn a_workspace_that_holds_other_programs_folders_keeps_their_secrets_and_start_up_files() {
    let world = World::new(User::Unprivileged);
    on_host(
        &world,
        "mkdir .config; cd .config; git init -q; put editor/init open; chmod -R go= editor; git add .; git commit -qm m
         put tool/login $C; put closed/a $C; chmod 600 tool/login; chmod 700 closed",
    );
    let script = format!(
        "grep -rsl {CANARY} .. | wc -l; cat init; mkdir ../autostart; echo run >../autostart/a.desktop"
    );
    let outcome = world.sandbox(&[], &script).current_dir(world.home.join(".config/editor")).run();
    assert_eq!(outcome.ok(), "0\nopen");
    outcome.exits_with(0, "held for you to review: autostart/a.desktop");
}

#[test]
fn a_umask_of_077_hides_no_settings_that_git_needs_and_many_private_files_hide_their_folder() {
    let world = World::new(User::Unprivileged);
    on_host(&world, "mkdir -p .many; umask 077; put .config/git/ignore '*.o'; cd .many; touch $(seq 100)");
    assert_eq!(world.inside("git init -q; touch a.o b; git status -s; test ! -e ~/.many").ok(), "?? b");
}

#[test]
fn an_unlisted_private_file_of_the_running_agent_is_hidden() {
    let world = World::new(User::Unprivileged);
    on_host(
        &world,
        "put .codex/auth.work.json $C; put .codex/other.json open; chmod 600 .codex/auth.work.json",
    );
    let run = |script| world.sandbox(&["--profile", "codex"], script).run();
    assert_eq!(run("cat ~/.codex/other.json").ok(), "open");
    run("cat ~/.codex/auth.work.json").fails_with(NOT_FOUND);
}
