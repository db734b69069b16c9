//! A FUSE mount whose server can be told to stop responding. Use it inside `isolated`, which keeps the mount private.

use std::path::Path;
use std::process::Command;

use super::{Background, RunExt, World};

pub struct HangingMount(Background);

impl HangingMount {
    /// Mounts an empty folder over a folder, or an empty file over a file.
    pub fn over(path: &Path, world: &World) -> Self {
        let mut server = Command::new("/usr/bin/python3");
        server.args(["-c", include_str!("../fixtures/hanging_mount.py")]);
        let mut server = server.arg(path).arg(world.user.id().to_string()).background();
        assert_eq!(server.read_line(), "mounted");
        Self(server)
    }

    pub fn hang(&mut self) {
        self.0.send("hang");
        assert_eq!(self.0.read_line(), "hangs");
    }

    /// Waits until some process is blocked on the mount.
    pub fn wait_for_request(&mut self) {
        assert_eq!(self.0.read_line(), "waiting");
    }

    pub fn unmount(mut self) {
        self.0.finish().ok();
    }
}
