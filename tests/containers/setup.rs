//! Approval, and the messages for a machine that lacks something.

use std::process::Command;

use super::Docker;
use crate::harness::{RunExt, User, World};

#[test]
fn a_project_needs_approval_for_containers_and_for_the_gpu() {
    let world = World::new(User::Unprivileged);
    let socket = "echo ${DOCKER_HOST-unset}; ! test -e /dev/airlock/docker.sock || echo socket";
    assert_eq!(world.inside(socket).ok(), "unset");
    for (key, warning) in [("gpu", "exposes their drivers"), ("containers", "exposes more of the kernel")] {
        world.write("airlock.yaml", &format!("{key}: false"));
        world.inside("true").ok();
        world.write("airlock.yaml", &format!("{key}: true"));
        world.inside("true").exits_with(125, "not approved");
        let approval = world.outside("airlock trust --yes 2>&1");
        assert!(approval.ok().contains(warning), "{approval:#?}");
    }
    let expected = "unix:///dev/airlock/docker.sock\nsocket";
    assert_eq!(world.inside(socket).ok(), expected);
    world.write("airlock.yaml", "");
    world.outside("airlock trust --yes").ok();
    assert_eq!(world.sandbox(&["--containers"], socket).run().ok(), expected);
    assert_eq!(world.sandbox(&["--containers", "--no-sandbox"], socket).run().ok(), "unset");
    world
        .sandbox(&["--containers", "--sandbox", "bwrap"], "true")
        .run()
        .exits_with(125, "need the namespaces backend");
}

#[test]
fn doctor_explain_and_the_client_name_what_is_missing() {
    Docker::with(User::Unprivileged, |docker| {
        assert_eq!(docker.json(&["doctor"])["containers"]["available"], true);
        assert_eq!(docker.json(&["explain"])["warnings"], serde_json::json!([]));
        docker.compile("listener", include_str!("../fixtures/with_seccomp_listener.c"));
        let report = docker.outside("~/listener airlock doctor | grep ^containers");
        assert!(report.ok().contains("cannot intercept system calls"), "{report:#?}");
        let assert_missing = |cause: &str, advice: &str| {
            let report = &docker.json(&["doctor"])["containers"];
            assert!(report["reason"].as_str().unwrap().contains(cause), "{report}");
            assert!(report["fix"].as_str().unwrap().contains(advice), "{report}");
            assert!(docker.outside("airlock explain").ok().contains(advice));
            let outcome = docker.run("docker run $IMAGE true 2>&1 || :");
            assert!(outcome.ok().contains(advice), "{outcome:#?}");
            outcome.exits_with(0, cause);
        };
        docker.set_subordinate_ids("other:100000:65536\n1:500000:10\n");
        assert_missing(
            "subordinate ids",
            "sudo usermod --add-subuids 500010-565545 --add-subgids 500010-565545",
        );
        let hide = "for name in podman runc crun; do for file in /usr/local/*bin/$name /usr/*bin/$name; do
            ! test -e $file || mount --bind /dev/null $file; done; done";
        Command::new("sh").args(["-ec", hide]).run().ok();
        assert_missing(
            "lacks Podman, a runtime (runc, or crun with cgroups v2), subordinate ids",
            "sudo apt install podman runc",
        );
    });
}
