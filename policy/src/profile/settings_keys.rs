//! The parts of a profile that name a setting or a value in an agent's settings file.

use serde_json::Value;
use strum::{IntoStaticStr, VariantArray};

use crate::language::yaml::Node;
use crate::language::{PolicyError, parse_name};
use crate::settings_file::KeyPath;
use crate::spec::{KeyAnswerLists, TrustSetting};

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum TrustKey {
    At,
    Trusted,
    Untrusted,
}

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum KeyAnswersKey {
    Variable,
    Approved,
    Rejected,
    LastCharacters,
}

/// Text that is not valid JSON is a string.
pub fn parse_setting_value(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|_| Value::from(text))
}

pub fn read_key_path(key: &Node) -> Result<KeyPath, PolicyError> {
    Ok(key.text()?.split('.').map(str::to_owned).collect())
}

pub fn read_trust(section: &Node) -> Result<TrustSetting, PolicyError> {
    let read_values = |list: &Node| -> Result<Vec<Value>, PolicyError> {
        Ok(list.texts()?.iter().map(|text| parse_setting_value(text)).collect())
    };
    let (mut keys, mut trusted, mut untrusted) = (Vec::new(), Vec::new(), Vec::new());
    for (key, value) in section.fields()? {
        match key {
            TrustKey::At => keys = read_key_path(value)?,
            TrustKey::Trusted => trusted = read_values(value)?,
            TrustKey::Untrusted => untrusted = read_values(value)?,
        }
    }
    match Vec::from_iter(keys.split(|key| key == "*"))[..] {
        [table, field] if !trusted.is_empty() => {
            Ok(TrustSetting { table: table.to_vec(), field: field.to_vec(), trusted, untrusted })
        }
        _ => Err(section.error(
            "`trust` needs a setting with one * for the folder, and a value; \
             write it like {at: projects.*.trusted, trusted: true}",
        )),
    }
}

pub fn read_key_answers(section: &Node) -> Result<KeyAnswerLists, PolicyError> {
    let (mut variable, mut approved, mut rejected, mut last_characters) = (None, None, None, None);
    for (key, value) in section.fields()? {
        match key {
            KeyAnswersKey::Variable => variable = Some(value.parse(parse_name)?),
            KeyAnswersKey::Approved => approved = Some(read_key_path(value)?),
            KeyAnswersKey::Rejected => rejected = Some(read_key_path(value)?),
            KeyAnswersKey::LastCharacters => {
                let count = value.text()?.parse().ok().filter(|count| *count > 0);
                last_characters = Some(count.ok_or_else(|| value.error("write a number above 0"))?);
            }
        }
    }
    match (variable, approved, rejected, last_characters) {
        (Some(variable), Some(approved), Some(rejected), Some(last_characters)) => {
            Ok(KeyAnswerLists { variable, approved, rejected, last_characters })
        }
        _ => {
            Err(section.error("`key_answers` needs `variable`, `approved`, `rejected` and `last_characters`"))
        }
    }
}
