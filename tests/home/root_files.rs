//! A session that root starts cannot read what only root can.

use super::on_host;
use crate::harness::{CANARY, DENIED, RunExt, User, World};

#[test]
fn root_reads_only_what_every_user_can_outside_its_home_folder() {
    let world = World::new(User::Root);
    on_host(
        &world,
        "put notes mine; chmod 600 notes; cd ..; put srv/open open; put srv/group $C; put srv/closed/file $C
         chmod 640 srv/group; chmod 700 srv/closed",
    );
    // The daemon is in root's group, as after a login.
    world.command("setpriv").args(["--groups=0", "airlock", "daemon", "start"]).run().ok();
    assert_eq!(
        world.inside("cat ~/notes ../../srv/open; id -u; head -c 4 /etc/passwd").ok(),
        "mine\nopen\n0\nroot"
    );
    for path in ["/etc/shadow", "../../srv/group", "../../srv/closed/file"] {
        let script = format!("head -c 0 <{path}");
        world.outside(&script).ok();
        world.inside(&script).fails_with(DENIED);
        assert_eq!(world.json(&["explain", "--path", path])["why"], "only root can read it");
    }
    assert_eq!(
        world.sandbox(&["--allow-read", "../../srv/closed"], "cat ../../srv/closed/file").run().ok(),
        CANARY
    );
    let allow_list = world.policy("fs: ['deny:/', 'ro:/usr', 'ro:/etc', 'ro:/bin', 'ro:/lib', 'ro:/lib64']");
    world.sandbox(&["--policy", &allow_list], "cat /etc/passwd /etc/shadow").run().fails_with(DENIED);

    let mut shell = world.shell(&[]);
    on_host(&world, "umask 077; put ../srv/later $C");
    assert!(shell.eval("cat ../../srv/later").contains(DENIED));
    world.write("airlock.yaml", "fs: ['ro:/etc/shadow']");
    world.inside("true").exits_with(125, "airlock trust");
}

#[test]
fn a_home_folder_behind_a_closed_folder_works() {
    let world = World::new(User::Root);
    on_host(&world, "put ../beside $C; chmod 700 ..");
    assert_eq!(world.inside("touch file ~/.state; git config user.name; ls ~/..").ok(), "T\nhome");
}

#[test]
fn other_backends_report_that_root_can_read_its_files() {
    let world = World::new(User::Root);
    for backend in ["bwrap", "landlock"] {
        world.sandbox(&["--sandbox", backend], "true").run().exits_with(125, "root-files: ");
    }
}
