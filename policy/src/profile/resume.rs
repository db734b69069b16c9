//! The `resume` section of a profile: how the agent returns to a conversation.

use std::ffi::OsString;

use strum::{IntoStaticStr, VariantArray};

use crate::language::PolicyError;
use crate::language::yaml::Node;

/// How to turn an agent's command into one that resumes a conversation.
#[derive(Debug, Clone, Default)]
pub struct Resume {
    /// The word before the conversation's id, in that command and in the one that the agent prints as it exits.
    pub flag: String,
    /// The options to leave out, because they choose a conversation or give its first prompt.
    replaces: Vec<String>,
    /// The options that take no value.
    switches: Vec<String>,
    /// The options that take any number of values.
    lists: Vec<String>,
}

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum ResumeKey {
    Flag,
    Replaces,
    Switches,
    Lists,
}

impl Resume {
    pub(super) fn read(section: &Node) -> Result<Self, PolicyError> {
        let mut resume = Self::default();
        for (key, value) in section.fields()? {
            match key {
                ResumeKey::Flag => resume.flag = value.text()?.to_owned(),
                ResumeKey::Replaces => resume.replaces = value.texts()?,
                ResumeKey::Switches => resume.switches = value.texts()?,
                ResumeKey::Lists => resume.lists = value.texts()?,
            }
        }
        if resume.flag.is_empty() {
            return Err(section.error("`resume` needs a `flag`, such as --resume"));
        }
        Ok(resume)
    }

    /// `command` with its options, but without its prompt, and with [`Self::flag`] at the end.
    pub fn command(&self, command: &[OsString]) -> Vec<OsString> {
        let is_option = |word: &OsString| word.as_encoded_bytes().starts_with(b"-");
        let mut words = command.iter().take_while(|word| *word != "--").peekable();
        let mut kept = Vec::from_iter(words.next().cloned());
        while let Some(word) = words.next() {
            if !is_option(word) {
                continue;
            }
            let text = word.to_string_lossy();
            let (name, has_value) = text.split_once('=').map_or((&*text, false), |(name, _)| (name, true));
            let is_in = |names: &[String]| names.iter().any(|listed| listed == name);
            let most_values = match () {
                () if has_value || is_in(&self.switches) => 0,
                () if is_in(&self.lists) => usize::MAX,
                () => 1,
            };
            let values = std::iter::from_fn(|| words.next_if(|next| !is_option(next))).take(most_values);
            let option = Vec::from_iter([word].into_iter().chain(values).cloned());
            kept.extend(if is_in(&self.replaces) { Vec::new() } else { option });
        }
        kept.push(self.flag.clone().into());
        kept
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_kept_and_the_prompt_and_the_earlier_conversation_are_not() {
        let words = |text: &str| Vec::from_iter(text.split(' ').map(str::to_owned));
        let resume = Resume {
            flag: "-r".to_owned(),
            replaces: words("-r -c"),
            switches: words("-v -c"),
            lists: words("-l"),
        };
        for (before, after) in [
            ("a", "a -r"),
            ("a prompt -m x", "a -m x -r"),
            ("a -m x prompt", "a -m x -r"),
            ("a -v prompt", "a -v -r"),
            ("a -m=x prompt", "a -m=x -r"),
            ("a -l x y -v", "a -l x y -v -r"),
            ("a -r old -c -v -- -prompt", "a -v -r"),
        ] {
            let command = Vec::from_iter(before.split(' ').map(OsString::from));
            assert_eq!(resume.command(&command).join(" ".as_ref()), after);
        }
    }
}
