//! Tests of rule precedence, and of the mounts that a plan chooses.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;

use airlock_base::AbsPath;

use super::*;
use crate::Access::{Deny, DenyRename, DenyWrite, ReadOnly, ReadWrite};

/// A temporary folder with some files. The paths of rules are relative to this folder.
struct Tree {
    _dir: tempfile::TempDir,
    root: AbsPath,
}

impl Tree {
    fn new(files: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let root = AbsPath::from_root(dir.path().canonicalize().unwrap());
        for file in files.iter().map(|file| root.join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "content").unwrap();
        }
        Self { _dir: dir, root }
    }

    fn plan(&self, rules: &[(Layer, Access, &str)]) -> Result<Plan, PlanError> {
        let rule = |(layer, access, path): &(Layer, Access, &str)| {
            PathRule::new(*access, self.root.join(path), Source::built_in(*layer))
        };
        let rules = rules.iter().chain(&[(Layer::BuiltIn, ReadOnly, "/")]).map(rule).collect();
        let policy = FsPolicy::new(rules, self.root.join("home"));
        Plan::new(&policy, &self.root, &HostFacts::default())
    }

    fn visibility(&self, rules: &[(Layer, Access, &str)], path: &str) -> Visibility {
        self.plan(rules).unwrap().view.at(&self.root.join(path))
    }

    fn paths(&self, paths: &[&str]) -> BTreeSet<AbsPath> {
        paths.iter().map(|path| self.root.join(path)).collect()
    }
}

#[test]
fn precedence_is_by_specificity_then_layer_then_strictness() {
    let tree = Tree::new(&["a/b/c"]);
    let at = |rules: &[_]| tree.visibility(rules, "a/b/c");
    assert_eq!(at(&[(Layer::Flag, Deny, "a"), (Layer::User, ReadWrite, "a/b")]), Visibility::Writable);
    assert_eq!(at(&[(Layer::Flag, ReadWrite, "a"), (Layer::User, Deny, "a")]), Visibility::Writable);
    assert_eq!(at(&[(Layer::User, Deny, "a"), (Layer::User, ReadWrite, "a")]), Visibility::Hidden);
    assert_eq!(at(&[(Layer::User, ReadOnly, "a"), (Layer::User, ReadWrite, "a")]), Visibility::ReadOnly);
}

#[test]
fn deny_write_and_deny_rename_never_reveal() {
    let tree = Tree::new(&["a/b"]);
    for (access, path) in [(DenyWrite, "a"), (DenyWrite, "a/b"), (DenyRename, "a"), (DenyRename, "a/b")] {
        let rules = [(Layer::User, Deny, "a"), (Layer::Flag, access, path)];
        assert_eq!(tree.visibility(&rules, "a/b"), Visibility::Hidden);
    }
}

#[test]
fn a_fixed_denial_covers_more_specific_grants() {
    let tree = Tree::new(&["state/log"]);
    let rules = [(Layer::Fixed, Deny, "state"), (Layer::Flag, ReadWrite, "state/log")];
    assert_eq!(tree.visibility(&rules, "state/log"), Visibility::Hidden);
}

#[test]
fn one_overlay_on_the_home_folder_hides_existing_and_absent_paths() {
    let tree = Tree::new(&["home/.ssh/known_hosts", "home/.config/gh/hosts"]);
    let hide = |path| (Layer::BuiltIn, Deny, path);
    let show = (Layer::BuiltIn, ReadOnly, "home/.ssh/known_hosts");
    let plan =
        tree.plan(&[hide("home/.ssh"), hide("home/.config/gh"), hide("home/.local/keys"), show]).unwrap();
    let overlay = &plan.mounts[&tree.root.join("home")];
    let hidden = tree.paths(&["home/.ssh", "home/.config/gh", "home/.local"]);
    assert_eq!(
        overlay.kind,
        MountKind::Overlay { hidden, copies: Default::default(), mode: OverlayMode::ReadOnly }
    );
    assert_eq!(overlay.stubs, [(tree.root.join("home/.ssh/known_hosts"), Stub::File)].into());
}

#[test]
fn a_grant_follows_a_symlink_only_if_no_sandbox_can_replace_it() {
    let tree = Tree::new(&["work/file", "keys/id"]);
    symlink("../keys", tree.root.join("work/out")).unwrap();
    let through_link = (Layer::User, ReadWrite, "work/out");
    assert_eq!(tree.visibility(&[through_link], "keys/id"), Visibility::Writable);
    let result = tree.plan(&[(Layer::BuiltIn, ReadWrite, "work"), through_link]);
    assert!(matches!(result, Err(PlanError::ReplaceableSymlink { .. })));
}

#[test]
fn a_hidden_working_directory_is_an_error() {
    let tree = Tree::new(&[]);
    assert!(matches!(tree.plan(&[(Layer::User, Deny, ".")]), Err(PlanError::HiddenDirectory { .. })));
}
