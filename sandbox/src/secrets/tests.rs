use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};

use airlock_base::AbsPath;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::search::Search;
use super::*;
use crate::sys::mount_table::MountTable;
use crate::tool_folders::ToolFolders;

fn scope(home: &AbsPath) -> SearchScope {
    SearchScope {
        root: home.clone(),
        tool_folders: ToolFolders {
            home: home.clone(),
            others: Vec::new(),
            shared: vec![home.join(".config")],
        },
        package_stores: vec![home.join(".store")],
        skipped: Vec::new(),
        settings_folders: Vec::new(),
    }
}

fn write(path: &AbsPath, text: &str) {
    // The random test also names paths that lead through files.
    fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).ok();
}

fn search_everything(search: &mut Search) -> SecretFiles {
    search.follow_changes().unwrap();
    search.invalidate_unwatched(&MountTable::default());
    search.complete(|_| true);
    search.watch_stores(usize::MAX);
    search.found()
}

#[test]
fn a_launch_in_a_large_tree_gets_every_secret_hidden_without_a_whole_search() {
    let dir = tempfile::tempdir().unwrap();
    let home = AbsPath::from_root(dir.path());
    let secrets: Vec<AbsPath> =
        (0..600).map(|number| home.join(format!("{}/{number}/a/.env", number % 3))).collect();
    secrets.iter().for_each(|path| write(path, "A=1"));
    let mut search = Search::new(scope(&home)).unwrap();
    search.invalidate_unwatched(&MountTable::default());
    search.advance(1000);
    let pending: BTreeSet<AbsPath> = search.pending().cloned().collect();
    assert!(pending.len() > 256 && search.found().is_empty());

    let workspace = home.join("0/0");
    let hidden = super::index::merge_folders(pending, |folder| workspace.is_within(folder));
    assert!(hidden.len() <= 256 && !hidden.iter().any(|folder| workspace.is_beneath(folder)));
    assert!(secrets.iter().all(|path| hidden.iter().any(|folder| path.is_beneath(folder))));
    assert_eq!(search_everything(&mut search).len(), secrets.len());
}

fn path_strategy() -> impl Strategy<Value = String> {
    let names =
        prop::sample::select(&[".config", ".store", "a", "target", "CACHEDIR.TAG", ".env", ".bashrc"][..]);
    prop::collection::vec(names, 1..4).prop_map(|names| names.join("/"))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(200) })]

    #[test]
    fn following_the_changes_gives_the_same_result_as_searching_again(
        steps in prop::collection::vec((0..13, path_strategy(), path_strategy(), any::<bool>()), 1..40),
        watch_limit in prop::sample::select(&[0, 3, 1000][..]),
    ) {
        let dir = tempfile::tempdir().unwrap();
        let [above, moved, home, outside] = ["above", "moved", "above/home", "outside"]
            .map(|name| AbsPath::from_root(dir.path().join(name)));
        fs::create_dir_all(&home).unwrap();
        let mut search = Search::new(scope(&home)).unwrap();
        search.watches.limit = watch_limit;
        search_everything(&mut search);
        let mut open_files = Vec::new();
        for (operation, path, other, is_followed) in steps {
            let path = home.join(path);
            // An operation on a path that does not exist changes nothing.
            match operation {
                0 | 1 => write(&path, "MY_TOKEN=abc"),
                2 => write(&path, "A=1"),
                3 => drop(fs::rename(&path, home.join(other))),
                4 => drop(fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path))),
                7 => fs::remove_dir_all(&home).and_then(|()| fs::create_dir(&home)).unwrap(),
                8 => {
                    fs::rename(&above, &moved).unwrap();
                    write(&moved.join(path.relative_to(&above)), "MY_TOKEN=abc");
                    search.follow_changes().unwrap();
                    fs::rename(&moved, &above).unwrap();
                }
                9 => drop(symlink(home.join(other), &path)),
                10 => drop(symlink(&outside, &path)),
                11 if !path.is_symlink() => {
                    fs::remove_file(&outside).ok();
                    fs::hard_link(&path, &outside).ok();
                    write(&outside, if is_followed { "B=1" } else { "OTHER_TOKEN=abc" });
                }
                12 => {
                    if let Ok(mut file) = fs::File::options().append(true).open(&path) {
                        file.write_all(b"\nNEW_TOKEN=abc").unwrap();
                        open_files.push(file);
                    }
                }
                _ => {
                    let mode = if operation == 5 { 0o600 } else { 0o644 } | if path.is_dir() { 0o100 } else { 0 };
                    drop(fs::set_permissions(&path, fs::Permissions::from_mode(mode)));
                }
            }
            if is_followed {
                search.follow_changes().unwrap();
                search.advance(10);
            }
        }
        let expected = search_everything(&mut Search::new(scope(&home)).unwrap());
        prop_assert_eq!(search_everything(&mut search), expected);
    }
}
