//! Converts a file that holds a login between the host's form and the form that a session gets.

use std::io;

use airlock_policy::settings_file::Change;
use airlock_policy::spec::{LoginField, PLACEHOLDER_PREFIX};
use serde_json::{Map, Value};

use super::ProviderLogin;
use super::token::{Token, names_credential, parse_placeholder};

/// The value of `field`, as text. Null and the empty string count as absent.
///
/// An agent may accept a list where an object is usual. So a value that is in the way counts as the field's.
pub fn value_in(document: &Value, field: &LoginField) -> Option<String> {
    match field.keys[..depth(document, field)].iter().try_fold(document, |value, key| value.get(key))? {
        Value::Null => None,
        Value::String(text) => (!text.is_empty()).then(|| text.clone()),
        other => Some(other.to_string()),
    }
}

/// How many of the field's keys lead through objects.
fn depth(document: &Value, field: &LoginField) -> usize {
    let mut value = document;
    for (index, key) in field.keys.iter().enumerate() {
        match value.as_object().map(|object| object.get(key)) {
            Some(Some(inner)) => value = inner,
            Some(None) => break,
            None => return index,
        }
    }
    field.keys.len()
}

/// Sets the value at `keys`, and creates the objects that lead to it.
pub fn set_value(document: &mut Value, keys: &[String], value: Value) {
    let slot = keys.iter().fold(document, |parent, key| {
        if !parent.is_object() {
            *parent = Value::Object(Map::new());
        }
        &mut parent[key]
    });
    *slot = value;
}

impl ProviderLogin {
    /// The changes that give each credential in the host's `document` the value that the session gets.
    pub fn session_values(&self, file: &str, document: &Value) -> Vec<Change> {
        let change = |field: &LoginField| {
            let text = value_in(document, field)?;
            let value = if self.is_routed() { Token::new(field.role, &text).placeholder() } else { text };
            Some(Change { keys: field.keys[..depth(document, field)].to_vec(), value: Some(value.into()) })
        };
        self.fields_in(file).filter(|field| field.role.is_secret()).filter_map(change).collect()
    }

    /// Whether this top-level value of a login file is a credential that has no placeholder, such as an MCP server's
    /// login.
    fn is_withheld(&self, file: &str, name: &str, value: &Value) -> bool {
        let is_field =
            self.fields_in(file).any(|field| field.keys.first().is_some_and(|first| first == name));
        self.is_routed() && !is_field && (value.is_object() || value.is_array() || names_credential(name))
    }

    /// The top-level values in the `host`'s file that a routed session does not get.
    pub fn withheld_entries(&self, file: &str, host: &[u8]) -> Map<String, Value> {
        let mut entries: Map<String, Value> = serde_json::from_slice(host).unwrap_or_default();
        entries.retain(|name, value| self.is_withheld(file, name, value));
        entries
    }

    /// The host's login `file` as the session gets it. A file that cannot be parsed may hold tokens anywhere, so it
    /// becomes empty.
    pub fn conceal(&self, file: &str, bytes: &[u8]) -> io::Result<Vec<u8>> {
        if !self.is_routed() {
            return Ok(bytes.to_vec());
        }
        let Ok(mut entries) = serde_json::from_slice::<Map<String, Value>>(bytes) else {
            return Ok(Vec::new());
        };
        entries.retain(|name, value| !self.is_withheld(file, name, value));
        let mut document = Value::Object(entries);
        let changes = self.session_values(file, &document);
        for Change { keys, value } in changes {
            set_value(&mut document, &keys, value.into());
        }
        Ok(serde_json::to_vec_pretty(&document)?)
    }

    /// The inverse of [`Self::conceal`]. `host` is the present content of the host's file. Returns `None` if a
    /// placeholder would remain.
    pub fn reveal(&self, file: &str, bytes: &[u8], host: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let mut revealed = bytes.to_vec();
        if let Ok(mut document @ Value::Object(_)) = serde_json::from_slice(bytes) {
            for (name, value) in self.withheld_entries(file, host) {
                document[name] = value;
                revealed = serde_json::to_vec_pretty(&document)?;
            }
            for field in self.fields_in(file).filter(|field| field.role.is_secret()) {
                let Some(text) = value_in(&document, field) else { continue };
                if let Some(token) = self.reveal_value(field, &text)? {
                    set_value(&mut document, &field.keys, token);
                    revealed = serde_json::to_vec_pretty(&document)?;
                }
            }
        }
        Ok((!String::from_utf8_lossy(&revealed).contains(PLACEHOLDER_PREFIX)).then_some(revealed))
    }

    /// The real value of `field`, if `text` is the placeholder of a known token.
    pub fn reveal_value(&self, field: &LoginField, text: &str) -> io::Result<Option<Value>> {
        let Some((_, id)) = parse_placeholder(text) else { return Ok(None) };
        let found = self.find(&self.host_login()?, field.role, &id);
        Ok(found.map(|(token, _)| token.expose().into()))
    }
}
