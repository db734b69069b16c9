//! Reads and edits settings files. An edit preserves the rest of the file, including its comments.

use std::io;

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use serde::Serialize;
use serde_json::{Value, json};
use toml_edit::{DocumentMut, Item, Table, TableLike};

use super::Change;

/// With more changes than this, a JSON file is rewritten whole, because editing in place takes quadratic time.
const MAX_IN_PLACE_CHANGES: usize = 100;
const MAX_CHANGES: usize = 20_000;

/// The syntax of a settings file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Format {
    /// JSON, in which some agents allow comments.
    Json,
    /// TOML.
    Toml,
}

/// A settings file cannot be parsed or edited. No variant quotes the file, which may hold an API key.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    /// The text is not a table in this format.
    #[error("it is not a table of settings in {0}")]
    Invalid(Format),
    /// There are too many changes to apply.
    #[error("too many keys have changed")]
    TooManyChanges,
}

impl From<SettingsError> for io::Error {
    fn from(error: SettingsError) -> Self {
        match error {
            SettingsError::Invalid(_) => Self::new(io::ErrorKind::InvalidData, error),
            SettingsError::TooManyChanges => Self::other(error),
        }
    }
}

impl Format {
    /// The format of a file with this name.
    pub fn of(name: &str) -> Self {
        if name.ends_with(".toml") { Self::Toml } else { Self::Json }
    }

    /// Parses `text` as a table. A blank file is an empty table.
    pub fn parse(self, text: &str) -> Result<Value, SettingsError> {
        let document: Option<Value> = match self {
            Self::Json => jsonc_parser::parse_to_serde_value::<Option<Value>>(text, &ParseOptions::default())
                .ok()
                .map(|value| value.unwrap_or_else(|| json!({}))),
            Self::Toml => toml_edit::de::from_str(text).ok(),
        };
        document.filter(Value::is_object).ok_or(SettingsError::Invalid(self))
    }

    /// Applies `changes` to `text`, in order.
    pub fn edit(self, text: &str, changes: &[Change]) -> Result<String, SettingsError> {
        if changes.len() > MAX_CHANGES {
            return Err(SettingsError::TooManyChanges);
        }
        let edited = match self {
            Self::Json if changes.len() > MAX_IN_PLACE_CHANGES => rewrite_json(text, changes),
            Self::Json => edit_json(text, changes),
            Self::Toml => edit_toml(text, changes),
        };
        edited.ok_or(SettingsError::Invalid(self))
    }
}

fn edit_json(text: &str, changes: &[Change]) -> Option<String> {
    let root = CstRootNode::parse(text, &ParseOptions::default()).ok()?;
    for Change { keys, value } in changes {
        let (key, parent_keys) = keys.split_last()?;
        let top = root.object_value_or_create()?;
        let Some(value) = value else {
            let parent = parent_keys.iter().try_fold(top, |table, key| table.object_value(key));
            if let Some(entry) = parent.and_then(|table| table.get(key)) {
                entry.remove();
            }
            continue;
        };
        let parent = parent_keys.iter().fold(top, |table, key| table.object_value_or_set(key));
        match parent.get(key) {
            Some(entry) => entry.set_value(to_cst_value(value)),
            None => drop(parent.append(key, to_cst_value(value))),
        }
    }
    Some(root.to_string())
}

/// Fails on a file with comments, because rewriting would lose them.
fn rewrite_json(text: &str, changes: &[Change]) -> Option<String> {
    let mut document: Value = serde_json::from_str(if text.trim().is_empty() { "{}" } else { text }).ok()?;
    for Change { keys, value } in changes {
        let (key, parent_keys) = keys.split_last()?;
        let Some(value) = value else {
            let parent = parent_keys.iter().try_fold(&mut document, |table, key| table.get_mut(key));
            if let Some(table) = parent.and_then(Value::as_object_mut) {
                table.remove(key);
            }
            continue;
        };
        let parent = parent_keys.iter().try_fold(document.as_object_mut()?, |table, key| {
            let inner = table.entry(key).or_insert(Value::Null);
            if !inner.is_object() {
                *inner = json!({});
            }
            inner.as_object_mut()
        })?;
        parent.insert(key.clone(), value.clone());
    }
    serde_json::to_string_pretty(&document).ok()
}

fn to_cst_value(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(boolean) => CstInputValue::Bool(*boolean),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_cst_value).collect()),
        Value::Object(table) => CstInputValue::Object(
            table.iter().map(|(key, value)| (key.clone(), to_cst_value(value))).collect(),
        ),
    }
}

fn edit_toml(text: &str, changes: &[Change]) -> Option<String> {
    let mut document: DocumentMut = text.parse().ok()?;
    for Change { keys, value } in changes {
        let (key, parent_keys) = keys.split_last()?;
        let top: &mut dyn TableLike = document.as_table_mut();
        let Some(value) = value else {
            let parent =
                parent_keys.iter().try_fold(top, |table, key| table.get_mut(key)?.as_table_like_mut());
            if let Some(table) = parent {
                table.remove(key);
            }
            continue;
        };
        let parent = parent_keys.iter().try_fold(top, |table, key| {
            if !table.get(key).is_some_and(Item::is_table_like) {
                let mut new = Table::new();
                new.set_implicit(true);
                table.insert(key, Item::Table(new));
            }
            table.get_mut(key)?.as_table_like_mut()
        })?;
        let mut value = value.serialize(toml_edit::ser::ValueSerializer::new()).ok()?;
        match parent.get_mut(key).and_then(Item::as_value_mut) {
            Some(old) => {
                *value.decor_mut() = old.decor().clone();
                *old = value;
            }
            None => drop(parent.insert(key, Item::Value(value))),
        }
    }
    Some(document.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_keeps_comments_and_layout() {
        let change = [Change { keys: vec!["model".into()], value: Some("new".into()) }];
        for (format, text) in [
            (Format::Json, "{\n\t// mine\n\t\"model\": \"old\", \"z\": 1.50\n}\n"),
            (Format::Toml, "# mine\nmodel = \"old\" # why\n\n[z]\na = 'b'\n"),
        ] {
            assert_eq!(format.edit(text, &change).unwrap(), text.replace("old", "new"));
        }
    }

    #[test]
    fn many_changes_at_once_mean_the_same_as_a_few_at_a_time() {
        let set = |index: usize| Change {
            keys: vec![format!("t{}", index % 3), (index / 2).to_string()],
            value: (!index.is_multiple_of(7)).then(|| index.into()),
        };
        let changes: Vec<Change> = (0..3 * MAX_IN_PLACE_CHANGES).map(set).collect();
        let (format, start) = (Format::Json, r#"{"t0": 1, "t1": {"3": 1}, "kept": true}"#);
        let stepwise =
            changes.chunks(50).fold(start.to_owned(), |text, chunk| format.edit(&text, chunk).unwrap());
        assert_eq!(
            format.parse(&format.edit(start, &changes).unwrap()).unwrap(),
            format.parse(&stepwise).unwrap()
        );
    }

    #[test]
    fn deep_nesting_is_an_error_and_not_a_stack_overflow() {
        for (format, start) in [(Format::Json, "{\"a\":"), (Format::Toml, "a=")] {
            assert!(format.parse(&(start.to_owned() + &"[".repeat(200_000))).is_err());
        }
        assert!(Format::Toml.parse(&format!("{}a=1", "a.".repeat(100_000))).is_err());
    }
}
