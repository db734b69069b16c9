//! The email address that identifies a person.

use airlock_policy::language::PolicyError;
use airlock_policy::language::yaml::Node;

const MAX_LENGTH: usize = 254;

/// A text is not an acceptable email address.
#[derive(Debug, thiserror::Error)]
#[error("that is not an email address; write it like ann@example.org")]
pub struct InvalidEmail;

/// Validates an address and returns it in lower case. Only ASCII is accepted, so that one address cannot be
/// mistaken for another.
pub fn parse_email(text: &str) -> Result<String, InvalidEmail> {
    let email = text.trim().to_ascii_lowercase();
    let is_valid = email.len() <= MAX_LENGTH
        && email.bytes().all(|byte| byte.is_ascii_graphic() && byte != b',')
        && email.split_once('@').is_some_and(|(name, host)| !name.is_empty() && !host.is_empty());
    if is_valid { Ok(email) } else { Err(InvalidEmail) }
}

pub(super) fn parse_email_list(list: &Node) -> Result<Vec<String>, PolicyError> {
    list.list().iter().map(|item| item.parse(parse_email)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(10), ..ProptestConfig::default() })]

        #[test]
        fn case_is_ignored_and_lookalike_letters_are_rejected(
            text in "[kK\u{212a}][iI\u{130}\u{131}]@[aA\u{430}]",
        ) {
            prop_assert_eq!(parse_email(&text).ok(), text.is_ascii().then(|| "ki@a".to_owned()));
        }
    }
}
