//! The instructions file that a session sees: the user's own instructions, and then a description of the sandbox.

use std::io::ErrorKind;

use airlock_base::AbsPath;
use airlock_sandbox::{open_regular_no_symlinks, read_at_most};

use super::policy_overlap::PolicyOverlap;
use super::sandbox_description::describe_sandbox;
use crate::Error;
use crate::language::PolicyError;
use crate::profile::StateFolder;
use crate::resolve::resolved_policy::ResolvedPolicy;

const MAX_INSTRUCTION_BYTES: u64 = 1 << 20;

/// The name of the instructions file that the agent reads in `folder`, and the text that the session gets for it.
/// Returns `None` if the session gets the host's own file, as it does if the policy makes that file writable.
pub fn session_instructions<'a>(
    resolved: &ResolvedPolicy<'_>,
    state: &'a StateFolder,
    folder: &AbsPath,
    overlap: &PolicyOverlap,
) -> Result<Option<(&'a str, String)>, Error> {
    if resolved.is_unsandboxed() {
        return Ok(None);
    }
    let mut names = state.instructions.files.iter().peekable();
    while let Some(name) = names.next() {
        let path = folder.join(name);
        let target = resolved.resolve_state_path(&path)?;
        let mut text = if overlap.hides(name) { String::new() } else { read_instructions(&target)? };
        let is_blank = text.trim().is_empty();
        if is_blank && names.peek().is_some() {
            continue;
        }
        // A folder of this name has a mount of its own, and the agent cannot read instructions from it.
        if overlap.makes_writable(name) || target.is_dir() {
            return Ok(None);
        }
        // The agent looks for the files that a symlink's target includes next to that target, and not next to a copy.
        if let Some(include) = state.instructions.include.as_ref().filter(|_| !is_blank && target != path)
            && let Some(target) = target.to_str().filter(|target| target.chars().all(needs_no_escape))
        {
            text = include.replace("{path}", target);
        }
        if !text.is_empty() {
            text += if text.ends_with('\n') { "\n" } else { "\n\n" };
        }
        let tools = resolved.policy.tools.iter().map(|(name, tool)| (&**name, &*tool.description));
        text += &describe_sandbox(tools, resolved.has_containers());
        return Ok(Some((name, text)));
    }
    Ok(None)
}

/// Anything but a regular file, such as `/dev/null`, holds no instructions.
fn read_instructions(path: &AbsPath) -> Result<String, PolicyError> {
    if !path.is_file() {
        return Ok(String::new());
    }
    match open_regular_no_symlinks(path).and_then(|file| read_at_most(file, MAX_INSTRUCTION_BYTES)) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        Err(error) => Err(PolicyError::at(
            path,
            format!("cannot read the agent's instructions: {error}; repair the file, or hide it with --deny"),
        )),
    }
}

/// Whether `character` has no special meaning in a path in Markdown.
fn needs_no_escape(character: char) -> bool {
    character.is_ascii_alphanumeric() || "/._-".contains(character)
}
