//! The difference between two versions of a settings file, key by key.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use wildmatch::WildMatch;

/// These keys never match a pattern. A JavaScript program that merges settings could apply their values to every
/// object, which is known as prototype pollution.
const PROTOTYPE_KEYS: [&str; 3] = ["__proto__", "constructor", "prototype"];

/// The keys that lead to a value, outermost first.
pub type KeyPath = Vec<String>;

/// One value that is set or removed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// The value's position in the file.
    pub keys: KeyPath,
    /// The new value. `None` removes the key.
    pub value: Option<Value>,
}

impl Change {
    /// Applies [`key_matches`] to the changed key.
    pub fn matches(&self, patterns: &[String]) -> bool {
        key_matches(&self.keys, patterns)
    }
}

/// Whether one of `patterns`, such as `projects.*.last*`, matches the key at `keys` or a key that contains it.
pub fn key_matches(keys: &[String], patterns: &[String]) -> bool {
    if keys.iter().any(|key| PROTOTYPE_KEYS.contains(&key.as_str())) {
        return false;
    }
    patterns.iter().any(|pattern| {
        let mut keys = keys.iter();
        pattern.split('.').all(|part| keys.next().is_some_and(|key| WildMatch::new(part).matches(key)))
    })
}

/// The value at `keys`. A null counts as absent.
pub fn value_at<'a>(document: &'a Value, keys: &[String]) -> Option<&'a Value> {
    keys.iter().try_fold(document, |value, key| value.get(key)).filter(|value| !value.is_null())
}

/// The changes that turn `before` into `after`. A list is one value. Null, an empty list and an empty table count as
/// absent.
pub fn diff(before: &Value, after: &Value) -> Vec<Change> {
    let mut changes = Vec::new();
    diff_at(Some(before), Some(after), &mut Vec::new(), &mut changes);
    changes
}

fn diff_at(before: Option<&Value>, after: Option<&Value>, keys: &mut KeyPath, changes: &mut Vec<Change>) {
    if before == after {
        return;
    }
    let new_leaf = after.filter(|value| is_leaf(value));
    // A removal comes first, so that a table can replace the removed value.
    if before.is_some_and(is_leaf) && new_leaf.is_none() {
        changes.push(Change { keys: keys.clone(), value: None });
    }
    let empty = Map::new();
    let [old, new] = [before, after].map(|value| value.and_then(Value::as_object).unwrap_or(&empty));
    for key in old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))) {
        keys.push(key.clone());
        diff_at(old.get(key), new.get(key), keys, changes);
        keys.pop();
    }
    if let Some(value) = new_leaf {
        changes.push(Change { keys: keys.clone(), value: Some(value.clone()) });
    }
}

fn is_leaf(value: &Value) -> bool {
    match value {
        Value::Null | Value::Object(_) => false,
        Value::Array(items) => !items.is_empty(),
        Value::Bool(_) | Value::Number(_) | Value::String(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;
    use crate::settings_file::Format;

    #[test]
    fn a_pattern_matches_only_its_key_and_the_keys_nested_under_it() {
        let patterns = ["model", "projects.*.last*"].map(str::to_owned);
        let matches = |keys: &[&str]| {
            Change { keys: keys.iter().map(|key| key.to_string()).collect(), value: None }.matches(&patterns)
        };
        assert!(
            matches(&["model"]) && matches(&["model", "name"]) && matches(&["projects", "/a.b", "lastCost"])
        );
        for keys in [
            &["models"][..],
            &["projects"],
            &["projects", "/a", "mcpServers"],
            &["model", "__proto__", "hooks"],
        ] {
            assert!(!matches(keys), "{keys:?}");
        }
    }

    fn document() -> impl Strategy<Value = Value> {
        let table =
            |value| prop::collection::btree_map("[ab.\" ]{1,2}", value, 0..4).prop_map(|map| json!(map));
        let leaf = prop_oneof![
            any::<bool>().prop_map(Value::from),
            (-3i64..3).prop_map(Value::from),
            "[a\\\\\"\n\u{1}é]{0,3}".prop_map(Value::from),
            Just(json!([1, {"a": "b"}])),
        ];
        table(leaf.prop_recursive(3, 12, 3, table).boxed())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(400) })]

        #[test]
        fn the_changes_turn_one_file_into_the_other(before in document(), after in document()) {
            for format in [Format::Json, Format::Toml] {
                let first = format.edit("", &diff(&json!({}), &before)).unwrap();
                let second = format.edit(&first, &diff(&before, &after)).unwrap();
                prop_assert_eq!(diff(&format.parse(&second).unwrap(), &after), [], "{}", second);
            }
        }
    }
}
