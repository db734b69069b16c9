//! A policy file together with its bases. Each file is read once, and those very bytes are both parsed
//! and digested, so that what was approved is what is used.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use airlock_base::AbsPath;
use airlock_base::resolve::resolve;
use airlock_sandbox::{Layer, open_regular};
use sha2::{Digest, Sha256};
use strum::{IntoStaticStr, VariantArray};

use super::error::unknown;
use super::values::parse_name;
use super::yaml::{MAX_BYTES, Node};
use super::{Foundation, Policy, PolicyError, Reader, Sourced, file};
use crate::setting::Setting;

const MAX_DEPTH: u8 = 10;
/// Masks make a chain branch.
const MAX_STEPS: usize = 64;

#[derive(Clone, Copy, PartialEq, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum MaskKey {
    Name,
    Fs,
    Network,
    Env,
}

#[derive(Debug, Clone, Default)]
pub struct Chain {
    pub policy: Policy,
    /// The file itself, then its bases.
    pub files: Vec<(AbsPath, Vec<u8>)>,
}

impl Chain {
    /// A file that a sandbox may have put there, and that must be a regular one.
    pub fn read(path: &AbsPath, layer: Layer, setting: &Setting) -> Result<Self, PolicyError> {
        let bytes = read(path).map_err(|problem| PolicyError::at(setting.name_of(path), problem))?;
        Self::parse(path, bytes, layer, setting)
    }

    /// A file that the user named, which may be a pipe.
    pub fn read_given(path: &AbsPath, setting: &Setting) -> Result<Self, PolicyError> {
        let bytes = File::open(path)
            .and_then(head)
            .map_err(|error| PolicyError::at(setting.name_of(path), unreadable(error)))?;
        Self::parse(path, bytes, Layer::Project, setting)
    }

    pub fn parse(
        path: &AbsPath,
        bytes: Vec<u8>,
        layer: Layer,
        setting: &Setting,
    ) -> Result<Self, PolicyError> {
        let mut loader =
            Loader { layer, setting, files: vec![(path.clone(), bytes)], open: Vec::new(), steps: 0 };
        Ok(Self { policy: loader.file(0)?, files: loader.files })
    }

    /// The SHA-256 of the file; or, if it has bases, of the SHA-256s of them all.
    pub fn digest(&self) -> String {
        let digests: Vec<_> = self.files.iter().map(|(_, bytes)| Sha256::digest(bytes).to_vec()).collect();
        match &digests[..] {
            [only] => hex::encode(only),
            // A NUL is in no policy, so no single file has this digest.
            all => hex::encode(Sha256::new().chain_update([0]).chain_update(all.concat()).finalize()),
        }
    }
}

struct Loader<'a> {
    layer: Layer,
    setting: &'a Setting,
    files: Vec<(AbsPath, Vec<u8>)>,
    /// The files that lead to the one being read, without symlinks.
    open: Vec<AbsPath>,
    steps: usize,
}

impl Loader<'_> {
    fn file(&mut self, index: usize) -> Result<Policy, PolicyError> {
        let (path, bytes) = &self.files[index];
        let reader = Reader { layer: self.layer, depth: self.open.len() as u8, setting: self.setting };
        let (own, base) = file::parse(&self.setting.name_of(path), bytes, reader)?;
        let (Some(base), path) = (base, path.clone()) else { return Ok(own) };
        self.open.push(real(&path));
        let mut policy = if base.is_map() {
            self.masked(&base, &path, reader)?
        } else {
            self.named(&base, &path, reader)?
        };
        self.open.pop();
        policy.merge(own);
        Ok(policy)
    }

    fn masked(&mut self, base: &Node, from: &AbsPath, reader: Reader<'_>) -> Result<Policy, PolicyError> {
        let mut fields = base.fields::<MaskKey>()?;
        fields.retain(|(_, name)| !name.is_unset());
        fields.sort_by_key(|(key, _)| *key != MaskKey::Name);
        let mut policy = Policy::default();
        for (key, name) in fields {
            let other = self.named(name, from, reader)?;
            match key {
                MaskKey::Name => policy = other,
                MaskKey::Fs => (policy.fs, policy.fs_base) = (other.fs, other.fs_base),
                MaskKey::Env => (policy.env, policy.env_base) = (other.env, other.env_base),
                MaskKey::Network => policy.network = other.network,
            }
        }
        Ok(policy)
    }

    fn named(&mut self, name: &Node, from: &AbsPath, reader: Reader<'_>) -> Result<Policy, PolicyError> {
        let text = name.text()?;
        if let Some(value) = Foundation::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(text))
        {
            let chosen = Some(Sourced { value, source: reader.source(name) });
            return Ok(Policy { fs_base: chosen.clone(), env_base: chosen, ..Policy::default() });
        }
        let path = self.locate(text, from).map_err(|problem| name.error(problem))?;
        self.steps += 1;
        if self.open.contains(&real(&path)) {
            return Err(
                name.error(format_args!("the base {text} builds on itself, in a cycle; remove this `base`"))
            );
        }
        if self.open.len() > usize::from(MAX_DEPTH) || self.steps > MAX_STEPS {
            return Err(name.error(format_args!("the chain of bases is more than {MAX_DEPTH} deep, or has over {MAX_STEPS} links; merge some of them")));
        }
        if let Some(index) = self.files.iter().position(|(known, _)| *known == path) {
            return self.file(index);
        }
        let bytes = read(&path).map_err(|problem| name.error(format_args!("{path}: {problem}")))?;
        self.files.push((path, bytes));
        self.file(self.files.len() - 1)
    }

    fn locate(&self, name: &str, from: &AbsPath) -> Result<AbsPath, String> {
        if name.contains('/') || name.ends_with(".yaml") || name.ends_with(".yml") {
            return self.setting.path(Path::new(name), &from.parent().unwrap_or_else(|| from.clone()));
        }
        parse_name(&name.replace('.', "_"))
            .map_err(|_| format!("{name:?} names no base; write a name, or a path like ./base.yaml"))?;
        let folders = self.setting.policy_folders().map(|folder| folder.join("bases"));
        let found = folders
            .iter()
            .map(|folder| folder.join(format!("{name}.yaml")))
            .find(|path| path.symlink_metadata().is_ok());
        found.ok_or_else(|| {
            let files = folders.iter().flat_map(std::fs::read_dir).flatten().flatten();
            let names: Vec<String> = files
                .filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".yaml")?.to_owned()))
                .collect();
            let known =
                Foundation::ALL.map(Foundation::name).into_iter().chain(names.iter().map(String::as_str));
            format!("{} (named bases are in {})", unknown("base", name, known), folders[0])
        })
    }
}

/// For telling a cycle. A path that cannot be looked up cannot be read either.
fn real(path: &AbsPath) -> AbsPath {
    resolve(path).map_or_else(|_| path.clone(), |found| found.target)
}

pub fn read(path: &AbsPath) -> Result<Vec<u8>, String> {
    let why_not = || match path.metadata() {
        Ok(found) if found.is_file() => std::io::ErrorKind::PermissionDenied.into(),
        Ok(_) => std::io::Error::other("it is not a regular file"),
        Err(error) => error,
    };
    open_regular(path).ok_or_else(why_not).and_then(head).map_err(unreadable)
}

/// Enough of a file to tell that it is too large.
fn head(file: File) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map(|_| bytes)
}

fn unreadable(error: std::io::Error) -> String {
    format!("cannot read the file: {error}; check the path")
}
