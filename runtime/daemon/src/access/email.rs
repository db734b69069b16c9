//! The address by which a person is known.

const LONGEST: usize = 254;

/// In lower case, and only ASCII, so that one address cannot pass for another.
pub fn parse_email(text: &str) -> Result<String, String> {
    let email = text.trim().to_ascii_lowercase();
    let is_fit = email.len() <= LONGEST
        && email.bytes().all(|byte| byte.is_ascii_graphic() && byte != b',')
        && email.split_once('@').is_some_and(|(name, host)| !name.is_empty() && !host.is_empty());
    is_fit
        .then_some(email)
        .ok_or_else(|| "that is no email address; write it like ann@example.org".to_owned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(10), ..ProptestConfig::default() })]

        #[test]
        fn only_its_own_letters_in_either_case_spell_an_address(text in "[kK\u{212a}][iI\u{130}\u{131}]@[aA\u{430}]") {
            prop_assert_eq!(parse_email(&text).ok(), text.is_ascii().then(|| "ki@a".to_owned()));
        }
    }
}
