//! An agent's login to its provider stays outside the sandbox, and a session cannot change the host's account.
//!
//! Every test that makes a request runs in a network of its own, where the providers' names lead to a mock.

mod account;
mod browser;
mod choice;
mod mock_provider;
mod placeholders;
mod real_agents;

use serde_json::Value;

use self::mock_provider::{MockProvider, Vendor};
use crate::harness::{Authority, Background, Outcome, RunExt, TlsServer, User, World, isolated};

/// A host with a mock of one provider. The user has no login yet.
struct Setup {
    world: World,
    provider: MockProvider,
    authority: Authority,
    _front: TlsServer,
}

/// Runs `test` with a policy whose `network` section also has `keys`.
fn with_provider(vendor: Vendor, keys: &str, test: impl FnOnce(&Setup) + Send) {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        let (provider, authority) = (MockProvider::start(vendor), Authority::new(&world));
        let _front = TlsServer::forwarding_at(443, &authority, &provider.server.port);
        let setup = Setup { world, provider, authority, _front };
        setup.set_policy(keys);
        test(&setup);
    });
}

impl Setup {
    fn set_policy(&self, keys: &str) {
        self.world.user_policy(&format!("network: {{{}, {keys}}}", self.authority.network_keys()));
    }

    /// Logs the host in to `account`.
    fn log_in_outside(&self, account: &str, is_expired: bool) {
        for (path, content) in self.provider.login_files(account, is_expired) {
            self.world.write(path, &content.to_string());
        }
    }

    fn login_path(&self) -> &'static str {
        self.provider.vendor.login_path()
    }

    fn host_login(&self) -> Value {
        serde_json::from_str(&self.world.read(self.login_path())).unwrap()
    }

    /// The account whose valid tokens the host's file holds.
    #[track_caller]
    fn host_account(&self) -> String {
        self.provider.account_in(&self.world.read(self.login_path()))
    }

    /// Runs `script` in a session with the agent's profile.
    fn inside(&self, script: &str) -> Outcome {
        self.world.sandbox(&["--profile", self.provider.vendor.agent()], script).run()
    }

    fn shell(&self) -> Background {
        self.world.shell(&["--profile", self.provider.vendor.agent()])
    }

    /// A script that posts the JSON `body` to the token endpoint. The shell expands variables in `body`.
    fn post_token(&self, body: &Value) -> String {
        let (body, url) = (body.to_string().replace('"', "\\\""), self.provider.vendor.token_url());
        format!("curl -sS -H 'Content-Type: application/json' -d \"{body}\" {url}")
    }

    /// Installs a browser that only appends its arguments to `~/opened`, and returns its path.
    fn install_browser(&self) -> String {
        let path = format!("{}/browser", self.world.root.display());
        self.world.write(&path, "#!/bin/sh\nprintf '%s\\n' \"$@\" >>\"$HOME/opened\"\n");
        self.world.outside(&format!("chmod +x {path}; : >~/opened")).ok();
        path
    }

    fn opened_pages(&self) -> Vec<String> {
        self.world.read("../opened").lines().map(str::to_owned).collect()
    }
}

/// A script that prints the first string with this name in the JSON on its input.
fn json_field(name: &str) -> String {
    format!(r#"grep -o '"{name}": *"[^"]*"' | head -1 | cut -d'"' -f4"#)
}
