//! The kernel's table of mounts, read as bytes because mount points need not be UTF-8.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use airlock_base::AbsPath;

/// One line of `mountinfo`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MountEntry {
    pub id: u64,
    pub parent: u64,
    /// `major:minor` of the file system.
    pub device: Vec<u8>,
    /// Which folder of that file system is mounted.
    pub root: PathBuf,
    pub point: AbsPath,
    pub read_only: bool,
}

/// The mounts of one mount namespace.
#[derive(Debug, Clone, Default)]
pub struct MountTable(pub Vec<MountEntry>);

impl MountTable {
    /// The calling process's table.
    pub fn read() -> io::Result<Self> {
        let mut text = Vec::with_capacity(16 << 10);
        std::fs::File::open("/proc/self/mountinfo")?.read_to_end(&mut text)?;
        Self::parse(&text)
    }

    pub fn parse(text: &[u8]) -> io::Result<Self> {
        let lines = text.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
        let entries = lines.map(|line| {
            parse_line(line).ok_or_else(|| {
                io::Error::other(format!("unexpected line in mountinfo: {}", line.escape_ascii()))
            })
        });
        entries.collect::<io::Result<_>>().map(Self)
    }

    #[cfg(any(test, target_os = "linux"))]
    pub fn by_id(&self, id: u64) -> Option<&MountEntry> {
        self.0.iter().find(|entry| entry.id == id)
    }

    /// The mount that serves `path`: the deepest above it, and of those the one on top.
    fn holding(&self, path: &AbsPath) -> Option<&MountEntry> {
        let above = self.0.iter().filter(|entry| path.is_within(&entry.point));
        above.max_by_key(|entry| entry.point.as_os_str().len())
    }

    /// Other paths at which bind mounts show `path`, or a part of it.
    pub fn aliases(&self, path: &AbsPath) -> Vec<AbsPath> {
        let Some(holder) = self.holding(path) else { return Vec::new() };
        let twins = self.0.iter().filter(|twin| twin.device == holder.device && twin.id != holder.id);
        let alias_in = |twin: &MountEntry| {
            let within = holder.root.join(path.relative_to(&holder.point));
            let alias = match within.strip_prefix(&twin.root) {
                Ok(rest) => twin.point.join(rest),
                Err(_) => twin.root.starts_with(&within).then(|| twin.point.clone())?,
            };
            (self.holding(&alias)?.id == twin.id && !alias.is_within(path)).then_some(alias)
        };
        twins.filter_map(alias_in).collect()
    }
}

fn parse_line(line: &[u8]) -> Option<MountEntry> {
    let mut fields = line.split(|byte| *byte == b' ');
    let mut number = || std::str::from_utf8(fields.next()?).ok()?.parse().ok();
    Some(MountEntry {
        id: number()?,
        parent: number()?,
        device: fields.next()?.to_vec(),
        root: unescape(fields.next()?)?,
        point: AbsPath::new(unescape(fields.next()?)?)?,
        read_only: fields.next()?.starts_with(b"ro"),
    })
}

/// The kernel writes space, tab, newline and backslash as three octal digits.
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
    fn finds_every_other_way_to_a_path() {
        let table = MountTable::parse(TABLE).unwrap();
        let aliases = table.aliases(&AbsPath::from_root("/home/u/.ssh"));
        assert_eq!(aliases, [AbsPath::from_root("/mnt/pool/@home/u/.ssh"), AbsPath::from_root("/srv/keys")]);
        assert_eq!(table.aliases(&AbsPath::from_root("/etc/shadow")), []);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_name_survives_the_kernels_escaping(name in prop::collection::vec(1u8.., 0..20)) {
            let escape = |byte: &u8| match byte {
                b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
                _ => vec![*byte],
            };
            let field: Vec<u8> = name.iter().flat_map(escape).collect();
            let path = unescape(&field).unwrap();
            prop_assert_eq!(path.as_os_str().as_bytes(), name);
        }

        #[test]
        fn a_cut_table_is_an_error_or_a_shorter_table(cut in 0..TABLE.len()) {
            if let Ok(table) = MountTable::parse(&TABLE[..cut]) {
                let whole = MountTable::parse(TABLE).unwrap();
                prop_assert!(table.0.iter().zip(&whole.0).all(|(part, whole)| part.point == whole.point));
            }
        }
    }
}
