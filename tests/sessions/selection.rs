//! Commands without `SESSION`, and the short commands `ls`, `logs` and `status`.

use crate::harness::{Tmux, User, World};

#[test]
fn without_a_session_a_command_means_this_workspaces() {
    for world in World::each() {
        world.outside("airlock session read").exits_with(1, "no session has run in this folder");
        world.outside("mkdir ~/other; cd ~/other; airlock run -d --name elsewhere cat").ok();
        world.outside("airlock session allow a.test").exits_with(1, "no session is running in this folder");
        let id = world.outside("airlock run -d cat").ok().to_owned();
        let script =
            "airlock session rename here; airlock session send 'two words' --enter; airlock session send one
                      airlock session send --enter; airlock session wait --contains 'one\none' --timeout 20";
        world.outside(script).ok();
        world.outside("airlock session send typo --enter").exits_with(1, "no session is called typo");
        assert_eq!(world.outside("airlock session read").ok(), "two words\ntwo words\none\none");
        assert_eq!(world.outside("airlock session allow a.test").ok(), format!("allowed a.test in {id}"));

        let second = world.outside("airlock run -d cat").ok().to_owned();
        for command in ["session kill", "session revoke", "session restart", "learn", "attach"] {
            world
                .outside(&format!("airlock {command}"))
                .exits_with(1, &format!("{id} (here), {second} (cat)"));
        }
        world.outside("airlock session kill here; airlock session revoke").ok();
        assert_eq!(world.outside("airlock session wait").ok(), format!("{second} ended with status 125"));
        assert_eq!(world.json(&["ls"]), world.json(&["session", "list"]));
        assert_eq!(world.json(&["ls"])[0]["name"], "elsewhere");
        assert_eq!(world.json(&["status"])["sessions"], 1);
        assert_eq!(world.outside("airlock logs").ok(), world.outside("airlock daemon logs").ok());
    }
}

#[test]
fn attach_takes_the_only_session_here_and_otherwise_offers_a_choice() {
    let world = World::new(User::Unprivileged);
    let start =
        |name: &str| world.outside(&format!("airlock run -d --name {name} sh -c 'echo I am {name}; cat'"));
    start("first").ok();
    let tmux = Tmux::start(&world);
    tmux.enter("airlock attach");
    tmux.expect("I am first");
    tmux.detach();
    start("second").ok();
    tmux.enter("airlock attach");
    tmux.expect("Attach to which? [1-2]");
    tmux.enter("2");
    tmux.expect("I am second");
}
