//! Asks once whether Airlock may handle the login of an agent whose provider restricts that.

use airlock_base::output::{print_notice, print_notice_line};
use airlock_policy::language::AgentLogin;
use airlock_policy::resolve::ResolvedPolicy;
use airlock_policy::{login_answers, trust};

use crate::error::Error;

/// Returns whether the user has answered. Without a terminal or without an answer nothing is stored, and the agent
/// holds its login, as it would outside a sandbox.
pub fn ask_once(resolved: &ResolvedPolicy<'_>) -> Result<bool, Error> {
    let Some((profile, terms)) = resolved.profile.as_ref().zip(resolved.unanswered_login_terms()) else {
        return Ok(false);
    };
    if !trust::has_terminal() {
        return Ok(false);
    }
    let agent = &profile.name;
    print_notice(format_args!(
        "the login of {agent} can stay outside the sandbox, where no command in it can steal it."
    ));
    print_notice_line("  Yes: the agent gets placeholders, and Airlock adds your tokens to its requests.");
    print_notice_line(
        "  No:  the agent holds your tokens. Airlock reads only its logins and renewals, so that",
    );
    print_notice_line("       a session cannot swap your account for another.");
    terms.lines().for_each(|line| print_notice_line(format_args!("  {line}")));
    let answer = match trust::prompt(&format!("Keep the login of {agent} outside? [y/n]"))?.as_deref() {
        Some("y" | "yes") => AgentLogin::Route,
        Some("n" | "no") => AgentLogin::File,
        _ => {
            print_notice("no answer, so the agent holds its login this time, and you will be asked again");
            return Ok(false);
        }
    };
    login_answers::write(&resolved.context.state, agent, answer)?;
    print_notice("to change this later, set network.agent_login to route or file in your policy");
    Ok(true)
}
