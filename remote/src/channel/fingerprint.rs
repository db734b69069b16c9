//! Fingerprints: short digests of keys, for people to compare.

use sha2::{Digest, Sha256};

const FINGERPRINT_BYTES: usize = 16;

/// The text is not a fingerprint.
#[derive(Debug, thiserror::Error)]
#[error("a fingerprint is eight groups of four hex digits, as `airlock pair` prints it")]
pub struct InvalidFingerprint;

/// Returns the first 128 bits of the SHA-256 digest of `bytes`, as eight groups of four hex digits joined by dashes.
pub fn fingerprint(bytes: &[u8]) -> String {
    format_groups(&Sha256::digest(bytes)[..FINGERPRINT_BYTES])
}

/// Normalizes a typed fingerprint to the form that [`fingerprint`] returns. Dashes, spaces and case are ignored.
pub fn parse_fingerprint(text: &str) -> Result<String, InvalidFingerprint> {
    let mut bytes = [0; FINGERPRINT_BYTES];
    hex::decode_to_slice(text.replace(['-', ' '], ""), &mut bytes).map_err(|_| InvalidFingerprint)?;
    Ok(format_groups(&bytes))
}

fn format_groups(bytes: &[u8]) -> String {
    bytes.chunks(2).map(hex::encode).collect::<Vec<_>>().join("-")
}
