//! The arguments that a tool may be called with.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use airlock_proxy::matches_words;
use serde::{Deserialize, Serialize};

/// A pattern for a whole argument list, with one element for each argument. Within an element `*` matches any text,
/// and the element `**` matches any number of arguments.
pub type ArgumentPattern = Vec<String>;

/// A tool's `allow` and `deny`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArgumentRules {
    /// `None` allows every call that is not denied.
    pub allow: Option<Vec<ArgumentPattern>>,
    /// These take precedence over `allow`.
    pub deny: Vec<ArgumentPattern>,
}

/// Why a call is refused. The agent reads the message.
#[derive(Debug, thiserror::Error)]
pub enum ArgumentsDenied {
    /// The call matches this pattern of `deny`.
    #[error("the policy denies {}; ask the user to run this", describe(.0))]
    Denied(ArgumentPattern),
    /// `allow` is empty.
    #[error("the policy allows no call of this tool; ask the user to change its `allow`")]
    NothingAllowed,
    /// The call matches none of these patterns of `allow`.
    #[error("the policy allows only {}; ask the user for anything else", describe_all(.0))]
    NotAllowed(Vec<ArgumentPattern>),
}

fn describe(pattern: &[String]) -> String {
    if pattern.is_empty() {
        "a call with no arguments".to_owned()
    } else {
        format!("`{}`", pattern.join(" "))
    }
}

fn describe_all(patterns: &[ArgumentPattern]) -> String {
    patterns.iter().map(|pattern| describe(pattern)).collect::<Vec<_>>().join(", ")
}

impl ArgumentRules {
    /// Checks that the tool may be called with `args`.
    pub fn check(&self, args: &[OsString]) -> Result<(), ArgumentsDenied> {
        let args: Vec<&[u8]> = args.iter().map(|arg| arg.as_bytes()).collect();
        if let Some(pattern) = self.deny.iter().find(|pattern| matches_words(pattern, &args)) {
            return Err(ArgumentsDenied::Denied(pattern.clone()));
        }
        match self.allow.as_deref() {
            None => Ok(()),
            Some([]) => Err(ArgumentsDenied::NothingAllowed),
            Some(allowed) if allowed.iter().any(|pattern| matches_words(pattern, &args)) => Ok(()),
            Some(allowed) => Err(ArgumentsDenied::NotAllowed(allowed.to_vec())),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use wildmatch::WildMatch;

    use super::*;

    fn is_allowed(allow: Option<&[&str]>, deny: &[&str], args: &[&str]) -> bool {
        let parse = |rules: &[&str]| {
            rules.iter().map(|rule| rule.split_whitespace().map(str::to_owned).collect()).collect()
        };
        ArgumentRules { allow: allow.map(parse), deny: parse(deny) }
            .check(&args.iter().map(Into::into).collect::<Vec<_>>())
            .is_ok()
    }

    #[test]
    fn rules_match_whole_arguments_and_a_denial_wins() {
        let allow = Some(&["pr list **", "issue view *", "get a?*"][..]);
        for args in
            [&["pr", "list"][..], &["pr", "list", "-L", "5"], &["issue", "view", "a b/c"], &["get", "a?b"]]
        {
            assert!(is_allowed(allow, &[], args), "{args:?}");
        }
        for args in [
            &[][..],
            &["pr list"],
            &["pr", "listen"],
            &["issue", "view"],
            &["issue", "view", "1", "2"],
            &["get", "ab"],
        ] {
            assert!(!is_allowed(allow, &[], args), "{args:?}");
        }
        assert!(!is_allowed(allow, &["** --web **"], &["pr", "list", "--web"]));
        assert!(is_allowed(None, &["auth token **"], &["auth"]) && !is_allowed(Some(&[]), &[], &[]));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::with_cases(3000)
        })]

        #[test]
        fn both_kinds_of_star_agree_with_a_wildcard_library(pattern in "[ab*]{1,6}", text in "[ab]{0,7}") {
            let expected = WildMatch::new(&pattern).matches(&text);
            let words: Vec<String> =
                pattern.chars().map(|part| part.to_string().replace('*', "**")).collect();
            let args: Vec<&str> = (0..text.len()).map(|index| &text[index..=index]).collect();
            prop_assert_eq!(is_allowed(Some(&[&words.join(" ")]), &[], &args), expected);
            prop_assert_eq!(is_allowed(Some(&[&pattern]), &[], &[&text]), expected);
        }
    }
}
