//! Loads a policy file together with its bases. Each file is read once, and the same bytes are parsed and hashed,
//! so the policy that is used is exactly the one that was approved.

use std::path::Path;

use airlock_base::AbsPath;
use airlock_base::resolve::resolve;
use airlock_sandbox::Layer;
use sha2::{Digest, Sha256};

use crate::context::{LaunchContext, PathError};
use crate::language::keys::base::{self, BasePart};
use crate::language::keys::reader::Reader;
use crate::language::keys::top_level::parse_file;
use crate::language::model::policy::{BuiltInBase, Policy};
use crate::language::model::sourced::Sourced;
use crate::language::syntax::error::{PolicyError, UnknownName};
use crate::language::syntax::file::{read_file_or_pipe, read_regular_file};
use crate::language::syntax::values::parse_name;
use crate::language::syntax::yaml::Node;

const MAX_DEPTH: usize = 10;
/// A `base` map names several bases, so a limit on the depth alone would allow an exponential number of loads.
const MAX_LOADS: usize = 64;

/// A policy file as it was read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SourceFile {
    /// The file's path.
    pub path: AbsPath,
    /// The file's content.
    pub bytes: Vec<u8>,
}

/// A policy file merged with its bases.
#[derive(Debug, Clone, Default)]
pub struct LoadedPolicy {
    /// The merged policy.
    pub policy: Policy,
    /// The file itself, and then its bases.
    pub files: Vec<SourceFile>,
}

impl LoadedPolicy {
    /// Loads a file that was found by searching. A sandbox may have created it, so it must be a regular file.
    pub(super) fn read(path: &AbsPath, layer: Layer, context: &LaunchContext) -> Result<Self, PolicyError> {
        let bytes =
            read_regular_file(path).map_err(|error| PolicyError::at(context.display_name(path), error))?;
        Self::parse(path, bytes, layer, context)
    }

    /// Loads the file that `--policy` names, which may be a pipe.
    pub(super) fn read_explicit(path: &AbsPath, context: &LaunchContext) -> Result<Self, PolicyError> {
        let bytes =
            read_file_or_pipe(path).map_err(|error| PolicyError::at(context.display_name(path), error))?;
        Self::parse(path, bytes, Layer::Project, context)
    }

    /// Parses `bytes` as the content of `path`, and loads its bases.
    pub fn parse(
        path: &AbsPath,
        bytes: Vec<u8>,
        layer: Layer,
        context: &LaunchContext,
    ) -> Result<Self, PolicyError> {
        let files = vec![SourceFile { path: path.clone(), bytes }];
        let mut loader = Loader { layer, context, files, stack: Vec::new(), load_count: 0 };
        let policy = loader.load_file(0)?;
        Ok(Self { policy, files: loader.files })
    }

    /// The SHA-256 of the file in hex. If the file has bases, it is the SHA-256 of all the files' SHA-256s.
    pub fn digest(&self) -> String {
        if let [file] = &self.files[..] {
            return hex::encode(Sha256::digest(&file.bytes));
        }
        // A valid policy contains no NUL, so this prefix keeps the digest distinct from that of any single file.
        let mut hasher = Sha256::new().chain_update([0]);
        for file in &self.files {
            hasher.update(Sha256::digest(&file.bytes));
        }
        hex::encode(hasher.finalize())
    }
}

#[derive(Debug, thiserror::Error)]
enum BaseNameError {
    #[error(transparent)]
    Path(#[from] PathError),
    #[error("{0:?} is not a valid base; write a name, or a path like ./base.yaml")]
    Invalid(String),
    #[error("{unknown} (named bases are in {folder})")]
    NotFound { unknown: UnknownName, folder: AbsPath },
}

struct Loader<'a> {
    layer: Layer,
    context: &'a LaunchContext,
    files: Vec<SourceFile>,
    /// The canonical paths of the files whose bases are being loaded, for detecting a cycle.
    stack: Vec<AbsPath>,
    load_count: usize,
}

impl Loader<'_> {
    /// Parses `self.files[index]`, and merges it over its bases.
    fn load_file(&mut self, index: usize) -> Result<Policy, PolicyError> {
        let path = self.files[index].path.clone();
        let reader = Reader { layer: self.layer, depth: self.stack.len() as u8, context: self.context };
        let file = parse_file(&self.context.display_name(&path), &self.files[index].bytes, reader)?;
        let Some(base) = file.base else { return Ok(file.policy) };

        self.stack.push(canonical(&path));
        let mut policy = Policy::default();
        for (part, name) in base::read(&base, reader)? {
            let base = self.load_base(&name, &path, reader)?;
            match part {
                BasePart::Whole => policy = base,
                BasePart::Fs => (policy.fs, policy.fs_base) = (base.fs, base.fs_base),
                BasePart::Env => (policy.env, policy.env_base) = (base.env, base.env_base),
                BasePart::Network => policy.network = base.network,
            }
        }
        self.stack.pop();
        policy.merge(file.policy);
        Ok(policy)
    }

    /// Loads the base that the file `referrer` calls `name`.
    fn load_base(
        &mut self,
        name: &Node,
        referrer: &AbsPath,
        reader: Reader<'_>,
    ) -> Result<Policy, PolicyError> {
        let text = name.text()?;
        if let Some(value) = BuiltInBase::ALL.into_iter().find(|base| base.name().eq_ignore_ascii_case(text))
        {
            let base = Some(Sourced { value, source: reader.source(name) });
            return Ok(Policy { fs_base: base.clone(), env_base: base, ..Policy::default() });
        }
        let path = name.parse(|text| self.find_base(text, referrer))?;
        self.load_count += 1;
        if self.stack.contains(&canonical(&path)) {
            let message = format!("the base {text} builds on itself, in a cycle; remove this `base`");
            return Err(name.error(message));
        }
        if self.stack.len() > MAX_DEPTH || self.load_count > MAX_LOADS {
            return Err(name.error(format_args!(
                "the chain of bases is more than {MAX_DEPTH} deep, or has over {MAX_LOADS} links; \
                 merge some of them"
            )));
        }
        if let Some(index) = self.files.iter().position(|file| file.path == path) {
            return self.load_file(index);
        }
        let bytes = read_regular_file(&path).map_err(|error| name.error(format_args!("{path}: {error}")))?;
        self.files.push(SourceFile { path, bytes });
        self.load_file(self.files.len() - 1)
    }

    /// `name` is either a path from the folder of `referrer`, or the name of a file in the user's `bases/`.
    fn find_base(&self, name: &str, referrer: &AbsPath) -> Result<AbsPath, BaseNameError> {
        if name.contains('/') || name.ends_with(".yaml") || name.ends_with(".yml") {
            let folder = referrer.parent().unwrap_or_else(|| referrer.clone());
            return Ok(self.context.expand_path(Path::new(name), &folder)?);
        }
        if parse_name(&name.replace('.', "_")).is_err() {
            return Err(BaseNameError::Invalid(name.to_owned()));
        }
        let folders = self.context.policy_folders().map(|folder| folder.join("bases"));
        for folder in &folders {
            let path = folder.join(format!("{name}.yaml"));
            if path.symlink_metadata().is_ok() {
                return Ok(path);
            }
        }
        let unknown = UnknownName::new("base", name, base_names(&folders).iter().map(String::as_str));
        Err(BaseNameError::NotFound { unknown, folder: folders[0].clone() })
    }
}

/// The names of the built-in bases and of the bases in `folders`.
fn base_names(folders: &[AbsPath]) -> Vec<String> {
    let mut names = Vec::from(BuiltInBase::ALL.map(|base| base.name().to_owned()));
    for entry in folders.iter().flat_map(std::fs::read_dir).flatten().flatten() {
        if let Some(name) = entry.file_name().to_str().and_then(|name| name.strip_suffix(".yaml")) {
            names.push(name.to_owned());
        }
    }
    names
}

/// Resolves symlinks. A path that cannot be resolved is returned unchanged, and reading it fails later.
fn canonical(path: &AbsPath) -> AbsPath {
    resolve(path).map_or_else(|_| path.clone(), |resolved| resolved.target)
}
