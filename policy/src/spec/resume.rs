//! How an agent's conversation is found when the agent exits.

use serde::{Deserialize, Serialize};

/// The longest id of a conversation.
const MAX_ID_LENGTH: usize = 80;

/// Describes the line with which an agent says how to resume its conversation.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ResumeSpec {
    /// The word with which the agent's command starts.
    pub program: String,
    /// The word before the conversation's id.
    pub flag: String,
    /// The command to show instead, which the id completes.
    pub replacement: String,
}

/// A line that [`ResumeSpec::rewrite`] has recognised.
#[derive(Debug, PartialEq, Eq)]
pub struct ResumeLine {
    /// The conversation's id.
    pub conversation: String,
    /// The line with the replacement.
    pub text: String,
}

impl ResumeSpec {
    /// Returns `None` unless `line` has the agent's command. The agent chooses the line, so an id is accepted only if
    /// neither a shell nor a program can take it for anything else.
    pub fn rewrite(&self, line: &str) -> Option<ResumeLine> {
        let start = line.find(&format!("{} ", self.program))?;
        let (_, after_flag) = line[start..].split_once(&format!(" {} ", self.flag))?;
        let id = after_flag.split_whitespace().next()?.trim_matches(['\'', '"', '`']);
        let is_plain = |character: char| character.is_ascii_alphanumeric() || matches!(character, '-' | '_');
        let is_id =
            (1..=MAX_ID_LENGTH).contains(&id.len()) && id.chars().all(is_plain) && !id.starts_with('-');
        let text = format!("{}{} {id}", &line[..start], self.replacement);
        is_id.then(|| ResumeLine { conversation: id.to_owned(), text })
    }
}
