//! A FUSE mount whose server stops answering on request. Use it inside `isolated`, which has its own mounts.

use std::path::Path;
use std::process::Command;

use super::{Background, RunExt, World};

pub struct HangingMount(Background);

impl HangingMount {
    /// Covers a folder or a file with an empty one.
    pub fn over(path: &Path, world: &World) -> Self {
        let mut server = Command::new("/usr/bin/python3");
        server.args(["-c", include_str!("../fixtures/hanging_mount.py")]);
        let mut server = server.arg(path).arg(world.user.id().to_string()).background();
        assert_eq!(server.line(), "mounted");
        Self(server)
    }

    pub fn hang(&mut self) {
        self.0.send("hang");
        assert_eq!(self.0.line(), "hangs");
    }

    /// Returns once some process is stuck on the mount.
    pub fn wait_for_request(&mut self) {
        assert_eq!(self.0.line(), "waiting");
    }

    pub fn unmount(mut self) {
        self.0.finish().ok();
    }
}
