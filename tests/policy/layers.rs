//! How policy files are found, and how layers and bases are merged.

use crate::harness::{CANARY, DENIED, NOT_FOUND, READ_ONLY, RunExt, User, World};

fn hosts(world: &World) -> Vec<String> {
    let explained = world.json(&["explain"]);
    explained["domains"]
        .as_array()
        .unwrap()
        .iter()
        .map(|domain| domain["host"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn the_nearest_policy_below_the_home_folder_sets_the_workspace() {
    for world in World::each() {
        world
            .outside(&format!("mkdir -p a/b; echo {CANARY} >hidden; echo 'not: a policy' >~/airlock.yaml"))
            .ok();
        let run = |script: &str| world.outside(&format!("cd a/b; airlock run sh -ec '{script}'"));
        run("touch ../../new").fails_with(READ_ONLY);
        run("cat ../../hidden").ok();
        for name in ["airlock.yaml", "egg.yaml"] {
            world.write(name, "fs: [deny:hidden]");
            assert!(run("touch ../../new; pwd").ok().ends_with("/a/b"));
            run("cat ../../hidden").fails_with(DENIED);
            run(&format!("echo >>../../{name}")).exits_with(0, &format!("held for you to review: {name};"));
            world.outside(&format!("airlock review --reject-all; mv {name} {name}.off")).ok();
        }
        world
            .outside("touch airlock.yaml egg.yaml; airlock run true")
            .exits_with(125, "both airlock.yaml and egg.yaml");
        world
            .outside(&format!("cd a; airlock run --policy {} touch ../other", world.policy("")))
            .fails_with(READ_ONLY);
    }
}

#[test]
fn a_later_layer_overrides_an_earlier_one_and_a_file_overrides_its_base() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir ~/data; echo x | tee ~/data/a ~/data/b ~/data/c >~/data/d").ok();
    world.user_policy("fs: [deny:~/data/a, deny:~/data/b]\nenv: ONE\nnetwork: user.test");
    world.write("conf/base.yaml", "fs: [deny:~/data/c, deny:~/data/d]");
    world.trusted_policy(
        "base: ./conf/base.yaml\nfs: [ro:~/data/a, ro:~/data/c]\nenv: TWO\nnetwork: project.test",
    );
    let readable =
        "for f in a b c d; do cat ~/data/$f >/dev/null 2>&1 && printf $f; done; echo $ONE$TWO$THREE";
    let run = |flags: &[&str]| {
        world.sandbox(flags, readable).envs([("ONE", "1"), ("TWO", "2"), ("THREE", "3")]).run()
    };
    assert_eq!(run(&[]).ok(), "ac12");
    assert_eq!(run(&["--deny", "~/data/a", "--allow-read", "~/data/d", "--env", "THREE"]).ok(), "cd123");
    assert_eq!(hosts(&world), ["user.test", "project.test"]);
    world.inside(": >conf/base.yaml").exits_with(0, "held for you to review: conf/base.yaml;");
    world.outside("airlock review --reject-all; grep deny conf/base.yaml").ok();
    world.inside("rm -r conf").ok();
    world.inside("true").exits_with(125, "conf/base.yaml");
}

#[test]
fn a_base_is_found_by_name_or_path_and_can_be_chosen_for_each_section() {
    let world = World::new(User::Unprivileged);
    world.write("../.wingthing/egg.yaml", "base: old");
    world.write("../.wingthing/bases/old.yaml", "network: old.test");
    assert_eq!(hosts(&world), ["old.test"]);
    world.user_policy("");
    world.write("../.airlock/bases/team.yaml", "base: ../shared/net.yaml\nfs: [deny:hidden]\nenv: ONE");
    world.write("../.airlock/shared/net.yaml", "network: team.test");
    world.write("hidden", CANARY);
    let access_with = |policy: &str| {
        world.trusted_policy(policy);
        let outcome = world
            .sandbox(&[], "echo $(cat hidden) $ONE $LANG $(touch new && echo written)")
            .env("ONE", "1")
            .run();
        format!("{} {}", outcome.ok().replace(CANARY, "read"), hosts(&world).join(","))
    };
    assert_eq!(access_with("base: team"), "1 C.UTF-8 written team.test");
    assert_eq!(access_with("base: {name: team, network: old, env: none}"), "written old.test");
    assert_eq!(access_with("base: {fs: none, name: team, network: none}"), "read 1 C.UTF-8 ");
    assert_eq!(access_with("base: {name: none, fs: team}"), "written ");
}

#[test]
fn a_cycle_or_a_long_chain_of_bases_is_refused() {
    let world = World::new(User::Unprivileged);
    world
        .outside(
            "for n in $(seq 10); do echo base: ./$((n + 1)).yaml >$n.yaml; done; touch 11.yaml; \
             echo base: 1.yaml >0.yaml",
        )
        .ok();
    world.sandbox(&["--policy", "1.yaml"], "true").run().ok();
    world
        .sandbox(&["--policy", "0.yaml"], "true")
        .run()
        .exits_with(125, "10.yaml:1: the chain of bases is more than 10 deep");
    world.outside("ln -s 9.yaml link.yaml; echo base: link.yaml >11.yaml").ok();
    world
        .sandbox(&["--policy", "9.yaml"], "true")
        .run()
        .exits_with(125, "11.yaml:1: the base link.yaml builds on itself");
    world.outside("mkfifo airlock.yaml; airlock run true").exits_with(125, "not a regular file");
}

#[test]
fn with_no_base_nothing_is_writable_or_hidden_unless_a_rule_applies() {
    for user in User::BOTH {
        for parent in ["/tmp", "/var/tmp"] {
            let world = World::at(user, parent, "home".as_ref());
            let run = |policy, script| world.sandbox(&["--policy", &world.policy(policy)], script).run();
            assert_eq!(run("base: none", "cat ~/.netrc").ok(), CANARY);
            world.outside("mkdir ~/.cache").ok();
            run("base: none", "touch new").fails_with(READ_ONLY);
            run("base: none", "touch ~/.cache/new").fails_with(READ_ONLY);
            run("base: none", "ls ~/.airlock").fails_with(NOT_FOUND);
            let with_rules = "base: none\nfs: [ro:/, rw:./, deny:~/.ssh]";
            run(with_rules, "touch new").ok();
            run(with_rules, "cat ~/.ssh/id_ed25519").fails_with(NOT_FOUND);
        }
    }
}

#[test]
fn strict_shows_only_the_workspace_toolchains_and_caches_of_its_own() {
    for user in User::BOTH {
        for parent in ["/tmp", "/var/tmp"] {
            let world = World::at(user, parent, "home".as_ref());
            world
                .outside(&format!(
                    "git init -q; mkdir -p ~/.cache ~/sdk/bin ~/sdk/lib; \
                     echo {CANARY} | tee ~/notes ~/.cache/old ~/sdk/key"
                ))
                .ok();
            world
                .outside(
                    "echo 'cat ~/sdk/lib/data' >~/sdk/bin/tool; chmod +x ~/sdk/bin/tool; \
                     echo ran >~/sdk/lib/data",
                )
                .ok();
            let run = |script| world.outside(&format!("PATH=~/sdk/bin:$PATH airlock run sh -ec '{script}'"));
            run("cat ~/notes ~/.cache/old ~/sdk/key").ok();
            world.write("airlock.yaml", "base: strict");
            for script in ["cat ~/notes", "cat ~/.cache/old", "cat ~/sdk/key", "cat ~/.gitconfig"] {
                run(script).fails_with(NOT_FOUND);
            }
            assert_eq!(
                run("tool; touch ~/.cache/new; git add .; git commit -qm m; git log --format=%an").ok(),
                "ran\nT"
            );
            assert!(!world.home.join(".cache/new").exists());
        }
    }
}

#[test]
fn denying_the_root_also_hides_the_defaults_in_the_home_folder() {
    let world = World::new(User::Unprivileged);
    world.outside(&format!("mkdir ~/.cache; echo {CANARY} | tee ~/.cache/old ~/.ssh/known_hosts")).ok();
    world.inside("cat ~/.cache/old ~/.ssh/known_hosts").ok();
    world.write("airlock.yaml", "fs: [deny:/, ro:/usr, ro:/bin, ro:/lib, ro:/lib64]");
    world.inside("touch new").ok();
    for file in ["~/.cache/old", "~/.ssh/known_hosts", "/etc/passwd"] {
        world.inside(&format!("cat {file}")).fails_with(NOT_FOUND);
    }
}

#[test]
fn a_policy_in_wingthings_full_form_is_enforced_as_written() {
    let world = World::new(User::Unprivileged);
    let policy = "base: none\nfs:\n    - ro:/\n    - rw:./\n    - rw:~/absent/\n    - deny:~/.aws\n    - \
        deny-write:./egg.yaml
    - deny-rename:/srv/absent\nnetwork: none\nenv:\n    - USER\n\
        resources:\n    cpu: \"\"\n    memory: \"\"\n    max_fds: 0
    max_pids: 0\nshell: \"\"\ndangerously_skip_permissions: false\naudit: false\ntrace: false\n";
    world.write("egg.yaml", policy);
    world.outside("airlock trust --yes").ok();
    assert_eq!(world.inside("touch new; echo $LANG; cat ~/.netrc").ok(), format!("\n{CANARY}"));
    world.inside("cat ~/.aws/credentials").fails_with(NOT_FOUND);
    world.inside("echo >>egg.yaml").fails_with(READ_ONLY);
}
