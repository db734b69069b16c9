//! YAML as a tree in which each value has its line. Every scalar stays text, so that the reader of a key decides
//! what `no`, `1.10` and `0755` mean.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::ops::Range;
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, StrInput};

use super::error::PolicyError;
use super::file::MAX_BYTES;
use super::map_key::MapKey;
pub use super::map_key::normalize_key;

const MAX_DEPTH: usize = 16;
/// The largest size of a document with its aliases expanded. Each value and each byte of text counts as one.
const MAX_EXPANDED_SIZE: usize = 2 << 20;
/// The parser's anchor id for a value that has no anchor.
const NO_ANCHOR: usize = 0;

/// The content of a [`Node`].
#[derive(Debug, Clone)]
pub enum Value {
    /// An empty value, `~` or `null`, with the text as it was written.
    Null(String),
    /// Any other scalar.
    Text(String),
    /// A sequence.
    List(Vec<Node>),
    /// The keys and values of a mapping, in the order of the file.
    Map(Vec<(Node, Node)>),
}

/// A YAML value and its position in the file.
#[derive(Debug, Clone)]
pub struct Node {
    /// The content, which an alias shares with its anchor.
    pub value: Rc<Value>,
    file: Rc<str>,
    line: usize,
    /// The value's offsets in characters, after any BOM. For a list or a map only the start is meaningful.
    pub span: Range<usize>,
    /// Whether this is an unquoted scalar that continues on the next line.
    pub is_folded: bool,
}

/// Parses a file with one document. An empty file gives a null. `file` is the file's name in errors.
pub fn parse(file: &str, bytes: &[u8]) -> Result<Node, PolicyError> {
    let mut builder = TreeBuilder {
        parser: Parser::new_from_str(decode(file, bytes)?),
        file: file.into(),
        anchors: HashMap::new(),
        expanded_size: 0,
        last_span: 0..0,
        last_is_folded: false,
    };
    let mut document = None;
    loop {
        let node = match builder.next_event()? {
            (Event::StreamEnd, _) => break,
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => continue,
            (event, line) => builder.build(event, line, 0)?,
        };
        if node.is_null() {
            continue;
        }
        if document.is_some() {
            return Err(node.error("a second document starts here; remove the `---` above"));
        }
        document = Some(node);
    }
    Ok(document.unwrap_or_else(|| builder.node(Value::Null(String::new()), 1)))
}

/// Checks a file's size and encoding, and returns its text without any BOM.
pub fn decode<'a>(file: &str, bytes: &'a [u8]) -> Result<&'a str, PolicyError> {
    if bytes.len() as u64 > MAX_BYTES {
        return Err(PolicyError::at(file, "the policy is over 1 MiB; check that this is the right file"));
    }
    let error_at = |offset: usize, message: &str| {
        let line = 1 + bytes[..offset].iter().filter(|byte| **byte == b'\n').count();
        PolicyError::at(format_args!("{file}:{line}"), message)
    };
    let text = str::from_utf8(bytes)
        .map_err(|error| error_at(error.valid_up_to(), "this is not UTF-8; save the file as UTF-8"))?;
    // The YAML parser would treat a NUL as the end of the file, and silently drop the rules after it.
    if let Some(offset) = text.find('\0') {
        return Err(error_at(offset, "there is a NUL character here; save the file as UTF-8 text"));
    }
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

/// Builds nodes from the parser's events.
struct TreeBuilder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    file: Rc<str>,
    /// The node and the expanded size of each anchor, by id.
    anchors: HashMap<usize, (Node, usize)>,
    expanded_size: usize,
    /// The span of the latest event.
    last_span: Range<usize>,
    /// Whether the latest event was an unquoted scalar of several lines.
    last_is_folded: bool,
}

impl<'a> TreeBuilder<'a> {
    fn node(&self, value: Value, line: usize) -> Node {
        Node {
            value: Rc::new(value),
            file: self.file.clone(),
            line,
            span: self.last_span.clone(),
            is_folded: self.last_is_folded,
        }
    }

    fn error(&self, line: usize, message: impl Display) -> PolicyError {
        PolicyError::at(format_args!("{}:{line}", self.file), message)
    }

    fn syntax_error(&self, error: &ScanError) -> PolicyError {
        // The parser describes its errors only as text.
        let cause = error.info();
        let advice = if cause.contains("alias") || cause.contains("anchor") {
            "put a value that starts with * or & in quotes"
        } else {
            "check the indentation (spaces, not tabs), quotes and brackets here and just above"
        };
        self.error(error.marker().line(), format_args!("this is not YAML ({cause}); {advice}"))
    }

    /// The next event and its line.
    fn next_event(&mut self) -> Result<(Event<'a>, usize), PolicyError> {
        let Some(result) = self.parser.next_event() else { return Ok((Event::StreamEnd, 0)) };
        let (event, span) = result.map_err(|error| self.syntax_error(&error))?;
        self.last_span = span.start.index()..span.end.index();
        self.last_is_folded =
            matches!(event, Event::Scalar(_, ScalarStyle::Plain, ..)) && span.end.line() > span.start.line();
        Ok((event, span.start.line()))
    }

    /// Builds the node that starts with `event`.
    fn build(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<Node, PolicyError> {
        if depth > MAX_DEPTH {
            let message = format!("values are nested more than {MAX_DEPTH} deep; no policy needs that");
            return Err(self.error(line, message));
        }
        let size_before = self.expanded_size;
        let span = self.last_span.clone();
        let (node, anchor) = match event {
            Event::Scalar(.., Some(_))
            | Event::SequenceStart(_, Some(_))
            | Event::MappingStart(_, Some(_)) => {
                let message = "tags are not used in a policy; put a value that starts with ! in quotes";
                return Err(self.error(line, message));
            }
            Event::Scalar(text, style, anchor, None) => {
                self.expanded_size += text.len();
                let is_null =
                    style == ScalarStyle::Plain && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                let value = if is_null { Value::Null(text.into()) } else { Value::Text(text.into()) };
                (self.node(value, line), anchor)
            }
            Event::SequenceStart(anchor, None) => {
                let items = self.build_children(depth)?;
                (self.node(Value::List(items), line), anchor)
            }
            Event::MappingStart(anchor, None) => {
                let mut children = self.build_children(depth)?.into_iter();
                let entries = std::iter::from_fn(|| children.next().zip(children.next())).collect();
                (self.node(Value::Map(entries), line), anchor)
            }
            Event::Alias(anchor) => {
                let (node, size) =
                    self.anchors.get(&anchor).ok_or_else(|| self.error(line, "an alias refers to itself"))?;
                self.expanded_size += size;
                (node.clone(), NO_ANCHOR)
            }
            _ => return Err(self.error(line, "the file ends too early; check its quotes and brackets")),
        };
        self.expanded_size += 1;
        if self.expanded_size > MAX_EXPANDED_SIZE {
            return Err(self.error(line, "the aliases make this policy too large; write it without them"));
        }
        let node = Node { span, ..node };
        if anchor != NO_ANCHOR {
            self.anchors.insert(anchor, (node.clone(), self.expanded_size - size_before));
        }
        Ok(node)
    }

    /// Builds the items of the current list, or the alternating keys and values of the current map.
    fn build_children(&mut self, depth: usize) -> Result<Vec<Node>, PolicyError> {
        let mut children = Vec::new();
        loop {
            match self.next_event()? {
                (Event::SequenceEnd | Event::MappingEnd, _) => return Ok(children),
                (event, line) => children.push(self.build(event, line, depth + 1)?),
            }
        }
    }
}

impl Node {
    /// The value's position, as `file:line`.
    pub fn location(&self) -> String {
        format!("{}:{}", self.file, self.line)
    }

    /// An error at this value's line.
    pub fn error(&self, message: impl Display) -> PolicyError {
        PolicyError::at(self.location(), message)
    }

    /// Whether the value is missing, `~` or `null`.
    pub fn is_null(&self) -> bool {
        matches!(*self.value, Value::Null(_))
    }

    /// Whether the value is null or blank text.
    pub fn is_unset(&self) -> bool {
        self.is_null() || self.text().is_ok_and(str::is_empty)
    }

    /// Whether the value is a map.
    pub fn is_map(&self) -> bool {
        matches!(*self.value, Value::Map(_))
    }

    /// The text of a scalar, exactly as written.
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

    /// The text of a scalar, trimmed.
    pub fn text(&self) -> Result<&str, PolicyError> {
        self.raw_text().map(str::trim)
    }

    /// Parses a scalar, and adds the file and line to the parser's error.
    pub fn parse<T, E: Display>(&self, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T, PolicyError> {
        parse(self.text()?).map_err(|error| self.error(error))
    }

    /// The items of a list. Any other value counts as a list of one item, or of none if the value is unset.
    pub fn list(&self) -> &[Self] {
        match &*self.value {
            Value::List(items) => items,
            Value::Null(_) => &[],
            Value::Text(text) if text.trim().is_empty() => &[],
            Value::Text(_) | Value::Map(_) => std::slice::from_ref(self),
        }
    }

    /// Parses each item of a list.
    pub fn each<T, E: Display>(&self, parse: impl Fn(&str) -> Result<T, E>) -> Result<Vec<T>, PolicyError> {
        self.list().iter().map(|item| item.parse(&parse)).collect()
    }

    /// The trimmed text of each item of a list.
    pub fn texts(&self) -> Result<Vec<String>, PolicyError> {
        self.list().iter().map(|item| item.text().map(str::to_owned)).collect()
    }

    /// The entries of a map whose keys the user chooses. A repeated key is an error.
    pub fn entries(&self) -> Result<&[(Self, Self)], PolicyError> {
        self.distinct_entries(str::to_owned)
    }

    /// The value of a map's key, which must be spelled exactly.
    pub fn get(&self, name: &str) -> Option<&Self> {
        let Value::Map(entries) = &*self.value else { return None };
        entries.iter().find(|(key, _)| key.text().is_ok_and(|text| text == name)).map(|(_, value)| value)
    }

    /// The entries of a map with fixed keys. A key matches in any case, and with `-` for `_`.
    pub fn fields<K: MapKey>(&self) -> Result<Vec<(K, &Self)>, PolicyError> {
        let entries = self.distinct_entries(normalize_key)?;
        entries.iter().map(|(key, value)| Ok((key.parse(K::parse)?, value))).collect()
    }

    /// The entries of a map. Two keys that are equal after `normalize` are an error.
    pub(crate) fn distinct_entries(
        &self,
        normalize: fn(&str) -> String,
    ) -> Result<&[(Self, Self)], PolicyError> {
        let entries = match &*self.value {
            Value::Map(entries) => entries.as_slice(),
            Value::Null(_) => &[],
            _ => return Err(self.error("`key: value` lines are needed here, with a space after each colon")),
        };
        let mut seen = HashSet::new();
        for (key, _) in entries {
            let name = key.text()?;
            if !seen.insert(normalize(name)) {
                return Err(key.error(format_args!("{name:?} is given twice; merge the two into one")));
            }
        }
        Ok(entries)
    }
}
