//! Answers one question about a git repository: does it hold a file with exactly these bytes?
//!
//! The repository is the agent's to write, so `git` must not run here, and a library that maps
//! pack indexes into memory would let a truncated file kill the daemon. Two lookups by `pread` do.
//! An agent cannot forge a yes without knowing the hash of the bytes. Any doubt is a no.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;

use sha1::{Digest, Sha1};
use sha2::Sha256;

use crate::open_regular;

const INDEX_MAGIC: [u8; 8] = *b"\xfftOc\0\0\0\x02";
const FANOUT_END: u64 = 8 + 256 * 4;

/// Whether the object store at `objects` holds `content` as a blob.
pub fn holds(objects: &Path, content: &[u8]) -> bool {
    let mut alternates = String::new();
    if let Some(file) = open_regular(&objects.join("info/alternates")) {
        // A list that cannot be read adds no store.
        file.take(4096).read_to_string(&mut alternates).ok();
    }
    let ids = [blob_id::<Sha1>(content), blob_id::<Sha256>(content)];
    ["."].into_iter().chain(alternates.lines()).map(|store| objects.join(store)).any(|store| {
        ids.iter().any(|id| {
            let name = hex::encode(id);
            store.join(&name[..2]).join(&name[2..]).is_file() || is_packed(&store, id)
        })
    })
}

fn blob_id<D: Digest>(content: &[u8]) -> Vec<u8> {
    D::new().chain_update(format!("blob {}\0", content.len())).chain_update(content).finalize().to_vec()
}

fn is_packed(objects: &Path, id: &[u8]) -> bool {
    let Ok(packs) = fs::read_dir(objects.join("pack")) else { return false };
    let indexes =
        packs.flatten().map(|pack| pack.path()).filter(|path| path.extension() == Some("idx".as_ref()));
    indexes.filter_map(|path| open_regular(&path)).any(|index| search(&index, id) == Some(true))
}

/// A version 2 index is a header, 256 running counts by first byte, then the sorted ids.
fn search(index: &File, id: &[u8]) -> Option<bool> {
    let (mut magic, mut count) = ([0; 8], [0; 4]);
    index.read_exact_at(&mut magic, 0).ok()?;
    index.read_exact_at(&mut count, FANOUT_END - 4).ok()?;
    if magic != INDEX_MAGIC {
        return None;
    }
    let (mut low, mut high) = (0, u64::from(u32::from_be_bytes(count)));
    let mut entry = vec![0; id.len()];
    while low < high {
        let middle = low.midpoint(high);
        index.read_exact_at(&mut entry, FANOUT_END + middle * id.len() as u64).ok()?;
        match entry.as_slice().cmp(id) {
            std::cmp::Ordering::Equal => return Some(true),
            std::cmp::Ordering::Less => low = middle + 1,
            std::cmp::Ordering::Greater => high = middle,
        }
    }
    Some(false)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn finds_what_git_stored_loose_or_packed_under_either_hash() {
        for format in ["sha1", "sha256"] {
            let dir = tempfile::tempdir().unwrap();
            let sh = |script: &str| {
                let mut shell = Command::new("sh");
                shell.args(["-ec", script]).current_dir(&dir).env("HOME", dir.path());
                assert!(shell.output().unwrap().status.success(), "{script}");
            };
            let objects = dir.path().join(".git/objects");
            let check = || {
                assert!((1..=40).all(|n| holds(&objects, format!("{n}\n").as_bytes())));
                assert!(!holds(&objects, b"41\n"));
            };
            sh(&format!(
                "git init --object-format={format}; for n in $(seq 40); do echo $n >$n; done; git add ."
            ));
            check();
            sh("git -c user.name=t -c user.email=t@t commit -m m; git repack -ad; git prune-packed");
            check();
        }
    }
}
