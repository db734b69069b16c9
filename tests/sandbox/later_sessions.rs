//! Nothing that one session leaves behind gives a later session more access, or breaks a session in another workspace.

use crate::harness::{CANARY, NOT_FOUND, RunExt, User, World};

#[test]
fn a_folder_disguised_as_a_git_directory_is_not_granted() {
    for disguise in [
        "touch $d/HEAD; echo \"worktree = $PWD\" >$d/config; echo \"gitdir: $d\" >.git",
        "mkdir -p $d/worktrees/w; touch $d/HEAD; echo $PWD/.git >$d/worktrees/w/gitdir; \
         echo \"gitdir: $d/worktrees/w\" >.git",
    ] {
        let world = World::new(User::Unprivileged);
        world.write("../.aws/sso/token", CANARY);
        let once = world
            .sandbox(&["--allow-write", "~/.aws"], &format!("d=~/.aws/sso; {disguise}; cat $d/token"))
            .run();
        assert_eq!(once.ok(), CANARY);
        world.inside("cat ~/.aws/sso/token").fails_with(NOT_FOUND);
    }
}

#[test]
fn the_dotenv_files_of_the_whole_project_stay_hidden() {
    let world = World::new(User::Unprivileged);
    world
        .outside("git init -q; git commit -q --allow-empty -m m; git worktree add -q ~/linked; mkdir web")
        .ok();
    world.write(".env", CANARY);
    world.write("api/.env", CANARY);
    for (folder, before) in [("web", "true"), ("~/linked", "true"), ("web", "mkdir .git")] {
        world.outside(&format!("cd {folder}; airlock run {before}; airlock run ls ~/project/api")).ok();
        for file in [".env", "api/.env"] {
            world.outside(&format!("cd {folder}; airlock run cat ~/project/{file}")).shows_copy();
        }
    }
}

#[test]
fn a_submodule_stays_protected_if_its_parent_folder_imitates_a_git_directory() {
    let world = World::new(User::Unprivileged);
    let setup = "git init -q ~/lib; echo A=1 >~/lib/.env; git -C ~/lib add .; git -C ~/lib commit -qm m
        git init -q; git -c protocol.file.allow=always submodule -q add ~/lib libs/a; git commit -qm m";
    world.outside(setup).ok();
    assert_eq!(
        world
            .inside("git status --porcelain; cd .git/modules/libs; touch config a/FETCH_HEAD; mkdir objects")
            .ok(),
        ""
    );
    let on_host = "cat .git/modules/libs/a/config libs/a/.git; ls .git/modules/libs/a/hooks";
    let before = world.outside(on_host).ok().to_owned();
    world
        .inside(
            "git -C libs/a config core.pager x; cd .git/modules/libs/a; mv objects o; echo x >hooks/x
             echo gitdir: ../../x >~/project/libs/a/.git",
        )
        .ok();
    assert_eq!(world.outside(on_host).ok(), before);
}

#[test]
fn a_hard_link_to_a_protected_file_stops_the_launch() {
    let world = World::new(User::Unprivileged);
    world.inside("git init -q; ln .git/config kept").fails_with("Invalid cross-device link");
    world.outside("ln .git/config kept").ok();
    world.inside("echo >>kept").exits_with(125, ".git/config is protected, but has a second name");
    world.outside("rm kept; airlock run true").ok();
}

#[test]
fn a_link_in_the_cache_hides_nothing_from_other_sessions() {
    let world = World::new(User::Unprivileged);
    let plant = "mkdir -p ~/.cache; ln -s /usr ~/.cache/chromium; ln -s ~/project ~/.cache/pre-commit";
    // A session that a rule lets write the cache can plant the links.
    world.outside(plant).ok();
    world.inside("touch new").ok();
}

#[test]
fn a_link_planted_by_one_session_grants_the_next_nothing() {
    let world = World::new(User::Unprivileged);
    world.sandbox(&["--allow-write", "out"], "ln -s ~/.ssh out; echo 'gitdir: ../.aws' >.git").run().ok();
    world
        .sandbox(&["--allow-write", "out"], "cat out/id_ed25519")
        .run()
        .exits_with(125, "a symlink that a sandbox can replace");
    world.inside("cat ~/.aws/credentials").fails_with(NOT_FOUND);
}
