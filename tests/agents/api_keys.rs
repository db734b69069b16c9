//! An agent's own API key is replaced by a placeholder inside. `real_agents.rs` checks that real agents work with it.

use crate::harness::{Authority, RunExt, TlsServer, User, World, isolated};

const KEY: &str = "sk-ant-real-key-77aa";
const PLACEHOLDER: &str = "airlock-stand-in-for-ANTHROPIC_API_KEY";
const FETCH: &str = r#"curl -sS -H "x-api-key: $ANTHROPIC_API_KEY" https://api.anthropic.com/v1/messages"#;

#[test]
fn an_agent_gets_a_placeholder_for_its_api_key_unless_agent_key_is_env() {
    isolated("", || {
        for world in World::each() {
            let authority = Authority::new(&world);
            let server = TlsServer::echo_at(443, &authority, "h2");
            let run = |network: &str, script: &str| {
                world.user_policy(&format!("env: '*'\nnetwork: {{{}, {network}}}", authority.network_keys()));
                let mut command = world.sandbox(&["--profile", "claude"], script);
                command.env("ANTHROPIC_API_KEY", KEY).env("COPY", format!("key={KEY}")).run().ok().to_owned()
            };
            let output = run("", &format!("env; {FETCH}"));
            assert!(
                output.contains(PLACEHOLDER)
                    && output.contains("[REDACTED:$ANTHROPIC_API_KEY]")
                    && !output.contains(KEY),
                "{output}"
            );
            assert!(server.take_requests()[0].contains(KEY));
            // An agent that is logged in sends its login token instead of the key.
            run("", "curl -fsS -H 'Authorization: Bearer login' https://api.anthropic.com");
            run("domains: other.test", &FETCH.replace("api.anthropic.com", "other.test"));
            let requests = server.take_requests().concat();
            assert!(
                requests.contains("Bearer login")
                    && requests.contains(PLACEHOLDER)
                    && !requests.contains(KEY),
                "{requests}"
            );
            assert!(run("agent_domains: none", &format!("{FETCH} 2>&1 || :")).contains("403"));
            assert_eq!(run("agent_key: env", "echo $ANTHROPIC_API_KEY"), KEY);
            world.outside(&format!("grep -r {KEY} ~")).finds_nothing();
        }
    });
}

#[test]
fn a_reload_keeps_the_route_of_an_agents_key() {
    let world = World::new(User::Unprivileged);
    let authority = Authority::new(&world);
    let server = TlsServer::echo(&authority, "h2");
    world.user_policy(&format!("network: {{{}}}", authority.network_keys()));
    let mut command = world.airlock(&["run", "--name", "s", "--profile", "claude", "sh"]);
    let mut shell = command
        .env("ANTHROPIC_API_KEY", KEY)
        .env("ANTHROPIC_BASE_URL", format!("https://localhost:{}", server.port))
        .background();
    let fetch = FETCH.replace("https://api.anthropic.com", "$ANTHROPIC_BASE_URL");
    assert!(shell.eval(&fetch).contains("[REDACTED:"));
    assert!(!world.outside("airlock session reload s").stderr.contains("restart"));
    world.user_policy(&format!("network: {{{}, agent_key: env}}", authority.network_keys()));
    world.outside("airlock session reload s").exits_with(0, "the change to agent_key");
    assert!(shell.eval(&fetch).contains("[REDACTED:"));
    assert_eq!(server.take_requests().iter().filter(|request| request.contains(KEY)).count(), 2);
}

#[test]
fn agent_key_route_is_an_error_if_the_profile_names_no_host() {
    let world = World::new(User::Unprivileged);
    world.write("../.airlock/profiles/helper.yaml", "keys: [TOKEN]");
    let run = || world.sandbox(&["--profile", "helper"], "test -n \"$TOKEN\"").run();
    run().ok();
    world.user_policy("network: {agent_key: route}");
    run().exits_with(125, "names no host for $TOKEN");
}
