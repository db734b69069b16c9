//! How an agent is run without a terminal: it gets its prompt on standard input, and prints its progress line by line.

use serde_json::Value;
use strum::{IntoStaticStr, VariantArray};

use crate::language::yaml::Node;
use crate::language::{PolicyError, parse_bool};

const CONVERSATION: &str = "{conversation}";

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Key {
    Args,
    Resume,
    ModelFlag,
    Conversation,
    Answer,
    AnswerWhen,
    AnswerInPieces,
}

/// Places in a line of JSON are JSON Pointers.
#[derive(Debug, Clone, Default)]
pub struct Headless {
    args: Vec<String>,
    /// In place of `args`, to go on with a conversation.
    resume: Vec<String>,
    model_flag: Option<String>,
    /// Where a line has the conversation's id.
    conversation: Option<String>,
    /// Where a line has the answer. Without this, all of the output is the answer.
    answer: Option<String>,
    /// What else such a line has.
    answer_when: Vec<(String, String)>,
    /// Whether such lines in a row add up.
    answer_in_pieces: bool,
}

/// What one line of output is.
pub enum Line<'a> {
    Answer(&'a str),
    Piece(String),
    Other,
}

impl Headless {
    pub fn parse(section: &Node) -> Result<Self, PolicyError> {
        let pointer = |text: &str| {
            text.starts_with('/').then(|| text.to_owned()).ok_or("write a JSON Pointer, like /result")
        };
        let mut headless = Self::default();
        for (key, value) in section.fields()? {
            match key {
                Key::Args => headless.args = value.texts()?,
                Key::Resume => headless.resume = value.texts()?,
                Key::ModelFlag => headless.model_flag = Some(value.text()?.to_owned()),
                Key::Conversation => headless.conversation = Some(value.parse(pointer)?),
                Key::Answer => headless.answer = Some(value.parse(pointer)?),
                Key::AnswerInPieces => headless.answer_in_pieces = value.parse(parse_bool)?,
                Key::AnswerWhen => {
                    for (place, wanted) in value.entries()? {
                        headless.answer_when.push((place.parse(pointer)?, wanted.text()?.to_owned()));
                    }
                }
            }
        }
        Ok(headless)
    }

    pub fn can_resume(&self) -> bool {
        !self.resume.is_empty() && self.conversation.is_some()
    }

    pub fn args(&self, conversation: Option<&str>, model: Option<&str>) -> Result<Vec<String>, String> {
        let mut args = match conversation {
            Some(id) => self.resume.iter().map(|word| word.replace(CONVERSATION, id)).collect(),
            None => self.args.clone(),
        };
        if let Some(model) = model {
            let flag =
                self.model_flag.clone().ok_or("this agent's profile has no model_flag; leave `model` out")?;
            args.extend([
                flag,
                is_word(model).then_some(model).ok_or("that is not a model's name")?.to_owned(),
            ]);
        }
        Ok(args)
    }

    /// The id comes from the sandbox, and becomes an argument.
    pub fn conversation<'a>(&self, line: &'a Value) -> Option<&'a str> {
        line.pointer(self.conversation.as_ref()?)?.as_str().filter(|id| is_word(id))
    }

    pub fn read<'a>(&self, text: &str, line: &'a Value) -> Line<'a> {
        let Some(place) = &self.answer else { return Line::Piece(format!("{text}\n")) };
        let fits = self
            .answer_when
            .iter()
            .all(|(place, wanted)| line.pointer(place).is_some_and(|found| found == wanted));
        match line.pointer(place).and_then(Value::as_str).filter(|_| fits) {
            Some(piece) if self.answer_in_pieces => Line::Piece(piece.to_owned()),
            Some(answer) => Line::Answer(answer),
            None => Line::Other,
        }
    }
}

fn is_word(text: &str) -> bool {
    text.len() <= 200
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/@[]".contains(&byte))
}
