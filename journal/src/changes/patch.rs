//! Writes a file's change in the format that `git apply` takes.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use airlock_base::{AbsPath, Context, IoError};
use flate2::Compression;
use flate2::write::ZlibEncoder;
use sha1::{Digest, Sha1};
use similar::udiff::UnifiedHunkHeader;
use similar::{Algorithm, capture_diff_slices_deadline, group_diff_ops};

use super::diff::{Diff, Edit, FileChange};
use crate::file::Kind;
use crate::log::Snapshot;

/// A larger file is left out of a patch.
const MAX_SIZE: u64 = 32 << 20;
/// After this long, a file's diff is completed quickly, and may not be the shortest.
const TIME_LIMIT: Duration = Duration::from_secs(2);
const CONTEXT_LINES: usize = 3;
/// Git takes a file for binary if it has a zero byte within this many bytes.
const BINARY_PROBE_SIZE: usize = 8000;
const BASE85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
const BYTES_PER_BINARY_LINE: usize = 52;

/// One file's part of a patch.
#[derive(Debug, Default)]
pub struct FilePatch {
    /// The headers and the hunks.
    pub text: Vec<u8>,
    /// The number of added lines.
    pub added: usize,
    /// The number of removed lines.
    pub removed: usize,
    /// Whether the file is not text.
    pub is_binary: bool,
}

/// Why a changed file is not in a patch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Omission {
    /// The file is in another writable folder.
    #[error("it is outside the workspace")]
    OutsideWorkspace,
    /// The file is larger than `MAX_SIZE`.
    #[error("it is larger than 32 MiB")]
    TooLarge,
    /// One of the two versions is neither in the journal nor on the host.
    #[error("one of its versions is not saved")]
    NotSaved,
    /// A patch has only regular files, symlinks and the executable bit.
    #[error("a patch cannot express its type or mode")]
    Inexpressible,
}

/// A file before or after its change.
#[derive(PartialEq, Eq)]
struct Side {
    name: Vec<u8>,
    /// Git's mode, or `None` if the file is absent.
    mode: Option<&'static str>,
    bytes: Vec<u8>,
}

impl Diff<'_> {
    /// The patch for `file`. Without `with_binary_data`, a binary file gets only a line that says so.
    pub fn patch(
        &self,
        file: &FileChange,
        with_binary_data: bool,
    ) -> Result<Result<FilePatch, Omission>, IoError> {
        let mut patch = FilePatch::default();
        for edit in &file.edits {
            let added = self.add_edit(&mut patch, file, edit, with_binary_data);
            if let Some(omission) = added.context(format_args!("compare the versions of {}", file.path))? {
                return Ok(Err(omission));
            }
        }
        Ok(if patch.text.is_empty() { Err(Omission::Inexpressible) } else { Ok(patch) })
    }

    fn add_edit(
        &self,
        patch: &mut FilePatch,
        file: &FileChange,
        edit: &Edit,
        with_binary_data: bool,
    ) -> io::Result<Option<Omission>> {
        let side =
            |side: usize| self.side(&file.paths[side], edit.states[side].as_ref(), !edit.has_same_bytes);
        let (old, new) = match (side(0)?, side(1)?) {
            (Ok(old), Ok(new)) => (old, new),
            (Err(omission), _) | (_, Err(omission)) => return Ok(Some(omission)),
        };
        let is_symlink = |side: &Side| side.mode.map(|mode| mode == "120000");
        if is_symlink(&old).zip(is_symlink(&new)).is_some_and(|(old, new)| old != new) {
            let absent = |side: &Side| Side { name: side.name.clone(), mode: None, bytes: Vec::new() };
            patch.add(&old, &absent(&old), with_binary_data)?;
            patch.add(&absent(&new), &new, with_binary_data)?;
        } else if old != new {
            patch.add(&old, &new, with_binary_data)?;
        }
        Ok(None)
    }

    fn side(
        &self,
        path: &AbsPath,
        state: Option<&Snapshot>,
        with_bytes: bool,
    ) -> io::Result<Result<Side, Omission>> {
        let contents = &self.changes.contents;
        if !path.is_beneath(&contents.journal.workspace) {
            return Ok(Err(Omission::OutsideWorkspace));
        }
        let name = path.relative_to(&contents.journal.workspace).as_os_str().as_bytes().to_vec();
        let Some(state) = state else { return Ok(Ok(Side { name, mode: None, bytes: Vec::new() })) };
        let mode = Some(match state.status.kind {
            Kind::File if state.status.mode & 0o100 != 0 => "100755",
            Kind::File => "100644",
            Kind::Symlink => "120000",
            _ => return Ok(Err(Omission::Inexpressible)),
        });
        let bytes = match with_bytes {
            false => Ok(Vec::new()),
            true if state.status.size > MAX_SIZE => Err(Omission::TooLarge),
            true => contents.read(state, MAX_SIZE)?.ok_or(Omission::NotSaved),
        };
        Ok(bytes.map(|bytes| Side { name, mode, bytes }))
    }
}

impl FilePatch {
    /// The hunks that turn `old` into `new`, without headers.
    pub fn hunks(old: &[u8], new: &[u8]) -> Self {
        let mut patch = Self::default();
        patch.add_hunks(old, new);
        patch
    }

    fn add(&mut self, old: &Side, new: &Side, with_binary_data: bool) -> io::Result<()> {
        let out = &mut self.text;
        writeln!(out, "diff --git {} {}", quote("a/", &old.name), quote("b/", &new.name))?;
        match (old.mode, new.mode) {
            (None, Some(mode)) => writeln!(out, "new file mode {mode}")?,
            (Some(mode), None) => writeln!(out, "deleted file mode {mode}")?,
            (Some(old), Some(new)) if old != new => writeln!(out, "old mode {old}\nnew mode {new}")?,
            _ => {}
        }
        if old.name != new.name {
            writeln!(out, "rename from {}\nrename to {}", quote("", &old.name), quote("", &new.name))?;
        }
        if old.bytes == new.bytes {
            return Ok(());
        }
        let [from, to] = [("a/", old), ("b/", new)].map(|(prefix, side)| match side.mode {
            Some(_) => quote(prefix, &side.name),
            None => "/dev/null".to_owned(),
        });
        if [old, new].iter().all(|side| !side.bytes.iter().take(BINARY_PROBE_SIZE).any(|byte| *byte == 0)) {
            // A tab ends a name that contains a space.
            let end = |name: &str| if name.contains(' ') { "\t" } else { "" };
            writeln!(out, "--- {from}{}\n+++ {to}{}", end(&from), end(&to))?;
            self.add_hunks(&old.bytes, &new.bytes);
            return Ok(());
        }
        self.is_binary = true;
        if !with_binary_data {
            return writeln!(out, "Binary files {from} and {to} differ");
        }
        writeln!(out, "index {}..{}\nGIT binary patch", object_id(old), object_id(new))?;
        [new, old].iter().try_for_each(|side| write_literal(out, &side.bytes))
    }

    fn add_hunks(&mut self, old: &[u8], new: &[u8]) {
        let [old, new]: [Vec<&[u8]>; 2] =
            [old, new].map(|bytes| bytes.split_inclusive(|byte| *byte == b'\n').collect());
        let edits =
            capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(Instant::now() + TIME_LIMIT));
        for hunk in group_diff_ops(edits, CONTEXT_LINES) {
            self.text.extend(format!("{}\n", UnifiedHunkHeader::new(&hunk)).bytes());
            for line in hunk.iter().flat_map(|edit| edit.iter_changes(&old, &new)) {
                self.added += usize::from(line.old_index().is_none());
                self.removed += usize::from(line.new_index().is_none());
                self.text.extend(line.tag().to_string().bytes());
                self.text.extend(line.value());
                if !line.value().ends_with(b"\n") {
                    self.text.extend(b"\n\\ No newline at end of file\n");
                }
            }
        }
    }
}

/// A name as git writes it: in quotes and with octal escapes, if it has any byte that is not printable text.
fn quote(prefix: &str, name: &[u8]) -> String {
    match str::from_utf8(name) {
        Ok(text) if airlock_base::escape_unprintable(text) == text && !text.contains(['"', '\\']) => {
            format!("{prefix}{text}")
        }
        _ => {
            let escape = |byte: &u8| match byte {
                b'"' | b'\\' => format!("\\{}", char::from(*byte)),
                b' '..=b'~' => char::from(*byte).to_string(),
                _ => format!("\\{byte:03o}"),
            };
            format!("\"{prefix}{}\"", name.iter().map(escape).collect::<String>())
        }
    }
}

fn object_id(side: &Side) -> String {
    match side.mode {
        None => "0".repeat(40),
        Some(_) => hex::encode(
            Sha1::new_with_prefix(format!("blob {}\0", side.bytes.len()))
                .chain_update(&side.bytes)
                .finalize(),
        ),
    }
}

/// Writes `bytes` compressed and in base 85. Each line starts with a letter that gives its number of bytes.
fn write_literal(out: &mut Vec<u8>, bytes: &[u8]) -> io::Result<()> {
    writeln!(out, "literal {}", bytes.len())?;
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes)?;
    for line in encoder.finish()?.chunks(BYTES_PER_BINARY_LINE) {
        out.extend((b'A'..=b'Z').chain(b'a'..=b'z').nth(line.len() - 1));
        for group in line.chunks(4) {
            let number =
                u32::from_be_bytes(std::array::from_fn(|index| group.get(index).copied().unwrap_or(0)));
            out.extend((0..5).rev().map(|power| BASE85[(number / 85_u32.pow(power) % 85) as usize]));
        }
        out.push(b'\n');
    }
    writeln!(out)
}
