//! Reads a profile, as strictly as a policy.

use airlock_base::AbsPath;
use airlock_sandbox::{Layer, Source};
use serde_json::Value;
use strum::{IntoStaticStr, VariantArray};

use super::Headless;
use super::model::{Profile, ProviderForm, SettingsFile, State};
use crate::language::yaml::Node;
use crate::language::{
    EnvRule, PolicyError, Reader, parse_domain, parse_name, parse_port, pinned_name, yaml,
};
use crate::setting::Setting;
use crate::settings_file::{Change, KeyPath};
use crate::spec::LoginSpec;

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Key {
    Programs,
    InstalledIn,
    Domains,
    LocalPorts,
    Quiet,
    Env,
    Switches,
    EnvFiles,
    SetEnv,
    Args,
    SkipFlag,
    SkipEnv,
    Provider,
    Keys,
    LoginAdvice,
    Writable,
    Private,
    State,
    Headless,
}

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum ProviderKey {
    ReadFrom,
    PassedAs,
    NeedsPath,
    AddsPath,
}

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum StateKey {
    Folder,
    Variable,
    Login,
    Locks,
    Shared,
    PerWorkspace,
    Protected,
    Scratch,
    Private,
    Settings,
}

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum SettingsKey {
    KeptAt,
    Harmless,
    Bookkeeping,
    Remembered,
    Dropped,
    Set,
    SetUnless,
    SetWithProvider,
    DefaultWithProvider,
}

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum LoginKey {
    NamedBy,
    Harmless,
    Required,
}

/// The locks of an agent that has a login, unless its profile says otherwise.
const USUAL_LOCKS: &str = "*.lock";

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
        switches: Vec::new(),
        env_files: Vec::new(),
        set_env: Vec::new(),
        args: Vec::new(),
        skip_flag: None,
        skip_env: Vec::new(),
        provider: ProviderForm::default(),
        keys: Vec::new(),
        login_advice: None,
        writable: Vec::new(),
        private: Vec::new(),
        state: Vec::new(),
        headless: None,
    };
    for (key, value) in root.fields()? {
        match key {
            Key::Programs => profile.programs = value.texts()?,
            Key::InstalledIn => profile.installed_in = value.each(in_home)?,
            Key::Domains => profile.domains = reader.values(value, parse_domain)?,
            Key::LocalPorts => profile.local_ports = reader.values(value, parse_port)?,
            Key::Quiet => profile.quiet = value.each(parse_domain)?,
            Key::Env => profile.env = reader.values(value, EnvRule::pass)?,
            Key::Switches => profile.switches = value.each(EnvRule::pass)?,
            Key::EnvFiles => profile.env_files = value.each(in_home)?,
            Key::Args => profile.args = value.texts()?,
            Key::SetEnv => profile.set_env = variables(value)?,
            Key::SkipFlag => profile.skip_flag = Some(value.text()?.to_owned()),
            Key::SkipEnv => profile.skip_env = variables(value)?,
            Key::Provider => profile.provider = provider(value)?,
            Key::Keys => profile.keys = keys(value)?,
            Key::LoginAdvice => profile.login_advice = Some(value.text()?.to_owned()),
            Key::Writable => profile.writable = value.each(in_home)?,
            Key::Private => profile.private = value.each(in_home)?,
            Key::Headless => profile.headless = Some(Headless::parse(value)?),
            Key::State => profile.state = value.list().iter().map(state).collect::<Result<_, _>>()?,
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

fn keys(section: &Node) -> Result<Vec<(String, Vec<String>)>, PolicyError> {
    if !section.is_map() {
        return section.each(|text| Ok((parse_name(text)?, Vec::new())));
    }
    section
        .entries()?
        .iter()
        .map(|(variable, hosts)| match hosts.each(pinned_name)? {
            none if none.is_empty() => Err(hosts.error("name the host that this key is for")),
            hosts => Ok((variable.parse(parse_name)?, hosts)),
        })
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

fn top_name(text: &str) -> Result<String, String> {
    let name = relative(text.trim_end_matches('/')).ok().filter(|name| !name.contains('/'));
    name.ok_or_else(|| format!("{text:?} is not at the top of the state folder; write a name, like *.lock"))
}

fn provider(section: &Node) -> Result<ProviderForm, PolicyError> {
    let mut form = ProviderForm::default();
    for (key, value) in section.fields()? {
        match key {
            ProviderKey::ReadFrom => form.read_from = value.each(parse_name)?,
            ProviderKey::PassedAs => form.passed_as = value.each(parse_name)?,
            ProviderKey::NeedsPath => value.text()?.clone_into(&mut form.needs_path),
            ProviderKey::AddsPath => value.text()?.clone_into(&mut form.adds_path),
        }
    }
    Ok(form)
}

fn state(section: &Node) -> Result<State, PolicyError> {
    if !section.is_map() {
        return Ok(State { folder: section.parse(in_home)?, ..State::default() });
    }
    let (mut state, mut locks) = (State::default(), None);
    for (key, value) in section.fields()? {
        match key {
            StateKey::Folder => state.folder = value.parse(in_home)?,
            StateKey::Variable => state.variable = Some(value.parse(parse_name)?),
            StateKey::Login => state.login = logins(value)?,
            StateKey::Locks => locks = Some(value.each(top_name)?),
            StateKey::PerWorkspace => {
                state.per_workspace = value.each(|text| file_name(text.trim_end_matches('/')))?
            }
            StateKey::Shared => state.shared = value.each(relative)?,
            StateKey::Protected => state.protected = value.each(relative)?,
            StateKey::Scratch => state.scratch = value.each(relative)?,
            StateKey::Private => state.private = value.each(relative)?,
            StateKey::Settings => {
                state.settings = value.entries()?.iter().map(settings).collect::<Result<_, _>>()?
            }
        }
    }
    if state.folder.is_empty() {
        return Err(section.error("the state needs its folder; write `folder: ~/.agent`"));
    }
    state.locks =
        locks.unwrap_or_else(|| Vec::from_iter(state.login.first().map(|_| USUAL_LOCKS.to_owned())));
    Ok(state)
}

/// A list of names, or a map from each name to its rules.
fn logins(section: &Node) -> Result<Vec<LoginSpec>, PolicyError> {
    if !section.is_map() {
        return section.each(|text| Ok(LoginSpec { name: file_name(text)?, ..LoginSpec::default() }));
    }
    section.entries()?.iter().map(login).collect()
}

fn login((name, section): &(Node, Node)) -> Result<LoginSpec, PolicyError> {
    let mut file = LoginSpec { name: name.parse(file_name)?, ..LoginSpec::default() };
    for (key, value) in section.fields()? {
        match key {
            LoginKey::NamedBy => file.named_by = Some(value.text()?.to_owned()),
            LoginKey::Harmless => file.harmless = Some(value.texts()?),
            LoginKey::Required => {
                for (field, values) in value.entries()? {
                    file.required.push((field.text()?.to_owned(), values.texts()?));
                }
            }
        }
    }
    if file.harmless.is_none() && !file.required.is_empty() {
        return Err(section
            .error("`required` needs `harmless` beside it; write `harmless: [\"*\"]` to allow any field"));
    }
    Ok(file)
}

fn settings((name, section): &(Node, Node)) -> Result<SettingsFile, PolicyError> {
    let mut file = SettingsFile { name: name.parse(file_name)?, ..SettingsFile::default() };
    for (key, value) in section.fields()? {
        match key {
            SettingsKey::KeptAt => file.kept_at = Some(value.parse(in_home)?),
            SettingsKey::Harmless => file.harmless = value.texts()?,
            SettingsKey::Bookkeeping => file.bookkeeping = value.texts()?,
            SettingsKey::Remembered => file.remembered = value.texts()?,
            SettingsKey::Dropped => file.dropped = value.texts()?,
            SettingsKey::Set => file.set = changes(value)?,
            SettingsKey::SetUnless => {
                for (unless, set) in value.entries()? {
                    let unless = key_path(unless)?;
                    file.set_unless.extend(changes(set)?.into_iter().map(|change| (unless.clone(), change)));
                }
            }
            SettingsKey::SetWithProvider => file.set_with_provider = changes(value)?,
            SettingsKey::DefaultWithProvider => file.default_with_provider = changes(value)?,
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
