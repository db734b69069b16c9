//! Finds and parses the settings files of other sandboxes.

use std::path::PathBuf;

use airlock_base::AbsPath;
use airlock_policy::builtin::home_locations;
use airlock_policy::context::LaunchContext;
use airlock_policy::language::PolicyError;
use jsonc_parser::{ParseOptions, parse_to_serde_value};
use serde_json::Value;

use super::formats::Format;
use crate::error::Error;
use crate::init::findings::Findings;
use crate::init::note::Note;
use crate::init::project::read;

#[rustfmt::skip]
const PROJECT_FILES: [&str; 7] = [
    ".srt-settings.json", ".claude/settings.json", ".claude/settings.local.json", "fence.jsonc", "fence.json",
    "nono.jsonc", "nono.json",
];
#[rustfmt::skip]
const USER_FILES: [&str; 6] = [
    ".srt-settings.json", ".claude/settings.json", ".config/fence/fence.jsonc", ".config/fence/fence.json",
    ".fence.jsonc", ".fence.json",
];
const MAX_SIZE: usize = 256 << 10;

pub struct SettingsFile {
    /// The file's name in messages.
    pub name: String,
    /// The folder of the file or, for a project's `.claude/settings.json`, the project.
    pub folder: AbsPath,
    pub format: Format,
    pub document: Value,
}

/// The project's and the user's files. A file that cannot be parsed is named in a note.
pub fn find(context: &LaunchContext, findings: &mut Findings) -> Result<Vec<SettingsFile>, Error> {
    let mut paths = Vec::from(PROJECT_FILES.map(|name| context.workspace.join(name)));
    paths.extend(USER_FILES.iter().filter_map(|name| home_locations(context, name).pop()));
    let nono_folder = home_locations(context, ".config/nono/profiles").pop();
    let entries = nono_folder.iter().flat_map(|folder| folder.read_dir()).flatten().flatten();
    let profiles = entries.map(|entry| AbsPath::from_root(entry.path()));
    match &Vec::from_iter(
        profiles.filter(|path| path.extension().is_some_and(|end| end == "json" || end == "jsonc")),
    )[..]
    {
        [] => {}
        [only] => paths.push(only.clone()),
        _ => findings.note(Note::SeveralNonoProfiles),
    }

    let mut files = Vec::new();
    for path in paths {
        let Some(text) = read(&path)? else { continue };
        match parse(context, &path, &text) {
            // Most users of Claude Code have settings, but not for its sandbox.
            Ok(file)
                if path.parent().is_some_and(|folder| folder.is_named(".claude"))
                    && file.format != Format::Claude => {}
            Ok(file) if file.format == Format::Claude && file.document.get("sandbox").is_none() => {}
            Ok(file) => files.push(file),
            Err(error) => findings.note(Note::UnreadableImport(error)),
        }
    }
    Ok(files)
}

/// The files that the user has named. Each must exist and be valid.
pub fn read_named(context: &LaunchContext, paths: &[PathBuf]) -> Result<Vec<SettingsFile>, Error> {
    let read_one = |path: &PathBuf| {
        let path = context.cwd.join(path);
        let text = read(&path)?
            .ok_or_else(|| PolicyError::at(&path, "this is not a readable file; check the path"))?;
        Ok(parse(context, &path, &text)?)
    };
    paths.iter().map(read_one).collect()
}

fn parse(context: &LaunchContext, path: &AbsPath, text: &str) -> Result<SettingsFile, PolicyError> {
    let name = context.abbreviate(path);
    if text.len() > MAX_SIZE {
        return Err(PolicyError::at(name, "it is too large to import; check that this is the right file"));
    }
    let document =
        parse_to_serde_value::<Value>(text, &ParseOptions::default()).ok().filter(Value::is_object);
    let document = document
        .ok_or_else(|| PolicyError::at(&name, "it is not a JSON object, so it is not imported; repair it"))?;
    let folder = match path.parent() {
        Some(folder) if folder != context.workspace.join(".claude") => folder,
        _ => context.workspace.clone(),
    };
    Ok(SettingsFile { name, folder, format: Format::of(path, &document), document })
}
