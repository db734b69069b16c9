//! What a sandbox can read and write, under the default policy and with rules.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::harness::{CANARY, RunExt, User, World, wait_until};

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

fn plant(world: &World, path: &str) {
    world
        .outside(&format!("mkdir -p \"$(dirname {path})\"; echo {CANARY} >~/staged; mv ~/staged {path}"))
        .ok();
}

#[test]
fn keys_are_hidden_unless_a_rule_shows_them() {
    for world in World::each() {
        for key in KEYS {
            plant(&world, key);
            world.inside(&format!("cat {key}")).refused();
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
        KEYS.iter().for_each(|key| plant(world, key));
        let seen = shell.ask(&format!("cat {}", KEYS.join(" ")));
        assert!(!seen.contains(CANARY) && seen.contains("No such file"), "{seen}");
    }
    world.outside("git config --global user.name Other").ok();
    assert_eq!(shell.ask("git config user.email"), "t@example.test");
}

#[test]
fn keys_stay_hidden_when_the_host_replaces_or_creates_them() {
    for world in World::each() {
        keys_stay_hidden_while_the_host_changes_them(&world);
    }
}

#[test]
fn a_home_folder_that_holds_a_mount_is_as_tight() {
    let world = World::new(User::Root);
    let script =
        "mkdir ~/disk ~/.config; mount -t tmpfs none ~/disk; echo data >~/disk/file; airlock daemon start";
    world.command("unshare").args(["-m", "sh", "-ec", script]).run().ok();
    assert_eq!(world.inside("cat ~/disk/file; stat -fc %T ~ ~/.config").ok(), "data\ntmpfs\noverlayfs");
    world.inside("touch ~/disk/new").refused();
    keys_stay_hidden_while_the_host_changes_them(&world);
}

#[test]
fn a_second_mount_of_the_home_folder_shows_no_keys() {
    let world = World::new(User::Root);
    let script = "mkdir ~/../twin; mount --bind ~ ~/../twin; cat ~/../twin/.netrc; airlock daemon start";
    assert_eq!(world.command("unshare").args(["-m", "sh", "-ec", script]).run().ok(), CANARY);
    world.inside("cat ~/../twin/.gitconfig").ok();
    world.inside("cat ~/../twin/.netrc").refused();
}

#[test]
fn a_denied_path_outside_the_home_folder_survives_its_folder_being_replaced() {
    for world in World::each() {
        let (key, open) = ("../../srv/app/key", "../../srv/app/open");
        plant(&world, key);
        world.write(open, "open");
        let mut shell = world.shell(&["--deny", key]);
        assert_eq!(shell.ask(&format!("cat {open}")), "open");
        world.outside("mv ../../srv ../../srv.old").ok();
        plant(&world, key);
        assert!(!shell.ask(&format!("cat {key} ../../srv.old/app/key")).contains(CANARY));
        assert_eq!(world.inside(&format!("cat {key}")).ok(), CANARY);
    }
}

#[test]
fn only_the_workspace_caches_and_private_folders_are_writable() {
    for world in World::each() {
        let private = format!("/tmp/{}", world.root.file_name().unwrap().display());
        world.inside(&format!("touch file ~/.cache/file ~/.npm/file {private} /dev/shm/file")).ok();
        assert!(world.workspace.join("file").exists() && world.home.join(".cache/file").exists());
        world.inside(&format!("cat {private}")).refused();
        world.outside("mkdir -p ~/.cache/pre-commit ~/.cache/bin").ok();
        for folder in ["~", "../..", "~/.cache/pre-commit", "~/.cache/bin"] {
            let run = |flag| {
                world.outside(&format!("PATH=$PATH:~/.cache/bin airlock run {flag} -- touch {folder}/new"))
            };
            run(String::new()).refused();
            run(format!("--allow-write {folder}")).ok();
        }
    }
}

#[test]
fn no_rule_shows_the_state_directory() {
    for world in World::each() {
        world.inside("true").ok();
        world.outside("cat ~/.airlock/audit.log").ok();
        for flag in ["--allow-read", "--allow-write"] {
            for path in ["~", "~/.airlock", "~/.airlock/audit.log", "/"] {
                world
                    .sandbox(&[flag, path], "cat ~/.airlock/audit.log || mv ~/.airlock ~/moved")
                    .run()
                    .refused();
            }
        }
    }
}

#[test]
fn the_home_folder_is_a_workspace_only_when_named() {
    let world = World::new(User::Unprivileged);
    world.outside("cd; airlock run true").exits(125, "--allow-write");
    world.outside("cd /; airlock run true").exits(125, "--allow-write");
    world.outside("cd; airlock run --allow-write . touch new").ok();
    world.outside("cd; airlock run --allow-write . cat .netrc").refused();
    world.outside("cd ~/.ssh; airlock run true").exits(125, "is hidden from the sandbox");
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
        run("cat ../other/file").refused();
    }
}

#[test]
fn odd_homes_work_and_hide_their_keys() {
    for user in User::BOTH {
        for parent in ["/tmp", "/var/tmp"] {
            let mut world = World::at(user, parent, OsStr::from_bytes(b"a b,c:d'\"\n\\\xff"));
            for _ in ["as it is", "behind a symlink"] {
                assert_eq!(world.inside("touch new; git config user.name").ok(), "T");
                world.inside("cat \"$HOME/.netrc\" || touch \"$HOME/new\"").refused();
                world.outside("ln -sfn \"$(realpath \"$HOME\")\" ../../link").ok();
                world.home = world.root.join("link");
            }
        }
    }
}

#[test]
fn rules_follow_symlinks_and_tolerate_what_is_absent() {
    for world in World::each() {
        world.outside("mkdir ~/dotfiles; cd; mv .netrc .gitconfig dotfiles; ln -s dotfiles/.netrc dotfiles/.gitconfig .; ln -s gone .pypirc").ok();
        let flags = ["--deny", "/absent/file", "--allow-read", "~/absent", "--allow-write", "absent"];
        assert_eq!(world.sandbox(&flags, "git config user.name; touch absent").run().ok(), "T");
        world.sandbox(&flags, "cat ~/.netrc || cat ~/dotfiles/.netrc").run().refused();
    }
}

#[test]
fn a_link_planted_by_one_session_grants_the_next_nothing() {
    let world = World::new(User::Unprivileged);
    world.sandbox(&["--allow-write", "out"], "ln -s ~/.ssh out; echo 'gitdir: ../.aws' >.git").run().ok();
    world
        .sandbox(&["--allow-write", "out"], "cat out/id_ed25519")
        .run()
        .exits(125, "a symlink that a sandbox can replace");
    world.inside("cat ~/.aws/credentials").refused();
}

#[test]
fn dotenv_files_are_hidden_unless_git_holds_their_bytes() {
    for world in World::each() {
        world
            .outside("git init -q; echo A=1 >.env.ci; echo B=1 >.env.test; git add .; git commit -qm m")
            .ok();
        for file in [".env", ".env.test", "a/b/c/.env.local"] {
            plant(&world, file);
            world.inside(&format!("cat {file}")).refused();
            assert_eq!(world.sandbox(&["--allow-read", file], &format!("cat {file}")).run().ok(), CANARY);
        }
        assert_eq!(world.inside("cat .env.ci").ok(), "A=1");
        // Nothing that one session does may show them to the next.
        for trick in ["git add -f .env", "mv a/b a/node_modules", "mv a z", "rm .env"] {
            world.inside(trick).refused();
        }
        for mode in ["000", "300", "400"] {
            world.inside(&format!("chmod {mode} a/b")).ok();
            world.inside("chmod 755 a/b || :; cat a/b/c/.env.local").refused();
            world.outside("chmod 755 a/b").ok();
        }
    }
}

#[test]
fn what_the_host_replaces_or_creates_in_the_workspace_is_protected_again() {
    for world in World::each() {
        world.outside("git init -q").ok();
        plant(&world, ".env");
        let mut shell = world.shell(&["--deny", "deep/er/key"]);
        for (index, file) in [".env", ".env.local", "deep/er/key"].into_iter().enumerate() {
            plant(&world, file);
            wait_until("it is hidden again", || {
                world
                    .events("path.protect")
                    .iter()
                    .any(|event| event["path"].as_str().unwrap().ends_with(file))
            });
            assert!(shell.ask(&format!("cat {file}")).contains("Permission denied"), "{index}");
        }
        assert!(shell.ask("mv deep moved").contains("busy"));
        world.outside("git config core.abbrev 9").ok();
        wait_until("git's config is read-only again", || {
            shell.ask("test -w .git/config || echo protected") == "protected"
        });
        assert_eq!(shell.ask("git config core.abbrev; touch deep/er/other"), "9");
        let ended = shell.finish();
        ended.exits(0, ".git/config was replaced during the session");
        ended.exits(0, ".env.local appeared during the session");
    }
}

#[test]
fn git_hooks_and_config_cannot_be_planted() {
    for world in World::each() {
        world.outside("git init -q").ok();
        for attempt in [
            "touch .git/hooks/pre-commit",
            "echo >>.git/config",
            "git config core.fsmonitor x",
            "mv .git/hooks .git/old",
            "mv .git old",
        ] {
            world.inside(attempt).refused();
        }
        world
            .outside(
                "mkdir hooks; touch team; git config core.hooksPath hooks; git config include.path ../team",
            )
            .ok();
        world.inside("touch hooks/pre-commit || echo >>team").refused();
        world.inside("mkdir other; touch other/before").ok();
        world.write("../.config/git/config", "[core]\nhooksPath = other\n");
        world.inside("touch other/pre-commit").refused();
        world.sandbox(&["--allow-write", ".git/hooks"], "touch .git/hooks/pre-commit").run().ok();
    }
}

#[test]
fn each_kind_of_rule_does_what_it_says() {
    for world in World::each() {
        world
            .outside(
                "mkdir -p kept/sub fixed hidden ~/extra; echo x | tee kept/sub/file fixed/file hidden/file",
            )
            .ok();
        let policy = world.policy("fs: [deny-rename:kept/sub, deny-write:fixed, deny:hidden, 'rw:~/extra']");
        let run = |script| world.sandbox(&["--policy", &policy], script).run();
        run("touch kept/sub/new ~/extra/new; mv kept/sub/new .; cat fixed/file").ok();
        for attempt in [
            "touch fixed/new",
            "cat hidden/file",
            "touch hidden/new",
            "mv kept/sub kept/other",
            "mv kept other",
        ] {
            run(attempt).refused();
        }
        world
            .inside("touch fixed/new hidden/new; cat hidden/file; mv kept/sub kept/other; mv kept other")
            .ok();
    }
}

#[test]
fn denying_the_root_turns_the_rules_into_an_allow_list() {
    for world in World::each() {
        let policy = world.policy("fs: [deny:/, ro:/usr, ro:/bin, ro:/lib, ro:/lib64]");
        world.sandbox(&["--policy", &policy], "touch new").run().ok();
        world
            .sandbox(&["--policy", &policy], "cat /etc/passwd || cat ~/.gitconfig || touch /new")
            .run()
            .refused();
    }
}
