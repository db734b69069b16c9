//! Finds the scripts that a held file names. They have ordinary names, but the host runs them unasked too.

mod words;

use std::os::unix::fs::PermissionsExt;

use airlock_base::AbsPath;
use airlock_sandbox::HoldReason;

pub use self::words::split_words;
use self::words::{Word, command_words, has_script_extension};

/// Package managers rewrite these folders, so nothing in them is held as a script.
const PACKAGE_FOLDERS: [&str; 4] = ["node_modules", ".venv", "venv", "site-packages"];

/// A held file whose commands may name scripts.
pub struct SettingsFile<'a> {
    /// The file.
    pub path: &'a AbsPath,
    /// Why it is held.
    pub reason: &'a HoldReason,
    /// The folder in which its commands run.
    pub project: &'a AbsPath,
}

impl SettingsFile<'_> {
    /// Whether a program runs the commands in this file unasked.
    pub fn has_commands(&self) -> bool {
        // An editor's other files name the programs that the user runs on purpose.
        (*self.reason != HoldReason::Editor || self.path.is_named("tasks.json"))
            && !self.path.is_named("launch.json")
            && self.path.extension().is_none_or(|extension| extension != "sample" && extension != "md")
    }

    /// The scripts that the file names if it contains `text`. `home` is what `~` stands for.
    pub fn scripts(&self, text: &[u8], home: &AbsPath) -> Vec<AbsPath> {
        let mut scripts = Vec::new();
        for Word { text: word, is_sourced } in command_words(self.path, &String::from_utf8_lossy(text)) {
            // A word that starts with a slash may have followed a variable for the project or for the file's folder.
            let relative = word.trim_start_matches('/');
            let beside_file = self.path.parent().filter(|_| word.starts_with('/'));
            let candidates = [expand(&word, self.project, home), self.project.join(relative)];
            let candidates = candidates.into_iter().chain(beside_file.map(|folder| folder.join(relative)));
            scripts.extend(candidates.filter(|path| {
                !is_in_package(path, self.project)
                    && if is_sourced { !path.is_dir() } else { is_script(&word, path) }
            }));
        }
        scripts
    }
}

/// Resolves `path`, which may start with `~/`, from `folder`.
pub fn expand(path: &str, folder: &AbsPath, home: &AbsPath) -> AbsPath {
    path.strip_prefix("~/").map_or_else(|| folder.join(path), |rest| home.join(rest))
}

/// Whether `path` is in a folder of `project` that a package manager fills.
pub fn is_in_package(path: &AbsPath, project: &AbsPath) -> bool {
    path.relative_to(project).iter().any(|name| PACKAGE_FOLDERS.iter().any(|folder| name == *folder))
}

/// Whether `word`, which leads to `path`, names a script. A session could create a script that is missing.
pub fn is_script(word: &str, path: &AbsPath) -> bool {
    let has_extension = has_script_extension(word);
    if !has_extension && !word.contains('/') {
        return false;
    }
    match path.metadata() {
        Ok(metadata) => metadata.is_file() && (has_extension || metadata.permissions().mode() & 0o111 != 0),
        Err(_) => word.starts_with("./") || (has_extension && word.contains('/')),
    }
}
