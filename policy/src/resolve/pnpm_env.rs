//! The variables that keep pnpm on its usual store.
//!
//! pnpm makes hard links from its store, and no link can lead from the private layer to the workspace. When it notices
//! that, it moves the store into the project, and the host's pnpm then refuses to use that `node_modules`. If the store
//! is named explicitly, pnpm copies the files instead.

use std::os::unix::fs::MetadataExt;

use airlock_base::AbsPath;
use airlock_sandbox::{open_regular, read_at_most};

use crate::builtin::home_paths::effective_location;
use crate::context::LaunchContext;

/// The files in which the user can have named a store, relative to the home folder and to the workspace.
const USER_SETTINGS: [&str; 3] = [".npmrc", ".config/pnpm/rc", ".config/pnpm/config.yaml"];
const PROJECT_SETTINGS: [&str; 2] = [".npmrc", "pnpm-workspace.yaml"];
const MAX_SETTINGS_SIZE: u64 = 1 << 20;

pub fn store_variables(context: &LaunchContext) -> Vec<(&'static str, AbsPath)> {
    let user_settings = USER_SETTINGS.iter().map(|relative| effective_location(context, relative));
    let mut settings = user_settings.chain(PROJECT_SETTINGS.iter().map(|name| context.workspace.join(name)));
    let device = |path: &AbsPath| path.metadata().ok().map(|metadata| metadata.dev());
    // For a project on another disk, the host's pnpm uses a store on that disk.
    if device(&context.workspace) != device(&context.home) || settings.any(|file| names_store(&file)) {
        return Vec::new();
    }
    let home = context
        .path_from_variable("PNPM_HOME")
        .unwrap_or_else(|| effective_location(context, ".local/share/pnpm"));
    let mut variables = vec![("pnpm_config_store_dir", home.join("store"))];
    // pnpm 10 reads only npm's variables, and npm warns about this one.
    let has = |name| context.workspace.join(name).exists();
    if has("pnpm-lock.yaml") || (context.has_program("pnpm") && !has("package-lock.json")) {
        variables.push(("npm_config_store_dir", home.join("store")));
    }
    variables
}

fn names_store(file: &AbsPath) -> bool {
    let text =
        open_regular(file).and_then(|file| read_at_most(file, MAX_SETTINGS_SIZE).ok()).unwrap_or_default();
    String::from_utf8_lossy(&text)
        .lines()
        .any(|line| line.starts_with("store-dir") || line.starts_with("storeDir"))
}
