//! Says once for each project which of its files are hidden, so that nobody hunts for the reason.

use airlock_base::output::print_notice;
use airlock_base::state_dir::{digest_name, write_private};
use airlock_policy::blueprint::Blueprint;
use airlock_policy::summary::Boundary;
use airlock_sandbox::GapKind;

use crate::Error;

const MOST_NAMED: usize = 5;

pub fn name_hidden_files(blueprint: &Blueprint<'_>) -> Result<(), Error> {
    let (setting, workspace) = (blueprint.setting, &blueprint.setting.workspace);
    // An empty file; that it exists is all it says.
    let told = setting.state.path.join("told").join(digest_name(workspace));
    if told.exists() {
        return Ok(());
    }
    let plan = blueprint.plan()?;
    let hidden: Vec<String> = plan.view.hidden_beneath(workspace).map(|path| setting.name_of(path)).collect();
    let Some(first) = hidden.first() else { return Ok(()) };
    // The list of gaps says more in that case.
    if Boundary::new(blueprint, &plan)?.gaps.iter().any(|gap| gap.kind == GapKind::Exposed) {
        return Ok(());
    }
    let more =
        hidden.len().checked_sub(MOST_NAMED).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    print_notice(format_args!(
        "hidden from the sandbox: {}{}; to show one, pass --allow-read {first}, or add an ro: rule to airlock.yaml",
        hidden[..hidden.len().min(MOST_NAMED)].join(", "),
        more.unwrap_or_default()
    ));
    setting.state.prepare()?;
    Ok(write_private(&told, b"")?)
}
