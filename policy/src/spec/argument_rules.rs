//! Which arguments a tool may be called with.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use airlock_proxy::matches_words;
use serde::{Deserialize, Serialize};

/// A pattern for all of a call's arguments, word by word. Within a word `*` stands for any text, and the
/// word `**` stands for any number of arguments.
pub type ArgumentPattern = Vec<String>;

/// A tool's `allow` and `deny`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArgumentRules {
    /// `None` allows all that is not denied.
    pub allow: Option<Vec<ArgumentPattern>>,
    /// These win.
    pub deny: Vec<ArgumentPattern>,
}

impl ArgumentRules {
    /// The error says why not, and what would be allowed.
    pub fn check(&self, args: &[OsString]) -> Result<(), String> {
        let words: Vec<&[u8]> = args.iter().map(|arg| arg.as_bytes()).collect();
        let covers = |pattern: &&ArgumentPattern| matches_words(pattern, &words);
        let show = |pattern: &ArgumentPattern| {
            if pattern.is_empty() {
                "a call with no arguments".to_owned()
            } else {
                format!("`{}`", pattern.join(" "))
            }
        };
        match (self.deny.iter().find(covers), self.allow.as_deref()) {
            (Some(denied), _) => Err(format!("the policy denies {}; ask the user to run this", show(denied))),
            (None, Some([])) => {
                Err("the policy allows no call of this tool; ask the user to change its `allow`".to_owned())
            }
            (None, Some(allowed)) if !allowed.iter().any(|pattern| covers(&pattern)) => Err(format!(
                "the policy allows only {}; ask the user for anything else",
                allowed.iter().map(show).collect::<Vec<_>>().join(", ")
            )),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use wildmatch::WildMatch;

    use super::*;

    fn passes(allow: Option<&[&str]>, deny: &[&str], args: &[&str]) -> bool {
        let parse = |rules: &[&str]| {
            rules.iter().map(|rule| rule.split_whitespace().map(str::to_owned).collect()).collect()
        };
        ArgumentRules { allow: allow.map(parse), deny: parse(deny) }
            .check(&args.iter().map(Into::into).collect::<Vec<_>>())
            .is_ok()
    }

    #[test]
    fn rules_go_by_whole_arguments_and_a_denial_wins() {
        let allow = Some(&["pr list **", "issue view *", "get a?*"][..]);
        for args in
            [&["pr", "list"][..], &["pr", "list", "-L", "5"], &["issue", "view", "a b/c"], &["get", "a?b"]]
        {
            assert!(passes(allow, &[], args), "{args:?}");
        }
        for args in [
            &[][..],
            &["pr list"],
            &["pr", "listen"],
            &["issue", "view"],
            &["issue", "view", "1", "2"],
            &["get", "ab"],
        ] {
            assert!(!passes(allow, &[], args), "{args:?}");
        }
        assert!(!passes(allow, &["** --web **"], &["pr", "list", "--web"]));
        assert!(passes(None, &["auth token **"], &["auth"]) && !passes(Some(&[]), &[], &[]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(3000) })]

        #[test]
        fn both_kinds_of_star_agree_with_a_wildcard_library(pattern in "[ab*]{1,6}", text in "[ab]{0,7}") {
            let expected = WildMatch::new(&pattern).matches(&text);
            let words: Vec<String> = pattern.chars().map(|part| part.to_string().replace('*', "**")).collect();
            let args: Vec<&str> = (0..text.len()).map(|index| &text[index..=index]).collect();
            prop_assert_eq!(passes(Some(&[&words.join(" ")]), &[], &args), expected);
            prop_assert_eq!(passes(Some(&[&pattern]), &[], &[&text]), expected);
        }
    }
}
