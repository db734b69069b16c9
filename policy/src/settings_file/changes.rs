//! The difference between two versions of a settings file, key by key.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use wildmatch::WildMatch;

/// A JavaScript program that merges settings can be made to apply these to every object.
const INHERITED: [&str; 3] = ["__proto__", "constructor", "prototype"];

/// The keys that lead to a value, outermost first.
pub type KeyPath = Vec<String>;

/// One value that is set or removed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// Where.
    pub keys: KeyPath,
    /// The new value; `None` removes it.
    pub value: Option<Value>,
}

impl Change {
    pub fn is_among(&self, patterns: &[String]) -> bool {
        is_among(&self.keys, patterns)
    }
}

/// Whether one of `patterns` names this key, or a key above it.
pub fn is_among(keys: &[String], patterns: &[String]) -> bool {
    let covers = |pattern: &String| {
        let mut keys = keys.iter();
        pattern.split('.').all(|part| keys.next().is_some_and(|key| WildMatch::new(part).matches(key)))
    };
    patterns.iter().any(covers) && !keys.iter().any(|key| INHERITED.contains(&key.as_str()))
}

pub fn value_at<'a>(document: &'a Value, keys: &[String]) -> Option<&'a Value> {
    keys.iter().try_fold(document, |value, key| value.get(key)).filter(|value| !value.is_null())
}

/// What turns `before` into `after`. A list is one value; null and whatever is empty count as absent.
pub fn between(before: &Value, after: &Value) -> Vec<Change> {
    let mut changes = Vec::new();
    compare(Some(before), Some(after), &mut Vec::new(), &mut changes);
    changes
}

fn compare(before: Option<&Value>, after: Option<&Value>, keys: &mut KeyPath, changes: &mut Vec<Change>) {
    if before == after {
        return;
    }
    let is_leaf = |value: &&Value| {
        !value.is_object() && !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty())
    };
    let leaf = |value: Option<&Value>| value.filter(is_leaf).cloned();
    let (old_leaf, new_leaf) = (leaf(before), leaf(after));
    // Removals come first, to make room for a value of another kind.
    if old_leaf.is_some() && new_leaf.is_none() {
        changes.push(Change { keys: keys.clone(), value: None });
    }
    let empty = Map::new();
    let [old, new] = [before, after].map(|value| value.and_then(Value::as_object).unwrap_or(&empty));
    for key in old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))) {
        keys.push(key.clone());
        compare(old.get(key), new.get(key), keys, changes);
        keys.pop();
    }
    if new_leaf.is_some() {
        changes.push(Change { keys: keys.clone(), value: new_leaf });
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
    fn a_pattern_covers_its_key_and_those_beneath_and_nothing_else() {
        let patterns = ["model", "projects.*.last*"].map(str::to_owned);
        let is_among = |keys: &[&str]| {
            Change { keys: keys.iter().map(|key| key.to_string()).collect(), value: None }.is_among(&patterns)
        };
        assert!(
            is_among(&["model"])
                && is_among(&["model", "name"])
                && is_among(&["projects", "/a.b", "lastCost"])
        );
        for keys in [
            &["models"][..],
            &["projects"],
            &["projects", "/a", "mcpServers"],
            &["model", "__proto__", "hooks"],
        ] {
            assert!(!is_among(keys), "{keys:?}");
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
                let first = format.edit("", &between(&json!({}), &before)).unwrap();
                let second = format.edit(&first, &between(&before, &after)).unwrap();
                prop_assert_eq!(between(&format.parse(&second).unwrap(), &after), [], "{}", second);
            }
        }
    }
}
