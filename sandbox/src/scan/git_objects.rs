//! Checks whether a git repository contains a blob with given content.
//!
//! The agent can write the repository, so `git` must not be run on it here. A library that maps pack indexes into
//! memory would let a truncated index crash the daemon. So this module looks for a loose object, and searches the pack
//! indexes with `pread`. An agent cannot forge a match without knowing the hash of the content. Every error counts as
//! "not found".

use std::cmp::Ordering;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use sha1::{Digest, Sha1};
use sha2::Sha256;

use super::regular_file::open_regular;

/// The magic number and the version of a version 2 pack index.
const INDEX_HEADER: [u8; 8] = *b"\xfftOc\0\0\0\x02";
/// The offset at which the fan-out table ends and the object ids begin.
const FANOUT_END: u64 = 8 + 256 * 4;
const MAX_ALTERNATES_SIZE: u64 = 4096;

/// Whether the object store at `objects`, or one of its alternates, contains `content` as a blob.
pub fn contains_blob(objects: &Path, content: &[u8]) -> bool {
    let mut alternates = String::new();
    if let Some(file) = open_regular(&objects.join("info/alternates")) {
        // If the list cannot be read, only the main store is searched.
        file.take(MAX_ALTERNATES_SIZE).read_to_string(&mut alternates).ok();
    }
    let ids = [blob_id::<Sha1>(content), blob_id::<Sha256>(content)];
    let mut stores = ["."].into_iter().chain(alternates.lines()).map(|store| objects.join(store));
    stores.any(|store| ids.iter().any(|id| is_loose(&store, id) || is_packed(&store, id)))
}

/// Where an object store would have `content` as a loose blob, for each kind of hash.
pub fn loose_paths(content: &[u8]) -> [PathBuf; 2] {
    [blob_id::<Sha1>(content), blob_id::<Sha256>(content)].map(|id| loose_path(&id))
}

fn loose_path(id: &[u8]) -> PathBuf {
    let name = hex::encode(id);
    Path::new(&name[..2]).join(&name[2..])
}

fn blob_id<D: Digest>(content: &[u8]) -> Vec<u8> {
    D::new().chain_update(format!("blob {}\0", content.len())).chain_update(content).finalize().to_vec()
}

fn is_loose(store: &Path, id: &[u8]) -> bool {
    store.join(loose_path(id)).is_file()
}

fn is_packed(store: &Path, id: &[u8]) -> bool {
    let Ok(entries) = fs::read_dir(store.join("pack")) else { return false };
    entries
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.extension() == Some("idx".as_ref()))
        .filter_map(|path| open_regular(&path))
        .any(|index| index_contains(&index, id).unwrap_or(false))
}

/// Searches a pack index. The index consists of a header, a fan-out table of 256 cumulative counts, and the sorted ids.
fn index_contains(index: &File, id: &[u8]) -> io::Result<bool> {
    let mut header = [0; 8];
    index.read_exact_at(&mut header, 0)?;
    let mut object_count = [0; 4];
    index.read_exact_at(&mut object_count, FANOUT_END - 4)?;
    if header != INDEX_HEADER {
        return Ok(false);
    }
    let mut low = 0;
    let mut high = u64::from(u32::from_be_bytes(object_count));
    let mut candidate = vec![0; id.len()];
    while low < high {
        let middle = u64::midpoint(low, high);
        index.read_exact_at(&mut candidate, FANOUT_END + middle * id.len() as u64)?;
        match candidate.as_slice().cmp(id) {
            Ordering::Equal => return Ok(true),
            Ordering::Less => low = middle + 1,
            Ordering::Greater => high = middle,
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn finds_loose_and_packed_blobs_with_either_hash() {
        for format in ["sha1", "sha256"] {
            let dir = tempfile::tempdir().unwrap();
            let run_script = |script: &str| {
                let mut shell = Command::new("sh");
                shell.args(["-ec", script]).current_dir(&dir).env("HOME", dir.path());
                assert!(shell.output().unwrap().status.success(), "{script}");
            };
            let objects = dir.path().join(".git/objects");
            let assert_blobs = || {
                assert!((1..=40).all(|n| contains_blob(&objects, format!("{n}\n").as_bytes())));
                assert!(!contains_blob(&objects, b"41\n"));
            };
            run_script(&format!("git init --object-format={format}"));
            run_script("for n in $(seq 40); do echo $n >$n; done; git add .");
            assert_blobs();
            run_script("git -c user.name=t -c user.email=t@t commit -m m; git repack -ad; git prune-packed");
            assert_blobs();
        }
    }
}
