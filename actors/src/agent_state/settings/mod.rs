//! A session's copy of one settings file. Only the keys that the session changed are saved, so what the host or
//! another session changed meanwhile stays.

mod memory;

use std::collections::BTreeSet;
use std::io;
use std::time::SystemTime;

use airlock_base::AbsPath;
use airlock_policy::settings_file::changes::{between, value_at};
use airlock_policy::settings_file::{Change, Format, KeyPath};
use airlock_policy::spec::SettingsSpec;
use serde_json::Value;

use self::memory::Memory;
use super::damage::is_damaged;
use super::files::{self, Version};
use super::locks;
use super::report::{Loser, Report};

/// A larger value is no setting.
const LARGEST_VALUE: usize = 1 << 20;
/// Likewise.
const DEEPEST_KEY: usize = 16;
/// How many of the keys whose changes were dropped are named.
const MOST_NAMED: usize = 12;

pub struct Settings<'a> {
    pub spec: &'a SettingsSpec,
    pub copy: AbsPath,
    /// The copy as it was when its changes were last saved.
    pub base: AbsPath,
}

/// A change of the session's, with the value that it replaced there.
type Edit = (Change, Option<Value>);

impl Settings<'_> {
    pub fn seed(&self) -> io::Result<()> {
        let spec = self.spec;
        let mut content = match &spec.given {
            Some(given) => Some(given.clone().into_bytes()),
            None => files::read_shared(&files::resolved(&spec.host)?)?.map(|file| file.bytes),
        };
        // A file that does not parse goes in as it is; the agent will say what is wrong with it.
        if let Ok((text, host)) = self.parse(content.as_deref()) {
            let mut changes = Memory::load(&spec.memory)?.recall(&host);
            changes.retain(|change| change.is_among(&spec.remembered) && !change.is_among(&spec.dropped));
            let defaults = spec.defaults.iter().filter(|(unless, _)| value_at(&host, unless).is_none());
            let differs = |forced: &&Change| value_at(&host, &forced.keys) != forced.value.as_ref();
            changes.splice(..0, defaults.map(|(_, change)| change.clone()));
            changes.extend(spec.forced.iter().filter(differs).cloned());
            drop(host);
            if !changes.is_empty() {
                content = Some(self.format().edit(text, &changes)?.into_bytes());
            }
        }
        let Some(content) = content else { return Ok(()) };
        files::write_own(&self.base, &content)?;
        files::replace(&self.copy, None, &content, SystemTime::now(), 0o600)
    }

    /// Adds to `dropped` the keys whose changes are not kept. `is_last` is set once the session's processes are gone.
    pub fn save(&self, is_last: bool, dropped: &mut BTreeSet<String>, report: &mut Report) -> io::Result<()> {
        // Removing the file changes no setting of the host's.
        let Some(inside) = files::read(&self.copy)? else { return Ok(()) };
        let base = files::read(&self.base)?.map(|file| file.bytes).unwrap_or_default();
        if inside.bytes == base {
            return Ok(());
        }
        let Some(edits) = self.edits(&base, &inside.bytes, report) else {
            return if is_last { report.keep_damaged(&self.spec.host, &inside.bytes) } else { Ok(()) };
        };
        let (kept, others): (Vec<_>, Vec<_>) =
            edits.into_iter().partition(|(change, _)| self.is_kept(change));
        let (for_host, remembered): (Vec<_>, Vec<_>) =
            kept.into_iter().partition(|(change, _)| self.reaches_host(change));
        if !for_host.is_empty() || !remembered.is_empty() {
            let remembered = remembered.into_iter().map(|(change, _)| change).collect();
            self.apply(for_host, remembered, inside.modified, report)?;
        }
        for (change, _) in others {
            if dropped.len() < MOST_NAMED {
                dropped.insert(short_name(&change.keys));
            }
        }
        files::write_own(&self.base, &inside.bytes)
    }

    /// `None` if the session's file is empty or half-written.
    fn edits(&self, base: &[u8], inside: &[u8], report: &mut Report) -> Option<Vec<Edit>> {
        let new = self.parse(Some(inside)).ok()?.1;
        let old = self.parse(Some(base)).map_or(Value::Null, |(_, old)| old);
        let names = |document: &Value| {
            document.as_object().into_iter().flat_map(|table| table.keys().cloned()).collect()
        };
        let (had, has): (BTreeSet<String>, BTreeSet<String>) = (names(&old), names(&new));
        // Cut TOML can still parse.
        let is_cut = self.format() == Format::Toml && is_damaged(inside, base);
        if is_cut || (has.is_empty() && !had.is_empty()) {
            return None;
        }
        let mut changes = between(&old, &new);
        // An agent that cannot read its settings writes new ones, with its defaults.
        if had.intersection(&has).count() * 2 < had.len() {
            let is_lost = |change: &Change| change.value.is_none() && self.reaches_host(change);
            if changes.iter().any(is_lost) {
                let host = &self.spec.host;
                report.notes.insert(format!(
                    "the session's copy of {host} lost most of its keys; the host's file keeps them"
                ));
            }
            changes.retain(|change| change.value.is_some());
        }
        let with_old = |change: Change| {
            let old = value_at(&old, &change.keys).cloned();
            (change, old)
        };
        Some(changes.into_iter().map(with_old).collect())
    }

    fn apply(
        &self,
        edits: Vec<Edit>,
        remembered: Vec<Change>,
        changed_at: SystemTime,
        report: &mut Report,
    ) -> io::Result<()> {
        let target = files::resolved(&self.spec.host)?;
        let _lock = locks::lock_beside(&target)?;
        let file: Option<Version> = files::read_shared(&target)?;
        let (text, host) = self.parse(file.as_ref().map(|file| &file.bytes[..]))?;
        let loser = if file.as_ref().is_some_and(|file| file.modified >= changed_at) {
            Loser::Session
        } else {
            Loser::Other
        };
        let (mut applied, mut lost) = (Vec::new(), Vec::new());
        for (change, old) in edits {
            let hosts = Change { keys: change.keys.clone(), value: value_at(&host, &change.keys).cloned() };
            let (wins, loses) = match loser {
                _ if hosts == change => continue,
                _ if hosts.value == old => (Some(change), None),
                Loser::Other if hosts.value.is_none() => (Some(change), None),
                Loser::Other => (Some(change), Some(hosts)),
                Loser::Session => (None, Some(change)),
            };
            applied.extend(wins);
            lost.extend(loses.filter(|change| !change.is_among(&self.spec.bookkeeping)));
        }
        if !remembered.is_empty() {
            Memory::load(&self.spec.memory)?.add(remembered, &host, &self.spec.memory)?;
        }
        drop(host);
        if !lost.is_empty() {
            report.keep_loser(&self.spec.host, loser, self.format().edit("", &lost)?.as_bytes())?;
        }
        if applied.is_empty() {
            return Ok(());
        }
        files::replace(
            &target,
            file.as_ref(),
            self.format().edit(text, &applied)?.as_bytes(),
            changed_at,
            0o600,
        )
    }

    fn reaches_host(&self, change: &Change) -> bool {
        change.is_among(&self.spec.harmless) || change.is_among(&self.spec.bookkeeping)
    }

    fn is_kept(&self, change: &Change) -> bool {
        (self.reaches_host(change) || change.is_among(&self.spec.remembered))
            && !change.is_among(&self.spec.dropped)
            && change.keys.len() <= DEEPEST_KEY
            && change.value.as_ref().is_none_or(|value| value.to_string().len() <= LARGEST_VALUE)
    }

    fn format(&self) -> Format {
        Format::of(&self.spec.name)
    }

    fn parse<'b>(&self, content: Option<&'b [u8]>) -> io::Result<(&'b str, Value)> {
        let text = str::from_utf8(content.unwrap_or_default()).map_err(io::Error::other)?;
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        Ok((text, self.format().parse(text)?))
    }
}

/// A key's name, cut short where it stops telling the user anything.
fn short_name(keys: &KeyPath) -> String {
    let shown = if keys.get(1).is_some_and(|key| key.contains('/')) { 3 } else { 2 };
    keys[..keys.len().min(shown)].join(".").chars().take(120).collect()
}
