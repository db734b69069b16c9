//! A real terminal with an interactive shell in it.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::{RunExt, World, wait_until};

pub struct Tmux<'a>(&'a World, String);

impl<'a> Tmux<'a> {
    pub fn start(world: &'a World) -> Self {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let tmux = Self(world, format!("tmux{}", STARTED.fetch_add(1, Ordering::Relaxed)));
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
            .arg(self.0.root.join(&self.1))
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

    pub fn resize(&self, cols: u16, rows: u16) {
        self.control(&["resize-window", "-x", &cols.to_string(), "-y", &rows.to_string()]);
    }

    pub fn detach(&self) {
        self.control(&["send-keys", "C-]", "d"]);
        self.expect("airlock: detached");
        self.expect_prompt("host$");
    }

    /// The screen in use, the cursor's visibility, the scrolling region, and the modes for keys and the mouse.
    pub fn modes(&self) -> String {
        let flags = "alternate_on cursor_flag insert_flag wrap_flag keypad_flag keypad_cursor_flag mouse_any_flag mouse_sgr_flag scroll_region_upper";
        self.control(&[
            "display",
            "-p",
            &flags.split(' ').map(|flag| format!("{flag}=#{{{flag}}} ")).collect::<String>(),
        ])
    }

    /// Those, the cursor's place, and each cell with its colours.
    pub fn picture(&self) -> String {
        [
            self.modes(),
            self.control(&["display", "-p", "#{cursor_x},#{cursor_y}", ";", "capture-pane", "-p", "-e"]),
        ]
        .join("\n")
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
