//! Keys, `.env` files and the state directory are hidden, and stay hidden when the host changes them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::plant;
use crate::harness::{CANARY, DENIED, HIDDEN, NOT_FOUND, READ_ONLY, RunExt, User, World, wait_until};

const KEYS: [&str; 8] = [
    "~/.ssh/id_ed25519",
    "~/.aws/credentials",
    "~/.netrc",
    "~/.config/gh/hosts.yml",
    "~/.kube/config",
    "~/.cargo/credentials.toml",
    "~/.codex/auth.json",
    "~/Documents/tax",
];

#[test]
fn keys_are_hidden_unless_a_rule_shows_them() {
    for world in World::each() {
        for key in KEYS {
            plant(&world, key);
            world.inside(&format!("cat {key}")).fails_with(NOT_FOUND);
            assert_eq!(world.sandbox(&["--allow-read", key], &format!("cat {key}")).run().ok(), CANARY);
        }
        world.outside("echo host >~/.ssh/known_hosts; echo mine >~/notes").ok();
        assert_eq!(world.inside("cat ~/.ssh/known_hosts ~/notes; ls ~/.ssh").ok(), "host\nmine\nknown_hosts");
    }
}

fn keys_stay_hidden_while_the_host_changes_them(world: &World) {
    let mut shell = world.shell(&[]);
    for change in ["true", "mv ~/.ssh ~/.old-ssh; rm -r ~/.old-ssh ~/.aws ~/.config"] {
        world.outside(change).ok();
        for key in KEYS {
            plant(world, key);
        }
        let output = shell.eval(&format!("cat {}", KEYS.join(" ")));
        assert!(!output.contains(CANARY) && output.contains("No such file"), "{output}");
    }
    world.outside("git config --global user.name Other").ok();
    assert_eq!(shell.eval("git config user.email"), "t@example.test");
}

#[test]
fn keys_stay_hidden_when_the_host_replaces_or_creates_them() {
    for world in World::each() {
        keys_stay_hidden_while_the_host_changes_them(&world);
    }
}

#[test]
fn keys_stay_hidden_in_a_home_folder_that_contains_a_mount() {
    let world = World::new(User::Root);
    let script =
        "mkdir ~/disk ~/.config; mount -t tmpfs none ~/disk; echo data >~/disk/file; airlock daemon start";
    world.command("unshare").args(["-m", "sh", "-ec", script]).run().ok();
    assert_eq!(world.inside("cat ~/disk/file; stat -fc %T ~ ~/.config").ok(), "data\noverlayfs\noverlayfs");
    world.inside("touch ~/disk/new").fails_with(READ_ONLY);
    keys_stay_hidden_while_the_host_changes_them(&world);
}

#[test]
fn a_second_mount_of_the_home_folder_shows_no_keys() {
    let world = World::new(User::Root);
    let script = "mkdir ~/../twin; mount --bind ~ ~/../twin; cat ~/../twin/.netrc; airlock daemon start";
    assert_eq!(world.command("unshare").args(["-m", "sh", "-ec", script]).run().ok(), CANARY);
    world.inside("cat ~/../twin/.gitconfig").ok();
    world.inside("cat ~/../twin/.netrc").fails_with(NOT_FOUND);
}

#[test]
fn a_denied_path_outside_home_stays_hidden_when_its_folder_is_replaced() {
    for world in World::each() {
        let key = "../../srv/app/key";
        let open = "../../srv/app/open";
        plant(&world, key);
        world.write(open, "open");
        let mut shell = world.shell(&["--deny", key]);
        assert_eq!(shell.eval(&format!("cat {open}")), "open");
        world.outside("mv ../../srv ../../srv.old").ok();
        plant(&world, key);
        // Root has an overlay on the folder above, which keeps showing the old one.
        let cause = if world.user == User::Root { NOT_FOUND } else { DENIED };
        let errors = shell.eval(&format!("cat {key} ../../srv.old/app/key"));
        assert!(errors.contains(&format!("{key}: {cause}")) && errors.ends_with(NOT_FOUND), "{errors}");
        assert_eq!(world.inside(&format!("cat {key}")).ok(), CANARY);
    }
}

#[test]
fn no_rule_shows_the_state_directory() {
    for world in World::each() {
        world.inside("true").ok();
        world.outside("cat ~/.airlock/audit.log").ok();
        for flag in ["--allow-read", "--allow-write"] {
            for path in ["~", "~/.airlock", "~/.airlock/audit.log", "/"] {
                world.sandbox(&[flag, path], "cat ~/.airlock/audit.log").run().fails_with(NOT_FOUND);
                // In a writable home folder, an empty mount covers the state directory. Otherwise it is left out.
                let cause =
                    if flag == "--allow-write" && ["~", "/"].contains(&path) { DENIED } else { NOT_FOUND };
                world.sandbox(&[flag, path], "mv ~/.airlock ~/moved").run().fails_with(cause);
            }
        }
    }
}

#[test]
fn a_workspace_in_a_hidden_folder_is_usable_and_its_siblings_are_not() {
    for world in World::each() {
        plant(&world, "~/Documents/other/file");
        let run = |script| {
            world.outside(&format!(
                "mkdir -p ~/Documents/app; cd ~/Documents/app; airlock run sh -ec '{script}'"
            ))
        };
        assert_eq!(run("touch new; ls ..").ok(), "app");
        run("cat ../other/file").fails_with(NOT_FOUND);
    }
}

#[test]
fn unusual_home_paths_work_and_their_keys_are_hidden() {
    for user in User::BOTH {
        for parent in ["/tmp", "/var/tmp"] {
            let mut world = World::at(user, parent, OsStr::from_bytes(b"a b,c:d'\"\n\\\xff"));
            for _ in ["as it is", "behind a symlink"] {
                assert_eq!(world.inside("touch new; git config user.name").ok(), "T");
                world.inside(r#"cat "$HOME/.netrc""#).fails_with(NOT_FOUND);
                world.inside(r#"touch "$HOME/new""#).fails_with(READ_ONLY);
                world.outside("ln -sfn \"$(realpath \"$HOME\")\" ../../link").ok();
                world.home = world.root.join("link");
            }
        }
    }
}

#[test]
fn dotenv_files_are_hidden_unless_git_tracks_their_content() {
    for world in World::each() {
        world
            .outside("git init -q; echo A=1 >.env.ci; echo B=1 >.env.test; git add .; git commit -qm m")
            .ok();
        for file in [".env", ".env.test", "a/b/c/.env.local"] {
            plant(&world, file);
            world.inside(&format!("cat {file}")).shows_copy();
            assert_eq!(world.sandbox(&["--allow-read", file], &format!("cat {file}")).run().ok(), CANARY);
        }
        assert_eq!(world.inside("cat .env.ci").ok(), "A=1");
        // A session must not be able to expose the files to the next session.
        world.inside("git add -f .env").fails_with(READ_ONLY);
        for script in ["mv a/b a/node_modules", "mv a z", "rm .env"] {
            world.inside(script).fails_with(DENIED);
        }
        // A folder that the launch cannot search is hidden as a whole. Root can search any folder.
        for mode in ["000", "300", "400"] {
            world.inside(&format!("chmod {mode} a/b")).ok();
            let outcome = world.inside("chmod 755 a/b || :; cat a/b/c/.env.local");
            if world.user == User::Root {
                outcome.shows_copy()
            } else {
                outcome.fails_with(NOT_FOUND)
            }
            world.outside("chmod 755 a/b").ok();
        }
    }
}

#[test]
fn what_the_host_replaces_or_creates_in_the_workspace_is_hidden_again() {
    for world in World::each() {
        world.outside("git init -q").ok();
        plant(&world, ".env");
        let mut shell = world.shell(&["--deny", "deep/er/key"]);
        for file in [".env", ".env.local", "deep/er/key"] {
            plant(&world, file);
            wait_until("the file is hidden again", || {
                world
                    .events("path.protect")
                    .iter()
                    .any(|event| event["path"].as_str().unwrap().ends_with(file))
            });
            let expected = if file.starts_with(".env") { HIDDEN } else { DENIED };
            assert!(shell.eval(&format!("cat {file}")).contains(expected), "{file}");
        }
        assert!(shell.eval("mv deep moved").contains(DENIED));
        assert_eq!(shell.eval("touch deep/er/other"), "");
        let ended = shell.finish();
        ended.exits_with(0, "/.env was replaced during the session");
        ended.exits_with(0, ".env.local appeared during the session");
    }
}
