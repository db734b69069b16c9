//! The body of a request to a token endpoint. It is parsed and written again, so that the server cannot read other
//! parameters from it than were checked.

use std::io::{self, ErrorKind};

use serde_json::{Map, Value};
use url::form_urlencoded;

enum Encoding {
    Empty,
    Form,
    Json,
}

pub struct TokenMessage {
    encoding: Encoding,
    parameters: Map<String, Value>,
}

impl TokenMessage {
    pub fn parse(content_type: &str, body: &[u8]) -> io::Result<Self> {
        let media_type = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        let (encoding, parameters) = match media_type.as_str() {
            _ if matches!(body, b"" | b"null") => (Encoding::Empty, Map::new()),
            "application/json" => {
                (Encoding::Json, serde_json::from_slice(body).map_err(|_| ErrorKind::InvalidInput)?)
            }
            "application/x-www-form-urlencoded" => {
                let pairs = form_urlencoded::parse(body).map(|(name, value)| (name.into(), value.into()));
                (Encoding::Form, pairs.collect())
            }
            _ => return Err(ErrorKind::InvalidInput.into()),
        };
        // Some servers ignore the case of a name, or give brackets and dots a meaning.
        let is_plain =
            |name: &String| name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        if !parameters.keys().all(is_plain) {
            return Err(ErrorKind::InvalidInput.into());
        }
        Ok(Self { encoding, parameters })
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.parameters.get(name)?.as_str()
    }

    pub fn has(&self, name: &str) -> bool {
        self.parameters.contains_key(name)
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.parameters.insert(name.to_owned(), value.into());
    }

    pub fn into_bytes(self) -> Vec<u8> {
        match self.encoding {
            Encoding::Empty => Vec::new(),
            Encoding::Json => Value::Object(self.parameters).to_string().into_bytes(),
            Encoding::Form => {
                let pairs = self.parameters.iter().filter_map(|(name, value)| Some((name, value.as_str()?)));
                form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish().into_bytes()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORM: &str = "application/x-www-form-urlencoded;charset=UTF-8";

    #[test]
    fn the_server_gets_only_the_parameters_that_were_checked() {
        for (content_type, body, expected) in [
            (FORM, "a=1&b=x%3By&a=2", "a=2&b=x%3By"),
            (FORM, "a=1;b=2", "a=1%3Bb%3D2"),
            ("Application/JSON", r#"{"a": "1", "\u0061": "2"}"#, r#"{"a":"2"}"#),
            ("", "", ""),
        ] {
            let message = TokenMessage::parse(content_type, body.as_bytes()).unwrap();
            assert_eq!(String::from_utf8(message.into_bytes()).unwrap(), expected);
        }
        for (content_type, body) in
            [(FORM, "Code=1"), (FORM, "code[]=1"), ("application/json", "[]"), ("multipart/form-data", "a=1")]
        {
            assert!(TokenMessage::parse(content_type, body.as_bytes()).is_err(), "{body}");
        }
    }
}
