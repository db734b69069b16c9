//! The unmodified agents, with a routed login: a first login, a renewal and a logout.

use std::process::Command;

use serde_json::{Value, json};
use url::Url;

use super::{Setup, Vendor, with_provider};
use crate::agents::{QUIET_CLAUDE, QUIET_CODEX};
use crate::harness::{Background, CANARY, Outcome, RunExt, ScriptedModel, wait_until};

impl Setup {
    /// The command `airlock run ARGUMENTS`, with the real agents on its `PATH` and their telemetry off.
    fn agent(&self, arguments: &str) -> Command {
        let script = format!(
            "{QUIET_CLAUDE}; export PATH={}/.bin:$PATH GEMINI_CLI_TRUST_WORKSPACE=true
             exec airlock run --timeout 120 {arguments}",
            self.world.node_modules().display()
        );
        let mut command = self.world.command("sh");
        command.args(["-ec", &script]);
        command
    }

    /// Starts the agent's login, and does what the user and the provider's page would do in the browser.
    fn log_in_inside(&self, arguments: &str, account: &str) -> Outcome {
        let mut agent = self.agent(arguments).env("BROWSER", self.install_browser()).background();
        if self.provider.vendor == Vendor::Google {
            agent.send("y");
        }
        wait_until("the login page opens on the host", || !self.opened_pages().is_empty());
        let page = Url::parse(&self.opened_pages()[0]).unwrap();
        let parameter = |wanted| page.query_pairs().find(|(name, _)| name == wanted).unwrap().1.into_owned();
        let answer = [("code", self.provider.issue_code(account)), ("state", parameter("state"))];
        let callback = Url::parse_with_params(&parameter("redirect_uri"), answer).unwrap();
        let browser = self.world.command("curl").args(["-sS", callback.as_str()]).run();
        let outcome = agent.finish();
        assert!(browser.ok().contains("has passed the login"), "{browser:#?} {outcome:#?}");
        outcome
    }

    /// Logs in again to the host's account, and then logs out.
    fn log_in_again_and_out(&self, log_in: &str, log_out: &str) {
        let before = self.host_login();
        self.assert_quiet_and_clean(&self.log_in_inside(log_in, "ann"));
        assert_ne!(self.host_login(), before);
        assert_eq!(self.host_account(), "ann");

        let revocations = self.provider.revocations();
        self.assert_quiet_and_clean(&self.agent(log_out).run());
        assert_eq!(self.provider.revocations(), revocations + 1);
        assert!(!self.world.workspace.join(self.login_path()).exists());
    }

    /// Makes the agent consider its access token expired.
    fn expire(&self, account: &str) {
        self.world.write(self.login_path(), &self.provider.login_files(account, true)[0].1.to_string());
    }

    #[track_caller]
    fn assert_quiet_and_clean(&self, outcome: &Outcome) {
        let output = format!("{}{}", outcome.ok(), outcome.stderr);
        assert!(!output.contains("airlock: ") && !output.contains(CANARY), "{outcome:#?}");
        assert!(!self.provider.server.request_heads().contains("stand-in"));
        // The agent's logs and transcripts are among these files.
        let name = self.login_path().rsplit('/').next().unwrap();
        let folders = format!("~/.airlock ~/.{}", self.provider.vendor.agent());
        self.world.outside(&format!("grep -rl -D skip --exclude={name} {CANARY} {folders}")).finds_nothing();
    }
}

#[test]
fn codex_logs_in_renews_and_logs_out_with_placeholders_by_default() {
    with_provider(Vendor::OpenAi, "", |setup| {
        setup.world.outside(QUIET_CODEX).ok();
        // Otherwise the two sessions below would each make up an id.
        setup.world.write("../.codex/installation_id", "00000000-0000-4000-8000-000000000000");
        setup.assert_quiet_and_clean(&setup.log_in_inside("codex login", "ann"));
        assert_eq!(setup.host_account(), "ann");

        setup.expire("ann");
        let mut sessions =
            [(); 2].map(|()| setup.agent("codex exec --skip-git-repo-check hello </dev/null").background());
        for outcome in sessions.each_mut().map(Background::finish) {
            assert_eq!(outcome.ok(), ScriptedModel::FINAL_MESSAGE);
            setup.assert_quiet_and_clean(&outcome);
        }
        assert_eq!((setup.provider.renewals(), setup.host_account()), ((1, 0), "ann".into()));

        setup.log_in_again_and_out("codex login", "codex logout");
    });
}

#[test]
fn claude_code_logs_in_renews_and_logs_out_with_placeholders() {
    with_provider(Vendor::Anthropic, "agent_login: route", |setup| {
        setup.assert_quiet_and_clean(&setup.log_in_inside("claude auth login", "ann"));
        assert_eq!(setup.host_account(), "ann");
        let settings: Value = serde_json::from_str(&setup.world.read("../.claude.json")).unwrap();
        assert_eq!(settings["oauthAccount"]["accountUuid"], "ann");

        setup.expire("ann");
        let outcome = setup.agent("claude -p hello").run();
        assert_eq!(outcome.ok(), ScriptedModel::FINAL_MESSAGE);
        setup.assert_quiet_and_clean(&outcome);
        assert_eq!((setup.provider.renewals(), setup.host_account()), ((1, 0), "ann".into()));

        setup.log_in_again_and_out("claude auth login", "claude auth logout");
    });
}

#[test]
fn gemini_logs_in_renews_and_logs_out_with_placeholders() {
    with_provider(Vendor::Google, "agent_login: route", |setup| {
        let settings = json!({
            "privacy": {"usageStatisticsEnabled": false},
            "security": {"auth": {"selectedType": "oauth-personal"}},
        });
        setup.world.write("../.gemini/settings.json", &settings.to_string());
        let command = "gemini -m gemini-2.5-flash -p hello";
        let outcome = setup.log_in_inside(command, "ann");
        assert!(outcome.ok().ends_with(ScriptedModel::FINAL_MESSAGE), "{outcome:#?}");
        assert_eq!(setup.host_account(), "ann");

        setup.expire("ann");
        let outcome = setup.agent(command).run();
        assert_eq!(outcome.ok(), ScriptedModel::FINAL_MESSAGE);
        setup.assert_quiet_and_clean(&outcome);
        assert_eq!((setup.provider.renewals(), setup.host_account()), ((1, 0), "ann".into()));
        // The exit report was empty although Gemini asked for a host that it does not need.
        assert!(setup.world.events("net.deny").iter().any(|record| record["host"] == "www.googleapis.com"));
        let control = setup.inside("curl -s https://storage.googleapis.com || :");
        control.exits_with(0, "storage.googleapis.com");

        let outcome = setup.agent("gemini -p '/auth logout'").run();
        assert!(!setup.world.workspace.join(setup.login_path()).exists(), "{outcome:#?}");
    });
}
