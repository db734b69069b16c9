//! Real package managers, against a registry that needs a credential.

use std::fs;
use std::path::Path;

use super::server::Server;
use crate::harness::{SECRET, User, build_wheel};

const NPM: &str = "export npm_config_fetch_retries=0 npm_config_update_notifier=false;";
const ECHO: &str = "curl -sS https://api.test/npm/echo";

#[test]
fn npm_installs_and_audits_with_the_stored_token_and_cannot_publish() {
    Server::run_as_both(|server| {
        let world = &server.world;
        server.serve_npm_package("https://other.test:8443", "npm", "@corp/lib");
        world.write("package.json", r#"{"name": "@corp/app", "version": "1.0.0"}"#);
        world.write(
            "../.npmrc",
            &format!(
                "\u{feff}; mine\r\nregistry=https://other.test:8443/npm/\r\n\
                 //other.test:8443/npm/:_authToken={SECRET}\r\n"
            ),
        );
        let policy = server.init("");
        assert!(
            policy.contains(r#""https://other.test:8443/npm": {registry: npm, credential: stored}"#),
            "{policy}"
        );

        let script = format!(
            "{NPM} npm install --silent @corp/lib; node -p 'require(\"@corp/lib\")'; cat ~/.npmrc; env"
        );
        assert!(server.inside("", &script).ok().starts_with("installed"));
        let requests = server.take_requests();
        assert!(requests.contains("POST /npm/-/npm/v1/security/advisories/bulk token"), "{requests}");
        let publish = format!("{NPM} npm publish --//other.test:8443/npm/:_authToken=someone-elses");
        server.inside("", &publish).fails_with("airlock: this host is download-only");
        assert!(!server.take_requests().contains("PUT"));
    });
}

#[test]
fn pnpm_installs_with_the_token_that_the_projects_npmrc_takes_from_a_variable() {
    Server::run_as(User::Unprivileged, |server| {
        let world = &server.world;
        server.serve_npm_package("https://api.test", "npm", "@corp/lib");
        world.write("package.json", r#"{"dependencies": {"@corp/lib": "1"}}"#);
        world.write(
            ".npmrc",
            "@corp:registry=https://api.test/npm/\n//api.test/npm/:_authToken=${NPM_TOKEN}\n",
        );
        let variables =
            format!("NPM_TOKEN=$TOKEN PATH={}:$PATH", world.node_modules().join(".bin").display());
        assert!(server.init(&variables).contains("{registry: npm, secret: NPM_TOKEN, env: NPM_TOKEN}"));
        let script =
            format!("{NPM} pnpm install --silent; node -p 'require(\"@corp/lib\")'; echo $NPM_TOKEN");
        assert_eq!(server.inside(&variables, &script).ok(), "installed\nairlock-stand-in-for-NPM_TOKEN");
    });
}

/// Serves the wheel `lib`, outside the path of the index `simple`.
fn serve_wheel(server: &Server) {
    server.serve("simple/lib/index.html", "<!DOCTYPE html><a href='/lib-1.0-py3-none-any.whl'>lib</a>");
    build_wheel(&server.world, "~/../served");
}

#[test]
fn pip_installs_with_the_password_in_its_settings_or_in_a_variable() {
    Server::run_as(User::Unprivileged, |server| {
        let world = &server.world;
        serve_wheel(server);
        world.write("requirements.txt", "lib\n");
        world.write(
            "../.config/pip/pip.conf",
            &format!("[global]\nindex-url = https://me:{SECRET}@api.test/simple\n"),
        );
        server.init("");
        let install = "rm -rf /tmp/x; /usr/bin/python3 -m pip install -q --disable-pip-version-check --retries 0 \
                       --no-cache-dir -t /tmp/x -r requirements.txt; cd /tmp/x; python3 -m lib; echo $PIP_INDEX_URL";
        assert_eq!(server.inside("", install).ok(), "installed");
        world.outside("rm ~/.config/pip/pip.conf").ok();
        let variable = "PIP_INDEX_URL=https://me:$TOKEN@api.test/simple";
        assert_eq!(server.inside(variable, install).ok(), "installed\nhttps://api.test/simple");
    });
}

#[test]
fn uv_installs_with_a_named_login_or_netrc_or_its_own_store() {
    Server::run_as_both(|server| {
        let world = &server.world;
        serve_wheel(server);
        world.write(
            "pyproject.toml",
            "[project]\nname = 'app'\nversion = '1'\ndependencies = ['lib']\n\
             [[tool.uv.index]]\nname = 'my-corp'\nurl = 'https://api.test/simple/'\ndefault = true\n",
        );
        let path = format!("PATH={}:$PATH", world.node_modules().with_file_name("python/bin").display());
        let login = format!("{path} UV_INDEX_MY_CORP_USERNAME=me UV_INDEX_MY_CORP_PASSWORD=$TOKEN");
        assert!(server.init(&login).contains("{registry: python, credential: stored, stored_as: my-corp}"));
        let sync = "rm -rf .venv uv.lock; uv -q --no-cache sync -p /usr/bin/python3; .venv/bin/python -m lib";
        assert_eq!(server.inside(&login, sync).ok(), "installed");
        server.inside(&path, sync).fails_with("401");
        world.outside("echo machine api.test login me password $TOKEN >~/.netrc").ok();
        assert_eq!(server.inside(&path, sync).ok(), "installed");
        let store = format!(
            "rm ~/.netrc; {path} uv -q --offline auth login https://api.test/simple -u me --password $TOKEN"
        );
        world.outside(&store).ok();
        assert_eq!(server.inside(&path, sync).ok(), "installed");
    });
}

#[test]
fn cargo_builds_with_the_stored_token_unless_the_user_gave_its_name_to_another_registry() {
    Server::run_as(User::Unprivileged, |server| {
        let world = &server.world;
        let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).unwrap();
        fs::create_dir(world.root.join("rust")).unwrap();
        for part in ["bin", "lib"] {
            world.copy_in(&toolchain.join(part), "rust");
        }
        world.write("../lib/dep-1.0.0/Cargo.toml", "[package]\nname = 'dep'\nversion = '1.0.0'\n");
        world.write("../lib/dep-1.0.0/src/lib.rs", "pub const WORD: &str = \"built\";");
        server.serve("index/config.json", r#"{"dl": "https://api.test/crates", "auth-required": true}"#);
        let publish = r#"cd ~/../served; mkdir -p index/3/d crates/dep/1.0.0
            tar czf crates/dep/1.0.0/download -C ~/lib dep-1.0.0
            printf '{"name":"dep","vers":"1.0.0","deps":[],"features":{},"cksum":"%.64s"}' \
                "$(sha256sum crates/dep/1.0.0/download)" >index/3/d/dep"#;
        world.outside(publish).ok();
        world.write(
            "../.cargo/config.toml",
            "net.retry = 0\n[registry]\nglobal-credential-providers = ['cargo:token']\n",
        );
        world.write("../.cargo/credentials.toml", &format!("[registries.corp]\ntoken = \"{SECRET}\"\n"));
        world
            .write(".cargo/config.toml", "[registries]\ncorp = {index = 'sparse+https://api.test/index/'}\n");
        world.write(
            "Cargo.toml",
            "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\ndep = {version = '1', registry = 'corp'}\n",
        );
        world.write("src/main.rs", "fn main() { println!(\"{}\", dep::WORD) }");
        server.init("");
        assert_eq!(server.inside("PATH=~/../rust/bin:$PATH", "cargo run -q").ok(), "built");

        world.write(
            "../.cargo/config.toml",
            "[registries.corp]\nindex = 'sparse+https://other.test/index/'\n",
        );
        let outcome = server.inside("", "curl -fsS https://api.test/index/config.json");
        outcome.fails_with("your own settings give the name corp to another registry");
    });
}

#[test]
fn a_stored_credential_goes_only_to_the_url_that_it_was_stored_for() {
    Server::run_as_both(|server| {
        let world = &server.world;
        world.write("../.npmrc", &format!("//api.test/npm/:_authToken={SECRET}\n"));
        world.write("../.netrc", &format!("default login me password {SECRET}\n"));
        world.trusted_policy(
            "network:
              hosts: {api.test: 127.0.0.1, other.test: 127.0.0.1}
              routes:
                https://api.test/npm: {registry: npm, credential: stored}
                https://api.test/second: {registry: npm, credential: stored}
                https://api.test:8443/npm: {registry: npm, credential: stored}
                https://other.test/npm: {registry: python, credential: stored}",
        );
        let outcome = server.inside(
            "",
            "curl -sS -i https://api.test/npm/echo
             for url in api.test/second/x api.test/user api.test/npm/../user api.test:8443/npm/x other.test/npm/x; do
                 curl -sS --path-as-is -o /dev/null https://$url
             done",
        );
        assert!(
            outcome.ok().contains("[REDACTED:stored:") && !outcome.stdout.contains("login=1"),
            "{outcome:#?}"
        );
        assert!(
            outcome.stderr.contains("run `npm login --registry https://api.test/second/`"),
            "{outcome:#?}"
        );
        assert_eq!(
            server.take_requests(),
            "GET /npm/echo token\nGET /second/x anonymous\nGET /user anonymous\nGET /user anonymous\n\
             GET /npm/x anonymous\nGET /npm/x anonymous"
        );
    });
}

const STORED_NPM_ROUTE: &str = "network: {hosts: {api.test: 127.0.0.1},
    routes: {'https://api.test/npm': {registry: npm, credential: stored}}}";

#[test]
fn settings_that_a_session_can_write_give_no_credential() {
    Server::run_as_both(|server| {
        let world = &server.world;
        world.trusted_policy(STORED_NPM_ROUTE);
        world.write("dotfiles/npmrc", "//api.test/npm/:_authToken=${TOKEN}\n");
        world.outside("ln -s project/dotfiles/npmrc ~/.npmrc").ok();
        let outcome = server.inside("", ECHO);
        assert!(outcome.ok() == "{}" && outcome.stderr.contains("a session can write"), "{outcome:#?}");
        world.outside("rm ~/.npmrc; cp dotfiles/npmrc ~/.npmrc").ok();
        assert!(server.inside("", ECHO).ok().contains("[REDACTED:"));
    });
}

#[test]
fn a_login_during_a_session_applies_after_a_reload() {
    Server::run_as(User::Unprivileged, |server| {
        let world = &server.world;
        world.trusted_policy(STORED_NPM_ROUTE);
        let mut shell = world.shell(&["--name", "s"]);
        let echo = format!("{ECHO}; echo");
        assert_eq!(shell.eval(&echo), "{}");
        world.write("../.yarnrc.yml", "npmRegistries:\n  //api.test/npm:\n    npmAuthToken: ${TOKEN}\n");
        // The second reload lacks the variable, and keeps the credential.
        for reload in ["airlock session reload s", "env -u TOKEN airlock session reload s"] {
            world.outside(reload).ok();
            let answer = shell.eval(&echo);
            assert!(answer.contains("[REDACTED:") && !answer.contains(SECRET), "{answer}");
        }
    });
}

#[test]
fn a_public_registry_refuses_uploads_and_passes_downloads_unchanged() {
    Server::run_as_both(|server| {
        let world = &server.world;
        let local = format!("http://localhost:{}", server.plain_port);
        server.serve("public/npm/lib", "index");
        world.write("package.json", "{}");
        world.write(
            ".npmrc",
            &format!("registry=https://api.test/public/npm/\n@local:registry={local}/public/npm\n"),
        );
        server.init("");
        for origin in ["https://api.test", &local] {
            let download = format!("curl -fsS -H 'Accept-Encoding: gzip' {origin}/public/npm/lib | gunzip");
            assert_eq!(server.inside("", &download).ok(), "index");
            server.take_requests();
            let uploads = format!(
                "for options in '-X PUT' '-d x' '-H Upgrade:websocket -H Connection:upgrade'; do
                     curl -sS --http1.1 $options {origin}/public/npm/lib
                 done"
            );
            assert_eq!(server.inside("", &uploads).ok().matches("download-only").count(), 3);
            assert_eq!(server.take_requests(), "");
        }
    });
}
