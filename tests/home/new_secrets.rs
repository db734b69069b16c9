//! Secrets that appear in the workspace while a session runs are hidden, unless the session has written them.

use std::fs;
use std::io::Write;

use super::{KEY, on_host, wait_for};
use crate::harness::{Background, CANARY, READ_ONLY, World};

#[test]
fn a_key_that_the_host_adds_to_the_workspace_is_hidden_and_the_sessions_own_is_not() {
    for world in World::each() {
        world.outside("git init -q").ok();
        let mut shell = world.shell(&[]);
        let own = "mkdir new; openssl genpkey -algorithm ed25519 -out new/a.key; mv new certs
                   cp certs/a.key b; mv b b.key; echo {} >terraform.tfstate";
        assert_eq!(shell.eval(own), "");
        on_host(
            &world,
            &format!("cd project; put a/b/c/d/key.pem {KEY}; put .npmrc _authToken=$C; put .env A=$C"),
        );
        wait_for(&mut shell, &format!("grep -rl {CANARY} ."), "");
        assert_eq!(
            shell.eval("cat .npmrc terraform.tfstate; cat b.key certs/a.key | grep -c BEGIN"),
            "_authToken= {} 2"
        );
        for file in [".env", ".npmrc", "a/b/c/d/key.pem"] {
            assert!(shell.eval(&format!("git add {file}")).contains(READ_ONLY));
        }
        assert_eq!(shell.eval("git add b.key"), "");
        shell.finish().exits_with(0, "git must not store the copy of a hidden file");
    }
}

#[test]
fn a_secret_that_the_host_writes_into_a_file_of_the_session_is_hidden() {
    for world in World::each() {
        on_host(&world, "put project/edited/.npmrc fund=false");
        let mut shell = world.shell(&[]);
        let own = "echo audit=false >>edited/.npmrc; mkdir new renamed; echo _authToken=own >new/.npmrc
                   echo _authToken=own >rc; mv rc renamed/.npmrc; : >empty.key; echo own >kept.tfstate";
        assert_eq!(shell.eval(own), "");
        wait_for_guard(&world, &mut shell, "first");
        assert_eq!(shell.eval("cat new/.npmrc renamed/.npmrc"), "_authToken=own _authToken=own");
        let change = "cd project; for f in */.npmrc; do echo _auth=$C >>$f; done";
        on_host(&world, &format!("{change}; put empty.key {KEY}; touch kept.tfstate"));
        wait_for(&mut shell, &format!("grep -rl {CANARY} ."), "");
        wait_for_guard(&world, &mut shell, "second");
        assert_eq!(shell.eval("cat edited/.npmrc kept.tfstate"), "fund=false audit=false _auth= own");
    }
}

#[test]
fn a_key_stays_visible_however_the_session_goes_on_writing_it() {
    for world in World::each() {
        let mut shell = world.shell(&[]);
        let open = "mkfifo /tmp/turn; { echo a; cat /tmp/turn; } >>open.tfstate 2>&1 &
                    exec 7>/tmp/turn; sleep 600 >&7 2>&1 & echo $! >/tmp/pid; echo b >>open.tfstate; echo a >old.tfstate";
        assert_eq!(shell.eval(open), "");
        wait_for_guard(&world, &mut shell, "first");
        let rewrite = "echo c >/tmp/turn; kill $(cat /tmp/pid); touch -d 2001-01-01 old.tfstate; mkdir a
                       for n in $(seq 300); do echo $n >a/b.tfstate; echo end >>a/b.tfstate; touch a/b.tfstate; done";
        assert_eq!(shell.eval(&format!("{rewrite}; mv a b; mv old.tfstate b")), "");
        wait_for_guard(&world, &mut shell, "second");
        wait_for(&mut shell, "cat open.tfstate b/old.tfstate b/b.tfstate", "a b c a 300 end");
    }
}

#[test]
fn a_new_secret_is_hidden_while_the_host_still_has_it_open() {
    for world in World::each() {
        let mut shell = world.shell(&[]);
        let mut files = ["terraform.tfstate", ".npmrc", ".env"].map(|name| {
            on_host(&world, &format!("touch project/{name}"));
            fs::File::options().append(true).open(world.home.join("project").join(name)).unwrap()
        });
        on_host(&world, "cd project; touch terraform.tfstate .npmrc .env");
        wait_for_guard(&world, &mut shell, "first");
        files.iter_mut().for_each(|file| writeln!(file, "_authToken={CANARY}").unwrap());
        wait_for(&mut shell, &format!("grep -rl {CANARY} .; cat .npmrc"), "_authToken=");
    }
}

/// Waits until Airlock has examined the earlier changes to the workspace.
fn wait_for_guard(world: &World, shell: &mut Background, name: &str) {
    on_host(world, &format!("put project/.env.{name} A=value"));
    wait_for(shell, &format!("tail -1 .env.{name}"), "A=");
}
