//! Secrets that appear in the workspace while a session runs are hidden, unless the session has written them.

use std::fs;
use std::io::Write;

use super::{KEY, on_host, wait_for};
use crate::harness::{Background, CANARY, READ_ONLY, World, wait_until};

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
        on_host(
            &world,
            "cd project; git init -q; put edited/.npmrc fund=false; put unmoved/.npmrc fund=false",
        );
        let mut shell = world.shell(&[]);
        let own = "echo audit=false >>edited/.npmrc; mkdir new renamed linked; : >empty.key; echo own >kept.tfstate
                   for f in new/.npmrc rc linked/.npmrc; do echo _authToken=own >$f; done; mv rc renamed/.npmrc
                   cp -al linked .git/copy; mv -n unmoved/.npmrc new/.npmrc 2>/dev/null; mv new moved";
        assert_eq!(shell.eval(own), "");
        wait_for_guard(&world, &mut shell, "first");
        assert_eq!(shell.eval("cat moved/.npmrc renamed/.npmrc"), "_authToken=own _authToken=own");
        // A change that closely follows the session's counts as the session's, so the host repeats its own.
        let change =
            format!("cd project; for f in */.npmrc; do echo _auth=$C >>$f; done; put empty.key {KEY}");
        wait_until("the host's secrets are hidden", || {
            on_host(&world, &change);
            shell.eval(&format!("grep -l {CANARY} */.npmrc empty.key")).is_empty()
        });
        assert_eq!(
            shell.eval("head -3 edited/.npmrc; cat kept.tfstate"),
            "fund=false audit=false _auth= own"
        );
    }
}

#[test]
fn a_file_that_the_session_goes_on_changing_stays_visible() {
    for world in World::each() {
        world.write("../change.py", include_str!("../fixtures/change_own_secrets.py"));
        let mut shell = world.shell(&[]);
        let change = format!("/usr/bin/python3 {}/change.py", world.home.display());
        assert_eq!(shell.eval(&change), "");
        wait_for_guard(&world, &mut shell, "last");
        assert_eq!(shell.eval("cat moved/*.tfstate | uniq -c"), "8 own");
        let outcome = shell.finish();
        assert!(!outcome.stderr.contains("tfstate"), "{outcome:#?}");
    }
}

#[test]
fn a_secret_is_hidden_while_the_host_still_has_it_open() {
    for world in World::each() {
        let before = "cd project; git init -q; put template _authToken=example; git add template
                      put old/.npmrc fund=false; put replaced/.npmrc _authToken=$C; mkdir filled";
        on_host(&world, before);
        let mut shell = world.shell(&[]);
        on_host(&world, "cd project; rm replaced/.npmrc; cp template filled/.npmrc");
        let names = ["terraform.tfstate", ".env", ".npmrc", "old/.npmrc", "replaced/.npmrc", "filled/.npmrc"];
        let open =
            |name| fs::File::options().append(true).create(true).open(world.home.join("project").join(name));
        let mut files = names.map(|name| open(name).unwrap());
        wait_for_guard(&world, &mut shell, "first");
        assert_eq!(shell.eval("cat */.npmrc"), "_authToken=example fund=false");
        files.iter_mut().for_each(|file| writeln!(file, "_authToken={CANARY}").unwrap());
        wait_for(&mut shell, &format!("grep -rl {CANARY} .; cat .npmrc"), "_authToken=");
        assert_eq!(world.outside(&format!("grep -rl {CANARY} . | wc -l")).ok(), "6");
    }
}

/// Waits until Airlock has examined the earlier changes to the workspace.
fn wait_for_guard(world: &World, shell: &mut Background, name: &str) {
    on_host(world, &format!("put project/.env.{name} A=value"));
    wait_for(shell, &format!("tail -1 .env.{name}"), "A=");
}
