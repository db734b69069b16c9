//! Who decides whether a login is routed: the policy, the user's answer, or the profile's default.

use serde_json::json;

use crate::harness::{CANARY, RunExt, Tmux, User, World};

const ANSWERS: &str = "../.airlock/agent-logins.json";
const SHOW: &str = "airlock run --profile claude grep -o -e stand-in -e canary ~/.claude/.credentials.json";

fn world_with_logins() -> World {
    let world = World::new(User::Unprivileged);
    world.write(
        "../.claude/.credentials.json",
        &json!({"claudeAiOauth": {"accessToken": CANARY}}).to_string(),
    );
    world.write("../.gemini/oauth_creds.json", &json!({"access_token": CANARY}).to_string());
    world.write("../.codex/auth.json", &json!({"OPENAI_API_KEY": CANARY}).to_string());
    world
}

#[test]
fn the_user_is_asked_once_for_each_provider_that_restricts_its_login() {
    let world = world_with_logins();
    let has_answers = || world.workspace.join(ANSWERS).exists();
    // Without a terminal, nothing is decided.
    assert_eq!(world.outside(SHOW).ok(), "canary");
    assert!(!has_answers());

    let tmux = Tmux::start(&world);
    let run = |command: &str, question: Option<(&str, &str)>, expected: &str| {
        tmux.enter("clear");
        crate::harness::wait_until("the screen is clear", || tmux.screen() == "host$");
        tmux.enter(command);
        if let Some((reason, answer)) = question {
            tmux.expect("Keep the login of");
            assert!(tmux.screen().contains(reason));
            tmux.enter(answer);
        }
        tmux.expect(expected);
        tmux.expect_prompt("host$");
    };
    run(SHOW, Some(("Anthropic's terms", "")), "canary");
    assert!(!has_answers());
    run(SHOW, Some(("Anthropic's terms", "y")), "stand-in");
    run(SHOW, None, "stand-in");
    let gemini = SHOW.replace("claude/.credentials", "gemini/oauth_creds").replace("claude", "gemini");
    run(&gemini, Some(("Google's terms", "n")), "canary");
    run(&gemini, None, "canary");
    run(&SHOW.replace("claude/.credentials", "codex/auth").replace("claude", "codex"), None, "stand-in");

    assert_eq!(world.read(ANSWERS), r#"{"version":1,"agents":{"claude":"route","gemini":"file"}}"#);
    assert_eq!(world.outside(SHOW).ok(), "stand-in");
    assert!(
        world.outside("airlock explain claude").ok().contains("api.anthropic.com gets the secret $LOGIN")
    );
    world.write(ANSWERS, r#"{"version":2}"#);
    world.outside(SHOW).exits_with(125, "from a newer Airlock");
    world.user_policy("network: {agent_login: file}");
    assert_eq!(world.outside(SHOW).ok(), "canary");
}

#[test]
fn a_projects_policy_needs_approval_to_choose_who_holds_the_login() {
    let world = world_with_logins();
    for (choice, grant, shown) in
        [("file", "the agent's real login", "canary"), ("route", "terms", "stand-in")]
    {
        world.write("airlock.yaml", &format!("network: {{agent_login: {choice}}}"));
        world.outside(SHOW).exits_with(125, "is not approved");
        world.outside("airlock trust --yes").exits_with(0, grant);
        assert_eq!(world.outside(SHOW).ok(), shown);
    }
}

#[test]
fn route_is_an_error_for_a_login_whose_profile_names_no_hosts() {
    let world = World::new(User::Unprivileged);
    world.user_policy("network: {agent_login: route}");
    let run = || world.sandbox(&["--profile", "opencode"], "true").run();
    run().ok();
    world.write("../.local/share/opencode/auth.json", "{}");
    run().exits_with(125, "cannot be routed");
}
