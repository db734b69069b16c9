//! Lists the staged files in git's index, without the cached attributes that `git status` refreshes.

pub const SIGNATURE: &[u8] = b"DIRC";
/// A larger index is compared byte by byte.
pub const MAX_SIZE: u64 = 256 << 20;

const HEADER_SIZE: usize = 12;
const ATTRIBUTES_SIZE: usize = 40;
const MODE: std::ops::Range<usize> = 24..28;
const HAS_MORE_FLAGS: u16 = 0x4000;
const PATH_LENGTH_MASK: u16 = 0xfff;
/// The sizes of an object id with SHA-1 and with SHA-256. The index does not say which it uses.
const ID_SIZES: [usize; 2] = [20, 32];

/// One staged file, as the index encodes it.
pub struct Entry<'a> {
    pub mode: &'a [u8],
    pub object: &'a [u8],
    pub flags_and_path: &'a [u8],
}

impl Entry<'_> {
    /// Whether the object is a commit of another repository.
    pub fn is_submodule(&self) -> bool {
        self.mode == 0o160000_u32.to_be_bytes()
    }
}

/// The entries of an index of version 2, 3 or 4. `None` if `bytes` is anything else.
pub fn entries(bytes: &[u8]) -> Option<Vec<Entry<'_>>> {
    let number = |offset: usize| Some(u32::from_be_bytes(*bytes.get(offset..)?.first_chunk()?));
    let (version, count) = (number(4).filter(|version| (2..=4).contains(version))?, number(8)?);
    let body = bytes.strip_prefix(SIGNATURE).and(bytes.get(HEADER_SIZE..))?;
    ID_SIZES.into_iter().find_map(|id_size| {
        let (mut rest, mut path_length) = (body, 0);
        let entries = (0..count).map(|_| next_entry(&mut rest, &mut path_length, id_size, version == 4));
        // A split index has most of its entries in another file, which an extension names.
        entries.collect::<Option<_>>().filter(|_| !has_split_extension(rest))
    })
}

/// Takes one entry off `rest`. `path_length` is that of the previous entry, with which a compressed path starts.
fn next_entry<'a>(
    rest: &mut &'a [u8],
    path_length: &mut usize,
    id_size: usize,
    is_compressed: bool,
) -> Option<Entry<'a>> {
    let flags_start = ATTRIBUTES_SIZE + id_size;
    let flags = u16::from_be_bytes(*rest.get(flags_start..)?.first_chunk()?);
    let mut path_start = flags_start + if flags & HAS_MORE_FLAGS == 0 { 2 } else { 4 };
    let mut shared = 0;
    if is_compressed {
        let mut removed = 0_usize;
        loop {
            let byte = *rest.get(path_start)?;
            path_start += 1;
            removed = removed.checked_mul(128)? | usize::from(byte & 0x7f);
            if byte & 0x80 == 0 {
                break;
            }
            removed = removed.checked_add(1)?;
        }
        shared = path_length.checked_sub(removed)?;
    }
    let end = path_start + memchr::memchr(0, rest.get(path_start..)?)? + 1;
    *path_length = shared + end - 1 - path_start;
    if (*path_length).min(PATH_LENGTH_MASK.into()) != usize::from(flags & PATH_LENGTH_MASK) {
        return None;
    }
    let (entry, following) =
        rest.split_at_checked(if is_compressed { end } else { end.next_multiple_of(8) })?;
    *rest = following;
    Some(Entry {
        mode: &entry[MODE],
        object: &entry[ATTRIBUTES_SIZE..flags_start],
        flags_and_path: &entry[flags_start..end],
    })
}

fn has_split_extension(mut extensions: &[u8]) -> bool {
    while let Some((&[a, b, c, d, size @ ..], rest)) = extensions.split_first_chunk::<8>() {
        if [a, b, c, d] == *b"link" {
            return true;
        }
        extensions = rest.get(u32::from_be_bytes(size) as usize..).unwrap_or_default();
    }
    false
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::log::Digest;

    /// Runs `script` in `folder`, and returns the index.
    fn index_after(folder: &std::path::Path, script: &str) -> Vec<u8> {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(folder).env("HOME", folder).env("GIT_CONFIG_NOSYSTEM", "1");
        assert!(shell.output().unwrap().status.success(), "{script}");
        std::fs::read(folder.join(".git/index")).unwrap()
    }

    #[test]
    fn the_digest_of_an_index_changes_only_with_what_is_staged() {
        for (hash, version) in [("sha1", 2), ("sha1", 4), ("sha256", 2), ("sha256", 4)] {
            let folder = tempfile::tempdir().unwrap();
            let run = |script: &str| index_after(folder.path(), script);
            let first = run(&format!(
                "git init --object-format={hash}; long=$(printf %0200d 0); mkdir $long; touch $long/a $long/b c d
                 git add $long c; git add -N d; git update-index --index-version {version}"
            ));
            assert_eq!(entries(&first).unwrap().len(), 4);
            let refreshed = run("touch -d 2001-01-01 c; git status");
            assert_ne!(first, refreshed);
            assert_eq!(Digest::of(&*first).unwrap(), Digest::of(&*refreshed).unwrap());
            let staged = run("echo new >c; git add c");
            assert_ne!(Digest::of(&*first).unwrap(), Digest::of(&*staged).unwrap());
            assert!(entries(&run("git update-index --split-index")).is_none());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(2000) })]

        #[test]
        fn any_bytes_give_the_stated_number_of_entries_or_none(
            version in 2..=4_u8,
            count in 0..3_u8,
            body in prop::collection::vec(prop_oneof![8 => Just(0), 1 => Just(0xff), 1 => any::<u8>()], 0..200),
        ) {
            let bytes = [SIGNATURE, &[0, 0, 0, version, 0, 0, 0, count], &body].concat();
            prop_assert!(entries(&bytes).is_none_or(|entries| entries.len() == usize::from(count)));
        }
    }
}
