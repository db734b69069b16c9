//! Parses the files in which git keeps refs and reflogs.

use std::collections::BTreeMap;

use airlock_base::AbsPath;

/// The git directory that the ref file at `path` belongs to, and the ref's full name.
pub fn loose_ref(path: &AbsPath, repository: &AbsPath) -> Option<(AbsPath, String)> {
    let folders = || path.self_and_ancestors().skip(1).take_while(|folder| folder.is_beneath(repository));
    let git_dir = match folders().filter(|folder| folder.is_named("refs")).last() {
        Some(refs) => refs.parent()?,
        None if path.is_named("HEAD") => path.parent()?,
        None => return None,
    };
    let is_ref = !git_dir.is_named("logs") && path.extension().is_none_or(|extension| extension != "lock");
    is_ref.then(|| (git_dir.clone(), path.relative_to(&git_dir).to_string_lossy().into_owned()))
}

/// What a loose ref points to: an object id, or the name of another ref.
pub fn target(contents: &[u8]) -> String {
    let text = String::from_utf8_lossy(contents);
    text.strip_prefix("ref:").unwrap_or(&text).trim().chars().take(200).collect()
}

/// The refs in a `packed-refs` file, each with its object id.
pub fn packed_refs(contents: &[u8]) -> BTreeMap<String, String> {
    let text = String::from_utf8_lossy(contents);
    let lines = text.lines().filter_map(|line| line.split_once(' ')).filter(|(id, _)| is_object_id(id));
    lines.map(|(id, name)| (name.to_owned(), id.to_owned())).collect()
}

pub fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The lines of a reflog that record a new commit.
pub fn commit_entries(reflog: &[u8]) -> impl Iterator<Item = &[u8]> {
    reflog.split(|byte| *byte == b'\n').filter(|line| {
        let message =
            String::from_utf8_lossy(line.splitn(2, |byte| *byte == b'\t').nth(1).unwrap_or_default());
        ["commit", "cherry-pick", "revert", "am:"].iter().any(|action| message.starts_with(action))
            || message.contains(": Merge made by")
    })
}
