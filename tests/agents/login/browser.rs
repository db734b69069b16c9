//! A session can open its agent's login page on the host, and nothing else.

use std::net::TcpListener;

use super::{Setup, Vendor, with_provider};
use crate::harness::{Background, CANARY, RunExt, wait_until};

const PAGE: &str = "https://auth.openai.com/oauth/authorize?response_type=code&\
    client_id=app_EMoamEEZ73f0CkXaXp7hrann&state=s1&redirect_uri=http%3A%2F%2Flocalhost%3A1455%2Fdone";

fn shell_with_browser(setup: &Setup, browser: &str) -> Background {
    setup.world.airlock(&["run", "--profile", "codex", "sh"]).env("BROWSER", browser).background()
}

#[test]
fn only_the_login_page_is_opened_and_only_a_few_times() {
    with_provider(Vendor::OpenAi, "", |setup| {
        let mut shell = shell_with_browser(setup, &setup.install_browser());
        let mut open = |url: &str| shell.eval(&format!("$BROWSER '{url}'"));
        for other in ["https://other.test/", "/etc/hostname", "--help"] {
            assert!(open(other).contains("only its agent's login page"), "{other}");
        }
        for other in [PAGE.replace("app_", "other_"), PAGE.replace("localhost", "other.test")] {
            assert!(open(&other).contains("not a login page"), "{other}");
        }
        let taken = TcpListener::bind("127.0.0.1:1455").unwrap();
        assert!(open(PAGE).contains("port 1455 of this machine cannot receive the login"));
        drop(taken);
        assert_eq!(open(PAGE), "");
        assert_eq!(open(&format!("{PAGE}&hint=$(id) x")), "");
        assert!(open(PAGE).contains("try again later"));
        wait_until("the browser has run twice", || setup.opened_pages().len() >= 2);
        assert_eq!(setup.opened_pages(), [PAGE.to_owned(), format!("{PAGE}&hint=%24%28id%29+x")]);
        assert_eq!(setup.world.events("login.open").len(), 3);
        shell.finish().exits_with(0, "the agent's login page was not opened: port 1455");
    });
}

#[test]
fn a_browser_that_the_session_can_change_is_not_run() {
    with_provider(Vendor::OpenAi, "", |setup| {
        setup.world.outside(&format!("cp {} browser", setup.install_browser())).ok();
        let mut shell = shell_with_browser(setup, setup.world.workspace.join("browser").to_str().unwrap());
        assert!(shell.eval(&format!("xdg-open '{PAGE}'")).contains("which the sandbox can change"));
        assert!(setup.opened_pages().is_empty());
    });
}

#[test]
fn the_callback_port_passes_one_request_in_and_no_page_out() {
    with_provider(Vendor::OpenAi, "", |setup| {
        let mut shell = shell_with_browser(setup, &setup.install_browser());
        shell.send("echo page-of-the-session >done; python3 -m http.server -b 127.0.0.1 1455 >/dev/null 2>/tmp/log &");
        wait_until("the server is up", || shell.eval("curl -s localhost:1455/done") == "page-of-the-session");
        let browse = |path: &str| setup.world.outside(&format!("curl -sS 'http://localhost:1455/{path}'"));
        browse("done").exits_with(7, "Failed to connect");
        assert_eq!(shell.eval(&format!("xdg-open '{PAGE}'")), "");
        for unexpected in ["done?state=other", "other?state=s1"] {
            assert!(browse(unexpected).ok().contains("not the login that the agent is waiting for"));
        }
        assert!(browse(&format!("done?state=s1&code={CANARY}")).ok().contains("has passed the login"));
        let log = shell.eval("cat /tmp/log");
        assert!(log.contains("state=s1&code=airlock-stand-in") && !log.contains("state=other"), "{log}");
        wait_until("the port is closed again", || browse("done").status == 7);
    });
}
