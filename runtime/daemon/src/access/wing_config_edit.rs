//! `wing config set`: changes keys in `wing.yaml`, and keeps the file's other lines and comments.

use std::ops::Range;

use airlock_base::StateDir;
use airlock_base::paths::real_path;
use airlock_base::state_dir::write_private;
use airlock_policy::language::yaml::{Node, normalize_key};
use airlock_policy::language::{MapKey, PolicyError, yaml};
use airlock_policy::state_file::read_bytes;

use super::error::WriteError;
use super::wing_config::{FILE, Key, WingConfig};

/// Sets each key to its value. If any of them is invalid, the file is not changed.
pub fn set_wing_config(state: &StateDir, settings: &[(String, String)]) -> Result<(), WriteError> {
    let _lock = state.lock_config()?;
    let path = state.path.join(FILE);
    let file_name = path.to_string();
    let bytes = read_bytes(state, FILE)?.unwrap_or_default();
    let mut text = yaml::decode(&file_name, &bytes)?.to_owned();
    for (key, value) in settings {
        text = set_key(&file_name, &text, key, value)?;
    }
    WingConfig::parse(&yaml::parse(&file_name, text.as_bytes())?)?;
    Ok(write_private(&real_path(&path)?, text.as_bytes())?)
}

/// Returns `text` with the entry for `key` replaced or added.
fn set_key(file_name: &str, text: &str, key: &str, value: &str) -> Result<String, PolicyError> {
    let key = Key::parse(key).map_err(|problem| PolicyError::at("wing config set", problem))?;
    let entry = format_entry(key, value);
    let key = key.name();
    WingConfig::parse(&yaml::parse(key, entry.as_bytes())?)?;

    let root = yaml::parse(file_name, text.as_bytes())?;
    let mut lines: Vec<&str> = text.lines().collect();
    let old_entry = entry_lines(&root, text, key)?;
    lines.splice(old_entry, [entry.as_str()]);
    let edited = lines.join("\n") + "\n";

    // Replacing whole lines would lose or add keys if, for example, the file has several keys on one line.
    let edited_keys = yaml::parse(file_name, edited.as_bytes()).and_then(|edited| other_keys(&edited, key));
    if edited_keys.ok() != Some(other_keys(&root, key)?) {
        return Err(PolicyError::at(
            file_name,
            format_args!("cannot tell where {key} goes; edit the file yourself"),
        ));
    }
    Ok(edited)
}

/// Formats one line of YAML. A list can be given with commas, or in YAML's brackets.
fn format_entry(key: Key, value: &str) -> String {
    if matches!(key, Key::Paths | Key::Admins) && !value.starts_with('[') {
        let items = value.split(',').map(str::trim).filter(|item| !item.is_empty());
        format!("{}: {}", key.name(), serde_json::Value::from_iter(items))
    } else {
        format!("{}: {value}", key.name())
    }
}

/// The lines of the entry for `key`. If there is no such entry, the range is empty and at the end of the file.
fn entry_lines(root: &Node, text: &str, key: &str) -> Result<Range<usize>, PolicyError> {
    let lines: Vec<&str> = text.lines().collect();
    let line_of = |node: &Node| text.chars().take(node.span.start).filter(|char| *char == '\n').count();
    let keys = root.entries()?.iter().map(|(name, _)| name);
    let mut remaining_keys = keys.skip_while(|name| name.text().is_ok_and(|name| normalize_key(name) != key));
    let start = remaining_keys.next().map_or(lines.len(), line_of);
    let mut end = remaining_keys.next().map_or(lines.len(), line_of);
    // The comments above the next key belong to that key.
    while end > start + 1 && is_blank_or_comment(lines[end - 1]) {
        end -= 1;
    }
    Ok(start..end)
}

fn is_blank_or_comment(line: &str) -> bool {
    let line = line.trim_start();
    line.is_empty() || line.starts_with('#')
}

/// The top-level keys of a file, except `key`.
fn other_keys(root: &Node, key: &str) -> Result<Vec<String>, PolicyError> {
    let names = root.entries()?.iter().map(|(name, _)| normalize_key(name.text().unwrap_or_default()));
    Ok(names.filter(|name| name != key).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn setting_a_key_keeps_the_other_lines_or_is_rejected() {
        let before = "# é\npaths:\n  - /a\n  - /b\n\n# why\nallow_unsandboxed: no";
        let set = |text, key, value| set_key(FILE, text, key, value).ok();
        assert_eq!(
            set(before, "paths", "~/x, /y z").unwrap(),
            "# é\npaths: [\"~/x\",\"/y z\"]\n\n# why\nallow_unsandboxed: no\n"
        );
        assert_eq!(set(before, "allow-unsandboxed", "true").unwrap(), before.replace("no", "true\n"));
        assert_eq!(set("# only\n", "paths", "").unwrap(), "# only\npaths: []\n");
        for (text, key, value) in [
            ("{paths: [/a], allow_unsandboxed: no}", "paths", "/b"),
            ("", "paths", "[/a]\nallow_unsandboxed: true"),
            ("", "paths", "relative"),
            ("", "allow_unsandboxed", "maybe"),
            ("", "path", "/a"),
        ] {
            assert_eq!(set(text, key, value), None, "{key}={value}");
        }
    }
}
