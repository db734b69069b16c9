//! The file formats for lists of certificates: PEM and Java's JKS.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::{self, PemObject};
use sha1::{Digest, Sha1};

/// A certificate in DER.
pub type Certificate = serde_bytes::ByteBuf;

/// The number of bytes that fill one 64-character line of base64.
const PEM_BYTES_PER_LINE: usize = 48;

/// The magic number and version (2) at the start of a Java key store.
const JKS_HEADER: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const JKS_TRUSTED_CERTIFICATE_TAG: u32 = 2;
const JKS_CHECKSUM_SIZE: usize = 20;
/// The default password of Java's `cacerts` file.
const JKS_PASSWORD: &str = "changeit";
/// A fixed phrase that the format includes in its checksum.
const JKS_SALT: &str = "Mighty Aphrodite";

/// Parses the certificates in PEM text. Other sections, such as keys, are skipped.
pub fn read_pem(text: &[u8]) -> Result<Vec<Certificate>, pem::Error> {
    CertificateDer::pem_slice_iter(text).map(|der| Ok(der?.to_vec().into())).collect()
}

/// Encodes `certificates` as PEM text.
pub fn write_pem(certificates: &[Certificate]) -> Vec<u8> {
    let mut text = String::new();
    for certificate in certificates {
        text.push_str("-----BEGIN CERTIFICATE-----\n");
        for line in certificate.chunks(PEM_BYTES_PER_LINE) {
            BASE64_STANDARD.encode_string(line, &mut text);
            text.push('\n');
        }
        text.push_str("-----END CERTIFICATE-----\n");
    }
    text.into_bytes()
}

/// Builds a replacement for Java's `cacerts` file, whose current content is `original`.
///
/// If `original` is in JKS format, the result has its entries followed by `added`. Otherwise the result has `all`.
pub fn java_store(original: &[u8], added: &[Certificate], all: &[Certificate]) -> Vec<u8> {
    let (existing, appended) = match JksEntries::parse(original) {
        Some(entries) => (entries, added),
        None => (JksEntries::default(), all),
    };
    let mut store = JKS_HEADER.to_vec();
    store.extend(existing.count.saturating_add(appended.len() as u32).to_be_bytes());
    store.extend(existing.encoded);
    for (index, certificate) in appended.iter().enumerate() {
        push_jks_entry(&mut store, &format!("airlock-{index}"), certificate);
    }
    let password: Vec<u8> = JKS_PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let checksum = Sha1::new().chain_update(password).chain_update(JKS_SALT).chain_update(&store).finalize();
    store.extend(checksum);
    store
}

/// The entries of a Java key store, still encoded.
#[derive(Default)]
struct JksEntries<'a> {
    count: u32,
    encoded: &'a [u8],
}

impl<'a> JksEntries<'a> {
    fn parse(store: &'a [u8]) -> Option<Self> {
        let (body, _checksum) = store.strip_prefix(&JKS_HEADER)?.split_last_chunk::<JKS_CHECKSUM_SIZE>()?;
        let (count, encoded) = body.split_first_chunk()?;
        Some(Self { count: u32::from_be_bytes(*count), encoded })
    }
}

fn push_jks_entry(store: &mut Vec<u8>, alias: &str, certificate: &[u8]) {
    let creation_time = 0u64;
    store.extend(JKS_TRUSTED_CERTIFICATE_TAG.to_be_bytes());
    push_jks_string(store, alias);
    store.extend(creation_time.to_be_bytes());
    push_jks_string(store, "X.509");
    store.extend((certificate.len() as u32).to_be_bytes());
    store.extend(certificate);
}

fn push_jks_string(store: &mut Vec<u8>, text: &str) {
    store.extend((text.len() as u16).to_be_bytes());
    store.extend(text.as_bytes());
}
