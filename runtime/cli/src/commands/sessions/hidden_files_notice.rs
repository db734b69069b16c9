//! Lists a project's hidden files before its first session, so that the user knows why the agent cannot read them.

use airlock_base::output::print_notice;
use airlock_base::state_dir::{digest_name, write_private};
use airlock_policy::resolve::ResolvedPolicy;
use airlock_policy::summary::BackendReport;
use airlock_sandbox::GapKind;

use crate::error::Error;

const MAX_LISTED_FILES: usize = 5;
/// The folder in the state directory that has an empty file for each workspace whose notice has been printed.
const MARKER_DIR: &str = "told";

/// Prints the notice, unless it has already been printed for this workspace.
pub fn print_once(resolved: &ResolvedPolicy<'_>) -> Result<(), Error> {
    let context = resolved.context;
    let marker = context.state.path.join(MARKER_DIR).join(digest_name(&context.workspace));
    if marker.exists() {
        return Ok(());
    }
    let plan = resolved.plan(None, &[])?;
    let hidden: Vec<String> =
        plan.view.hidden_beneath(&context.workspace).map(|path| context.display_name(path)).collect();
    // The search reads the whole workspace, so it is not repeated even if it has found nothing.
    context.state.prepare()?;
    write_private(&marker, b"")?;
    let Some(first) = hidden.first() else { return Ok(()) };
    // If the backend cannot hide some files, the list of gaps describes the situation more accurately.
    if BackendReport::new(resolved, &[])?.gaps.iter().any(|gap| gap.kind == GapKind::Exposed) {
        return Ok(());
    }
    let list = if hidden.len() > MAX_LISTED_FILES {
        format!("{} and {} more", hidden[..MAX_LISTED_FILES].join(", "), hidden.len() - MAX_LISTED_FILES)
    } else {
        hidden.join(", ")
    };
    print_notice(format_args!(
        "hidden from the sandbox: {list}; to show one, pass --allow-read {first}, or add an ro: rule to airlock.yaml"
    ));
    Ok(())
}
