//! Validation of the URLs to which a token may be sent.

use airlock_remote::portal::origin;
use url::{Position, Url};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UrlError {
    #[error(
        "{0:?} is not a safe address; write it like https://example.org, and use http only for localhost"
    )]
    Unsafe(String),
    #[error("{0:?} has a path; give only the roost's address")]
    HasPath(String),
}

/// Returns the host and the port, as in a `Host` header.
pub fn authority(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

/// Accepts an `https` URL, or an `http` URL on loopback. The URL must have no user name, password or fragment.
pub fn parse_url(text: &str) -> Result<Url, UrlError> {
    match Url::parse(text) {
        Ok(url) if is_safe(&url) => Ok(url),
        _ => Err(UrlError::Unsafe(text.to_owned())),
    }
}

fn is_safe(url: &Url) -> bool {
    let is_confidential = match url.scheme() {
        "https" => true,
        "http" => origin::is_loopback_host(authority(url)),
        _ => false,
    };
    let has_credentials = !url[Position::BeforeUsername..Position::BeforeHost].is_empty();
    is_confidential && !has_credentials && url.fragment().is_none()
}

/// Like [`parse_url`], but rejects a path. Returns the origin in the form of a browser's `Origin` header.
pub fn parse_origin(text: &str) -> Result<String, UrlError> {
    let url = parse_url(text)?;
    if &url[Position::BeforePath..] != "/" {
        return Err(UrlError::HasPath(text.to_owned()));
    }
    Ok(url.origin().ascii_serialization())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const URL_PARTS: &[&str] = &["localhost", "127.0.0.1", "a.test", ".", "@", ":8", "/", "\\", "#", "?"];

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(10),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn an_accepted_origin_is_https_or_on_loopback(
            scheme in "https?|HTTP|ws|javascript",
            parts in prop::collection::vec(prop::sample::select(URL_PARTS), 1..4),
        ) {
            let text = format!("{scheme}://{}", parts.concat());
            if let Ok(origin) = parse_origin(&text) {
                if let Some(authority) = origin.strip_prefix("http://") {
                    let host = authority.split(':').next().unwrap();
                    prop_assert!(["localhost", "127.0.0.1"].contains(&host), "{text}");
                } else {
                    prop_assert!(origin.starts_with("https://"), "{text}");
                }
                prop_assert_eq!(parse_origin(&origin), Ok(origin));
            }
        }
    }

    #[test]
    fn a_plain_origin_is_accepted_unchanged() {
        for origin in ["https://a.test", "http://localhost"] {
            assert_eq!(parse_origin(origin).as_deref(), Ok(origin));
        }
    }
}
