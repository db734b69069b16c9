//! The user's answer to the agent's question whether to use an API key.
//!
//! The host's lists of answers hold the ends of real keys, and the agent in a session asks about a placeholder. So the
//! session's lists hold at most the placeholder, and changes to them never reach the host's file.

use std::io;

use airlock_policy::settings_file::{Change, KeyPath, value_at};
use airlock_policy::spec::{KeyAnswerLists, KeyAnswersSpec, KeyQuestion};
use serde_json::{Value, json};

use super::remembered::RememberedSettings;
use super::{Edit, Settings};
use crate::session::agent_state::provider_login::value_in;

impl Settings<'_> {
    /// The changes that replace the lists in the `host` document with the session's.
    pub(super) fn initial_key_answers(&self, host: &Value) -> io::Result<Vec<Change>> {
        let Some(KeyAnswersSpec { lists, question }) = &self.spec.key_answers else { return Ok(Vec::new()) };
        let mut changes = Vec::new();
        for list in [&lists.approved, &lists.rejected] {
            if value_at(host, list).is_some() {
                changes.push(Change { keys: list.clone(), value: Some(json!([])) });
            }
        }
        if let Some(question) = question
            && let Some(is_approved) = self.known_answer(lists, question, host)?
        {
            let list = if is_approved { &lists.approved } else { &lists.rejected };
            changes.push(Change { keys: list.clone(), value: Some(json!([question.placeholder_entry])) });
        }
        Ok(changes)
    }

    /// Whether the agent may use the key. Returns `None` if the agent must ask.
    fn known_answer(
        &self,
        lists: &KeyAnswerLists,
        question: &KeyQuestion,
        host: &Value,
    ) -> io::Result<Option<bool>> {
        // An earlier release saved the placeholder's entry to the host, so that entry is not the host's answer.
        let is_real_key = |entry: &str| {
            entry != question.placeholder_entry && KeyQuestion::digest(entry) == question.key_digest
        };
        for (list, is_approved) in [(&lists.approved, true), (&lists.rejected, false)] {
            if entries(value_at(host, list)).any(is_real_key) {
                return Ok(Some(is_approved));
            }
        }
        if let Some(answer) = RememberedSettings::load(&question.answers_file)?.value(&stored_keys(question))
        {
            return Ok(answer.as_bool());
        }
        let mut login_fields = self.provider.into_iter().flat_map(|login| login.fields_in(&self.spec.name));
        let has_login =
            question.has_other_credential || login_fields.any(|field| value_in(host, field).is_some());
        Ok((!has_login).then_some(true))
    }

    /// Stores an answer that `edits` give about the placeholder. Returns the edits that do not concern the lists.
    pub(super) fn save_key_answer(&self, edits: Vec<Edit>) -> io::Result<Vec<Edit>> {
        let Some(KeyAnswersSpec { lists, question }) = &self.spec.key_answers else { return Ok(edits) };
        let (list_edits, other_edits): (Vec<_>, Vec<_>) = edits.into_iter().partition(|(change, _)| {
            let affects = |list: &KeyPath| change.keys.starts_with(list) || list.starts_with(&change.keys);
            affects(&lists.approved) || affects(&lists.rejected)
        });
        let Some(question) = question else { return Ok(other_edits) };
        let has_placeholder =
            |list: &Option<Value>| entries(list.as_ref()).any(|entry| entry == question.placeholder_entry);
        let is_added_to = |list: &KeyPath| {
            let mut edits = list_edits.iter().filter(|(change, _)| change.keys == *list);
            edits.any(|(change, old)| has_placeholder(&change.value) && !has_placeholder(old))
        };
        let is_approved = is_added_to(&lists.approved);
        if is_approved || is_added_to(&lists.rejected) {
            let answer = Change { keys: stored_keys(question), value: Some(is_approved.into()) };
            let file = &question.answers_file;
            RememberedSettings::load(file)?.add(vec![answer], &Value::Null, file)?;
        }
        Ok(other_edits)
    }
}

fn entries(list: Option<&Value>) -> impl Iterator<Item = &str> {
    list.and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
}

/// The position of the key's answer in the answers file.
fn stored_keys(question: &KeyQuestion) -> KeyPath {
    vec!["key".to_owned(), question.key_digest.clone()]
}
