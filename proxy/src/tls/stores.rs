//! Lists of certificates in the forms that clients read.

use std::io;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sha1::{Digest, Sha1};

use super::Certificate;

/// The start of a Java key store, version 2.
const JKS: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const JKS_TRUSTED_CERTIFICATE: u32 = 2;
const JKS_DIGEST_SIZE: usize = 20;

/// The certificates in PEM text. Anything else in it, such as a key, is left out.
pub fn read_pem(text: &[u8]) -> io::Result<Vec<Certificate>> {
    let certificates = CertificateDer::pem_slice_iter(text).map(|read| read.map(|der| der.to_vec().into()));
    certificates.collect::<Result<_, _>>().map_err(|_| io::Error::other("it is not valid PEM"))
}

/// `certificates` as PEM text.
pub fn write_pem(certificates: &[Certificate]) -> Vec<u8> {
    let mut text = String::new();
    for certificate in certificates {
        text.push_str("-----BEGIN CERTIFICATE-----\n");
        for line in certificate.chunks(48) {
            BASE64_STANDARD.encode_string(line, &mut text);
            text.push('\n');
        }
        text.push_str("-----END CERTIFICATE-----\n");
    }
    text.into_bytes()
}

/// A store to take the place of Java's `cacerts`, whose content is `old`: that with `added`; or, if it is in another
/// format than JKS, one of `all`.
pub fn java_store(old: &[u8], added: &[Certificate], all: &[Certificate]) -> Vec<u8> {
    let kept = old
        .strip_prefix(&JKS)
        .and_then(|rest| rest.split_last_chunk::<JKS_DIGEST_SIZE>()?.0.split_first_chunk());
    let (count, entries, new) =
        kept.map_or((0, &[][..], all), |(count, entries)| (u32::from_be_bytes(*count), entries, added));
    let mut store = [&JKS[..], &count.saturating_add(new.len() as u32).to_be_bytes(), entries].concat();
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    for (number, certificate) in new.iter().enumerate() {
        let (alias, date, size) =
            (text(&format!("airlock-{number}")), [0; 8], (certificate.len() as u32).to_be_bytes());
        store.extend(
            [&JKS_TRUSTED_CERTIFICATE.to_be_bytes()[..], &alias, &date, &text("X.509"), &size, certificate]
                .concat(),
        );
    }
    // The format's checksum covers the usual password of this file, and a fixed phrase.
    let password: Vec<u8> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    let digest =
        Sha1::new().chain_update(password).chain_update("Mighty Aphrodite").chain_update(&store).finalize();
    store.extend(digest);
    store
}
