//! Which methods and paths a route allows.

use std::fmt;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::path::{NormalizedPath, normalize};
use super::refusal::Refusal;
use super::wildcard::matches_words;

/// Why the path pattern of a [`RequestRule`] is invalid.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum RequestRuleError {
    /// The pattern does not start with a slash.
    #[error("a path must start with /")]
    NotAbsolute,
    /// The pattern has a `?`, `#`, `{`, or a `.` or `..` segment. A deny rule with such a pattern would match nothing,
    /// or less than it appears to.
    #[error("a rule cannot contain a query, a placeholder or a dot segment; write * for any one segment")]
    UnsupportedSyntax,
    /// A segment has `**` together with other characters.
    #[error("** must be a whole path segment")]
    PartialDoubleStar,
}

/// A method, or `*` for any method, and a path pattern. In the pattern, `*` matches any text within a segment, and `**`
/// matches any number of segments.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestRule {
    method: String,
    /// Percent-decoded, so a segment can contain a slash.
    segments: Vec<String>,
}

impl RequestRule {
    /// Creates a rule from a method and a path pattern.
    pub fn new(method: &str, path: &str) -> Result<Self, RequestRuleError> {
        let relative = path.strip_prefix('/').ok_or(RequestRuleError::NotAbsolute)?;
        let segments: Vec<String> = relative
            .split('/')
            .filter(|segment| !segment.is_empty())
            .map(|segment| percent_decode_str(segment).decode_utf8_lossy().into_owned())
            .collect();
        let is_unsupported =
            |segment: &String| segment.contains(['?', '#', '{']) || segment == "." || segment == "..";
        if segments.iter().any(is_unsupported) {
            return Err(RequestRuleError::UnsupportedSyntax);
        }
        if segments.iter().any(|segment| segment.contains("**") && segment != "**") {
            return Err(RequestRuleError::PartialDoubleStar);
        }
        Ok(Self { method: method.to_ascii_uppercase(), segments })
    }

    /// As an allow rule, the pattern must match both the strict and the lax split of the path.
    pub(super) fn allows(&self, method: &str, path: &NormalizedPath) -> bool {
        self.covers_method(method)
            && matches_words(&self.segments, &path.strict_segments)
            && matches_words(&self.lax_segments(), &path.lax_segments)
    }

    /// As a deny rule, the pattern needs to match only one split of the path, and ignores case.
    fn denies(&self, method: &str, path: &NormalizedPath) -> bool {
        self.covers_method(method)
            && (matches_ignoring_case(&self.segments, &path.strict_segments)
                || matches_ignoring_case(&self.lax_segments(), &path.lax_segments))
    }

    fn covers_method(&self, method: &str) -> bool {
        self.method == "*"
            || self.method.eq_ignore_ascii_case(method)
            || (self.method == "GET" && method.eq_ignore_ascii_case("HEAD"))
    }

    /// The pattern for the lax split of a path, in which an encoded slash separates segments too.
    fn lax_segments(&self) -> Vec<String> {
        self.segments.iter().flat_map(|segment| segment.split('/')).map(str::to_owned).collect()
    }
}

fn matches_ignoring_case(pattern: &[String], segments: &[Vec<u8>]) -> bool {
    let pattern: Vec<String> = pattern.iter().map(|segment| segment.to_ascii_lowercase()).collect();
    let segments: Vec<Vec<u8>> = segments.iter().map(|segment| segment.to_ascii_lowercase()).collect();
    matches_words(&pattern, &segments)
}

impl fmt::Display for RequestRule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let segments: Vec<String> = self.segments.iter().map(|segment| segment.replace('/', "%2F")).collect();
        write!(out, "{} /{}", self.method, segments.join("/"))
    }
}

/// A route's `allow` and `deny` lists.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestRules {
    /// The allowed requests. `None` allows every request that is not denied.
    pub allow: Option<Vec<RequestRule>>,
    /// The denied requests. These rules override `allow`, and ignore case.
    pub deny: Vec<RequestRule>,
}

impl RequestRules {
    /// Checks a request, and returns the path to forward, which is exactly the path that was checked. The path is
    /// normalized unless the route has no rules.
    pub fn check_request(&self, method: &str, path: &str) -> Result<String, Refusal> {
        if self.allow.is_none() && self.deny.is_empty() {
            return Ok(path.to_owned());
        }
        let normalized = normalize(path).ok_or(Refusal::Ambiguous)?;
        if self.allows(method, &normalized) { Ok(normalized.path) } else { Err(Refusal::RouteRule) }
    }

    pub(super) fn allows(&self, method: &str, path: &NormalizedPath) -> bool {
        !self.denies(method, path)
            && self.allow.as_ref().is_none_or(|allow| allow.iter().any(|rule| rule.allows(method, path)))
    }

    pub(super) fn denies(&self, method: &str, path: &NormalizedPath) -> bool {
        self.deny.iter().any(|rule| rule.denies(method, path))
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
    fn no_spelling_of_a_path_bypasses_a_rule() {
        let allow = Some(rules(&["GET /repos/**", "POST /repos/*/*/issues", "PUT /projects/team%2Fapp"]));
        let rules = RequestRules { allow, deny: rules(&["* /repos/*/vault/**"]) };
        let check = |request: &str| {
            request.split_once(' ').map(|(method, path)| rules.check_request(method, path)).unwrap()
        };
        for allowed in [
            "GET /repos",
            "HEAD /repos/a/b",
            "GET /repos/a%2Fb",
            "POST //repos/a/./b/issues/",
            "PUT /projects/team%2fapp",
        ] {
            assert!(check(allowed).is_ok(), "{allowed}");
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
            assert_eq!(check(refused), Err(Refusal::RouteRule), "{refused}");
        }
    }

    #[test]
    fn an_empty_allow_list_refuses_everything_and_no_rules_leave_the_path_unchanged() {
        assert_eq!(
            RequestRules { allow: Some(Vec::new()), deny: Vec::new() }.check_request("GET", "/"),
            Err(Refusal::RouteRule)
        );
        assert_eq!(RequestRules::default().check_request("GET", "/a//../b").unwrap(), "/a//../b");
    }
}
