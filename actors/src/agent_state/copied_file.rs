//! A session's copy of one plain file at the top of an agent's state folder.

use std::fs;
use std::io;

use airlock_sandbox::AbsPath;

use super::host_file::{Stamp, lock, read_inside, read_outside, replace, stamp, write_outside};

pub struct CopiedFile {
    pub host: AbsPath,
    copy: AbsPath,
    /// What both sides last agreed on.
    agreed: Option<Vec<u8>>,
    seen: [Stamp; 2],
}

impl CopiedFile {
    pub fn seed(host: AbsPath, copy: AbsPath) -> io::Result<Self> {
        let before = stamp(&host);
        let agreed = read_outside(&host)?;
        agreed.iter().try_for_each(|content| replace(&copy, content))?;
        Ok(Self { seen: [before, stamp(&copy)], host, copy, agreed })
    }

    /// A file that the session made.
    pub fn new(host: AbsPath, copy: AbsPath) -> Self {
        Self { host, copy, agreed: None, seen: [None, None] }
    }

    /// Gives the host the session's change, or else the session the host's.
    pub fn sync(&mut self, folder: &AbsPath) -> io::Result<()> {
        let now = [stamp(&self.host), stamp(&self.copy)];
        if now == self.seen {
            return Ok(());
        }
        let _lock = lock(folder)?;
        let (outside, inside) = (read_outside(&self.host)?, read_inside(&self.copy)?);
        if inside == self.agreed {
            match &outside {
                _ if outside == inside => {}
                Some(content) => replace(&self.copy, content)?,
                None => fs::remove_file(&self.copy)?,
            }
            self.agreed = outside;
        } else {
            match (&inside, &outside) {
                (Some(inside), Some(outside)) => write_outside(&self.host, &self.merged(inside, outside))?,
                (Some(inside), None) => write_outside(&self.host, inside)?,
                // A logout; but a login that the host has made since stays.
                (None, Some(_)) if outside == self.agreed => fs::remove_file(&self.host)?,
                (None, _) => {}
            }
            self.agreed = inside;
        }
        self.seen = now;
        Ok(())
    }

    /// To a log, both sides may have added. Of any other file the session's version is the later one.
    fn merged(&self, inside: &[u8], outside: &[u8]) -> Vec<u8> {
        let is_log = self.host.extension().is_some_and(|ending| ending == "jsonl" || ending == "log");
        match inside.strip_prefix(self.agreed.as_deref().unwrap_or_default()).filter(|_| is_log) {
            Some(added) => [outside, added].concat(),
            None => inside.to_vec(),
        }
    }
}
