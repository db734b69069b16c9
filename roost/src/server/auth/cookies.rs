//! The roost's cookies.

use airlock_remote::portal::credentials::cookie_values;
use airlock_remote::portal::origin::single_header;
use axum::http::HeaderMap;
use axum::http::header::HOST;

use crate::server::state::Roost;

pub struct Cookie {
    name: String,
    is_secure: bool,
}

impl Cookie {
    /// The cookie that holds one half of a browser's token.
    pub fn token(roost: &Roost, request_headers: &HeaderMap) -> Self {
        Self::new("roost", roost, request_headers)
    }

    /// The cookie that holds all state of a sign-in in progress, so that anonymous requests use no memory on the roost.
    pub fn sign_in(roost: &Roost, request_headers: &HeaderMap) -> Self {
        Self::new("roost-sign-in", roost, request_headers)
    }

    /// The prefix `__Host-` prevents other hosts of the same site from setting the cookie. The port is in the name
    /// because a browser sends a host's cookies to all of its ports, where other roosts may listen.
    fn new(base_name: &str, roost: &Roost, request_headers: &HeaderMap) -> Self {
        let is_secure = roost.config.url.as_deref().unwrap_or(roost.scheme).starts_with("https");
        let prefix = if is_secure { "__Host-" } else { "" };
        let port = explicit_port(request_headers).unwrap_or(0);
        Self { name: format!("{prefix}{base_name}-{port}"), is_secure }
    }

    /// Returns the cookie's values. A request can have several cookies of one name.
    pub fn values(&self, request_headers: &HeaderMap) -> Vec<String> {
        cookie_values(request_headers, &self.name)
    }

    /// Returns the value of a `Set-Cookie` header.
    pub fn set_header(&self, value: &str, max_age_seconds: u32) -> String {
        let secure = if self.is_secure { "; Secure" } else { "" };
        format!("{}={value}; Path=/; Max-Age={max_age_seconds}; HttpOnly; SameSite=Lax{secure}", self.name)
    }

    /// Returns the value of a `Set-Cookie` header that deletes the cookie.
    pub fn delete_header(&self) -> String {
        self.set_header("", 0)
    }
}

fn explicit_port(request_headers: &HeaderMap) -> Option<u16> {
    single_header(request_headers, HOST)?.rsplit(':').next()?.parse().ok()
}
