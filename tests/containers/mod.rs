//! `containers: true`, with real Podman and real clients. Images are built from this machine's files, and pulled from a
//! registry on loopback.

mod boundary;
mod clients;
mod lifecycle;
mod registry;
mod setup;

use std::ops::Deref;
use std::process::Command;

use self::registry::Registry;
use crate::harness::{Background, Outcome, RunExt, User, World, isolated};

/// A world whose user has subordinate ids, Docker's clients, and a policy with containers and a registry.
pub struct Docker {
    world: World,
    registry: Registry,
}

impl Deref for Docker {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Docker {
    /// Runs `test` for both users, each in a network of its own.
    pub fn each(test: impl Fn(&Self) + Sync) {
        User::both_in_parallel(|user| Self::with(user, &test));
    }

    pub fn with(user: User, test: impl FnOnce(&Self) + Send) {
        isolated("", || {
            let docker = Self { world: World::new(user), registry: Registry::start() };
            docker.set_subordinate_ids("1:200000:65536\n");
            let replace_files = "for kind in uid gid; do mount --bind subids /etc/sub$kind; done";
            Command::new("sh").args(["-ec", replace_files]).current_dir(&docker.root).run().ok();
            // Docker's own instructions put Compose in the folder that also holds the logins.
            docker.outside("mkdir -p ~/.docker/cli-plugins").ok();
            for (name, folder) in [("docker", "bin"), ("docker-compose", "home/.docker/cli-plugins")] {
                let found = Command::new("sh").args(["-c", r#"realpath "$(command -v "$0")""#, name]).run();
                docker.copy_in(found.ok().as_ref(), &format!("{folder}/{name}"));
            }
            docker.extend_policy("", "");
            test(&docker);
        });
    }

    /// Sets the content of `/etc/subuid` and `/etc/subgid` in the test's mount namespace.
    fn set_subordinate_ids(&self, text: &str) {
        std::fs::write(self.root.join("subids"), text).unwrap();
    }

    /// Writes the user's policy, with more keys at its top and in `network`.
    fn extend_policy(&self, keys: &str, network_keys: &str) {
        let port = self.registry.port();
        self.user_policy(&format!(
            "containers: true\nnetwork: {{local_ports: [{port}], {network_keys}}}\n{keys}"
        ));
    }

    /// The name of the image with BusyBox.
    fn image(&self) -> String {
        format!("localhost:{}/busybox", self.registry.port())
    }

    /// Runs a script in a session. `$IMAGE` names the image with BusyBox.
    #[track_caller]
    fn run(&self, script: &str) -> Outcome {
        self.sandbox(&["--env", &format!("IMAGE={}", self.image())], script).run()
    }

    /// Starts a session with a shell, which has `$IMAGE` and has pulled it.
    #[track_caller]
    fn session(&self) -> Background {
        let mut shell = self.shell(&["--env", &format!("IMAGE={}", self.image())]);
        assert_eq!(shell.eval("docker pull -q $IMAGE"), format!("{}:latest", self.image()));
        shell
    }
}
