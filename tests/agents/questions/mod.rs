//! An agent does not ask again in a session what the user has already answered: whether to use an API key, and whether
//! to trust a folder.

mod api_key;
mod folder_trust;

use std::time::{Duration, Instant};

use crate::harness::{ScriptedModel, Tmux, World, wait_until};

/// How long an agent gets to react to a key before the key is pressed again.
const KEY_INTERVAL: Duration = Duration::from_millis(400);

/// Runs `script`, which starts a real agent, in a new terminal. The agent's provider is `model`.
fn start_agent<'a>(world: &'a World, model: &ScriptedModel, script: &str) -> Tmux<'a> {
    world.user_policy("network: {agent_domains: none, agent_login: file, mode: enforce}");
    let variables = format!(
        "PATH={}/.bin:$PATH WT_PROVIDER_BASE_URL=http://127.0.0.1:{}",
        world.node_modules().display(),
        model.server.port
    );
    world.write("../start", &format!("export {variables}\n{script}"));
    let tmux = Tmux::start(world);
    tmux.enter("sh -e ~/start");
    tmux
}

/// Waits until the screen shows one of `texts`, and returns the first of them that it shows.
#[track_caller]
fn first_shown<'a>(tmux: &Tmux<'_>, texts: &[&'a str]) -> &'a str {
    let mut shown = None;
    wait_until(&format!("the screen shows one of {texts:?}"), || {
        let screen = tmux.screen();
        shown = texts.iter().find(|text| screen.contains(**text));
        shown.is_some()
    });
    shown.unwrap()
}

/// Presses `key` until the screen shows `text`. An agent shows a question before it reads keys.
#[track_caller]
fn press_until(tmux: &Tmux<'_>, key: &str, text: &str) {
    let mut last_press = Instant::now();
    wait_until(&format!("{key} leads to {text:?}"), || {
        let is_shown = tmux.screen().contains(text);
        if !is_shown && last_press.elapsed() > KEY_INTERVAL {
            tmux.key(key);
            last_press = Instant::now();
        }
        is_shown
    });
}

/// Closes the terminal, and waits until the agent's state is saved.
fn end_session(world: &World, tmux: Tmux<'_>) {
    drop(tmux);
    wait_until("the session has ended", || {
        world.events("session.end").len() == world.events("session.start").len()
    });
}
