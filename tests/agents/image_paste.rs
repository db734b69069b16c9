//! Ctrl+V gives an agent the image on the clipboard, and nothing else does.

use std::time::{Duration, Instant};

use base64::Engine;

use super::{KEY, QUIET_CLAUDE, QUIET_CODEX, QUIET_GEMINI, SANDBOX_LINE};
use crate::harness::{Api, Background, RunExt, ScriptedModel, Tmux, User, World, isolated, wait_until};

/// The display exists only in the test's own network namespace.
const DISPLAY: &str = ":77";
/// Writes a red image of 8 by 8 pixels.
const MAKE_IMAGE: &str = r#"
import struct, zlib
def chunk(body): return struct.pack('>I', len(body) - 4) + body + struct.pack('>I', zlib.crc32(body))
header, rows = struct.pack('>IIBBBBB', 8, 8, 8, 2, 0, 0, 0), zlib.compress((b'\0' + b'\xff\0\0' * 8) * 8)
open('image', 'wb').write(b'\x89PNG\r\n\x1a\n' + chunk(b'IHDR' + header) + chunk(b'IDAT' + rows) + chunk(b'IEND'))
"#;
/// Agents take keys that come faster for pasted text.
const ENTER_INTERVAL: Duration = Duration::from_millis(200);
const KEYS: &str = "--profile ollama -- /usr/bin/python3 keys.py";

/// An X server, and the program that owns its clipboard.
struct Desktop<'a> {
    world: &'a World,
    owner: Option<Background>,
    _server: Background,
}

impl<'a> Desktop<'a> {
    /// The clipboard starts with the image `~/image`.
    fn start(world: &'a World) -> Self {
        let options =
            [DISPLAY, "-displayfd", "1", "-nolisten", "unix", "-noreset", "-screen", "0", "64x64x8"];
        let mut server = world.command("Xvfb").args(options).background();
        server.read_line();
        world.command("/usr/bin/python3").args(["-c", MAKE_IMAGE]).current_dir(&world.home).run().ok();
        let mut desktop = Self { world, owner: None, _server: server };
        desktop.copy("image/png", "../image");
        desktop
    }

    fn copy(&mut self, media_type: &str, file: &str) {
        let xclip = |args: &[&str]| {
            let mut command = self.world.command("xclip");
            command.env("DISPLAY", DISPLAY).args(["-selection", "clipboard"]).args(args);
            command
        };
        self.owner = None;
        wait_until("the clipboard is empty", || xclip(&["-o", "-t", "TARGETS"]).run().status != 0);
        self.owner = Some(xclip(&["-quiet", "-t", media_type, file]).background());
        wait_until("the clipboard is set", || {
            xclip(&["-o", "-t", "TARGETS"]).run().stdout.contains(media_type)
        });
    }

    fn image(&self) -> Vec<u8> {
        std::fs::read(self.world.home.join("image")).unwrap()
    }

    /// What `keys.py` prints when it gets the image.
    fn pasted(&self) -> String {
        format!("image of {} bytes", self.image().len())
    }
}

/// Runs `command`, which starts `keys.py`, in a new terminal.
fn start_keys<'a>(world: &'a World, command: &str) -> Tmux<'a> {
    world.write("keys.py", include_str!("../fixtures/keys.py"));
    let tmux = Tmux::start(world);
    tmux.enter(&format!("export DISPLAY={DISPLAY}; {command}"));
    tmux.expect("ready");
    tmux
}

fn send_bytes(tmux: &Tmux<'_>, bytes: &str) {
    let digits: Vec<String> = bytes.bytes().map(|byte| format!("{byte:x}")).collect();
    tmux.command(&[vec!["send-keys", "-H"], digits.iter().map(String::as_str).collect()].concat());
}

#[test]
fn the_paste_key_gives_the_session_the_image_on_every_backend() {
    isolated("", || {
        for world in World::each() {
            let desktop = Desktop::start(&world);
            for backend in ["namespaces", "bwrap", "landlock"] {
                let tmux =
                    start_keys(&world, &format!("airlock run --sandbox {backend} --accept-gaps {KEYS}"));
                for (index, key) in ["\x16", "\x1b[118;5u", "\x1b[27;5;118~"].into_iter().enumerate() {
                    send_bytes(&tmux, key);
                    tmux.expect(&format!("{}: {}", index + 1, desktop.pasted()));
                }
                tmux.key("q");
                tmux.expect_prompt("host$");
            }
            wait_until("the images are removed", || {
                world.outside("ls ~/.airlock/tool-state").ok().is_empty()
            });
            let records = world.events("session.paste");
            assert_eq!((records.len(), &records[0]["bytes"]), (9, &desktop.image().len().into()));
            let read = format!("DISPLAY={DISPLAY} xclip -o -selection clipboard -t TARGETS");
            world.outside(&read).ok();
            world.inside(&read).fails_with("Can't open display");
        }
    });
}

#[test]
fn only_the_controllers_own_keypress_pastes() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        let desktop = Desktop::start(&world);
        let tmux = start_keys(&world, &format!("airlock run --keep --name work {KEYS}"));
        world.airlock(&["session", "send", "work", "\x16"]).env("DISPLAY", DISPLAY).run().ok();
        tmux.expect("1: 16");
        let watcher = start_keys(&world, "airlock attach work --read-only");
        watcher.key("C-v");
        // The key's byte inside pasted text, and inside a terminal's reply.
        let pieces = ["\x1b[200~", "\x16", "\x1b[201~", "\x1b]11;", "\x16", "\x07"];
        for (index, piece) in pieces.into_iter().enumerate() {
            send_bytes(&tmux, piece);
            tmux.expect(&format!("{}: {}", index + 2, hex::encode(piece)));
        }
        assert!(world.events("session.paste").is_empty());
        tmux.key("C-v");
        tmux.expect(&format!("8: {}", desktop.pasted()));

        // The clipboard is that of whoever is attached now.
        tmux.detach();
        let without_desktop = start_keys(&world, "DISPLAY= airlock attach work");
        without_desktop.key("C-v");
        without_desktop.expect("9: 16");
        let with_desktop = start_keys(&world, "airlock attach work --takeover");
        with_desktop.key("C-v");
        with_desktop.expect(&format!("10: {}", desktop.pasted()));

        world.outside("airlock session revoke work --keep-running").ok();
        with_desktop.key("C-v");
        with_desktop.expect("11: 16");
        assert_eq!(world.events("session.paste").len(), 2);
    });
}

#[test]
fn without_an_agent_or_an_image_the_program_gets_the_key() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        let mut desktop = Desktop::start(&world);
        for command in
            ["airlock run /usr/bin/python3 keys.py".to_owned(), format!("airlock run {KEYS} plain")]
        {
            let tmux = start_keys(&world, &command);
            tmux.key("C-v");
            tmux.expect("1: 16");
        }
        let tmux = start_keys(&world, &format!("airlock run {KEYS}"));
        world.outside("echo password >~/text; cp ~/image ~/large; truncate -s 33M ~/large").ok();
        let contents = [("UTF8_STRING", "../text"), ("image/png", "../text"), ("image/png", "../large")];
        for (index, (media_type, file)) in contents.into_iter().enumerate() {
            desktop.copy(media_type, file);
            tmux.key("C-v");
            tmux.expect(&format!("{}: 16", index + 1));
        }
        desktop.copy("image/png", "../image");
        desktop.owner.as_ref().unwrap().signal(rustix::process::Signal::STOP);
        tmux.key("C-v");
        tmux.expect("4: 16");
        tmux.key("q");
        tmux.expect_prompt("host$");
        for cause in ["does not hold the png image", "has more than 32 MiB", "did not answer within 3 s"] {
            assert!(tmux.screen().contains(cause), "{cause}");
        }
        assert!(world.events("session.paste").is_empty());
    });
}

#[test]
fn on_wayland_wl_paste_reads_the_clipboard() {
    let world = World::new(User::Unprivileged);
    let mock = r#"#!/bin/sh
        case "$WAYLAND_DISPLAY $*" in
        'mock --list-types') printf 'text/html\nimage/gif\n' ;;
        'mock --no-newline --type image/gif') printf GIF89a ;;
        esac"#;
    world.write("../programs/wl-paste", mock);
    world.outside("chmod +x ~/programs/wl-paste").ok();
    let tmux = start_keys(
        &world,
        &format!("DISPLAY= WAYLAND_DISPLAY=mock PATH=~/programs:$PATH airlock run {KEYS}"),
    );
    tmux.key("C-v");
    tmux.expect("1: image of 6 bytes");
}

/// Pastes the image into a real agent once its screen shows `ready`, and checks what its model gets.
fn paste_into(agent: &str, api: Api, setup: &str, ready: &str) {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        let (desktop, model) = (Desktop::start(&world), ScriptedModel::new(api, &[]));
        world.user_policy("network: {agent_domains: none}");
        let script = format!(
            "git init -q; {setup}\nexport PATH={}/.bin:$PATH DISPLAY={DISPLAY} WT_PROVIDER_BASE_URL=http://127.0.0.1:{}
             exec airlock run {agent}",
            world.node_modules().display(),
            model.server.port
        );
        world.write("../start", &script);
        let tmux = Tmux::start(&world);
        tmux.enter("sh ~/start");
        let expect =
            |text: &str| wait_until(&format!("the screen shows {text:?}"), || tmux.screen().contains(text));
        expect(ready);
        // An agent shows its prompt before it reads keys.
        tmux.key("describe ");
        expect("describe");
        tmux.key("C-v");
        expect("[Image ");
        // Gemini takes an Enter just after a paste for a new line, and then asks whether it may read the file.
        let mut last_enter = Instant::now();
        wait_until("the model has answered", || {
            if last_enter.elapsed() > ENTER_INTERVAL {
                tmux.key("Enter");
                last_enter = Instant::now();
            }
            tmux.screen().contains(ScriptedModel::FINAL_MESSAGE)
        });
        let expected = match api {
            // Gemini leaves it to the model to read the file, as it does for an image that is pasted outside Airlock.
            Api::Gemini => "@/dev/pasted/".to_owned(),
            _ => base64::engine::general_purpose::STANDARD.encode(desktop.image()),
        };
        assert!(model.transcript().contains(&expected));
        assert!(model.transcript().contains(SANDBOX_LINE), "an interactive agent is told about its sandbox");
    });
}

#[test]
fn claude_code_sends_a_pasted_image_to_its_model() {
    let settings =
        r#"{\"hasCompletedOnboarding\": true, \"projects\": {\"$PWD\": {\"hasTrustDialogAccepted\": true}}}"#;
    let setup =
        format!("{QUIET_CLAUDE}; export ANTHROPIC_AUTH_TOKEN={KEY}; echo \"{settings}\" >~/.claude.json");
    paste_into("claude", Api::Anthropic, &setup, "❯");
}

#[test]
fn codex_sends_a_pasted_image_to_its_model() {
    let trust = r#"printf '[projects."%s"]\ntrust_level = "trusted"\n' $PWD >>~/.codex/config.toml"#;
    let setup = format!("{QUIET_CODEX}; export OPENAI_API_KEY={KEY}; {trust}");
    paste_into("codex", Api::OpenAi, &setup, "default · ~/project");
}

#[test]
fn gemini_gives_its_model_the_path_of_a_pasted_image() {
    let setup = format!("{QUIET_GEMINI}; export GEMINI_API_KEY={KEY} GEMINI_CLI_TRUST_WORKSPACE=true");
    paste_into("gemini", Api::Gemini, &setup, "Type your message");
}
