//! Checks that a URL from a session is the provider's own login page, and finds its callback.

use airlock_policy::spec::LoginUrl;
use airlock_proxy::LoginCallback;
use url::{Host, Url};

const MAX_URL_LENGTH: usize = 4096;
/// Lower ports belong to the system's services.
const MIN_CALLBACK_PORT: u16 = 1024;
/// With these parameters, a provider takes the others from elsewhere, or delivers the result elsewhere.
const OVERRIDE_PARAMETERS: [&str; 3] = ["request", "request_uri", "response_mode"];

pub struct LoginPage {
    /// The URL to open. It is built from the profile's, and its parameters are encoded again, so it has no character
    /// that means something to a shell or starts an option.
    pub url: Url,
    pub callback: LoginCallback,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PageError {
    #[error("a session can open only its agent's login page; open other addresses yourself")]
    OtherSite,
    #[error(
        "the address is not a login page that the agent's profile lists, with a callback on this machine; \
         log in outside the sandbox"
    )]
    NotLoginPage,
}

impl LoginPage {
    pub fn parse(text: &str, pages: &[LoginUrl]) -> Result<Self, PageError> {
        let url = Url::parse(text).map_err(|_| PageError::OtherSite)?;
        let on_site: Vec<_> = pages.iter().filter(|page| url.domain() == Some(&page.host)).collect();
        if on_site.is_empty() {
            return Err(PageError::OtherSite);
        }
        let is_plain = text.len() <= MAX_URL_LENGTH && url.scheme() == "https" && url.port().is_none();
        on_site
            .into_iter()
            .filter(|_| is_plain)
            .find_map(|page| Self::of(&url, page))
            .ok_or(PageError::NotLoginPage)
    }

    fn of(url: &Url, page: &LoginUrl) -> Option<Self> {
        let parameters: Vec<(String, String)> = url.query_pairs().into_owned().collect();
        let only = |wanted: &str| {
            let mut values = parameters.iter().filter(|(name, _)| name.eq_ignore_ascii_case(wanted));
            values.next().filter(|_| values.next().is_none()).map(|(_, value)| value)
        };
        let is_page = url.path() == page.path
            && page.query.iter().all(|(name, value)| only(name) == Some(value))
            && parameters.iter().all(|(name, _)| !OVERRIDE_PARAMETERS.contains(&&*name.to_ascii_lowercase()));
        let (redirect, state) = (Url::parse(only("redirect_uri")?).ok()?, only("state")?.clone());
        let is_loopback = match redirect.host()? {
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(address) => address == std::net::Ipv4Addr::LOCALHOST,
            Host::Ipv6(address) => address.is_loopback(),
        };
        // A provider could read a URL that is not in its normal form differently.
        let is_normal = redirect.as_str() == only("redirect_uri")? && redirect.username().is_empty();
        let port = redirect.port().filter(|port| *port >= MIN_CALLBACK_PORT)?;
        if !is_page || !is_loopback || !is_normal || redirect.scheme() != "http" || redirect.query().is_some()
        {
            return None;
        }
        let url = Url::parse_with_params(&format!("https://{}{}", page.host, page.path), &parameters).ok()?;
        Some(Self { url, callback: LoginCallback { url: redirect, port, state } })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str =
        "https://auth.test/authorize?client_id=app&state=s&redirect_uri=http://localhost:1455/done";

    fn parse(text: &str) -> Result<LoginPage, PageError> {
        let query = vec![("client_id".to_owned(), "app".to_owned())];
        LoginPage::parse(text, &[LoginUrl { host: "auth.test".into(), path: "/authorize".into(), query }])
    }

    #[test]
    fn only_the_providers_page_with_a_callback_on_loopback_is_accepted() {
        assert_eq!(parse(GOOD).unwrap().callback.port, 1455);
        for (from, to) in [
            ("https", "http"),
            ("auth.test", "auth.test.other.test"),
            ("auth.test", "auth.test@other.test"),
            ("auth.test", "auth.test:444"),
            ("/authorize", "/authorize/../logout"),
            ("=app", "=other"),
            ("&state=s", "&state=s&Client_Id=other"),
            ("&state=s", "&state=s&request_uri=x"),
            ("&state=s", ""),
            ("localhost", "other.test"),
            ("localhost", "other.test%5C@localhost"),
            ("1455", "631"),
            ("/done", "/done&redirect_uri=https://other.test"),
        ] {
            assert!(parse(&GOOD.replacen(from, to, 1)).is_err(), "{to}");
        }
    }

    #[test]
    fn the_opened_url_has_no_character_that_a_shell_would_expand() {
        let page = parse(&format!("{GOOD}&hint=$(a)`b` 'c';\"d\"\\|#e")).unwrap();
        assert!(
            page.url.as_str().ends_with("hint=%24%28a%29%60b%60+%27c%27%3B%22d%22%5C%7C"),
            "{}",
            page.url
        );
    }
}
