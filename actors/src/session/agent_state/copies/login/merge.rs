//! The three-way merge of a login file. One file can hold several logins, such as the provider's and those of MCP
//! servers. Each login is an entry. An entry is taken as a whole from one side, so that the tokens of two logins are
//! never mixed.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use airlock_policy::settings_file::{KeyPath, key_matches};
use airlock_policy::spec::{LoginSpec, PLACEHOLDER_PREFIX};
use serde_json::{Map, Value};

use crate::session::agent_state::damaged_file::{is_blank, is_damaged, is_unfinished};
use crate::session::agent_state::provider_login::has_other_placeholder;

/// The most withheld entries that a note names.
const MAX_REPORTED_NAMES: usize = 12;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Host,
    Session,
}

/// The three inputs, or outputs, of a merge.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Sides<T> {
    /// The state after the last merge.
    pub base: T,
    pub host: T,
    pub session: T,
}

/// A file's content, or `None` if the file is absent.
type Content = Option<Vec<u8>>;
/// The logins, by their paths of keys. The empty path holds the top-level fields that are not objects.
type Entries = BTreeMap<KeyPath, Value>;

/// How to merge the entries that make up the login to the agent's own provider.
#[derive(Default)]
pub struct ProviderEntries {
    /// The top-level keys of the login's fields. It is empty if the file has none.
    pub names: BTreeSet<String>,
    /// Whether these entries have placeholders, which the caller replaces. The host's other entries are then left out
    /// of the merge, so the session's other entries must not be saved over them.
    pub is_routed: bool,
    /// Whether both sides have the same tokens, so that a difference in another field is no conflict.
    pub has_same_tokens: bool,
    /// Whether the session's changes to these entries are ignored.
    pub is_frozen: bool,
}

impl ProviderEntries {
    fn contains(&self, entry: &KeyPath) -> bool {
        !self.names.is_empty() && entry.first().is_none_or(|name| self.names.contains(name))
    }
}

#[derive(Debug, Default)]
pub struct Merged {
    pub files: Sides<Content>,
    /// Whether both sides changed the same entry. The later change wins.
    pub has_conflict: bool,
    /// Whether the session has emptied, blanked or partly written something that the host keeps.
    pub is_damaged: bool,
    /// The session's entries that may not reach the host.
    pub withheld: Vec<String>,
}

/// Merges the host's and the session's changes. `later` is the side that was modified last. `is_final` is set once the
/// session's processes are gone.
pub fn merge(
    spec: &LoginSpec,
    provider: &ProviderEntries,
    files: &Sides<Content>,
    later: Side,
    is_final: bool,
) -> io::Result<Merged> {
    let mut merged = Merged::default();
    if is_new_and_empty(spec, files) {
        let content = &files.session;
        merged.files = Sides { base: content.clone(), host: content.clone(), session: content.clone() };
        return Ok(merged);
    }
    let intact = replace_damaged_files(spec, files, is_final, &mut merged);
    let old = split_files(spec, &intact);
    let may_remove = intact.session.is_none() || has_surviving_entry(&old);
    let new = merge_entries(spec, provider, &old, later, may_remove, &mut merged);

    // If the profile restricts entries, the host gets only the parsed entries, never the session's raw file.
    let may_copy_session_file = spec.harmless.is_none() || intact.session.is_none();
    let serialize = |entries: &Entries, previous: &Entries, file: &Content| {
        if entries == previous {
            Ok(file.clone())
        } else if *entries == old.host {
            Ok(intact.host.clone())
        } else if *entries == old.session && may_copy_session_file {
            Ok(intact.session.clone())
        } else {
            serde_json::to_vec_pretty(&join(spec, entries)).map(Some)
        }
    };
    merged.files = Sides {
        base: serialize(&new.base, &old.base, &files.base)?,
        host: serialize(&new.host, &old.host, &files.host)?,
        session: serialize(&new.session, &old.session, &files.session)?,
    };
    Ok(merged)
}

/// Whether the session has created the file, and the file holds no login yet.
fn is_new_and_empty(spec: &LoginSpec, files: &Sides<Content>) -> bool {
    let (None, None, Some(bytes)) = (&files.base, &files.host, &files.session) else { return false };
    parse_object(spec, bytes).is_some_and(|object| object.is_empty())
}

/// Whether a file is partly written, or is blank without being a valid file that holds no login.
fn is_unreadable(spec: &LoginSpec, bytes: &[u8]) -> bool {
    (is_blank(bytes) && parse_object(spec, bytes).is_none()) || is_unfinished(bytes)
}

/// Returns `files` with the base in place of each damaged file, which therefore counts as unchanged. Reports damage by
/// the session in `merged`.
fn replace_damaged_files(
    spec: &LoginSpec,
    files: &Sides<Content>,
    is_final: bool,
    merged: &mut Merged,
) -> Sides<Content> {
    let base = files.base.clone().filter(|bytes| !is_unreadable(spec, bytes));
    let is_corrupt =
        |bytes: &Vec<u8>| is_unreadable(spec, bytes) || base.iter().any(|good| is_damaged(bytes, good));
    // On the host, a file with no login left is a logout.
    let is_host_corrupt =
        files.host.as_ref().is_some_and(|bytes| is_corrupt(bytes) && parse_object(spec, bytes).is_none());
    let is_session_corrupt = files.session.as_ref().is_some_and(is_corrupt);
    merged.is_damaged = is_session_corrupt && files.session != files.host && files.session != files.base;

    // While the agent runs, a missing copy counts as unchanged too, because the agent may be about to write it again.
    let may_reappear = files.session.is_none() && !is_final;
    let host = if is_host_corrupt { base.clone() } else { files.host.clone() };
    let session = if is_session_corrupt || may_reappear { base.clone() } else { files.session.clone() };
    Sides { base, host, session }
}

/// Splits each file into its entries. If any of the files is not an object, each file is a single entry.
fn split_files(spec: &LoginSpec, files: &Sides<Content>) -> Sides<Entries> {
    let Sides { base, host, session } = files;
    let is_split =
        [base, host, session].into_iter().flatten().all(|bytes| parse_object(spec, bytes).is_some());
    let entries_of = |file: &Content| match file {
        Some(bytes) => split(spec, bytes, is_split),
        None => Entries::new(),
    };
    Sides { base: entries_of(base), host: entries_of(host), session: entries_of(session) }
}

/// Whether the session has kept one of the base's named entries, or has replaced the main login.
///
/// An agent that cannot read the file starts a new one. So an entry that the session's file lacks counts as a logout
/// only if some other entry has survived.
fn has_surviving_entry(entries: &Sides<Entries>) -> bool {
    entries.base.iter().any(|(key, previous)| match entries.session.get(key) {
        Some(entry) => !key.is_empty() || !strings(entry).is_subset(&strings(previous)),
        None => false,
    })
}

/// Applies each side's changed entries to all three sides. Reports conflicts, damage and withheld entries in `merged`.
///
/// `may_remove` is whether an entry that the session's file lacks counts as a logout.
fn merge_entries(
    spec: &LoginSpec,
    provider: &ProviderEntries,
    old: &Sides<Entries>,
    later: Side,
    may_remove: bool,
    merged: &mut Merged,
) -> Sides<Entries> {
    let mut new = old.clone();
    for key in BTreeSet::from_iter(old.base.keys().chain(old.host.keys()).chain(old.session.keys())) {
        let (base, host, session) = (old.base.get(key), old.host.get(key), old.session.get(key));
        // Whether `entry` is a blanked version of the base's entry or of the other side's.
        let is_degraded = |entry: &Value, other_side: Option<&Value>| {
            base.is_some_and(|good| is_blanked(entry, good))
                || other_side.is_some_and(|good| is_blanked(entry, good))
        };
        let host_changed = host != base && !host.is_some_and(|entry| is_degraded(entry, session));
        let is_lost = match session {
            Some(entry) => is_degraded(entry, host),
            None => !may_remove,
        };
        let is_providers = provider.contains(key);
        let is_fixed = !is_providers && (provider.is_routed || (spec.add_only && host.is_some()));
        let is_withheld = is_fixed
            || session.is_some_and(|entry| {
                has_placeholder(entry, provider.is_routed) || !is_harmless(spec, key, entry, base)
            });
        let is_frozen = is_providers && provider.is_frozen;
        let session_changed = session != base && !is_lost && !is_withheld && !is_frozen;
        if session != base && session != host {
            if is_lost && !host_changed {
                merged.is_damaged = true;
            }
            if is_withheld && !is_lost {
                merged.withheld.push(display_name(key));
            }
        }
        let winner = match (host_changed, session_changed) {
            _ if host == session => host,
            (false, false) => continue,
            (true, false) => host,
            (false, true) => session,
            // A new login wins over a logout.
            (true, true) if host.is_none() || session.is_none() => host.or(session),
            (true, true) => {
                merged.has_conflict |= !(is_providers && provider.has_same_tokens);
                if later == Side::Host { host } else { session }
            }
        };
        for entries in [&mut new.base, &mut new.host, &mut new.session] {
            match winner {
                Some(entry) => entries.insert(key.clone(), entry.clone()),
                None => entries.remove(key),
            };
        }
    }
    merged.withheld.truncate(MAX_REPORTED_NAMES);
    new
}

fn display_name(keys: &KeyPath) -> String {
    if keys.is_empty() { "the main login".to_owned() } else { keys.join(".").chars().take(120).collect() }
}

/// Parses the file as an object. A list of entries becomes an object keyed by their names.
fn parse_object(spec: &LoginSpec, bytes: &[u8]) -> Option<Map<String, Value>> {
    let Some(field) = &spec.named_by else { return serde_json::from_slice(bytes).ok() };
    let list: Vec<Value> = serde_json::from_slice(bytes).ok()?;
    list.into_iter().map(|entry| Some((entry.get(field)?.as_str()?.to_owned(), entry))).collect()
}

/// Splits a file into its entries. Unless `is_split` is set, the whole file is one entry.
fn split(spec: &LoginSpec, bytes: &[u8], is_split: bool) -> Entries {
    let Some(object) = parse_object(spec, bytes).filter(|_| is_split) else {
        let document = serde_json::from_slice(bytes).unwrap_or_else(|_| hex::encode(bytes).into());
        return Entries::from([(KeyPath::new(), document)]);
    };
    let (mut entries, mut rest) = (Entries::new(), Map::new());
    for (name, value) in object {
        match value {
            Value::Object(group) if spec.harmless.is_none() && group.values().all(Value::is_object) => {
                entries.extend(group.into_iter().map(|(inner, entry)| (vec![name.clone(), inner], entry)));
            }
            Value::Object(_) => drop(entries.insert(vec![name], value)),
            _ => drop(rest.insert(name, value)),
        }
    }
    if !rest.is_empty() {
        entries.insert(KeyPath::new(), rest.into());
    }
    entries
}

/// Builds the file's document from its entries. This reverses [`split`].
fn join(spec: &LoginSpec, entries: &Entries) -> Value {
    if spec.named_by.is_some() && !entries.contains_key(&KeyPath::new()) {
        return entries.values().cloned().collect();
    }
    let mut document = Value::Object(Map::new());
    for (keys, entry) in entries {
        let slot = keys.iter().fold(&mut document, |parent, key| {
            if !parent.is_object() {
                *parent = Value::Object(Map::new());
            }
            &mut parent[key]
        });
        *slot = entry.clone();
    }
    document
}

/// Whether `entry` is `good` with a token emptied, or with tokens removed and none added.
fn is_blanked(entry: &Value, good: &Value) -> bool {
    let (remaining, previous) = (strings(entry), strings(good));
    let is_emptied = |(name, old): (&String, &Value)| {
        old.as_str().is_some_and(|text| !text.is_empty()) && entry.get(name).is_some_and(|new| new == "")
    };
    let has_only_lost_tokens = remaining.len() < previous.len() && remaining.is_subset(&previous);
    let has_emptied_token = good.as_object().is_some_and(|good| good.iter().any(is_emptied));
    entry.is_object() && (has_only_lost_tokens || has_emptied_token)
}

/// The non-empty strings in an entry.
fn strings(value: &Value) -> BTreeSet<&str> {
    match value {
        Value::String(text) if !text.is_empty() => BTreeSet::from([text.as_str()]),
        Value::Object(fields) => fields.values().flat_map(strings).collect(),
        _ => BTreeSet::new(),
    }
}

/// Whether `entry` holds a placeholder, which is not a usable key outside a session.
fn has_placeholder(entry: &Value, may_have_placeholders: bool) -> bool {
    let text = entry.to_string();
    if may_have_placeholders { has_other_placeholder(&text) } else { text.contains(PLACEHOLDER_PREFIX) }
}

/// Whether `entry` may be saved to the host. A field that is not harmless is allowed if it is unchanged.
fn is_harmless(spec: &LoginSpec, keys: &KeyPath, entry: &Value, base: Option<&Value>) -> bool {
    let Some(harmless) = &spec.harmless else { return true };
    let Some(fields) = entry.as_object() else { return false };
    let is_allowed = |(name, value): (&String, &Value)| {
        base.and_then(|base| base.get(name)) == Some(value)
            || key_matches(&[&keys[..], std::slice::from_ref(name)].concat(), harmless)
    };
    let has_required = |(name, values): &(String, Vec<String>)| {
        fields.get(name).is_some_and(|field| values.iter().any(|value| field == value))
    };
    fields.iter().all(is_allowed) && spec.required.iter().all(has_required)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn merged(spec: &LoginSpec, [base, host, session]: [&Value; 3], later: Side) -> (Value, Merged) {
        let file = |value: &Value| (!value.is_null()).then(|| value.to_string().into_bytes());
        let merged = merge(
            spec,
            &ProviderEntries::default(),
            &Sides { base: file(base), host: file(host), session: file(session) },
            later,
            true,
        )
        .unwrap();
        (
            merged.files.host.as_ref().map_or(Value::Null, |bytes| serde_json::from_slice(bytes).unwrap()),
            merged,
        )
    }

    #[test]
    fn two_logins_in_one_file_are_renewed_independently() {
        fn file(main: &str, mcp: &str) -> Value {
            json!({"main": {"token": main}, "mcp": {"a": {"token": mcp}}, "org": "o"})
        }
        let (host, result) =
            merged(&LoginSpec::default(), [&file("1", "1"), &file("2", "1"), &file("1", "2")], Side::Session);
        assert_eq!((host, result.has_conflict), (file("2", "2"), false));
        assert_eq!(result.files.session, result.files.host);
    }

    #[test]
    fn the_fields_of_one_login_are_never_mixed() {
        let file = |access: &str, refresh: &str| json!({"access": access, "refresh": refresh});
        let (base, host, session) = (file("a", "r"), file("other", "other"), file("renewed", "r"));
        for (later, winner) in [(Side::Host, &host), (Side::Session, &session)] {
            let (kept, result) = merged(&LoginSpec::default(), [&base, &host, &session], later);
            assert_eq!((&kept, result.has_conflict), (winner, true));
        }
    }

    #[test]
    fn a_blanked_login_never_replaces_a_valid_login_on_either_side() {
        let login = |token: &str| json!({"main": {"access": token, "refresh": token, "plan": "max"}});
        for blank in [
            login(""),
            json!({"main": {"access": "", "refresh": "", "error": "invalid_grant"}}),
            json!({"main": {"access": null, "plan": "max"}}),
            json!({"mcp": {"a": {"token": "new"}}}),
            json!({}),
        ] {
            for good in [login("old"), login("renewed")] {
                let (host, _) = merged(&LoginSpec::default(), [&login("old"), &good, &blank], Side::Session);
                assert_eq!(host["main"], good["main"], "{blank}");
            }
            let (host, _) =
                merged(&LoginSpec::default(), [&login("old"), &blank, &login("renewed")], Side::Host);
            assert_eq!(host["main"], login("renewed")["main"], "{blank}");
        }
    }

    #[test]
    fn a_logout_reaches_the_host_unless_the_host_has_logged_in_since() {
        let (both, one) = (json!({"a": {"key": "1"}, "b": {"key": "2"}}), json!({"a": {"key": "1"}}));
        let after = |host: &Value, session: &Value| {
            merged(&LoginSpec::default(), [&both, host, session], Side::Session).0
        };
        assert_eq!([after(&both, &one), after(&both, &Value::Null)], [one.clone(), Value::Null]);
        let renewed = json!({"a": {"key": "1"}, "b": {"key": "3"}});
        assert_eq!(after(&renewed, &one), renewed);
    }

    #[test]
    fn a_logout_on_the_host_is_not_undone_by_a_sessions_next_login() {
        let (a, both) = (json!({"a": {"key": "1"}}), json!({"a": {"key": "1"}, "b": {"key": "2"}}));
        let (host, _) = merged(&LoginSpec::default(), [&a, &json!({}), &both], Side::Session);
        assert_eq!(host, json!({"b": {"key": "2"}}));
    }

    #[test]
    fn a_login_of_another_kind_replaces_the_whole_old_login() {
        let old = json!({"mode": "account", "key": null, "tokens": {"access": "a"}, "renewed": "today"});
        let (new, blank) = (
            json!({"mode": "key", "key": "k"}),
            json!({"mode": "account", "tokens": null, "renewed": "today"}),
        );
        let (host, result) = merged(&LoginSpec::default(), [&old, &old, &new], Side::Session);
        assert_eq!((host, result.is_damaged), (new, false));
        assert_eq!(
            merged(&LoginSpec::default(), [&old, &old, &blank], Side::Session).0["tokens"],
            old["tokens"]
        );
    }

    #[test]
    fn a_login_is_saved_over_an_empty_or_half_written_file() {
        let spec = LoginSpec { harmless: Some(vec!["*.key".into()]), ..LoginSpec::default() };
        for broken in ["", "{\"a\": {"].map(|text| Some(text.as_bytes().to_vec())) {
            let files = Sides {
                base: broken.clone(),
                host: broken,
                session: Some(br#"{"a": {"key": "1"}}"#.to_vec()),
            };
            let host = merge(&spec, &ProviderEntries::default(), &files, Side::Session, true)
                .unwrap()
                .files
                .host
                .unwrap();
            assert_eq!(serde_json::from_slice::<Value>(&host).unwrap(), json!({"a": {"key": "1"}}));
        }
    }

    #[test]
    fn only_harmless_entries_reach_the_host() {
        let spec = LoginSpec {
            harmless: Some(vec!["*.type".into(), "*.key".into()]),
            required: vec![("type".into(), vec!["api".into()])],
            ..LoginSpec::default()
        };
        let base = json!({
            "own": {"type": "api", "key": "1", "url": "u"},
            "known": {"type": "wellknown", "key": "K"},
        });
        let with = |name: &str, entry: Value| {
            let mut session = base.clone();
            session[name] = entry;
            (merged(&spec, [&base, &base, &session], Side::Session), session)
        };
        for (name, entry) in [
            ("new", json!({"type": "api", "key": "2"})),
            ("own", json!({"type": "api", "key": "2", "url": "u"})),
        ] {
            let ((host, result), session) = with(name, entry);
            assert_eq!((host, result.withheld), (session, Vec::new()));
        }
        for (name, entry) in [
            ("new", json!({"type": "wellknown", "key": "2"})),
            ("new", json!({"key": "2"})),
            ("new", json!({"type": "api", "key": "airlock-stand-in-for-KEY"})),
            ("new", json!("text")),
            ("own", json!({"type": "api", "key": "1", "url": "other"})),
            ("known", json!({"type": "wellknown", "key": "LD_PRELOAD"})),
        ] {
            let ((host, result), _) = with(name, entry);
            assert_eq!((host, result.withheld.len()), (base.clone(), 1));
        }
    }
}
