//! A session's copy of a file that is neither a login, settings nor a log. It is saved whole.

use std::io;

use airlock_base::AbsPath;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::damage::{is_damaged, is_unfinished};
use super::files::{self, Version};
use super::report::{Loser, Report};

/// The SHA-256 digests of a file's versions when the session started. `None` is an absent file.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Digests {
    /// What the session was given.
    given: Option<String>,
    /// What was in the place that the file is saved to.
    target: Option<String>,
}

fn digest(file: Option<&Version>) -> Option<String> {
    file.map(|file| hex::encode(Sha256::digest(&file.bytes)))
}

pub struct PlainFile {
    pub copy: AbsPath,
    pub host: AbsPath,
    /// The file's place in the private layer, if it is saved there and not to the host.
    pub layer: Option<AbsPath>,
}

impl PlainFile {
    /// Makes the copy, from the later of the host's version and the layer's.
    pub fn seed(&self, copies_host: bool) -> io::Result<Digests> {
        let host = if copies_host { files::read_shared(&self.host)? } else { None };
        let layer = self.layer.as_ref().map(files::read).transpose()?;
        let given = host.iter().chain(layer.iter().flatten()).max_by_key(|file| file.modified);
        if let Some(file) = given {
            files::replace(&self.copy, None, &file.bytes, file.modified, 0o600 | file.mode & 0o100)?;
        }
        let given = digest(given);
        Ok(Digests { target: layer.map_or_else(|| given.clone(), |layer| digest(layer.as_ref())), given })
    }

    /// Returns whether the session has changed the file.
    pub fn save(&self, at_start: &Digests, report: &mut Report) -> io::Result<bool> {
        // A folder may have taken the file's place.
        let inside = if self.copy.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            None
        } else {
            files::read(&self.copy)?
        };
        if digest(inside.as_ref()) == at_start.given {
            return Ok(false);
        }
        let target = self.layer.as_ref().unwrap_or(&self.host);
        let outside = files::read_shared(target)?;
        let changed_outside = outside.as_ref().filter(|_| digest(outside.as_ref()) != at_start.target);
        let Some(inside) = inside else {
            outside
                .iter()
                .filter(|_| changed_outside.is_none())
                .try_for_each(|old| files::remove(target, old))?;
            return Ok(false);
        };
        if outside.as_ref().is_some_and(|outside| outside.bytes == inside.bytes) {
            return Ok(true);
        }
        // In later sessions the layer's file takes the place of the host's.
        let hidden = (outside.is_none() && at_start.given.is_some()).then(|| files::read(&self.host));
        let hidden = hidden.transpose()?.flatten();
        let is_json = self.copy.extension().is_some_and(|ending| ending == "json");
        if (is_json && is_unfinished(&inside.bytes))
            || outside.iter().chain(&hidden).any(|good| is_damaged(&inside.bytes, &good.bytes))
        {
            return report.keep_damaged(&self.host, &inside.bytes).map(|()| false);
        }
        if let Some(other) = changed_outside {
            if other.modified >= inside.modified && !is_damaged(&other.bytes, &inside.bytes) {
                return report.keep_loser(&self.host, Loser::Session, &inside.bytes).map(|()| false);
            }
            report.keep_loser(&self.host, Loser::Other, &other.bytes)?;
        }
        let executable = if self.layer.is_some() { inside.mode & 0o100 } else { 0 };
        files::replace(target, outside.as_ref(), &inside.bytes, inside.modified, 0o600 | executable)?;
        Ok(true)
    }
}
