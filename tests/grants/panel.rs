//! The notice and the panel with which the person at a session's terminal answers its requests.

use super::wait_for_requests;
use crate::harness::{HttpServer, Tmux, User, World, wait_until};

const NOTICE: &str = " airlock: press ctrl+] to allow or deny";
/// Makes a shell an agent. No mode is set.
const POLICY: &str = "network: {hosts: {a.test: 127.0.0.1, b.test: 127.0.0.1, quiet.test: 127.0.0.1}}";
const AGENT: &str = "--profile helper -- env PS1='agent$ ' bash --norc";

pub fn open_panel(tmux: &Tmux<'_>, request: &str) {
    tmux.expect(&format!("{NOTICE} {request}"));
    tmux.key("C-]");
    tmux.expect("  Esc returns to the session");
    tmux.expect(&format!("  {request}"));
}

fn start_agent<'a>(world: &'a World, options: &str) -> Tmux<'a> {
    world.user_policy(POLICY);
    world.write("../.airlock/profiles/helper.yaml", "quiet: [quiet.test]");
    let tmux = Tmux::start(world);
    tmux.enter("seq 5");
    tmux.enter(&format!("airlock run {options} {AGENT}"));
    tmux.expect_prompt("agent$");
    tmux
}

fn fetch(tmux: &Tmux<'_>, label: &str, host: &str, server: &HttpServer) {
    tmux.enter(&format!("echo {label}=$(curl -sf http://{host}:{} || echo refused)", server.port));
}

#[test]
fn each_answer_lasts_as_long_as_it_says() {
    for (world, options) in World::each().zip(["", "--keep"]) {
        let server = HttpServer::replying("hello");
        let tmux = start_agent(&world, options);
        for (label, host, key, expected) in [
            ("once", "a.test", Some("o"), "hello"),
            ("session", "a.test", Some("s"), "hello"),
            ("again", "a.test", None, "hello"),
            ("deny", "b.test", Some("n"), "refused"),
            ("still", "b.test", None, "refused"),
            ("quiet", "quiet.test", None, "refused"),
        ] {
            fetch(&tmux, label, host, &server);
            if let Some(key) = key {
                open_panel(&tmux, host);
                tmux.key(key);
            }
            tmux.expect(&format!("{label}={expected}"));
        }
        assert!(!tmux.screen().contains(NOTICE) && !world.workspace.join("airlock.yaml").exists());

        tmux.enter(&format!("curl -s localhost:{}", server.port));
        open_panel(&tmux, &format!("local port {}", server.port));
        tmux.key("a");
        tmux.expect_prompt("agent$");
        fetch(&tmux, "always", "localhost", &server);
        tmux.expect("always=hello");
        assert_eq!(world.inside(&format!("curl -s localhost:{}", server.port)).ok(), "hello");
    }
}

#[test]
fn nothing_waits_without_a_person_or_for_a_command_that_is_no_agent_or_in_another_mode() {
    let world = World::new(User::Unprivileged);
    let server = HttpServer::replying("hello");
    let tmux = start_agent(&world, "--name s");
    fetch(&tmux, "left", "a.test", &server);
    tmux.expect(NOTICE);
    tmux.detach();
    world.outside("airlock session wait s --contains left=refused --timeout 20").ok();
    let curl = format!("curl -s http://a.test:{}", server.port);
    for options in ["", "--profile helper --network-mode enforce"] {
        tmux.enter(&format!("clear; airlock run {options} -- {curl}"));
        tmux.expect("airlock: a.test is not an allowed host");
        tmux.expect_prompt("host$");
        tmux.enter("clear");
    }
    assert!(
        world
            .outside(&format!("airlock run --profile helper -- {curl}"))
            .ok()
            .contains("not an allowed host")
    );
    assert_eq!(world.events("net.ask").len(), 1);

    tmux.enter("airlock attach s");
    open_panel(&tmux, "a.test");
    tmux.key("o");
    tmux.expect_prompt("agent$");
    fetch(&tmux, "back", "a.test", &server);
    tmux.expect("back=hello");
}

#[test]
fn the_terminal_rings_and_the_screen_comes_back_exactly() {
    let world = World::new(User::Unprivileged);
    let tmux = start_agent(&world, "");
    let modes = r"\033[?1h\033[?1000h\033[?1006h\033[4h\033[?25l\033[1;31m";
    for (index, screen) in [
        format!(r"one\r\n\033[44mtwo\033[m\r\nthree\033[A{modes}"),
        format!(r"\033[?1049h\033[Htop\033[38Hlow\033[5;20r\033[7;3H\033[32mmid{modes}"),
    ]
    .iter()
    .enumerate()
    {
        world.write(
            "draw",
            &format!(
                "printf '{screen}'; touch drawn{index}; until [ -e ask{index} ]; do sleep .05; done
             airlock request h{index}.test --reason r 2>/dev/null; sleep 99"
            ),
        );
        tmux.enter("sh draw");
        wait_until("the screen is drawn", || tmux.modes().contains("cursor_flag=0"));
        let before = tmux.snapshot();
        tmux.command(&["new-window"]);
        world.write(&format!("ask{index}"), "");
        wait_until("the bell rings", || {
            tmux.command(&["display", "-p", "-t", ":0", "#{window_bell_flag}"]) == "1"
        });
        tmux.command(&["kill-window"]);
        open_panel(&tmux, &format!("h{index}.test"));
        tmux.key("n");
        wait_until("the screen is as before", || tmux.snapshot() == before);
        assert!(!world.outside("airlock session read").ok().contains("ctrl+]"));
        tmux.key("C-c");
        tmux.enter(r"printf '\033[4l\033[?25h\033[m'");
        wait_until("the cursor is back", || tmux.modes().contains("cursor_flag=1"));
    }
}

#[test]
fn neither_keys_typed_ahead_nor_the_session_can_answer() {
    let world = World::new(User::Unprivileged);
    let tmux = start_agent(&world, "");
    // The replies to these queries contain the letters of the answers.
    let queries = r"\033[5n\033]4;1;?\007\033[c\033[?u\033[>q";
    world.write(
        "attack",
        &format!(
            r"stty raw -echo; airlock request a.test --reason r 2>/dev/null &
          for _ in $(seq 20); do printf '{queries}\035s'; sleep .05; done; touch sent; cat >typed"
        ),
    );
    tmux.enter("sh attack");
    wait_for_requests(&world, 1);
    world.outside(r#"airlock session send "$(printf '\035')"; airlock session send s"#).ok();
    tmux.command(&["send-keys", "C-]", "s"]);
    tmux.key("C-]");
    tmux.key("s");
    wait_until("the session has sent its queries", || world.workspace.join("sent").exists());
    tmux.expect("  Esc returns to the session");
    tmux.command(&["set-buffer", "s", ";", "paste-buffer", "-p"]);
    wait_until("the choices are withdrawn", || !tmux.screen().contains("Esc returns"));
    tmux.expect("  Esc returns to the session");
    assert!(world.events("session.allow").is_empty());
    tmux.key("s");
    wait_for_requests(&world, 0);
    tmux.key("z");
    wait_until("the session gets keys again", || world.read("typed").ends_with('z'));
    assert!(!world.read("typed").contains('R'), "{:?}", world.read("typed"));
    assert_eq!(world.events("session.allow").len(), 1);
}

#[test]
fn the_panel_shows_a_reason_as_text_and_says_when_a_grant_fails() {
    let world = World::new(User::Unprivileged);
    let tmux = start_agent(&world, "");
    tmux.enter(
        r#"airlock request --read ~/Documents/absent --reason "$(printf 'x\033[2Jy')"; echo status=$?"#,
    );
    open_panel(&tmux, "reading");
    tmux.expect("  That path is hidden");
    tmux.expect(r#"  The session's own words: "x\u{1b}[2Jy""#);
    tmux.key("s");
    wait_until("the panel shows the error", || tmux.screen().contains("does not exist"));
    tmux.key("Escape");
    tmux.expect("agent$");
    tmux.key("C-]");
    tmux.expect("  n  Deny");
    tmux.key("n");
    tmux.expect("status=1");
}

#[test]
fn the_panel_opens_the_request_that_the_notice_names_and_warns_about_a_programs_folder() {
    let (world, server) = (World::new(User::Unprivileged), HttpServer::replying("hello"));
    world.outside("mkdir ~/.tool").ok();
    let tmux = start_agent(&world, "");
    tmux.enter("airlock request --write ~/.tool --reason first &");
    tmux.expect(&format!("{NOTICE} writing to"));
    fetch(&tmux, "second", "a.test", &server);
    open_panel(&tmux, "a.test");
    tmux.key("s");
    tmux.expect("  The session has its own copy of that folder now");
}
