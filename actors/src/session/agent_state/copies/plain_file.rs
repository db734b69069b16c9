//! A session's copy of a file that is not a login, a settings file or a log. Such a file is saved as a whole.

use std::io;

use airlock_base::AbsPath;
use sha2::{Digest, Sha256};

use crate::outcome::ConflictSide;
use crate::session::agent_state::damaged_file::{is_damaged, is_unfinished};
use crate::session::agent_state::files::{self, FileVersion};
use crate::session::agent_state::manifest::Digests;
use crate::session::agent_state::report::Report;

fn digest(file: Option<&FileVersion>) -> Option<String> {
    file.map(|file| hex::encode(Sha256::digest(&file.bytes)))
}

pub struct PlainFile {
    pub copy: AbsPath,
    pub host: AbsPath,
    /// The file's path in the private layer, if the file is saved there instead of on the host.
    pub layer: Option<AbsPath>,
}

impl PlainFile {
    /// Creates the copy from the host's version or the layer's, whichever is newer.
    pub fn seed(&self, copies_host: bool) -> io::Result<Digests> {
        let host = if copies_host { files::read_shared(&self.host)? } else { None };
        let layer = self.layer.as_ref().map(files::read).transpose()?;
        let seeded = host.iter().chain(layer.iter().flatten()).max_by_key(|file| file.modified);
        if let Some(file) = seeded {
            let executable = file.mode & 0o100;
            files::replace(&self.copy, None, &file.bytes, file.modified, 0o600 | executable)?;
        }
        let seeded = digest(seeded);
        let target = match layer {
            Some(layer_file) => digest(layer_file.as_ref()),
            None => seeded.clone(),
        };
        Ok(Digests { seeded, target })
    }

    /// Returns whether the session has changed the file.
    pub fn save(&self, at_start: &Digests, report: &mut Report) -> io::Result<bool> {
        // The session may have replaced the file with a folder.
        let copy = if self.copy.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            None
        } else {
            files::read(&self.copy)?
        };
        if digest(copy.as_ref()) == at_start.seeded {
            return Ok(false);
        }
        let target = self.layer.as_ref().unwrap_or(&self.host);
        let saved = files::read_shared(target)?;
        let concurrent_change = saved.as_ref().filter(|_| digest(saved.as_ref()) != at_start.target);
        let Some(copy) = copy else {
            // The session deleted the file. The saved file is deleted too, unless it has changed meanwhile.
            if let (Some(old), None) = (&saved, concurrent_change) {
                files::remove(target, old)?;
            }
            return Ok(false);
        };
        if saved.as_ref().is_some_and(|saved| saved.bytes == copy.bytes) {
            return Ok(true);
        }
        // In later sessions the layer's file shadows the host's, so the copy is also checked against the host's file.
        let shadowed =
            if saved.is_none() && at_start.seeded.is_some() { files::read(&self.host)? } else { None };
        let is_json = self.copy.extension().is_some_and(|extension| extension == "json");
        if (is_json && is_unfinished(&copy.bytes))
            || saved.iter().chain(&shadowed).any(|good| is_damaged(&copy.bytes, &good.bytes))
        {
            report.add_damaged(&self.host, &copy.bytes)?;
            return Ok(false);
        }
        if let Some(other) = concurrent_change {
            if other.modified >= copy.modified && !is_damaged(&other.bytes, &copy.bytes) {
                report.back_up_overwritten(&self.host, ConflictSide::Session, &copy.bytes)?;
                return Ok(false);
            }
            report.back_up_overwritten(&self.host, ConflictSide::Other, &other.bytes)?;
        }
        let executable = if self.layer.is_some() { copy.mode & 0o100 } else { 0 };
        files::replace(target, saved.as_ref(), &copy.bytes, copy.modified, 0o600 | executable)?;
        Ok(true)
    }
}
