//! Credentials in `~/.netrc`, which pip, uv, Go and git read.

use super::login::{Login, StoredCredential};
use super::user_settings::{SettingsError, UserSettings};
use crate::language::ServiceUrl;

pub fn find(
    settings: &UserSettings<'_>,
    url: &ServiceUrl,
) -> Result<Option<StoredCredential>, SettingsError> {
    let context = settings.context;
    let path = context.path_from_variable("NETRC").unwrap_or_else(|| context.home.join(".netrc"));
    let login = settings.read(&path)?.and_then(|text| entry_for(&text, &url.target.host.to_string()));
    let login = login.and_then(|(user, password)| Login::basic(&user, &password));
    Ok(login.map(|login| StoredCredential::new(login, context.abbreviate(&path))))
}

/// The user and the password of the first entry for `host`. The `default` entry is never used, because a policy could
/// have it sent to any host.
fn entry_for(text: &str, host: &str) -> Option<(String, String)> {
    let (mut rest, mut entry) = (text, None::<(String, String)>);
    while let Some(keyword) = next_word(&mut rest) {
        match keyword.as_str() {
            "machine" | "default" if entry.is_some() => break,
            "machine" => entry = next_word(&mut rest)?.eq_ignore_ascii_case(host).then(Default::default),
            "login" | "user" | "password" | "account" => match (next_word(&mut rest), &mut entry) {
                (Some(value), Some((_, password))) if keyword == "password" => *password = value,
                (Some(value), Some((user, _))) if keyword != "account" => *user = value,
                _ => {}
            },
            // A macro ends at an empty line.
            "macdef" => rest = &rest[rest.find("\n\n").or(rest.find("\n\r\n")).unwrap_or(rest.len())..],
            _ if keyword.starts_with('#') => rest = &rest[rest.find('\n').unwrap_or(rest.len())..],
            _ => {}
        }
    }
    entry
}

/// Removes the next word from `rest`. In double quotes, a word can have spaces and backslash escapes.
fn next_word(rest: &mut &str) -> Option<String> {
    let text = rest.trim_start();
    let Some(quoted) = text.strip_prefix('"') else {
        let word;
        (word, *rest) = text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()));
        return (!word.is_empty()).then(|| word.to_owned());
    };
    let (mut characters, mut word) = (quoted.chars(), String::new());
    while let Some(character) = characters.next().filter(|character| *character != '"') {
        word.extend(if character == '\\' { characters.next() } else { Some(character) });
    }
    *rest = characters.as_str();
    Some(word)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::entry_for;

    #[test]
    fn comments_macros_and_the_default_entry_give_no_credential() {
        let text = "# machine a.test login x password comment\r\nmachine b.test login machine password #b\r\n\
                    macdef init\nmachine a.test login x password macro\n\ndefault login x password any\n";
        assert_eq!(entry_for(text, "a.test"), None);
        assert_eq!(entry_for(text, "b.test"), Some(("machine".to_owned(), "#b".to_owned())));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(500) })]

        #[test]
        fn each_host_gets_its_own_password(
            passwords in prop::collection::vec("(machine|default| |\"|\\\\|#|é|a){1,6}", 1..4),
            space in "( |\t|\r\n|\n\n)",
        ) {
            let mut text = String::new();
            for (index, password) in passwords.iter().enumerate() {
                text += &["machine", &format!("h{index}"), "login", "u", "password", &format!("{password:?}"), ""]
                    .join(&space);
            }
            for (index, password) in passwords.into_iter().enumerate() {
                prop_assert_eq!(entry_for(&text, &format!("h{index}")), Some(("u".to_owned(), password)));
            }
        }
    }
}
