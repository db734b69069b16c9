//! How an agent runs without a terminal: it reads its prompt from standard input, and prints its progress as lines.

use serde_json::Value;
use strum::{IntoStaticStr, VariantArray};

use crate::language::yaml::Node;
use crate::language::{PolicyError, parse_bool};

const MAX_ARGUMENT_LEN: usize = 200;

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum HeadlessKey {
    Args,
    Resume,
    ModelFlag,
    Conversation,
    Answer,
    AnswerWhen,
    AnswerInPieces,
}

/// The `headless` section of a profile.
#[derive(Debug, Clone, Default)]
pub struct Headless {
    /// The arguments for the first turn.
    args: Vec<String>,
    /// The arguments for a later turn, in which `{conversation}` becomes the conversation's id.
    resume: Vec<String>,
    model_flag: Option<String>,
    /// A JSON pointer to the conversation's id in a line of output.
    conversation: Option<String>,
    /// A JSON pointer to the answer in a line of output. If it is `None`, all output is the answer.
    answer: Option<String>,
    /// JSON pointers, each with the value that it must have in a line that contains the answer.
    answer_when: Vec<(String, String)>,
    /// Whether consecutive lines of the answer are joined.
    answer_in_pieces: bool,
}

/// What one line of an agent's output contains.
pub enum OutputLine<'a> {
    /// A whole answer.
    Answer(&'a str),
    /// A part of an answer, which is appended to the preceding parts.
    Piece(String),
    /// No answer.
    Other,
}

/// The requested model cannot be passed to the agent.
#[derive(Debug, thiserror::Error)]
pub enum HeadlessError {
    /// The profile has no `model_flag`.
    #[error("this agent's profile has no model_flag; leave `model` out")]
    NoModelFlag,
    /// The model's name is not safe as an argument.
    #[error("that is not a valid model name")]
    InvalidModel,
}

impl Headless {
    pub(super) fn read(section: &Node) -> Result<Self, PolicyError> {
        let mut headless = Self::default();
        for (key, value) in section.fields()? {
            match key {
                HeadlessKey::Args => headless.args = value.texts()?,
                HeadlessKey::Resume => headless.resume = value.texts()?,
                HeadlessKey::ModelFlag => headless.model_flag = Some(value.text()?.to_owned()),
                HeadlessKey::Conversation => headless.conversation = Some(read_pointer(value)?),
                HeadlessKey::Answer => headless.answer = Some(read_pointer(value)?),
                HeadlessKey::AnswerInPieces => headless.answer_in_pieces = value.parse(parse_bool)?,
                HeadlessKey::AnswerWhen => {
                    for (pointer, expected) in value.entries()? {
                        headless.answer_when.push((read_pointer(pointer)?, expected.text()?.to_owned()));
                    }
                }
            }
        }
        Ok(headless)
    }

    /// Whether the agent can continue an earlier conversation.
    pub fn can_resume(&self) -> bool {
        !self.resume.is_empty() && self.conversation.is_some()
    }

    /// The arguments for one turn, which resumes `conversation` if that is set.
    pub fn args(
        &self,
        conversation: Option<&str>,
        model: Option<&str>,
    ) -> Result<Vec<String>, HeadlessError> {
        let mut args = match conversation {
            Some(id) => self.resume.iter().map(|arg| arg.replace("{conversation}", id)).collect(),
            None => self.args.clone(),
        };
        if let Some(model) = model {
            let flag = self.model_flag.clone().ok_or(HeadlessError::NoModelFlag)?;
            if !is_safe_argument(model) {
                return Err(HeadlessError::InvalidModel);
            }
            args.extend([flag, model.to_owned()]);
        }
        Ok(args)
    }

    /// The conversation's id in a line of output. The id comes from the sandbox and later becomes an argument, so
    /// an id that is not safe as one is ignored.
    pub fn conversation<'a>(&self, line: &'a Value) -> Option<&'a str> {
        line.pointer(self.conversation.as_ref()?)?.as_str().filter(|id| is_safe_argument(id))
    }

    /// Extracts the answer from a line of output, which is given both as `text` and parsed as `json`.
    pub fn classify_line<'a>(&self, text: &str, json: &'a Value) -> OutputLine<'a> {
        let Some(pointer) = &self.answer else { return OutputLine::Piece(format!("{text}\n")) };
        for (pointer, expected) in &self.answer_when {
            if json.pointer(pointer).is_none_or(|value| value != expected) {
                return OutputLine::Other;
            }
        }
        match json.pointer(pointer).and_then(Value::as_str) {
            Some(piece) if self.answer_in_pieces => OutputLine::Piece(piece.to_owned()),
            Some(answer) => OutputLine::Answer(answer),
            None => OutputLine::Other,
        }
    }
}

fn read_pointer(node: &Node) -> Result<String, PolicyError> {
    let text = node.text()?;
    if !text.starts_with('/') {
        return Err(node.error("write a JSON Pointer, like /result"));
    }
    Ok(text.to_owned())
}

/// Whether `text` is a short identifier that an agent cannot mistake for a flag.
fn is_safe_argument(text: &str) -> bool {
    text.len() <= MAX_ARGUMENT_LEN
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/@[]".contains(&byte))
}
