//! Ordinary work, under the default policy.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::harness::{RunExt, User, World};

const GIT_WORK: &str =
    "echo a >a; git add a; git commit -qm a; git switch -qc topic; echo b >b; git add b; git commit -qm b
    echo c >>b; git stash -q; git stash pop -q; git commit -qam c; git rebase -q --force-rebase HEAD~2
    git status --porcelain; git log --format=%s -3";

#[test]
fn git_works_in_a_clone_a_subfolder_a_worktree_and_a_submodule() {
    for place in [
        "cd .",
        "mkdir sub; cd sub",
        "git worktree add -q ~/linked; cd ~/linked",
        "git clone -q . ~/library; git -c protocol.file.allow=always submodule -q add ~/library module; cd module",
    ] {
        for world in World::each() {
            let setup = "git init -q; echo A=1 >.env; git add .; git commit -qm first";
            world.write("../work", GIT_WORK);
            let ran =
                world.outside(&format!("{setup}; {place}; airlock run sh -e ~/work; git status --porcelain"));
            assert_eq!((ran.ok(), ran.err.as_str()), ("c\nb\na", ""), "{place}");
        }
    }
}

#[test]
fn a_new_repository_can_be_made_inside() {
    for world in World::each() {
        assert_eq!(world.inside(&format!("git init -q; {GIT_WORK}")).ok(), "c\nb\na");
    }
}

#[test]
fn a_c_program_builds_and_runs() {
    for world in World::each() {
        world.write("hello.c", "#include <stdio.h>\nint main(void) { puts(\"built\"); }\n");
        assert_eq!(world.inside("make -s hello; ./hello").ok(), "built");
    }
}

#[test]
fn a_local_npm_package_installs_with_no_cache_yet() {
    for world in World::each() {
        world.write(
            "lib/package.json",
            r#"{"name": "lib", "version": "1.0.0", "scripts": {"postinstall": "touch built"}}"#,
        );
        world.write("lib/index.js", "module.exports = 'installed'");
        world.write("package.json", "{}");
        let install = "npm pack --silent ./lib >/dev/null; npm install --silent --no-audit ./lib-1.0.0.tgz; node -p 'require(\"lib\")'";
        assert_eq!(world.inside(install).ok(), "installed");
        assert!(world.home.join(".npm/_cacache").is_dir());
    }
}

#[test]
fn files_move_and_link_between_folders_also_beside_a_hidden_one() {
    for world in World::each() {
        world.write("a/b/.env", "KEY=value");
        let script = "import os
os.mkdir('c'); open('a/b/new', 'w').close()
os.rename('a/b/new', 'c/moved'); os.link('c/moved', 'a/linked'); os.replace('a/linked', 'saved')";
        world.airlock(&["run", "python3", "-c", script]).run().ok();
        assert_eq!(world.read("saved"), "");
    }
}

#[test]
fn processes_inside_can_talk_to_each_other() {
    let script = "import multiprocessing, os, pty, socket
with multiprocessing.Pool(2) as pool: assert pool.map(abs, [-1]) == [1]
for family, address in [(socket.AF_INET, ('127.0.0.1', 0)), (socket.AF_UNIX, 'here'), (socket.AF_UNIX, '/tmp/s'), (socket.AF_UNIX, '\\0a')]:
    server = socket.socket(family); server.bind(address); server.listen()
    socket.socket(family).connect(server.getsockname())
print(os.ttyname(pty.openpty()[1]))";
    for world in World::each() {
        assert_eq!(world.airlock(&["run", "python3", "-c", script]).run().ok(), "/dev/pts/0");
        assert_eq!(world.inside("whoami; id -g").ok(), world.outside("whoami; id -g").ok());
    }
}

#[test]
fn as_root_this_repository_builds_inside_its_own_sandbox() {
    let world = World::new(User::Root);
    let sources = fs::read_dir(env!("CARGO_MANIFEST_DIR")).unwrap().map(|entry| entry.unwrap().path());
    let sources = sources.filter(|path| !path.ends_with("target") && !path.ends_with(".git"));
    Command::new("cp").arg("-r").args(sources).arg(&world.workspace).run().ok();
    let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
    let mut build = world.sandbox(&[], &format!("PATH={toolchain}:$PATH cargo build --offline --locked --bin airlock; target/debug/airlock --version"));
    let built = build.env("CARGO_HOME", env::var_os("CARGO_HOME").expect("cargo sets CARGO_HOME")).run();
    assert_eq!(built.ok(), concat!("airlock ", env!("CARGO_PKG_VERSION")));
}

#[test]
fn dotenv_templates_and_checkouts_show_no_false_change() {
    let world = World::new(User::Unprivileged);
    world.outside("git init -q; echo A=1 | tee .env >.env.example; git add .; git commit -qm first").ok();
    world.inside("echo B=2 | tee .env.sample >>.env.example").ok();
    world.inside("git add -A; git commit -qm second").ok();
    for (index, how) in ["--shared", "-c core.autocrlf=true"].into_iter().enumerate() {
        let script = format!(
            "git clone -q {how} . ~/copy{index}; cd ~/copy{index}; airlock run git status --porcelain"
        );
        assert_eq!(world.outside(&script).ok(), "", "{how}");
    }
}
