//! What each setting of the other sandboxes means.

use std::fmt;

use airlock_base::AbsPath;
use airlock_sandbox::Access;
use serde_json::Value;

use super::paths::PathSyntax;
use crate::init::note::Omission;

/// Deeper settings are named by their section.
const MAX_KEY_DEPTH: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    SandboxRuntime,
    /// Fence has the keys of sandbox-runtime, and more.
    Fence,
    Claude,
    Nono,
}

impl Format {
    pub fn of(path: &AbsPath, document: &Value) -> Self {
        let has = |pointer: &&str| document.pointer(pointer).is_some();
        let nono_keys = [
            "/meta",
            "/workdir",
            "/groups",
            "/filesystem/allow",
            "/filesystem/read",
            "/filesystem/deny",
            "/network/allow_domain",
        ];
        if ["/sandbox", "/permissions"].iter().any(has) {
            Self::Claude
        } else if nono_keys.iter().any(has) {
            Self::Nono
        } else if path.file_name().is_some_and(|name| name.to_string_lossy().contains("fence")) {
            Self::Fence
        } else {
            Self::SandboxRuntime
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::SandboxRuntime => "sandbox-runtime",
            Self::Fence => "fence",
            Self::Claude => "Claude Code",
            Self::Nono => "nono",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    AllowHost,
    DenyHost,
    LocalPort,
    Path(Access, PathSyntax),
    HideHome,
    /// The setting describes the file, or asks for what Airlock does anyway.
    Ignored,
    Omitted(Omission),
}

/// One value, or one item of a list.
pub struct Setting {
    key: String,
    /// Empty for a setting that is not understood, because its value could be a secret.
    pub value: String,
    pub meaning: Meaning,
}

impl fmt::Display for Setting {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.value.is_empty() {
            out.write_str(&self.key)
        } else {
            write!(out, "{} {:?}", self.key, self.value)
        }
    }
}

/// Every setting that is switched on or has a value.
pub fn settings(format: Format, document: &Value) -> Vec<Setting> {
    let mut settings = Vec::new();
    if format == Format::Claude {
        collect(format, "sandbox", &document["sandbox"], &mut settings);
        collect_permissions(&document["permissions"], &mut settings);
    } else {
        collect(format, "", document, &mut settings);
    }
    settings.dedup_by(|setting, other| setting.key == other.key && setting.value == other.value);
    settings
}

fn collect(format: Format, key: &str, value: &Value, settings: &mut Vec<Setting>) {
    let mut add = |meaning, value| settings.push(Setting { key: key.to_owned(), value, meaning });
    match (value, meaning(format, key, value)) {
        (Value::Null | Value::Bool(false), _) | (_, Some(Meaning::Ignored)) => {}
        (Value::Array(items), _) => items.iter().for_each(|item| collect(format, key, item, settings)),
        (Value::Object(map), None) if key.split('.').count() < MAX_KEY_DEPTH => {
            for (name, value) in map {
                collect(format, format!("{key}.{name}").trim_start_matches('.'), value, settings);
            }
        }
        (_, None) => add(Meaning::Omitted(Omission::Unknown), String::new()),
        (Value::Object(map), Some(Meaning::AllowHost)) => {
            add(
                Meaning::Omitted(Omission::PartOfHost),
                map.get("domain").and_then(Value::as_str).unwrap_or_default().to_owned(),
            );
        }
        (Value::Object(_), Some(_)) => add(Meaning::Omitted(Omission::Invalid), String::new()),
        (Value::String(text), Some(meaning)) => add(meaning, text.clone()),
        (Value::Number(number), Some(meaning @ Meaning::LocalPort)) => add(meaning, number.to_string()),
        (Value::Bool(true), Some(meaning @ Meaning::HideHome)) => add(meaning, String::new()),
        (Value::Number(_) | Value::Bool(true), Some(_)) => {
            add(Meaning::Omitted(Omission::Invalid), String::new())
        }
    }
}

fn meaning(format: Format, key: &str, value: &Value) -> Option<Meaning> {
    let syntax = if format == Format::Claude { PathSyntax::ClaudeSandbox } else { PathSyntax::Plain };
    let path = |access| Meaning::Path(access, syntax);
    Some(match key.strip_prefix("sandbox.").unwrap_or(key) {
        "network.allowedDomains" | "network.allow_domain" => Meaning::AllowHost,
        "network.deniedDomains" | "network.deny_domain" => Meaning::DenyHost,
        "network.allowLocalOutboundPorts" | "network.open_port" => Meaning::LocalPort,
        "filesystem.allowWrite" | "filesystem.allow" | "filesystem.allow_file" => path(Access::ReadWrite),
        "filesystem.allowRead" | "filesystem.allowExecute" | "filesystem.read" | "filesystem.read_file" => {
            path(Access::ReadOnly)
        }
        "filesystem.denyRead" | "filesystem.deny" => path(Access::Deny),
        "filesystem.denyWrite" => path(Access::DenyWrite),
        "filesystem.defaultDenyRead" => Meaning::HideHome,
        "network.block" => Meaning::Omitted(Omission::NoNetwork),
        "extends" => Meaning::Omitted(Omission::Inherited),
        "$schema" | "meta" | "enabled" | "network.allowLocalBinding" | "network.listen_port" => {
            Meaning::Ignored
        }
        "workdir.access" if value == "readwrite" => Meaning::Ignored,
        _ => return None,
    })
}

/// Claude Code's sandbox also obeys its rules for reading, editing and fetching. Its other rules still apply inside a
/// session, because Claude Code reads them itself.
fn collect_permissions(permissions: &Value, settings: &mut Vec<Setting>) {
    let path = |access| Meaning::Path(access, PathSyntax::ClaudeRule);
    for (list, start, meaning) in [
        ("allow", "WebFetch(domain:", Meaning::AllowHost),
        ("deny", "WebFetch(domain:", Meaning::DenyHost),
        ("allow", "Edit(", path(Access::ReadWrite)),
        ("deny", "Edit(", path(Access::DenyWrite)),
        ("deny", "Read(", path(Access::Deny)),
    ] {
        let rules = permissions[list].as_array().into_iter().flatten();
        for value in rules.filter_map(|rule| rule.as_str()?.strip_prefix(start)?.strip_suffix(')')) {
            settings.push(Setting { key: format!("permissions.{list}"), value: value.to_owned(), meaning });
        }
    }
    let folders = &permissions["additionalDirectories"];
    for folder in folders.as_array().into_iter().flatten().filter_map(Value::as_str) {
        let meaning = Meaning::Path(Access::ReadWrite, PathSyntax::Plain);
        settings.push(Setting {
            key: "permissions.additionalDirectories".to_owned(),
            value: folder.to_owned(),
            meaning,
        });
    }
}
