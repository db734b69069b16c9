//! Parses `/proc/self/mountinfo`. The file is read as bytes, because a mount point need not be UTF-8.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use airlock_base::AbsPath;

/// One line of `mountinfo`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MountEntry {
    pub id: u64,
    pub parent_id: u64,
    /// The `major:minor` number of the file system.
    pub device: Vec<u8>,
    /// The folder of that file system that is mounted.
    pub root: PathBuf,
    pub mount_point: AbsPath,
    pub read_only: bool,
    /// Whether a server answers for the file system. Such a server can hang, and inotify misses its changes.
    pub is_remote: bool,
}

/// The mounts of one mount namespace.
#[derive(Debug, Clone, Default)]
pub struct MountTable {
    pub entries: Vec<MountEntry>,
}

impl MountTable {
    /// Reads the table of the calling process.
    pub fn read() -> io::Result<Self> {
        Self::read_from(&File::open("/proc/self/mountinfo")?)
    }

    /// Reads the current table from an open `mountinfo`.
    pub fn read_from(mut file: &File) -> io::Result<Self> {
        let mut text = Vec::with_capacity(16 << 10);
        file.rewind()?;
        file.read_to_end(&mut text)?;
        Self::parse(&text)
    }

    pub fn parse(text: &[u8]) -> io::Result<Self> {
        let mut entries = Vec::new();
        for line in text.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
            let Some(entry) = parse_line(line) else {
                return Err(io::Error::other(format!(
                    "unexpected line in mountinfo: {}",
                    line.escape_ascii()
                )));
            };
            entries.push(entry);
        }
        Ok(Self { entries })
    }

    #[cfg(target_os = "linux")]
    pub fn by_id(&self, id: u64) -> Option<&MountEntry> {
        self.entries.iter().find(|entry| entry.id == id)
    }

    /// Whether something is mounted beneath `folder`, which is in the mount `id`. A covered mount does not count.
    #[cfg(target_os = "linux")]
    pub fn has_mount_beneath(&self, id: u64, folder: &AbsPath) -> bool {
        self.entries.iter().any(|entry| entry.parent_id == id && entry.mount_point.is_beneath(folder))
    }

    /// The other paths at which bind mounts expose `path` or something beneath `path`.
    pub fn aliases(&self, path: &AbsPath) -> Vec<AbsPath> {
        let Some(mount) = self.mount_containing(path) else { return Vec::new() };
        let path_on_device = mount.root.join(path.relative_to(&mount.mount_point));
        let mut aliases = Vec::new();
        for other in self.entries.iter().filter(|other| other.device == mount.device && other.id != mount.id)
        {
            let alias = match path_on_device.strip_prefix(&other.root) {
                Ok(relative) => other.mount_point.join(relative),
                Err(_) if other.root.starts_with(&path_on_device) => other.mount_point.clone(),
                Err(_) => continue,
            };
            let is_reachable = self.mount_containing(&alias).is_some_and(|topmost| topmost.id == other.id);
            if is_reachable && !alias.is_within(path) {
                aliases.push(alias);
            }
        }
        aliases
    }

    /// Whether `path` is on a remote file system.
    pub fn is_remote(&self, path: &AbsPath) -> bool {
        self.mount_containing(path).is_some_and(|mount| mount.is_remote)
    }

    /// The mount points of remote file systems.
    pub fn remote_mount_points(&self) -> impl Iterator<Item = &AbsPath> {
        let remote = self.entries.iter().filter(|entry| entry.is_remote);
        remote.map(|entry| &entry.mount_point).filter(|path| self.is_remote(path))
    }

    /// The deepest mount at or above `path`. Of several mounts on one mount point, the topmost is returned.
    fn mount_containing(&self, path: &AbsPath) -> Option<&MountEntry> {
        self.entries
            .iter()
            .filter(|entry| path.is_within(&entry.mount_point))
            .max_by_key(|entry| entry.mount_point.as_os_str().len())
    }
}

fn parse_line(line: &[u8]) -> Option<MountEntry> {
    let mut fields = line.split(|byte| *byte == b' ');
    Some(MountEntry {
        id: parse_number(fields.next()?)?,
        parent_id: parse_number(fields.next()?)?,
        device: fields.next()?.to_vec(),
        root: unescape(fields.next()?)?,
        mount_point: AbsPath::new(unescape(fields.next()?)?)?,
        read_only: fields.next()?.starts_with(b"ro"),
        is_remote: fields.skip_while(|field| *field != b"-").nth(1).is_some_and(is_remote_type),
    })
}

fn is_remote_type(fs_type: &[u8]) -> bool {
    let prefixes = ["fuse", "nfs", "cifs", "smb", "9p", "afs", "ceph", "autofs"];
    // `fuseblk` is a local disk.
    fs_type != b"fuseblk" && prefixes.iter().any(|prefix| fs_type.starts_with(prefix.as_bytes()))
}

fn parse_number(field: &[u8]) -> Option<u64> {
    std::str::from_utf8(field).ok()?.parse().ok()
}

/// Decodes a path. The kernel writes space, tab, newline and backslash as a backslash and three octal digits.
fn unescape(mut field: &[u8]) -> Option<PathBuf> {
    let mut bytes = Vec::with_capacity(field.len());
    while let Some((&byte, rest)) = field.split_first() {
        field = rest;
        if byte == b'\\' {
            let (digits, rest) = field.split_at_checked(3)?;
            bytes.push(u8::from_str_radix(std::str::from_utf8(digits).ok()?, 8).ok()?);
            field = rest;
        } else {
            bytes.push(byte);
        }
    }
    Some(OsString::from_vec(bytes).into())
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const TABLE: &[u8] = b"1 0 8:1 / / rw,relatime - ext4 /dev/a rw\n\
        2 1 8:2 /@home /home rw - btrfs /dev/b rw\n\
        3 1 8:2 / /mnt/pool ro - btrfs /dev/b rw\n\
        4 1 8:2 /@home/u/.ssh/keys /srv/keys rw - btrfs /dev/b rw\n";

    #[test]
    fn finds_every_bind_mount_alias_of_a_path() {
        let table = MountTable::parse(TABLE).unwrap();
        let aliases = table.aliases(&AbsPath::from_root("/home/u/.ssh"));
        assert_eq!(aliases, [AbsPath::from_root("/mnt/pool/@home/u/.ssh"), AbsPath::from_root("/srv/keys")]);
        assert_eq!(table.aliases(&AbsPath::from_root("/etc/shadow")), []);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn unescape_reverses_the_kernels_escaping(name in prop::collection::vec(1u8.., 0..20)) {
            let escape = |byte: &u8| match byte {
                b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
                _ => vec![*byte],
            };
            let field: Vec<u8> = name.iter().flat_map(escape).collect();
            let path = unescape(&field).unwrap();
            prop_assert_eq!(path.as_os_str().as_bytes(), name);
        }

        #[test]
        fn a_truncated_table_is_an_error_or_a_prefix(length in 0..TABLE.len()) {
            if let Ok(truncated) = MountTable::parse(&TABLE[..length]) {
                let complete = MountTable::parse(TABLE).unwrap();
                for (entry, expected) in truncated.entries.iter().zip(&complete.entries) {
                    prop_assert_eq!(&entry.mount_point, &expected.mount_point);
                }
            }
        }
    }
}
