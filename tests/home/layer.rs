//! The private layer over the home folder's dot-folders.

use std::fs;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::process::Signal;

use super::{on_host, wait_for};
use crate::harness::{
    CANARY, NOT_FOUND, READ_ONLY, RunExt, SHELL_TOOLS, User, World, has_exited, kill, wait_until,
};

fn layer_folder(world: &World) -> std::path::PathBuf {
    fs::read_dir(world.state.join("layers")).unwrap().next().unwrap().unwrap().path()
}

#[test]
fn a_tools_state_lasts_for_its_workspace_and_reaches_nobody_else() {
    for world in World::each() {
        world.user_policy(SHELL_TOOLS);
        on_host(&world, "put .cache/tool/old host; put .cargo/registry/src/lib.rs host; put other/file host");
        let paths =
            ".cache/tool/old .cache/new .npm/_npx/a/run .cargo/registry/src/lib.rs .unknown/x go/pkg/mod/a";
        world
            .inside(&format!("cd; for p in {paths}; do mkdir -p $(dirname $p); echo session >$p; done"))
            .ok();
        let count = format!("cd; grep -ls session {paths} | wc -l");
        assert_eq!(world.inside(&count).ok(), "6");
        assert_eq!(world.outside(&count).ok(), "0");
        assert_eq!(world.sandbox(&[], &count).current_dir(world.home.join("other")).run().ok(), "0");
        assert_eq!(world.inside(&format!("bare '{count}'")).ok(), "0");
        assert_eq!(
            world.outside("cat ~/.cache/tool/old; LC_ALL=C ls -A ~ | xargs").ok(),
            "host\n.airlock .aws .cache .cargo .gitconfig .netrc .ssh other project"
        );
    }
}

#[test]
fn other_projects_and_what_a_rule_protects_stay_read_only() {
    for world in World::each() {
        on_host(&world, "put other/file host; put .kept/file host; put .cache/file host");
        for change in [
            "touch new",
            "echo x >>other/file",
            "rm other/file",
            "chmod 600 other/file",
            "mkdir other/new",
            "mv other/file .cache/moved",
            "mv .cache/file other/",
            "ln -s ../other/file .cache/link; echo x >.cache/link",
            "touch .kept/new",
        ] {
            let policy = world.policy("fs: ['ro:/', 'deny-write:~/.kept']");
            world.sandbox(&["--policy", &policy], &format!("cd; {change}")).run().fails_with(READ_ONLY);
        }
        world.inside("cd; ln other/file .cache/hard").fails_with("Invalid cross-device link");
        assert_eq!(world.inside("cd; mkdir -p other; touch .kept/new; cat other/file").ok(), "host");
    }
}

#[test]
fn removals_and_renames_last_and_leave_the_host_alone() {
    for world in World::each() {
        on_host(
            &world,
            "for f in gone/a renamed/b/c again/old; do put .cache/$f host; done; chmod 555 .cache/renamed/b",
        );
        let change = "cd ~/.cache; rm -r gone again; mkdir again; touch again/new
                      python3 -c 'import os; os.rename(\"renamed\", \"moved\")'; mkdir -m 500 closed";
        world.inside(change).ok();
        let list = "cd ~/.cache; find . -mindepth 1 | sort | xargs";
        assert_eq!(world.inside(list).ok(), "./again ./again/new ./closed ./moved ./moved/b ./moved/b/c");
        world.inside("cd ~/.cache; rm -r again closed; ln -s ~/project again").ok();
        world.inside("cd ~/.cache; rm again; mkdir again; touch again/third").ok();
        assert_eq!(world.inside("ls ~/.cache/again; ls").ok(), "third");
        assert_eq!(world.outside("cd ~/.cache; cat gone/a renamed/b/c again/old").ok(), "host\nhost\nhost");
    }
}

#[test]
fn sessions_at_the_same_time_keep_each_others_files() {
    let world = World::new(User::Unprivileged);
    world.inside("mkdir ~/.tool; echo first >~/.tool/earlier").ok();
    let mut shells: Vec<_> = (0..3).map(|_| world.shell(&[])).collect();
    for (number, shell) in shells.iter_mut().enumerate() {
        let script = format!(
            "mkdir -p ~/.new/a; echo {number} | tee ~/.new/a/{number} >~/.tool/both; cat ~/.tool/earlier"
        );
        assert_eq!(shell.eval(&script), "first");
    }
    shells.iter_mut().for_each(|shell| assert_eq!(shell.finish().ok(), ""));
    assert_eq!(world.inside("cat ~/.new/a/* ~/.tool/both | xargs").ok(), "0 1 2 2");
}

#[test]
fn the_hosts_later_change_wins_and_shows_in_a_running_session() {
    for world in World::each() {
        on_host(
            &world,
            "for f in .tool/edited .tool/removed .tool/mine .cargo/registry/a other/f; do put $f old; done",
        );
        let mut shell = world.shell(&[]);
        let script = "cd; echo session | tee .tool/edited .tool/mine >.tool/new; rm .tool/removed
                      git config --global user.name Inside; cat .cargo/registry/a other/f; cat .config/a/b 2>/dev/null";
        assert_eq!(shell.eval(script), "old old");
        on_host(
            &world,
            "git config --global user.name Outside; echo host >>.tool/edited
             for f in .tool/removed .tool/new .cargo/registry/a other/f .config/a/b; do
                 put staged host; mkdir -p $(dirname $f); mv staged $f
             done",
        );
        wait_for(&mut shell, "git config user.name", "Outside");
        let read = "cd; cat .tool/edited .tool/removed .tool/new .cargo/registry/a other/f .config/a/b .tool/mine | xargs";
        wait_for(&mut shell, read, "old host host host host host host session");
        // `~/.config` did not exist at launch, and the places in it are still hidden.
        on_host(&world, "put .config/gh/hosts.yml $C; put .config/last host");
        wait_for(&mut shell, "ls ~/.config", "a last");
        shell.finish().ok();

        assert_eq!(world.inside("cat ~/.tool/mine; rm ~/.tool/new").ok(), "session");
        on_host(&world, "put .tool/mine later; put .tool/new later");
        assert_eq!(world.inside("cat ~/.tool/mine ~/.tool/new").ok(), "later\nlater");
    }
}

#[test]
fn a_file_that_was_open_when_the_host_replaced_it_is_up_to_date_once_it_is_closed() {
    // The first folder is in the layer, and the second is read-only.
    for (world, folder) in World::each().zip([".tool", "other"]) {
        on_host(&world, &format!("put {folder}/open first; put {folder}/closed second; touch log"));
        let mut shell = world.shell(&[]);
        shell.send(&format!("cd ~/{folder}; exec 3<open"));
        assert_eq!(shell.eval("cat closed"), "second");
        // One call changes both files, so that no later change of the host's causes another update.
        let [open, closed] = ["open", "closed"].map(|name| world.home.join(folder).join(name));
        renameat_with(CWD, open, CWD, closed, RenameFlags::EXCHANGE).unwrap();
        wait_for(&mut shell, "cat closed", "first");
        shell.send("exec 3<&-");
        // Appending to a file needs no update, and must not put off the one that shows the other file.
        wait_until("the session sees the new file", || {
            on_host(&world, "echo line >>log");
            shell.eval("cat open") == "second"
        });
    }
}

#[test]
fn a_sessions_removal_or_rename_wins_over_the_hosts_earlier_change() {
    for world in World::each() {
        on_host(&world, "for f in first removed replaced; do put .tool/$f old; done");
        let mut shell = world.shell(&[]);
        assert_eq!(shell.eval("cd ~/.tool; rm first; echo session >staged"), "");
        on_host(&world, "put .tool/removed host; put .tool/replaced host; put .tool/first host");
        wait_for(&mut shell, "cat ~/.tool/first", "host");
        assert_eq!(shell.eval("cd ~/.tool; rm removed; mv staged replaced"), "");
        shell.finish().ok();
        assert_eq!(world.inside("cd ~/.tool; ls | xargs; cat replaced").ok(), "first replaced\nsession");
    }
}

#[test]
fn a_folder_that_the_host_removes_or_replaces_with_a_file_goes_from_the_layer() {
    for world in World::each() {
        on_host(&world, "mkdir -p .tool/removed .tool/replaced .tool/kept");
        world.inside("cd ~/.tool; mkdir new; touch removed/a replaced/a kept/a new/a").ok();
        let mut shell = world.shell(&[]);
        on_host(&world, "cd .tool; rm -r removed replaced; touch replaced new");
        assert_eq!(shell.eval("touch ~/.tool/unrelated"), "");
        shell.finish().ok();
        assert_eq!(world.inside("cd ~/.tool; find * | xargs").ok(), "kept kept/a new replaced unrelated");
    }
}

#[test]
fn a_tree_that_is_too_deep_for_a_path_can_be_removed_from_the_layer() {
    let world = World::new(User::Unprivileged);
    let nest = "import os
os.chdir(os.environ['HOME'])
for name in ['.tool'] + 20 * [200 * 'a'] + ['closed']: os.mkdir(name); os.chdir(name)
open('file', 'w'); os.chmod('.', 0o555)";
    // The path fits in the session, but not beneath the state directory.
    world.airlock(&["run", "/usr/bin/python3", "-c", nest]).run().exits_with(0, "over the limit");
    world.outside("airlock clean --caches").ok();
    assert_eq!(world.inside("ls -A ~ | grep -c tool || :").ok(), "0");
    assert_eq!(world.outside("find ~/.airlock -name closed").ok(), "");
}

#[test]
fn an_edit_of_a_start_up_file_is_reported() {
    let world = World::new(User::Unprivileged);
    on_host(&world, "put .bashrc '# mine'");
    assert_eq!(world.inside("mkdir ~/.cache; touch ~/.cache/a ~/.lesshst").stderr, "");
    world.inside("echo 'alias a=b' >>~/.bashrc").exits_with(0, "/.bashrc did not reach the host");
    assert_eq!(world.read("../.bashrc"), "# mine\n");
}

#[test]
fn an_earlier_session_cannot_redirect_a_mount_or_keep_a_denied_file() {
    let world = World::new(User::Unprivileged);
    on_host(&world, "put .shared/a/file host; put .tool/file $C");
    world
        .inside(
            "cd; rm -r .shared; ln -s .tool .shared; touch .tool/file; mkdir .aws; echo session >.aws/config",
        )
        .ok();
    let flags = ["--allow-write", "~/.shared/a", "--deny", "~/.tool", "--allow-read", "~/.aws"];
    assert_eq!(world.sandbox(&flags, "cd; touch .shared/a/new; ls .aws").run().ok(), "credentials");
    assert!(world.home.join(".shared/a/new").exists());
    world.sandbox(&flags, "cat ~/.tool/file").run().fails_with(NOT_FOUND);
    assert_eq!(world.inside("cat ~/.tool/file").ok(), CANARY);
}

#[test]
fn caches_outside_the_home_folder_are_in_the_layer_too() {
    let world = World::new(User::Unprivileged);
    on_host(
        &world,
        "put ../disk/cache/old host; put ../disk/cache/token $C; chmod 600 ../disk/cache/token; mkdir ../disk/cargo; ln -s ../disk/cargo .cargo",
    );
    let run = |script| world.sandbox(&[], script).env("XDG_CACHE_HOME", world.root.join("disk/cache")).run();
    run("touch $XDG_CACHE_HOME/new ~/.cargo/new").ok();
    assert_eq!(run("ls $XDG_CACHE_HOME | xargs; ls ~/.cargo/").ok(), "new old\nnew");
    assert_eq!(world.outside("cd ~/../disk; find . -name new").ok(), "");
}

#[test]
fn a_home_folder_that_contains_a_mount_has_the_layer_too() {
    let world = World::new(User::Unprivileged);
    on_host(
        &world,
        "put .cache/old host; put .bashrc \"A_TOKEN=$C\"; put other/.env A=$C; mkdir .cache/disk",
    );
    let script = r#"mount -t tmpfs -o uid=1 none ~/.cache/disk; setpriv --reuid=1 --regid=1 --clear-groups airlock daemon start"#;
    world.command_as(User::Root, "unshare").args(["-m", "sh", "-ec", script]).run().ok();
    world.inside("cd; mkdir .new; touch .new/a .cache/a .cache/disk/a .ssh_tool; echo '#' >>.bashrc").ok();
    assert_eq!(
        world.inside("cd; ls .new/a .cache/a .cache/disk/a | wc -l; cat .cache/old; tail -1 .bashrc").ok(),
        "3\nhost\n#"
    );
    assert_eq!(super::leaks(&world, &[]), "");
    world.inside("touch ~/other/new").fails_with(READ_ONLY);
}

/// The kernel writes a line to its log for each overlay that it rejects.
#[test]
fn a_launch_tries_no_overlay_on_a_folder_that_contains_a_mount() {
    let world = World::new(User::Root);
    let script = "mkdir -p ~/.cache/disk; mount -t tmpfs none ~/.cache/disk
                  strace -f -qq -o ~/../calls --seccomp-bpf -e signal=none -e trace=fsconfig \
                      sh -ec 'airlock run true; airlock daemon stop'";
    world.command("unshare").args(["-m", "sh", "-ec", script]).run().ok();
    let calls = world.read("../../calls");
    assert!(calls.contains("lowerdir") && !calls.contains("EINVAL"), "{calls}");
}

#[test]
fn a_state_directory_that_cannot_hold_a_layer_is_reported() {
    let world = World::new(User::Root);
    // overlayfs cannot be an upper layer.
    let script = "cd ..; mkdir .airlock ../a ../b ../c; chmod 700 ../b
                  mount -t overlay none -o lowerdir=../a,upperdir=../b,workdir=../c .airlock
                  cd project; airlock run -- touch ~/.first; airlock run -- ls -A ~; airlock daemon stop";
    let outcome = world.command("unshare").args(["-m", "sh", "-ec", script]).run();
    outcome.exits_with(0, "this file system cannot store a private layer");
    assert!(outcome.stdout.contains(".gitconfig") && !outcome.stdout.contains(".first"), "{outcome:?}");
}

#[test]
fn a_killed_daemon_loses_nothing_and_a_restart_drops_what_may_be_incomplete() {
    let world = World::new(User::Unprivileged);
    let mut shell = world.shell(&[]);
    assert_eq!(shell.eval("echo kept >~/.state"), "");
    let daemon = world.daemon_pid();
    kill(daemon, Signal::KILL);
    wait_until("the daemon has exited", || has_exited(daemon));
    shell.wait();
    assert_eq!(world.inside("cat ~/.state").ok(), "kept");

    let state = layer_folder(&world).join("home.json");
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    fs::write(&state, fs::read_to_string(&state).unwrap().replace(boot.trim(), "earlier")).unwrap();
    world.inside("cat ~/.state").fails_with(NOT_FOUND);

    fs::write(layer_folder(&world).join("layer.json"), r#"{"v": 2, "workspace": "/"}"#).unwrap();
    world.inside("true").exits_with(125, "from a newer Airlock");
}

#[test]
fn the_layer_is_bounded_and_clean_frees_it() {
    let world = World::new(User::Unprivileged);
    world.user_policy("resources: {layer: 2MB}");
    let fill = "mkdir -p ~/.cache/large ~/.cache/small; head -c 1500000 /dev/zero >~/.cache/large/$$$(date +%N); touch ~/.cache/small/a";
    assert_eq!(world.inside(fill).stderr, "");
    world.inside(fill).exits_with(0, "/.cache/large was removed");
    assert_eq!(world.inside("ls ~/.cache").ok(), "small");

    let mut shell = world.shell(&[]);
    world.outside("airlock clean --caches").exits_with(0, "a session is using the private layer");
    shell.finish().ok();
    assert!(world.outside("airlock clean").ok().contains("in 1 private layer"));
    assert!(world.outside("airlock clean --caches --dry-run").ok().contains("would free"));
    assert_eq!(world.inside("ls ~/.cache").ok(), "small");
    assert!(world.outside("airlock clean --caches").ok().ends_with("KiB in 1 private layer"));
    world.inside("ls ~/.cache").fails_with(NOT_FOUND);
}

#[test]
fn a_backend_without_overlays_keeps_caches_from_the_host_too() {
    let world = World::new(User::Unprivileged);
    on_host(&world, "put .cache/old host");
    for backend in ["bwrap", "landlock"] {
        let run = |script: &str| world.sandbox(&["--sandbox", backend, "--accept-gaps"], script).run();
        run(&format!("echo {backend} >~/.cache/file; mkdir -p ~/.npm/a")).ok();
        assert_eq!(run("cat ~/.cache/file; ls ~/.npm").ok(), format!("{backend}\na"));
        assert_eq!(world.outside("ls ~/.cache; test ! -e ~/.npm").ok(), "old");
    }
}

#[test]
fn tmp_is_bounded() {
    for world in World::each() {
        let fill = "head -c 3000000 /dev/zero >/tmp/a; head -c 3000000 /dev/zero >/dev/shm/a";
        world.inside(fill).ok();
        world.user_policy("resources: {tmp: 4MB}");
        world.inside(fill).fails_with("No space left on device");
    }
    let world = World::new(User::Unprivileged);
    world.user_policy("{sandbox: bwrap, resources: {tmp: 4MB}}");
    world.inside("head -c 3000000 /dev/zero >/tmp/a").ok();
    world.inside("head -c 5000000 /dev/zero >/tmp/a").fails_with("No space left on device");
}

#[test]
fn a_running_session_keeps_what_another_has_changed_and_a_new_one_sees_the_change() {
    let world = World::new(User::Unprivileged);
    world.inside("mkdir -p ~/.tool/cache; echo old | tee ~/.tool/file ~/.tool/cache/a").ok();
    let mut first = world.shell(&[]);
    world.inside("echo new >~/.tool/file; rm -r ~/.tool/cache").ok();
    let mut second = world.shell(&[]);
    world.inside("echo newest >~/.tool/file; mkdir ~/.tool/cache").ok();
    let read = "cat ~/.tool/file; find ~/.tool | wc -l";
    assert_eq!([first.eval(read), second.eval(read)], ["old 4", "new 2"]);
    assert_eq!(world.inside(read).ok(), "newest\n3");
    first.finish().ok();
    second.finish().ok();
    assert_eq!(world.inside(read).ok(), "newest\n3");
}

#[test]
fn no_part_of_a_cache_outlasts_the_hosts_replacement_or_removal_of_the_rest() {
    let world = World::new(User::Unprivileged);
    on_host(&world, "put .cache/package/code host; put .cache/tool/state.db host");
    world
        .inside("cd ~/.cache; touch package/complete tool/state.db tool/state.db-wal; mkdir own; touch own/a")
        .ok();
    on_host(&world, "rm -r .cache/package; put .cache/tool/state.db later");
    assert_eq!(world.inside("cd ~/.cache; find . -type f | sort | xargs").ok(), "./own/a ./tool/state.db");
}
