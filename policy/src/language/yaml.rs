//! YAML as a tree that remembers each value's line and leaves every scalar as text, so that `no`,
//! `1.10` and `0755` mean what the key they belong to makes of them.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::ops::Range;
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};

use super::{MapKey, PolicyError};

pub const MAX_BYTES: u64 = 1 << 20;
const MAX_DEPTH: usize = 16;
/// The most that a document may amount to with its aliases written out, counting each value and each
/// byte of text as one.
const MAX_WEIGHT: usize = 2 << 20;

#[derive(Debug, Clone)]
pub enum Value {
    /// Nothing, `~` or `null`, as it was written.
    Null(String),
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

#[derive(Debug, Clone)]
pub struct Node {
    pub value: Rc<Value>,
    file: Rc<str>,
    line: usize,
    /// Where it starts in the text and, for a single value, ends; in characters, after any BOM.
    pub span: Range<usize>,
    /// Whether it is a single value that goes on in the next line.
    pub is_folded: bool,
}

/// Reads one document. An empty file is a null.
pub fn parse(file: &str, bytes: &[u8]) -> Result<Node, PolicyError> {
    let text = decode(file, bytes)?;
    let mut builder = Builder {
        parser: Parser::new_from_str(text),
        file: file.into(),
        anchors: HashMap::new(),
        weight: 0,
        span: 0..0,
        is_folded: false,
    };
    let mut document = None;
    loop {
        match builder.event()? {
            (Event::StreamEnd, _) => {
                return Ok(document.unwrap_or_else(|| builder.node(Value::Null(String::new()), 1)));
            }
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, line) => match builder.build(event, line, 0)? {
                empty if empty.is_null() => {}
                second if document.is_some() => {
                    return Err(second.error("a second document starts here; remove the `---` above"));
                }
                first => document = Some(first),
            },
        }
    }
}

/// The text of a file, without any BOM.
pub fn decode<'a>(file: &str, bytes: &'a [u8]) -> Result<&'a str, PolicyError> {
    if bytes.len() as u64 > MAX_BYTES {
        return Err(PolicyError::at(file, "the policy is over 1 MiB; check that this is the right file"));
    }
    let at_byte = |offset: usize, problem: &str| {
        let line = 1 + bytes[..offset].iter().filter(|byte| **byte == b'\n').count();
        PolicyError::at(format_args!("{file}:{line}"), problem)
    };
    let text = str::from_utf8(bytes)
        .map_err(|error| at_byte(error.valid_up_to(), "this is not UTF-8; save the file as UTF-8"))?;
    // The YAML parser would take it for the end of the file, and drop the rules after it.
    if let Some(offset) = text.find('\0') {
        return Err(at_byte(offset, "there is a NUL character here; save the file as UTF-8 text"));
    }
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    file: Rc<str>,
    anchors: HashMap<usize, (Node, usize)>,
    weight: usize,
    /// Of the latest event.
    span: Range<usize>,
    is_folded: bool,
}

impl<'a> Builder<'a> {
    fn node(&self, value: Value, line: usize) -> Node {
        Node {
            value: Rc::new(value),
            file: self.file.clone(),
            line,
            span: self.span.clone(),
            is_folded: self.is_folded,
        }
    }

    fn error(&self, line: usize, problem: impl Display) -> PolicyError {
        PolicyError::at(format_args!("{}:{line}", self.file), problem)
    }

    fn event(&mut self) -> Result<(Event<'a>, usize), PolicyError> {
        match self.parser.next_event() {
            None => Ok((Event::StreamEnd, 0)),
            Some(Ok((event, span))) => {
                self.span = span.start.index()..span.end.index();
                self.is_folded = matches!(event, Event::Scalar(_, ScalarStyle::Plain, ..))
                    && span.end.line() > span.start.line();
                Ok((event, span.start.line()))
            }
            Some(Err(error)) => {
                let advice = match error.info() {
                    info if info.contains("alias") || info.contains("anchor") => {
                        "put a value that starts with * or & in quotes"
                    }
                    _ => "check the indentation (spaces, not tabs), quotes and brackets here and just above",
                };
                Err(self.error(
                    error.marker().line(),
                    format_args!("this is not YAML ({}); {advice}", error.info()),
                ))
            }
        }
    }

    fn build(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<Node, PolicyError> {
        if depth > MAX_DEPTH {
            return Err(self.error(
                line,
                format_args!("values are nested more than {MAX_DEPTH} deep; no policy needs that"),
            ));
        }
        let (weight_before, span) = (self.weight, self.span.clone());
        let (node, anchor) = match event {
            Event::Scalar(.., Some(_))
            | Event::SequenceStart(_, Some(_))
            | Event::MappingStart(_, Some(_)) => {
                return Err(self
                    .error(line, "tags are not used in a policy; put a value that starts with ! in quotes"));
            }
            Event::Scalar(text, style, anchor, None) => {
                self.weight += text.len();
                let is_null =
                    style == ScalarStyle::Plain && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                (
                    self.node(
                        if is_null { Value::Null(text.into()) } else { Value::Text(text.into()) },
                        line,
                    ),
                    anchor,
                )
            }
            Event::SequenceStart(anchor, None) => {
                let items = self.items(depth)?;
                (self.node(Value::List(items), line), anchor)
            }
            Event::MappingStart(anchor, None) => {
                let mut items = self.items(depth)?.into_iter();
                let pairs = std::iter::from_fn(|| items.next().zip(items.next())).collect();
                (self.node(Value::Map(pairs), line), anchor)
            }
            Event::Alias(anchor) => {
                let (node, weight) =
                    self.anchors.get(&anchor).ok_or_else(|| self.error(line, "an alias refers to itself"))?;
                self.weight += weight;
                (node.clone(), 0)
            }
            _ => return Err(self.error(line, "the file ends too early; check its quotes and brackets")),
        };
        self.weight += 1;
        if self.weight > MAX_WEIGHT {
            return Err(self.error(line, "the aliases make this policy too large; write it without them"));
        }
        let node = Node { span, ..node };
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), self.weight - weight_before));
        }
        Ok(node)
    }

    fn items(&mut self, depth: usize) -> Result<Vec<Node>, PolicyError> {
        let mut items = Vec::new();
        loop {
            match self.event()? {
                (Event::SequenceEnd | Event::MappingEnd, _) => return Ok(items),
                (event, line) => items.push(self.build(event, line, depth + 1)?),
            }
        }
    }
}

impl Node {
    /// `file:line`.
    pub fn place(&self) -> String {
        format!("{}:{}", self.file, self.line)
    }

    pub fn error(&self, problem: impl Display) -> PolicyError {
        PolicyError::at(self.place(), problem)
    }

    pub fn is_null(&self) -> bool {
        matches!(*self.value, Value::Null(_))
    }

    /// Nothing, or `""`.
    pub fn is_unset(&self) -> bool {
        self.is_null() || self.text().is_ok_and(str::is_empty)
    }

    pub fn is_map(&self) -> bool {
        matches!(*self.value, Value::Map(_))
    }

    /// A single value, exactly as written.
    pub fn raw_text(&self) -> Result<&str, PolicyError> {
        match &*self.value {
            Value::Text(text) | Value::Null(text) if text.contains('\0') => {
                Err(self.error("a value cannot hold a NUL character"))
            }
            Value::Text(text) | Value::Null(text) => Ok(text),
            Value::List(_) => Err(self.error("a single value is needed here, not a list")),
            Value::Map(_) => Err(self.error(
                "a single value is needed here; put it in quotes if it holds \": \" or starts with {",
            )),
        }
    }

    /// A single value, without spaces around it.
    pub fn text(&self) -> Result<&str, PolicyError> {
        self.raw_text().map(str::trim)
    }

    /// A single value, read by `parse`.
    pub fn parse<T, E: Display>(&self, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T, PolicyError> {
        parse(self.text()?).map_err(|problem| self.error(problem))
    }

    /// A list. One value stands for a list of one, and nothing or `""` for an empty list.
    pub fn list(&self) -> &[Self] {
        match &*self.value {
            Value::List(items) => items,
            Value::Null(_) => &[],
            Value::Text(text) if text.trim().is_empty() => &[],
            Value::Text(_) | Value::Map(_) => std::slice::from_ref(self),
        }
    }

    /// A map whose keys the user chooses.
    pub fn entries(&self) -> Result<&[(Self, Self)], PolicyError> {
        self.distinct_entries(str::to_owned)
    }

    /// A map with fixed keys. They match in any case, and with `-` for `_`.
    pub fn fields<K: MapKey>(&self) -> Result<Vec<(K, &Self)>, PolicyError> {
        let entries = self.distinct_entries(normal_key)?;
        entries.iter().map(|(key, value)| Ok((key.parse(K::parse)?, value))).collect()
    }

    /// Parses each item of a list.
    pub fn each<T>(&self, parse: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, PolicyError> {
        self.list().iter().map(|item| item.parse(&parse)).collect()
    }

    /// The texts of a list.
    pub fn texts(&self) -> Result<Vec<String>, PolicyError> {
        self.list().iter().map(|item| item.text().map(str::to_owned)).collect()
    }

    fn distinct_entries(&self, normal: fn(&str) -> String) -> Result<&[(Self, Self)], PolicyError> {
        let entries = match &*self.value {
            Value::Map(entries) => entries.as_slice(),
            Value::Null(_) => &[],
            _ => return Err(self.error("`key: value` lines are needed here, with a space after each colon")),
        };
        let mut seen = HashSet::new();
        for (key, _) in entries {
            if !seen.insert(normal(key.text()?)) {
                return Err(
                    key.error(format_args!("{:?} is given twice; merge the two into one", key.text()?))
                );
            }
        }
        Ok(entries)
    }
}

pub fn normal_key(key: &str) -> String {
    key.to_lowercase().replace('-', "_")
}
