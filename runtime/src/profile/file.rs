//! Reads a profile, as strictly as a policy.

use airlock_actors::agent_state::{Change, KeyPath};
use airlock_sandbox::{AbsPath, Layer, Source};
use serde_json::Value;

use super::Headless;
use super::model::{Profile, ProviderForm, SettingsFile, State};
use crate::policy::yaml::{self, Node};
use crate::policy::{EnvRule, PolicyError, Reader, parse_domain, parse_name, parse_port, pinned_name};
use crate::setting::Setting;

#[rustfmt::skip]
const KEYS: [&str; 16] = [
    "programs", "installed_in", "domains", "local_ports", "quiet", "env", "set_env", "skip_flag", "skip_env", "provider",
    "keys", "login_advice", "writable", "private", "state", "headless",
];
const PROVIDER_KEYS: [&str; 4] = ["read_from", "passed_as", "needs_path", "adds_path"];
const STATE_KEYS: [&str; 8] =
    ["folder", "variable", "login", "shared", "protected", "scratch", "private", "settings"];
const SETTINGS_KEYS: [&str; 8] = [
    "kept_at",
    "harmless",
    "remembered",
    "dropped",
    "set",
    "set_unless",
    "set_with_provider",
    "default_with_provider",
];

/// `path` is `None` for a built-in profile.
pub fn parse(
    name: &str,
    path: Option<&AbsPath>,
    bytes: &[u8],
    setting: &Setting,
) -> Result<Profile, PolicyError> {
    let reader = Reader { layer: Layer::Profile, depth: 0, setting };
    let root = yaml::parse(&path.map_or_else(|| name.to_owned(), ToString::to_string), bytes)?;
    let mut profile = Profile {
        name: name.to_owned(),
        source: reader.source(&root),
        programs: Vec::new(),
        installed_in: Vec::new(),
        domains: Vec::new(),
        local_ports: Vec::new(),
        quiet: Vec::new(),
        env: Vec::new(),
        set_env: Vec::new(),
        skip_flag: None,
        skip_env: Vec::new(),
        provider: ProviderForm::default(),
        keys: Vec::new(),
        login_advice: None,
        writable: Vec::new(),
        private: Vec::new(),
        state: None,
        headless: None,
    };
    for (key, value) in root.fields(&KEYS)? {
        match key {
            "programs" => profile.programs = value.texts()?,
            "installed_in" => profile.installed_in = value.each(in_home)?,
            "domains" => profile.domains = reader.values(value, parse_domain)?,
            "local_ports" => profile.local_ports = reader.values(value, parse_port)?,
            "quiet" => profile.quiet = value.each(parse_domain)?,
            "env" => profile.env = reader.values(value, EnvRule::pass)?,
            "set_env" => profile.set_env = variables(value)?,
            "skip_flag" => profile.skip_flag = Some(value.text()?.to_owned()),
            "skip_env" => profile.skip_env = variables(value)?,
            "provider" => profile.provider = provider(value)?,
            "keys" => profile.keys = keys(value)?,
            "login_advice" => profile.login_advice = Some(value.text()?.to_owned()),
            "writable" => profile.writable = value.each(in_home)?,
            "private" => profile.private = value.each(in_home)?,
            "headless" => profile.headless = Some(Headless::parse(value)?),
            _ => profile.state = Some(state(value)?),
        }
    }
    if path.is_none() {
        let Profile { source, domains, local_ports, env, .. } = &mut profile;
        let rules = domains
            .iter_mut()
            .map(|rule| &mut rule.source)
            .chain(local_ports.iter_mut().map(|rule| &mut rule.source));
        let sources = rules.chain(env.iter_mut().map(|rule| &mut rule.source)).chain([source]);
        sources.for_each(|source| *source = Source::built_in(Layer::Profile));
    }
    Ok(profile)
}

fn variables(map: &Node) -> Result<Vec<(String, String)>, PolicyError> {
    map.entries()?
        .iter()
        .map(|(name, value)| Ok((name.parse(parse_name)?, value.raw_text()?.to_owned())))
        .collect()
}

fn keys(section: &Node) -> Result<Vec<(String, Option<String>)>, PolicyError> {
    if !section.is_map() {
        return section.each(|text| Ok((parse_name(text)?, None)));
    }
    section
        .entries()?
        .iter()
        .map(|(variable, host)| Ok((variable.parse(parse_name)?, Some(host.parse(pinned_name)?))))
        .collect()
}

fn in_home(text: &str) -> Result<String, String> {
    let rest = text.strip_prefix("~/").and_then(|rest| relative(rest.trim_end_matches('/')).ok());
    rest.ok_or_else(|| format!("{text:?} is not beneath your home folder; write it like ~/.agent"))
}

fn relative(text: &str) -> Result<String, String> {
    let is_plain =
        text.strip_suffix('/').unwrap_or(text).split('/').all(|name| !["", ".", ".."].contains(&name));
    is_plain
        .then(|| text.to_owned())
        .ok_or_else(|| format!("{text:?} is not inside the state folder; write a name, like plugins/"))
}

fn file_name(text: &str) -> Result<String, String> {
    let name = relative(text).ok().filter(|name| !name.contains(['/', '*']));
    name.ok_or_else(|| format!("{text:?} is not the name of a file at the top of the state folder"))
}

fn provider(section: &Node) -> Result<ProviderForm, PolicyError> {
    let mut form = ProviderForm::default();
    for (key, value) in section.fields(&PROVIDER_KEYS)? {
        match key {
            "read_from" => form.read_from = value.each(parse_name)?,
            "passed_as" => form.passed_as = value.each(parse_name)?,
            "needs_path" => value.text()?.clone_into(&mut form.needs_path),
            _ => value.text()?.clone_into(&mut form.adds_path),
        }
    }
    Ok(form)
}

fn state(section: &Node) -> Result<State, PolicyError> {
    if !section.is_map() {
        return Ok(State { folder: section.parse(in_home)?, ..State::default() });
    }
    let mut state = State::default();
    for (key, value) in section.fields(&STATE_KEYS)? {
        match key {
            "folder" => state.folder = value.parse(in_home)?,
            "variable" => state.variable = Some(value.parse(parse_name)?),
            "login" => state.login = value.each(file_name)?,
            "shared" => state.shared = value.each(relative)?,
            "protected" => state.protected = value.each(relative)?,
            "scratch" => state.scratch = value.each(relative)?,
            "private" => state.private = value.each(relative)?,
            _ => state.settings = value.entries()?.iter().map(settings).collect::<Result<_, _>>()?,
        }
    }
    if state.folder.is_empty() {
        return Err(section.error("the state needs its folder; write `folder: ~/.agent`"));
    }
    Ok(state)
}

fn settings((name, section): &(Node, Node)) -> Result<SettingsFile, PolicyError> {
    let mut file = SettingsFile { name: name.parse(file_name)?, ..SettingsFile::default() };
    for (key, value) in section.fields(&SETTINGS_KEYS)? {
        match key {
            "kept_at" => file.kept_at = Some(value.parse(in_home)?),
            "harmless" => file.harmless = value.texts()?,
            "remembered" => file.remembered = value.texts()?,
            "dropped" => file.dropped = value.texts()?,
            "set" => file.set = changes(value)?,
            "set_unless" => {
                for (unless, set) in value.entries()? {
                    let unless = key_path(unless)?;
                    file.set_unless.extend(changes(set)?.into_iter().map(|change| (unless.clone(), change)));
                }
            }
            "set_with_provider" => file.set_with_provider = changes(value)?,
            _ => file.default_with_provider = changes(value)?,
        }
    }
    Ok(file)
}

/// A value is JSON if it reads as that, else text; null removes the key.
fn changes(map: &Node) -> Result<Vec<Change>, PolicyError> {
    let change = |(keys, value): &(Node, Node)| {
        let text = value.text()?;
        Ok(Change {
            keys: key_path(keys)?,
            value: (!value.is_null())
                .then(|| serde_json::from_str(text).unwrap_or_else(|_| Value::from(text))),
        })
    };
    map.entries()?.iter().map(change).collect()
}

fn key_path(keys: &Node) -> Result<KeyPath, PolicyError> {
    Ok(keys.text()?.split('.').map(str::to_owned).collect())
}
