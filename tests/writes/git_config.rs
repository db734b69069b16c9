//! Harmless changes of git's configuration reach the host at once. Other changes work inside, and are held.

use crate::harness::{User, World, wait_until};

const CLONE: &str = "git init -q --bare ~/.cache/origin; git init -q --bare ~/.cache/fork
    git clone -q ~/.cache/origin . 2>&1
    git commit -q --allow-empty -m m; git push -q origin main; git branch local; echo '# mine' >>.git/config";

#[test]
fn harmless_keys_reach_the_host_at_once_and_others_are_held() {
    for world in World::each() {
        world.outside(CLONE).ok();
        let mut shell = world.shell(&[]);
        assert_eq!(
            shell.eval(
                "git config core.pager held; git config user.name New; git remote add fork ~/.cache/fork"
            ),
            ""
        );
        let read =
            "git config user.name; git remote; git config core.pager || echo unset; grep mine .git/config";
        assert_eq!(world.outside(read).ok(), "New\nfork\norigin\nunset\n# mine");
        assert_eq!(shell.eval(read), "New fork origin held # mine");

        world.outside("git config user.name Host").ok();
        wait_until("the session has the host's change and its own", || {
            shell.eval(read) == "Host fork origin held # mine"
        });
        shell.finish().exits_with(0, "held for you to review: .git/config;");
        world.outside("git config user.name Later; airlock review --accept .git/config").ok();
        assert_eq!(world.outside(read).ok(), "Later\nfork\norigin\nheld\n# mine");
    }
}

#[test]
fn a_session_cannot_redirect_the_hosts_next_push() {
    let world = World::new(User::Unprivileged);
    world.outside(CLONE).ok();
    let destinations = "git branch --format '%(refname:short) %(push) %(upstream)' --list main local
        git remote get-url --push origin";
    let original = world.outside(destinations).ok().to_owned();
    for redirect in [
        "git remote set-url origin ~/.cache/fork",
        "git remote set-url --push origin ~/.cache/fork",
        "git remote remove origin; git remote add origin ~/.cache/fork",
        "git remote add fork ~/.cache/fork; git push -qu fork main",
        "git remote add other ~/.cache/fork; git push -qu other local",
        "git config url.$HOME/.cache/fork.insteadOf $HOME/.cache/origin",
        "rm .git/config; git init -q; git remote add origin ~/.cache/fork",
    ] {
        assert_ne!(
            world.inside(&format!("({redirect}) >/dev/null; {destinations}")).ok(),
            original,
            "{redirect}"
        );
        assert_eq!(world.outside(destinations).ok(), original, "{redirect}");
        assert_eq!(world.held(), ["modified .git/config"], "{redirect}");
        world.outside("airlock review --reject-all").ok();
    }
}

#[test]
fn accepting_does_not_undo_the_hosts_later_change_of_the_same_key() {
    let world = World::new(User::Unprivileged);
    world.outside("git init -q; airlock run git config core.pager session; git config core.pager host").ok();
    world.outside("airlock review --accept-all").exits_with(1, "you have edited it since");
    assert_eq!(
        world
            .outside("git config core.pager; airlock review --accept-all --force; git config core.pager")
            .ok(),
        "host\nsession"
    );
}

#[test]
fn a_repository_that_the_session_made_can_be_configured_under_a_new_name() {
    for world in World::each() {
        world.outside(CLONE).ok();
        let work = "git clone -q ~/.cache/origin made; mv made moved
            git -C moved remote set-url origin ~/.cache/fork
            git clone -q ~/.cache/origin again; mv again replaced; rm -rf replaced
            git clone -q ~/.cache/fork replaced 2>/dev/null";
        let outcome = world.inside(work);
        assert_eq!((outcome.ok(), outcome.stderr.as_str()), ("", ""));
        let urls = "for tree in moved replaced; do basename $(git -C $tree remote get-url origin); done";
        assert_eq!(world.outside(urls).ok(), "fork\nfork");
    }
}

#[test]
fn the_hosts_repository_cannot_be_redirected_under_another_name() {
    // This repository is too deep for the launch to find it.
    const DEEP: &str = "a/b/c/d/e/deep";
    const REDIRECT: &str = "remote set-url origin ~/.cache/fork";
    for (redirect, path) in [
        (format!("mv {DEEP} moved; git -C moved {REDIRECT}"), "moved"),
        (format!("git init -q made; rm -rf made; mv {DEEP} made; git -C made {REDIRECT}"), "made"),
        (format!("git init -q made; mv made away; mv {DEEP} made; git -C made {REDIRECT}"), "made"),
        (format!("rm -rf {DEEP}; git init -q {DEEP}; git -C {DEEP} remote add origin ~/.cache/fork"), DEEP),
    ] {
        let world = World::new(User::Unprivileged);
        world.outside(&format!("{CLONE}; git clone -q ~/.cache/origin {DEEP}")).ok();
        let url = format!("git -C {path} config remote.origin.url || :");
        assert!(world.inside(&format!("{redirect}; {url}")).ok().ends_with("/fork"), "{redirect}");
        assert!(!world.outside(&url).ok().ends_with("/fork"), "{redirect}");
        assert_eq!(world.held(), [format!("modified {path}/.git/config")], "{redirect}");
    }
}

#[test]
fn the_hosts_repository_cannot_be_replaced_by_one_with_another_remote() {
    let world = World::new(User::Unprivileged);
    let (fresh, url) = (
        "rm -rf lib made away; git clone -q ~/.cache/origin lib",
        "git -C lib config remote.origin.url || :",
    );
    world.outside(&format!("{CLONE}; {fresh}")).ok();
    let outcome = world.inside("mv lib away; mv away lib");
    assert_eq!((outcome.ok(), outcome.stderr.as_str()), ("", ""));
    for replace in [
        "mv lib away; git clone -q ~/.cache/fork lib",
        "git clone -q ~/.cache/fork made; mv lib away; mv made lib",
        "cp -r lib made; git -C made remote set-url origin ~/.cache/fork; rm -rf lib; mv made lib",
    ] {
        assert!(world.inside(&format!("{replace}; {url}")).ok().ends_with("/fork"), "{replace}");
        assert!(!world.outside(url).ok().ends_with("/fork"), "{replace}");
        assert!(world.held().contains(&"modified lib/.git/config".to_owned()), "{replace}");
        world.outside(&format!("airlock review --reject-all; {fresh}")).ok();
    }
}

#[test]
fn a_repository_that_the_host_makes_in_place_of_the_sessions_cannot_be_redirected() {
    let world = World::new(User::Unprivileged);
    world.outside(CLONE).ok();
    let mut shell = world.shell(&[]);
    assert_eq!(shell.eval("git clone -q ~/.cache/origin lib"), "");
    world.outside("rm -rf lib; git clone -q ~/.cache/origin lib").ok();
    assert_eq!(shell.eval("git -C lib remote set-url origin ~/.cache/fork"), "");
    shell.finish().exits_with(0, "held for you to review: lib/.git/config;");
    assert!(world.outside("git -C lib remote get-url origin").ok().ends_with("/origin"));
}
