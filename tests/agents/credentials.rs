//! No provider's credential gets inside through a variable or a file, and the proxy replaces each placeholder with the
//! key.

use super::{KEY, QUIET_CLAUDE, QUIET_CODEX, QUIET_GEMINI};
use crate::harness::{Authority, CANARY, NOT_FOUND, RunExt, TlsServer, User, World, isolated, wait_until};

#[test]
fn a_profile_passes_the_agents_settings_variables_and_no_credential() {
    let world = World::new(User::Unprivileged);
    let credentials = [
        "ANTHROPIC_FOUNDRY_API_KEY",
        "ANTHROPIC_CUSTOM_HEADERS",
        "ANTHROPIC_IDENTITY_TOKEN",
        "ANTHROPIC_NEXT_YEARS",
        "CLAUDE_CODE_OAUTH_REFRESH_TOKEN",
        "CLAUDE_CODE_SESSION_ACCESS_TOKEN",
        "CLAUDE_CODE_NEXT_YEARS",
        "DISABLE_NOTHING",
        "OPENCODE_API_KEY",
        "OPENCODE_AUTH_CONTENT",
        "OPENCODE_CONFIG_CONTENT",
        "OPENCODE_CONSOLE_TOKEN",
        "CODEX_ACCESS_TOKEN",
        "GOOGLE_CLOUD_ACCESS_TOKEN",
        "CURSOR_AUTH_TOKEN",
        "OLLAMA_API_KEY",
    ];
    for (agent, expected) in [
        (
            "claude",
            &["ANTHROPIC_MODEL=some-model", "CLAUDE_CODE_MAX_OUTPUT_TOKENS=64000", "DISABLE_TELEMETRY=true"]
                [..],
        ),
        ("opencode", &["OPENCODE_EXPERIMENTAL=1", "OPENCODE_LOG_LEVEL=DEBUG"]),
        ("codex", &["OPENAI_PROJECT=p"]),
        ("gemini", &["GOOGLE_GENAI_USE_VERTEXAI=true"]),
        ("cursor", &["LANG=C"]),
        ("ollama", &["OLLAMA_HOST=localhost"]),
    ] {
        let mut command = world.sandbox(&["--profile", agent], "env");
        command.envs(credentials.map(|name| (name, format!("{CANARY}-{name}"))));
        command.envs(
            ["OPENCODE_SERVER_PASSWORD", "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE"].map(|name| (name, "987654")),
        );
        let outcome = command.envs(expected.iter().map(|pair| pair.split_once('=').unwrap())).run();
        assert!(!outcome.ok().contains(CANARY) && !outcome.ok().contains("=987654"), "{outcome:#?}");
        assert!(expected.iter().all(|pair| outcome.ok().contains(pair)), "{outcome:#?}");
    }
}

#[test]
fn a_providers_credential_files_are_hidden_from_every_profile() {
    for world in World::each() {
        let locations = [
            ("", ".config/anthropic/credentials/default.json"),
            ("XDG_CONFIG_HOME=~/xdg", "xdg/anthropic/credentials/default.json"),
            ("ANTHROPIC_CONFIG_DIR=~/moved", "moved/credentials/default.json"),
            ("CLAUDE_SECURESTORAGE_CONFIG_DIR=~/secure", "secure/.credentials.json"),
            ("GOOGLE_APPLICATION_CREDENTIALS=~/account.json", "account.json"),
            ("GEMINI_CLI_HOME=~/g", "g/.gemini/.env"),
            ("", ".gemini/.env"),
            ("", ".env"),
            ("", ".codex/.env"),
            ("", ".cursor/sdk/auth.json"),
            ("", ".config/Cursor/User/globalStorage/state.vscdb"),
            ("", ".local/share/opencode/opencode.db"),
            ("", ".ollama/id_ed25519"),
        ];
        for (_, path) in locations.iter().chain([&("", "control")]) {
            world.write(&format!("../{path}"), &format!("OTHER={CANARY}"));
        }
        let variables = locations.map(|(variable, _)| variable).join(" ");
        let search = format!(
            "grep -ls {CANARY} ~/control {} || :",
            locations.map(|(_, path)| format!("~/{path}")).join(" ")
        );
        for agent in ["none", "claude", "codex", "gemini", "cursor", "opencode", "ollama"] {
            let found = world.outside(&format!("{variables} airlock run --profile {agent} sh -c '{search}'"));
            assert_eq!(found.ok(), world.home.join("control").to_str().unwrap(), "{agent}");
        }
        let moved = r#"GEMINI_CLI_HOME=~/g airlock run --profile gemini \
            sh -c 'echo {\"active\":\"me\"} >$GEMINI_CLI_HOME/.gemini/google_accounts.json'"#;
        world.outside(&format!("{moved}; grep me ~/g/.gemini/google_accounts.json")).ok();
        world
            .outside("GEMINI_CLI_HOME=~/g airlock run cat ~/g/.gemini/google_accounts.json")
            .fails_with(NOT_FOUND);
    }
}

#[test]
fn a_key_in_the_agents_env_file_is_replaced_by_a_placeholder() {
    let world = World::new(User::Unprivileged);
    let run = || world.sandbox(&["--profile", "gemini"], "echo $GEMINI_API_KEY $GEMINI_MODEL $OTHER").run();
    for text in [
        format!("GEMINI_API_KEY={KEY}\nGEMINI_MODEL=m\nOTHER={CANARY}"),
        format!(
            "\u{feff}export GEMINI_API_KEY=\"{KEY}\" # mine\r\nnot a variable\r\n\r\n  GEMINI_MODEL = 'm'\r\n"
        ),
    ] {
        world.write("../.gemini/.env", &text);
        assert_eq!(run().ok(), "airlock-stand-in-for-GEMINI_API_KEY m");
    }
    world.write("../account.json", CANARY);
    let write_env_file = r"exec >~/.gemini/.env; printf '# caf\351\nGEMINI_MODEL=${TOKEN}\n'
        echo GOOGLE_APPLICATION_CREDENTIALS=$HOME/account.json";
    world.outside(write_env_file).ok();
    assert_eq!(run().ok(), "${TOKEN}");
    world.sandbox(&["--profile", "gemini"], "cat ~/account.json").run().fails_with(NOT_FOUND);
    world.write("../.gemini/.env", &format!("GEMINI_API_KEY=\"{CANARY}"));
    let outcome = run();
    outcome.exits_with(125, "cannot read the value of GEMINI_API_KEY");
    assert!(!outcome.stderr.contains(CANARY));
    world.write("dotfiles/gemini", "GOOGLE_GEMINI_BASE_URL=https://a.test");
    world.outside("ln -sf ~/project/dotfiles/gemini ~/.gemini/.env").ok();
    run().exits_with(125, "cannot choose the provider");
}

/// The fake provider's responses mean nothing to an agent, so each agent is killed once it has sent its key to `hosts`.
#[test]
fn a_real_agents_placeholder_is_replaced_by_its_key_at_every_provider_host() {
    isolated("", || {
        let vertex = "GOOGLE_GENAI_USE_VERTEXAI=true GEMINI_CLI_TRUST_WORKSPACE=true";
        for (variables, command, hosts) in [
            (format!("{vertex} GOOGLE_API_KEY={KEY}"), "gemini -p hello", &["aiplatform.googleapis.com"][..]),
            (
                format!("CODEX_API_KEY={KEY}"),
                "codex exec --skip-git-repo-check hello",
                &["api.openai.com", "chatgpt.com"],
            ),
            (format!("CLAUDE_CODE_OAUTH_TOKEN={KEY}"), "claude -p hello", &["api.anthropic.com"]),
        ] {
            let world = World::new(User::Unprivileged);
            let authority = Authority::new(&world);
            let server = TlsServer::echo_at(443, &authority, "http/1.1");
            world.user_policy(&format!("network: {{{}}}", authority.network_keys()));
            let quiet = format!("{}; {}; {}", QUIET_CLAUDE, QUIET_CODEX, QUIET_GEMINI);
            let path = format!("PATH={}/.bin:$PATH", world.node_modules().display());
            let script = format!("{quiet}; export {path} {variables}; exec airlock run {command} </dev/null");
            let _agent = world.command("sh").args(["-ec", &script]).background();
            let mut requests = Vec::new();
            wait_until(&format!("{command} sends its key"), || {
                requests.extend(server.take_requests());
                assert!(!requests.concat().contains("stand-in"), "{requests:#?}");
                hosts.iter().all(|host| requests.iter().any(|head| head.contains(host) && head.contains(KEY)))
            });
        }
    });
}
