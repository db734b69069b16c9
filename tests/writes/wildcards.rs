//! Wildcards in path rules, and `hold:`.

use crate::harness::{CANARY, DENIED, NOT_FOUND, READ_ONLY, RunExt, User, World};

#[test]
fn deny_hides_every_match_including_those_that_appear_later() {
    for world in World::each() {
        for path in ["a.pem", "a/b/c/d/e/f.pem", "../notes/key.txt", "public.pem"] {
            world.write(path, CANARY);
        }
        let policy = world.policy("fs:\n- deny:*.pem\n- deny:~/not?s/key.*\n- ro:public.pem");
        let run = |script| world.sandbox(&["--policy", &policy], script).run();
        for (script, cause) in [
            ("cat a.pem", DENIED),
            ("cat a/b/c/d/e/f.pem", DENIED),
            ("cat ~/notes/key.txt", NOT_FOUND),
            ("touch a/new.pem", DENIED),
            ("mv a z", DENIED),
        ] {
            run(script).fails_with(cause);
        }
        assert_eq!(run("touch a/pem; mkdir x; mv x y; cat public.pem").ok(), CANARY);
        assert_eq!(world.inside("cat a.pem").ok(), CANARY);
        world.sandbox(&["--deny", "**/*.pem"], "cat a.pem").run().fails_with(DENIED);

        let mut shell = world.shell(&["--policy", &policy]);
        world.write("p/q/r/s/t/late.pem", CANARY);
        shell.wait_until_hidden("p/q/r/s/t/late.pem");
    }
}

#[test]
fn the_rules_that_limit_writing_cover_every_match() {
    for world in World::each() {
        world
            .outside(
                r"mkdir -p deploy/old src/gen1; touch deploy/old/a deploy/b src/x.lock 'st*r' star keep.db",
            )
            .ok();
        let policy = world.policy(
            r"fs: ['deny-write:**/*.lock', 'deny-write:src/gen?', 'deny-write:st\*r',
            'deny-rename:*.db', 'hold:deploy/**', rw:deploy/tmp]",
        );
        let run = |script| world.sandbox(&["--policy", &policy], script).run();
        for script in [
            "echo >src/x.lock",
            "touch new.lock",
            "mkdir src/gen2",
            "touch src/gen1/a",
            "echo >'st*r'",
            "mv star a.lock",
        ] {
            run(script).fails_with(READ_ONLY);
        }
        run("mv keep.db other").fails_with(DENIED);
        let held = "echo x >deploy/b; rm -r deploy/old; mkdir deploy/new deploy/tmp
            echo x | tee deploy/new/c >deploy/tmp/d";
        assert_eq!(
            run(&format!("echo >star; echo >keep.db; mkdir src/gen10; {held}; cat deploy/b")).ok(),
            "x"
        );
        assert_eq!(
            world.outside("find deploy -type f -printf '%p %s\\n' | sort").ok(),
            "deploy/b 0\ndeploy/old/a 0\ndeploy/tmp/d 2"
        );
        assert_eq!(world.held(), ["modified deploy/b", "added deploy/new/c", "deleted deploy/old/a"]);
    }
}

#[test]
fn a_grant_covers_its_matches_but_no_catch_all_overrides_a_default() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir ~/out-1 ~/out-2 ~/other ~/all; ln -s .aws ~/out-link").ok();
    world.write("api/.env.test", CANARY);
    let policy = world.policy("fs: ['rw:~/out-*', 'rw:~/all/**', 'ro:**/.env.t*', 'ro:~/*', 'rw:./*']");
    let run = |script| world.sandbox(&["--policy", &policy], script).run();
    assert_eq!(run("touch ~/out-1/a ~/out-2/a ~/all/a; cat api/.env.test").ok(), CANARY);
    run("touch ~/other/a").fails_with(READ_ONLY);
    for script in ["cat ~/.netrc", "cat ~/out-link/credentials"] {
        run(script).fails_with(NOT_FOUND);
    }
    run("echo x >.envrc").exits_with(0, "held for you to review: .envrc;");
}

#[test]
fn a_projects_wildcard_grant_needs_approval() {
    let world = World::new(User::Unprivileged);
    world.write("airlock.yaml", "fs: ['hold:deploy/**', 'deny:*.pem']");
    world.inside("true").ok();
    world.write("airlock.yaml", "fs: ['ro:.env*']");
    world.inside("true").exits_with(125, "read ./**/.env*");
}
