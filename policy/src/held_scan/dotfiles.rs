//! Finds the files in the workspace that the user's programs read through symlinks in the home folder, as when the
//! workspace is a repository of dotfiles.

use airlock_base::AbsPath;
use airlock_base::resolve::resolve;
use airlock_sandbox::PathRule;

use super::scan::held_by;
use crate::builtin::home_paths::{home_locations, symlinks_in};
use crate::context::LaunchContext;

/// The folders of shells, editors and agents, relative to the home folder.
#[rustfmt::skip]
const PROGRAM_FOLDERS: &[&str] = &[
    ".claude", ".codex", ".gemini", ".cursor", ".config/opencode",
    ".bashrc.d", ".zsh", ".config/zsh", ".config/fish", ".config/direnv", ".config/mise", ".config/tmux", ".ssh",
    ".vim", ".emacs.d", ".config/emacs", ".config/nvim", ".config/helix", ".config/zed", ".config/Code/User",
    ".config/git", ".config/autostart", ".config/systemd/user",
];
/// The parts of each of those folders that are searched.
#[rustfmt::skip]
const SUBFOLDERS: &[&str] = &[
    "", "hooks", "skills", "commands", "agents", "rules", "extensions", "conf.d", "functions", "lua", "plugin",
];

/// Holds the targets of the symlinks that lead into the workspace. A link to the workspace itself, which is then a
/// skill or a plugin, is left out.
pub fn linked_from_home(context: &LaunchContext) -> Vec<PathRule> {
    let programs = PROGRAM_FOLDERS.iter().flat_map(|relative| home_locations(context, relative));
    let folders = programs
        .filter(|folder| folder.is_dir())
        .flat_map(|folder| SUBFOLDERS.iter().map(move |name| folder.join(name)));
    let is_dotfile = |link: &AbsPath| {
        link.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".") && name != ".cache")
    };
    let in_folders =
        folders.chain(home_locations(context, ".config")).flat_map(|folder| symlinks_in(&folder));
    let links = symlinks_in(&context.home).into_iter().filter(is_dotfile).chain(in_folders);
    // A repository of dotfiles can also be `~/.config` itself.
    let in_place = PROGRAM_FOLDERS.iter().flat_map(|relative| home_locations(context, relative));
    links
        .chain(
            in_place
                .filter(|folder| folder.is_beneath(&context.workspace) && context.workspace != context.home),
        )
        .filter_map(|link| Some((resolve(&link).ok()?.target, link)))
        .filter(|(target, _)| target.is_beneath(&context.workspace))
        .map(|(target, link)| held_by(target, context.abbreviate(&link)))
        .collect()
}
