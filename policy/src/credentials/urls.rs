//! Extracts URLs from lockfiles and config files, without parsing each file's format.

use percent_encoding::percent_decode_str;
use url::Url;

use super::login::{Login, StoredCredential};
use crate::language::ServiceUrl;

/// The URLs in a file that follow one of `keys`, or all of its URLs if `keys` is empty. Comments are ignored.
pub fn in_file(contents: &str, keys: &[&str]) -> Vec<String> {
    // Java properties files escape colons, and JSON may escape slashes.
    let contents = join_continuation_lines(&contents.replace("\\:", ":").replace("\\/", "/"));
    let mut urls = Vec::new();
    for line in contents.lines() {
        if line.trim_start().starts_with(['#', ';']) {
            continue;
        }
        let line = before(line, " #");
        if keys.is_empty() {
            urls.extend(in_text(line));
        }
        for (start, _) in keys.iter().flat_map(|key| line.match_indices(key)) {
            // A JSON file may be a single line, so the value ends where the next key starts.
            let value = before(before(&line[start..], ",\""), ", \"");
            urls.extend(in_text(value));
        }
    }
    urls.into_iter().map(str::to_owned).collect()
}

/// The URLs in `text`, each without a prefix such as `git+`.
pub fn in_text(text: &str) -> impl Iterator<Item = &str> {
    let ends_url = |character: char| character.is_whitespace() || "\"',|<>".contains(character);
    text.match_indices("://").filter_map(move |(separator, _)| {
        let scheme = text[..separator].rsplit(|character: char| !character.is_ascii_alphabetic()).next()?;
        text[separator - scheme.len()..].split(ends_url).next()
    })
}

/// The login in a URL on the host and port of `service`. Each of `texts` comes with the name of its file or variable.
/// The URL whose path shares the most segments with the service's wins, and then the first.
pub(super) fn login_for(
    service: &ServiceUrl,
    texts: impl IntoIterator<Item = (String, String)>,
) -> Option<StoredCredential> {
    let mut candidates = Vec::new();
    for (text, place) in texts {
        for url in in_file(&text, &[]).iter().filter_map(|url| Url::parse(url).ok()) {
            let decode = |part| percent_decode_str(part).decode_utf8_lossy();
            if let Ok(found) = ServiceUrl::from_url(&url)
                && found.has_origin_of(service)
                && let Some(login) =
                    Login::basic(&decode(url.username()), &decode(url.password().unwrap_or_default()))
            {
                let segments = found.path.split('/').zip(service.path.split('/'));
                let shared = segments.take_while(|(ours, theirs)| ours == theirs).count();
                candidates.push((shared, StoredCredential::new(login, place.clone())));
            }
        }
    }
    candidates.into_iter().rev().max_by_key(|(shared, _)| *shared).map(|(_, credential)| credential)
}

/// `text` without the user and the password of any URL. Returns `None` if part of a login could remain.
pub(crate) fn without_logins(text: &str) -> Option<String> {
    let mut cleaned = text.to_owned();
    for url in in_text(text) {
        let (_, rest) = url.split_once("://")?;
        if let Some((login, _)) = rest.split('/').next()?.rsplit_once('@') {
            cleaned = cleaned.replace(&format!("://{login}@"), "://");
        }
    }
    (!cleaned.contains(['@', '?'])).then_some(cleaned)
}

/// Appends each indented URL to the line before it. pip's config lists several URLs for one key in that way.
fn join_continuation_lines(text: &str) -> String {
    let mut joined = String::new();
    for line in text.lines() {
        let is_continuation = line.starts_with([' ', '\t']) && line.trim_start().starts_with("http");
        joined.push(if is_continuation { ' ' } else { '\n' });
        joined.push_str(line);
    }
    joined
}

/// The part of `text` before the first `delimiter`, or all of `text` if there is none.
fn before<'a>(text: &'a str, delimiter: &str) -> &'a str {
    text.split_once(delimiter).map_or(text, |(head, _)| head)
}

#[cfg(test)]
mod tests {
    use super::in_file;

    #[test]
    fn only_the_value_of_a_listed_key_counts() {
        let json = r#"{"resolved":"git+https://a.example/x","funding":"https://b.example"}"#;
        assert_eq!(in_file(json, &["\"resolved\""]), ["https://a.example/x"]);
    }

    #[test]
    fn continuation_lines_count_and_comments_do_not() {
        let config = "# index-url = https://a.example\nindex-url =\n  https://b.example\n  https://c.example";
        assert_eq!(in_file(config, &["index-url"]), ["https://b.example", "https://c.example"]);
    }
}
