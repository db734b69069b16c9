//! A session's copy of one settings file. Only the keys that the session changed are carried back, so
//! what the host or another session changed meanwhile stays.

use std::collections::BTreeSet;
use std::io;

use airlock_sandbox::AbsPath;
use serde_json::{Value, json};

use super::changes::{between, value_at};
use super::host_file::{Stamp, lock, read_inside, read_outside, replace, stamp, write_outside};
use super::memory::Memory;
use super::{Change, Format, SettingsSpec};

/// A larger value is no setting.
const LARGEST_VALUE: usize = 1 << 20;
/// Likewise.
const DEEPEST_KEY: usize = 16;

pub struct Settings {
    pub spec: SettingsSpec,
    copy: AbsPath,
    seen: Stamp,
    /// What the session started with.
    seeded: Value,
    /// What it had when changes were last carried back.
    carried: Value,
}

impl Settings {
    pub fn seed(spec: SettingsSpec, stand_in: &AbsPath) -> io::Result<Self> {
        let (copy, format) = (stand_in.join(&spec.name), Format::of(&spec.name));
        let mut content = match &spec.given {
            Some(given) => Some(given.clone().into_bytes()),
            None => read_outside(&spec.host)?,
        };
        let mut seeded = json!({});
        // A file that does not parse goes in as it is; the agent will say what is wrong with it.
        if let Ok((text, host)) = parse(format, content.as_deref()) {
            let mut changes = Memory::load(&spec.memory)?.recall(&host);
            changes.retain(|change| change.is_among(&spec.remembered) && !change.is_among(&spec.dropped));
            let defaults = spec.defaults.iter().filter(|(unless, _)| value_at(&host, unless).is_none());
            let differs = |forced: &&Change| value_at(&host, &forced.keys) != forced.value.as_ref();
            changes.splice(..0, defaults.map(|(_, change)| change.clone()));
            changes.extend(spec.forced.iter().filter(differs).cloned());
            seeded = host;
            if !changes.is_empty() {
                let edited = format.edit(text, &changes)?;
                seeded = format.parse(&edited)?;
                content = Some(edited.into_bytes());
            }
        }
        content.iter().try_for_each(|content| replace(&copy, content))?;
        Ok(Self { spec, seen: stamp(&copy), copy, carried: seeded.clone(), seeded })
    }

    /// `folder` is the host's state folder.
    pub fn carry_back(&mut self, folder: &AbsPath) -> io::Result<()> {
        let now = stamp(&self.copy);
        // Removing the file changes no setting of the host's.
        if now == self.seen || now.is_none() {
            return Ok(());
        }
        let format = Format::of(&self.spec.name);
        let (_, inside) = parse(format, read_inside(&self.copy)?.as_deref())?;
        let kept = between(&self.carried, &inside).into_iter().filter(|change| self.is_kept(change));
        let (harmless, remembered): (Vec<_>, Vec<_>) =
            kept.partition(|change| change.is_among(&self.spec.harmless));
        if !harmless.is_empty() || !remembered.is_empty() {
            let _lock = lock(folder)?;
            let content = read_outside(&self.spec.host)?;
            let (text, host) = parse(format, content.as_deref())?;
            if !harmless.is_empty() {
                write_outside(&self.spec.host, format.edit(text, &harmless)?.as_bytes())?;
            }
            if !remembered.is_empty() {
                Memory::load(&self.spec.memory)?.add(remembered, &host, &self.spec.memory)?;
            }
        }
        (self.seen, self.carried) = (now, inside);
        Ok(())
    }

    /// The keys whose changes were not kept, each cut short where it stops telling the user anything.
    pub fn dropped(&self) -> BTreeSet<String> {
        let dropped = between(&self.seeded, &self.carried).into_iter().filter(|change| !self.is_kept(change));
        let name = |change: Change| {
            let shown = if change.keys.get(1).is_some_and(|key| key.contains('/')) { 3 } else { 2 };
            change.keys[..change.keys.len().min(shown)].join(".").chars().take(120).collect()
        };
        dropped.map(name).collect()
    }

    fn is_kept(&self, change: &Change) -> bool {
        let SettingsSpec { harmless, remembered, dropped, .. } = &self.spec;
        (change.is_among(harmless) || change.is_among(remembered))
            && !change.is_among(dropped)
            && change.keys.len() <= DEEPEST_KEY
            && change.value.as_ref().is_none_or(|value| value.to_string().len() <= LARGEST_VALUE)
    }
}

fn parse(format: Format, content: Option<&[u8]>) -> io::Result<(&str, Value)> {
    let text = str::from_utf8(content.unwrap_or_default()).map_err(io::Error::other)?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    Ok((text, format.parse(text)?))
}
