//! Turns the paths of other sandboxes into rules that do not depend on where a home folder or a project is.

use airlock_base::AbsPath;
use airlock_policy::builtin::hidden_paths;
use airlock_policy::context::LaunchContext;
use airlock_sandbox::{Access, Pattern};

use super::files::SettingsFile;
use crate::init::note::Omission;

/// The variables that nono expands, in a policy's spelling.
#[rustfmt::skip]
const VARIABLES: [(&str, &str); 7] = [
    ("$HOME", "~"), ("$WORKDIR", "."), ("$TMPDIR", "/tmp"), ("$XDG_CONFIG_HOME", "~/.config"),
    ("$XDG_CACHE_HOME", "~/.cache"), ("$XDG_DATA_HOME", "~/.local/share"), ("$XDG_STATE_HOME", "~/.local/state"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PathSyntax {
    /// A relative path starts at the project.
    Plain,
    /// As in `gitignore`. `//` is the root, and `/` is the folder of the settings.
    ClaudeRule,
    /// `//` is the root. `/` was the folder of the settings in earlier versions, and is the root in later ones.
    ClaudeSandbox,
}

/// A path from the settings of another sandbox.
pub struct ImportedPath {
    /// It has no `..`, and may have wildcards.
    path: AbsPath,
    /// Whether it was written from the project, as `../library` is.
    is_relative: bool,
}

pub fn resolve(
    text: &str,
    syntax: PathSyntax,
    file: &SettingsFile,
    context: &LaunchContext,
) -> Result<ImportedPath, Omission> {
    let expanded = VARIABLES.iter().find_map(|(name, value)| {
        let rest = text.strip_prefix(name).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
        Some(format!("{value}{rest}"))
    });
    let text = expanded.as_deref().unwrap_or(text);
    if text.contains(['$', '[', '{', '\\']) || text.contains(char::is_control) {
        return Err(Omission::PathSyntax);
    }
    let in_settings_folder =
        text.strip_prefix('/').filter(|rest| !rest.starts_with('/')).map(|rest| file.folder.join(rest));
    let path = context.expand_path(text.as_ref(), &context.workspace).map_err(|_| Omission::PathSyntax)?;
    let path = match (syntax, in_settings_folder) {
        (PathSyntax::ClaudeRule, Some(relative)) => relative,
        (PathSyntax::ClaudeSandbox, Some(relative)) if relative.exists() && !path.exists() => relative,
        (PathSyntax::ClaudeRule, None) if !text.contains('/') => context.workspace.join("**").join(text),
        _ => path,
    };
    let mut normal = AbsPath::from_root("/");
    for name in path.iter().skip(1) {
        normal = if name == ".." { normal.parent().unwrap_or(normal) } else { normal.join(name) };
    }
    if let Ok(rest) = normal.strip_prefix(&*context.unresolved_home) {
        normal = context.home.join(rest);
    }
    // A rule for a folder covers everything in it.
    let path = normal.parent().filter(|_| normal.is_named("**")).unwrap_or(normal);
    Ok(ImportedPath { path, is_relative: !text.starts_with(['/', '~']) })
}

impl ImportedPath {
    pub fn covers_home(&self, context: &LaunchContext) -> bool {
        context.home.is_within(&self.path) || context.unresolved_home.is_within(&self.path)
    }

    /// Whether the path is in the workspace, without being all of it.
    pub fn is_in_project(&self, context: &LaunchContext) -> bool {
        self.path.is_beneath(&context.workspace)
    }

    pub fn is_beneath(&self, other: &Self) -> bool {
        self.path.is_beneath(&other.path)
    }

    /// The rule as a policy spells it, or `None` if sessions have that access anyway. `is_exception` says that an
    /// imported rule hides a folder of the project above the path.
    pub fn rule(
        &self,
        access: Access,
        is_exception: bool,
        context: &LaunchContext,
    ) -> Result<Option<String>, Omission> {
        let path = &self.path;
        Pattern::split(&path.to_string()).map_err(|_| Omission::PathSyntax)?;
        if access.grants() && !is_exception {
            let is_private =
                ["/tmp", "/private/tmp", "/dev", "/proc"].iter().any(|folder| path.starts_with(folder));
            if path.is_within(&context.workspace) || (is_private && !path.is_within(&context.home)) {
                return Ok(None);
            }
            let hidden = hidden_paths(context);
            let before_wildcards =
                path.self_and_ancestors().find(|folder| !folder.to_string().contains(['*', '?']));
            let covers_home = before_wildcards.is_some_and(|folder| context.home.is_within(&folder));
            if covers_home || hidden.iter().any(|hidden| path.is_within(hidden)) {
                return Err(Omission::Exposes);
            }
            let is_in_dot_folder = path.is_within(&context.home)
                && path.relative_to(&context.home).as_os_str().as_encoded_bytes().starts_with(b".");
            // `ro:` would take away the private layer, and `rw:` would let a session change what the host runs.
            if is_in_dot_folder {
                return Err(Omission::PrivateLayer);
            }
        }
        Ok(Some(format!("{}:{}", access.keyword(), self.spelling(context))))
    }

    fn spelling(&self, context: &LaunchContext) -> String {
        let mut above = context.workspace.self_and_ancestors().enumerate();
        match above.find(|(_, folder)| self.path.is_within(folder)) {
            Some((levels @ 1.., folder)) if self.is_relative => {
                format!("{}{}", "../".repeat(levels), self.path.relative_to(&folder).display())
            }
            _ => context.abbreviate(&self.path),
        }
    }
}
