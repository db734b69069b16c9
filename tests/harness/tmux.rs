//! A real terminal, provided by tmux, with an interactive shell in it.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{RunExt, World, wait_until};

pub struct Tmux<'a> {
    world: &'a World,
    socket: PathBuf,
}

impl<'a> Tmux<'a> {
    /// Starts a terminal of 120 columns and 40 rows, and waits for the shell's prompt, which is `host$`.
    pub fn start(world: &'a World) -> Self {
        static NEXT_ID: AtomicUsize = AtomicUsize::new(0);
        let socket = world.root.join(format!("tmux{}", NEXT_ID.fetch_add(1, Ordering::Relaxed)));
        let tmux = Self { world, socket };
        let new_session = ["-f", "/dev/null", "new-session", "-d", "-x", "120", "-y", "40"];
        tmux.command(&[&new_session[..], &["env", "PS1=host$ ", "bash", "--norc"]].concat());
        tmux.expect("host$");
        tmux
    }

    /// Runs a tmux command, and returns its output.
    pub fn command(&self, args: &[&str]) -> String {
        let mut tmux = self.world.command("tmux");
        tmux.env("SHELL", "/bin/sh").arg("-S").arg(&self.socket).args(args).run().ok().to_owned()
    }

    pub fn key(&self, name: &str) {
        self.command(&["send-keys", name]);
    }

    /// Types `line`, and presses Enter.
    pub fn enter(&self, line: &str) {
        self.command(&["send-keys", "-l", line]);
        self.key("Enter");
    }

    pub fn screen(&self) -> String {
        self.command(&["capture-pane", "-p", "-J"])
    }

    pub fn resize(&self, cols: u16, rows: u16) {
        self.command(&["resize-window", "-x", &cols.to_string(), "-y", &rows.to_string()]);
    }

    pub fn detach(&self) {
        self.command(&["send-keys", "C-]", "d"]);
        self.expect("airlock: detached");
        self.expect_prompt("host$");
    }

    /// The terminal's modes: the active screen, the cursor's visibility, the scrolling region, and the key and mouse
    /// modes.
    pub fn modes(&self) -> String {
        let flags = [
            "alternate_on",
            "cursor_flag",
            "insert_flag",
            "wrap_flag",
            "keypad_flag",
            "keypad_cursor_flag",
            "mouse_any_flag",
            "mouse_sgr_flag",
            "scroll_region_upper",
        ];
        let format = flags.map(|flag| format!("{flag}=#{{{flag}}}")).join(" ");
        self.command(&["display", "-p", &format])
    }

    /// The modes, the cursor's position, and every cell with its colours.
    pub fn snapshot(&self) -> String {
        let cells =
            self.command(&["display", "-p", "#{cursor_x},#{cursor_y}", ";", "capture-pane", "-p", "-e"]);
        format!("{}\n{cells}", self.modes())
    }

    /// Waits until a line of the screen starts with `text`. A typed command follows a prompt, so it never matches.
    #[track_caller]
    pub fn expect(&self, text: &str) {
        wait_until(&format!("the screen shows {text:?}"), || {
            self.screen().lines().any(|line| line.starts_with(text))
        });
    }

    /// Waits until the screen ends with `prompt`.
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
        self.command(&["kill-server"]);
    }
}
