//! Recognizes the manifest of a Deno package for nest.land, which is also called `egg.yaml`.

use airlock_base::AbsPath;

use crate::language::syntax::file::read_regular_file;
use crate::language::syntax::yaml;

/// No policy has any of these keys.
#[rustfmt::skip]
const MANIFEST_KEYS: &[&str] = &[
    "$schema", "name", "entry", "version", "description", "homepage", "repository", "releaseType", "bump", "stable",
    "unstable", "unlisted", "files", "ignore", "yes", "fmt", "check", "checkAll", "checkFormat", "checkTests",
    "checkInstallation", "license", "author", "keywords",
];

/// A file with any other key counts as a policy, so that a misspelled key in a policy is still an error.
pub fn is_deno_manifest(path: &AbsPath) -> bool {
    if !path.is_named("egg.yaml") {
        return false;
    }
    let document = read_regular_file(path).ok().and_then(|bytes| yaml::parse("", &bytes).ok());
    let Some(entries) = document.as_ref().and_then(|document| document.entries().ok()) else { return false };
    let keys: Vec<&str> = entries.iter().map(|(key, _)| key.text().unwrap_or_default()).collect();
    (keys.contains(&"name") || keys.contains(&"entry")) && keys.iter().all(|key| MANIFEST_KEYS.contains(key))
}
