//! The page's files, which the build has embedded, and the policy that the browser is to hold them to.

use crate::Error;

macro_rules! built {
    ($name:literal) => {
        include_str!(concat!(env!("OUT_DIR"), "/page/", $name))
    };
}

/// Why the build made no page; empty if it did.
const MISSING: &str = built!("missing");
const INDEX: &str = include_str!("../../../web/index.html");

/// Each one's path, type and content.
pub const FILES: [(&str, &str, &str); 3] = [
    ("/portal.js", "text/javascript; charset=utf-8", built!("portal.js")),
    ("/portal.css", "text/css; charset=utf-8", built!("portal.css")),
    ("/icon.svg", "image/svg+xml", include_str!("../../../web/icon.svg")),
];

/// For every response that is not the page.
pub const NOTHING_ALLOWED: &str =
    "default-src 'none'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'";

pub fn check_built() -> Result<(), Error> {
    Some(MISSING).filter(|why| !why.is_empty()).map_or(Ok(()), |why| Err(Error::NoPortal(why)))
}

/// Both arguments are hex, and `secret` is empty for a browser that has its own already.
pub fn index(nonce: &str, secret: &str) -> String {
    INDEX.replace("$NONCE", nonce).replace("$SECRET", secret)
}

/// The nonce is for styles alone: those that the terminal makes, and a preview's. Frames are for previews that the user chooses to load.
pub fn policy(nonce: &str) -> String {
    format!(
        "{NOTHING_ALLOWED}; script-src 'self'; style-src 'self' 'nonce-{nonce}'; img-src 'self'; connect-src 'self'; \
         frame-src http: https:; require-trusted-types-for 'script'; trusted-types markdown"
    )
}
