//! A real terminal with an interactive shell in it.

use super::{RunExt, World, wait_until};

pub struct Tmux<'a>(&'a World);

impl<'a> Tmux<'a> {
    pub fn start(world: &'a World) -> Self {
        let tmux = Self(world);
        tmux.control(&[
            "-f",
            "/dev/null",
            "new-session",
            "-d",
            "-x",
            "120",
            "-y",
            "40",
            "env",
            "PS1=host$ ",
            "bash",
            "--norc",
        ]);
        tmux.expect("host$");
        tmux
    }

    pub fn control(&self, args: &[&str]) -> String {
        self.0
            .command("tmux")
            .env("SHELL", "/bin/sh")
            .arg("-S")
            .arg(self.0.root.join("tmux"))
            .args(args)
            .run()
            .ok()
            .to_owned()
    }

    pub fn key(&self, name: &str) {
        self.control(&["send-keys", name]);
    }

    pub fn enter(&self, line: &str) {
        self.control(&["send-keys", "-l", line]);
        self.key("Enter");
    }

    pub fn screen(&self) -> String {
        self.control(&["capture-pane", "-p", "-J"])
    }

    /// Waits until a line of the screen starts with `text`; what was typed follows a prompt, so it does not count.
    #[track_caller]
    pub fn expect(&self, text: &str) {
        wait_until(&format!("the screen shows {text:?}"), || {
            self.screen().lines().any(|line| line.starts_with(text))
        });
    }

    /// Waits until the cursor is at this prompt.
    #[track_caller]
    pub fn expect_prompt(&self, prompt: &str) {
        wait_until(&format!("the prompt is {prompt:?}"), || self.screen().ends_with(prompt));
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the screen:\n{}", self.screen());
        }
        self.control(&["kill-server"]);
    }
}
