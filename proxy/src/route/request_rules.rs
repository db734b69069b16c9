//! Which methods and paths a route allows.

use std::fmt;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::path::normalise;
use crate::{Refusal, matches_words};

/// A method, or `*`, and a pattern for the path: `*` within a segment, `**` for any number of segments.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestRule {
    method: String,
    segments: Vec<String>,
}

impl RequestRule {
    /// The error says what is wrong with `path`.
    pub fn new(method: &str, path: &str) -> Result<Self, &'static str> {
        let segments = path
            .strip_prefix('/')
            .ok_or("a path starts with /")?
            .split('/')
            .filter(|segment| !segment.is_empty());
        let segments: Vec<String> =
            segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy().into_owned()).collect();
        // A denial written so would match nothing, or less than it seems to.
        if segments
            .iter()
            .any(|segment| segment.contains(['?', '#', '{']) || segment == "." || segment == "..")
        {
            return Err("a rule takes no query, placeholder or dot segment; write * for any one segment");
        }
        if segments.iter().any(|segment| segment.contains("**") && segment != "**") {
            return Err("** stands alone between slashes");
        }
        Ok(Self { method: method.to_ascii_uppercase(), segments })
    }

    fn covers_method(&self, method: &str) -> bool {
        self.method == "*"
            || self.method.eq_ignore_ascii_case(method)
            || (self.method == "GET" && method.eq_ignore_ascii_case("HEAD"))
    }

    /// The pattern for each reading of a path. They differ where it has an encoded slash.
    fn readings(&self) -> [Vec<String>; 2] {
        [
            self.segments.clone(),
            self.segments.iter().flat_map(|segment| segment.split('/')).map(str::to_owned).collect(),
        ]
    }
}

impl fmt::Display for RequestRule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let segments: Vec<String> = self.segments.iter().map(|segment| segment.replace('/', "%2F")).collect();
        write!(out, "{} /{}", self.method, segments.join("/"))
    }
}

/// A route's `allow` and `deny`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestRules {
    /// `None` allows all that is not denied.
    pub allow: Option<Vec<RequestRule>>,
    /// These win, in any case of letters.
    pub deny: Vec<RequestRule>,
}

impl RequestRules {
    /// The path to send on: the one that was judged. Every reading of it must be allowed, and none denied.
    pub fn judge(&self, method: &str, path: &str) -> Result<String, Refusal> {
        if self.allow.is_none() && self.deny.is_empty() {
            return Ok(path.to_owned());
        }
        let normal = normalise(path).ok_or(Refusal::Ambiguous)?;
        let lower = normal
            .readings
            .clone()
            .map(|reading| Vec::from_iter(reading.iter().map(|segment| segment.to_ascii_lowercase())));
        let denies = |rule: &RequestRule| {
            let patterns = rule
                .readings()
                .map(|pattern| Vec::from_iter(pattern.iter().map(|segment| segment.to_ascii_lowercase())));
            rule.covers_method(method)
                && patterns.iter().zip(&lower).any(|(pattern, reading)| matches_words(pattern, reading))
        };
        let allows = |rule: &RequestRule| {
            rule.covers_method(method)
                && rule
                    .readings()
                    .iter()
                    .zip(&normal.readings)
                    .all(|(pattern, reading)| matches_words(pattern, reading))
        };
        let is_allowed =
            !self.deny.iter().any(denies) && self.allow.as_ref().is_none_or(|rules| rules.iter().any(allows));
        if is_allowed { Ok(normal.path) } else { Err(Refusal::Request) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(list: &[&str]) -> Vec<RequestRule> {
        list.iter()
            .map(|rule| rule.split_once(' ').unwrap())
            .map(|(method, path)| RequestRule::new(method, path).unwrap())
            .collect()
    }

    #[test]
    fn no_spelling_gets_around_a_rule() {
        let allow = Some(rules(&["GET /repos/**", "POST /repos/*/*/issues", "PUT /projects/team%2Fapp"]));
        let rules = RequestRules { allow, deny: rules(&["* /repos/*/vault/**"]) };
        let judge =
            |request: &str| request.split_once(' ').map(|(method, path)| rules.judge(method, path)).unwrap();
        for allowed in [
            "GET /repos",
            "HEAD /repos/a/b",
            "GET /repos/a%2Fb",
            "POST //repos/a/./b/issues/",
            "PUT /projects/team%2fapp",
        ] {
            assert!(judge(allowed).is_ok(), "{allowed}");
        }
        for refused in [
            "DELETE /repos/a/b",
            "GET /repos/../user",
            "GET /repos%2fa",
            "GET /reposs",
            "POST /repos/a/b%2fhooks/issues",
            "POST /repos/a/b/c/issues",
            "GET /repos/a/vault",
            "GET /repos/a//%76ault/x",
            "GET /repos/a/VAULT;v=1/x",
            "GET /repos/a%252fvault",
            "GET /repos/a\\vault",
        ] {
            assert_eq!(judge(refused), Err(Refusal::Request), "{refused}");
        }
    }

    #[test]
    fn an_empty_list_allows_nothing_and_no_list_changes_nothing() {
        assert_eq!(
            RequestRules { allow: Some(Vec::new()), deny: Vec::new() }.judge("GET", "/"),
            Err(Refusal::Request)
        );
        assert_eq!(RequestRules::default().judge("GET", "/a//../b").unwrap(), "/a//../b");
    }
}
