//! Reads and edits settings files. An edit keeps the rest of the file as it is, comments included.

use std::io;

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use serde::Serialize;
use serde_json::{Value, json};
use toml_edit::{DocumentMut, Item, Table, TableLike};

use super::Change;

/// Editing JSON in place takes a time that grows with the square of the changes.
const MOST_IN_PLACE: usize = 100;
const MOST_CHANGES: usize = 20_000;

/// The language of a settings file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// JSON, in which some agents allow comments.
    Json,
    /// TOML.
    Toml,
}

impl Format {
    /// The format of a file with this name.
    pub fn of(name: &str) -> Self {
        if name.ends_with(".toml") { Self::Toml } else { Self::Json }
    }

    /// The table that `text` holds. No error quotes the text, which may hold a key.
    pub fn parse(self, text: &str) -> io::Result<Value> {
        let parsed: Option<Value> = match self {
            Self::Json => jsonc_parser::parse_to_serde_value::<Option<Value>>(text, &ParseOptions::default())
                .ok()
                .map(|value| value.unwrap_or_else(|| json!({}))),
            Self::Toml => toml_edit::de::from_str(text).ok(),
        };
        parsed.filter(Value::is_object).ok_or_else(|| self.invalid())
    }

    pub fn edit(self, text: &str, changes: &[Change]) -> io::Result<String> {
        match self {
            _ if changes.len() > MOST_CHANGES => return Err(io::Error::other("too many keys have changed")),
            Self::Json if changes.len() > MOST_IN_PLACE => rewrite_json(text, changes),
            Self::Json => edit_json(text, changes),
            Self::Toml => edit_toml(text, changes),
        }
        .ok_or_else(|| self.invalid())
    }

    fn invalid(self) -> io::Error {
        let language = if self == Self::Json { "JSON" } else { "TOML" };
        io::Error::new(io::ErrorKind::InvalidData, format!("it is not a table of settings in {language}"))
    }
}

fn edit_json(text: &str, changes: &[Change]) -> Option<String> {
    let root = CstRootNode::parse(text, &ParseOptions::default()).ok()?;
    for Change { keys, value } in changes {
        let ((key, above), top) = (keys.split_last()?, root.object_value_or_create()?);
        let Some(value) = value else {
            let holder = above.iter().try_fold(top, |table, key| table.object_value(key));
            holder.and_then(|table| table.get(key)).into_iter().for_each(|entry| entry.remove());
            continue;
        };
        let holder = above.iter().fold(top, |table, key| table.object_value_or_set(key));
        match holder.get(key) {
            Some(entry) => entry.set_value(json_input(value)),
            None => drop(holder.append(key, json_input(value))),
        }
    }
    Some(root.to_string())
}

/// Only for plain JSON, which has no comments to lose.
fn rewrite_json(text: &str, changes: &[Change]) -> Option<String> {
    let mut document: Value = serde_json::from_str(if text.trim().is_empty() { "{}" } else { text }).ok()?;
    for Change { keys, value } in changes {
        let (key, above) = keys.split_last()?;
        let Some(value) = value else {
            let holder = above.iter().try_fold(&mut document, |table, key| table.get_mut(key));
            holder.and_then(Value::as_object_mut).map(|table| table.remove(key));
            continue;
        };
        let holder = above.iter().try_fold(document.as_object_mut()?, |table, key| {
            let inner = table.entry(key).or_insert(Value::Null);
            if !inner.is_object() {
                *inner = json!({});
            }
            inner.as_object_mut()
        })?;
        holder.insert(key.clone(), value.clone());
    }
    serde_json::to_string_pretty(&document).ok()
}

fn json_input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(truth) => CstInputValue::Bool(*truth),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(json_input).collect()),
        Value::Object(table) => {
            CstInputValue::Object(table.iter().map(|(key, value)| (key.clone(), json_input(value))).collect())
        }
    }
}

fn edit_toml(text: &str, changes: &[Change]) -> Option<String> {
    let mut document: DocumentMut = text.parse().ok()?;
    for Change { keys, value } in changes {
        let (key, above) = keys.split_last()?;
        let top: &mut dyn TableLike = document.as_table_mut();
        let Some(value) = value else {
            let holder = above.iter().try_fold(top, |table, key| table.get_mut(key)?.as_table_like_mut());
            holder.map(|table| table.remove(key));
            continue;
        };
        let holder = above.iter().try_fold(top, |table, key| {
            if !table.get(key).is_some_and(Item::is_table_like) {
                let mut new = Table::new();
                new.set_implicit(true);
                table.insert(key, Item::Table(new));
            }
            table.get_mut(key)?.as_table_like_mut()
        })?;
        let mut value = value.serialize(toml_edit::ser::ValueSerializer::new()).ok()?;
        match holder.get_mut(key).and_then(Item::as_value_mut) {
            Some(old) => {
                *value.decor_mut() = old.decor().clone();
                *old = value;
            }
            None => drop(holder.insert(key, Item::Value(value))),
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
        let changes: Vec<Change> = (0..3 * MOST_IN_PLACE).map(set).collect();
        let (format, start) = (Format::Json, r#"{"t0": 1, "t1": {"3": 1}, "kept": true}"#);
        let stepwise =
            changes.chunks(50).fold(start.to_owned(), |text, some| format.edit(&text, some).unwrap());
        assert_eq!(
            format.parse(&format.edit(start, &changes).unwrap()).unwrap(),
            format.parse(&stepwise).unwrap()
        );
    }

    #[test]
    fn deep_nesting_is_an_error_and_no_crash() {
        for (format, start) in [(Format::Json, "{\"a\":"), (Format::Toml, "a=")] {
            assert!(format.parse(&(start.to_owned() + &"[".repeat(200_000))).is_err());
        }
        assert!(Format::Toml.parse(&format!("{}a=1", "a.".repeat(100_000))).is_err());
    }
}
