//! The folders and files of the project that `init` examines.

use airlock_base::{AbsPath, Context, IoError};
use airlock_policy::context::LaunchContext;
use airlock_policy::credentials::UserSettings;
use airlock_sandbox::{open_regular, read_at_most};

const MAX_FILE_SIZE: u64 = 64 << 20;
const MAX_FOLDERS: usize = 500;
/// Folders that hold dependencies or build output. Their manifests do not belong to the project.
const SKIPPED_FOLDERS: [&str; 4] = ["node_modules", "target", "vendor", "venv"];

pub struct Project<'a> {
    pub context: &'a LaunchContext,
    pub settings: UserSettings<'a>,
    /// The workspace, and then its direct subfolders.
    pub folders: Vec<AbsPath>,
}

impl<'a> Project<'a> {
    pub fn new(settings: UserSettings<'a>) -> Result<Self, IoError> {
        let root = &settings.context.workspace;
        let mut folders = vec![root.clone()];
        for entry in std::fs::read_dir(root).context(format_args!("list {root}"))?.flatten() {
            let name = entry.file_name();
            let is_skipped = name.as_encoded_bytes().starts_with(b".")
                || SKIPPED_FOLDERS.iter().any(|skipped| name == *skipped);
            if !is_skipped && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(root.join(name));
            }
        }
        folders.sort();
        folders.truncate(MAX_FOLDERS);
        Ok(Self { context: settings.context, settings, folders })
    }

    /// The text of the file `name` in each folder that has one.
    pub fn read_all(&self, name: &str) -> Result<Vec<String>, IoError> {
        self.folders.iter().filter_map(|folder| read(&folder.join(name)).transpose()).collect()
    }

    /// Whether any of the folders has a file called `name`.
    pub fn has(&self, name: &str) -> bool {
        self.folders.iter().any(|folder| folder.join(name).is_file())
    }
}

/// The text of a file without any BOM, or `None` if there is no regular file that can be opened.
pub fn read(path: &AbsPath) -> Result<Option<String>, IoError> {
    let Some(file) = open_regular(path) else { return Ok(None) };
    let bytes = read_at_most(file, MAX_FILE_SIZE).context(format_args!("read {path}"))?;
    Ok(Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned()))
}
