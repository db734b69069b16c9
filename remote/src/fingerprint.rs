//! The fingerprints by which people compare keys.

use sha2::{Digest, Sha256};

/// 128 bits of a digest, for people to compare.
pub fn fingerprint(bytes: &[u8]) -> String {
    grouped(&Sha256::digest(bytes)[..16])
}

/// As [`fingerprint`] writes it, from what a person has typed.
pub fn parse_fingerprint(text: &str) -> Result<String, String> {
    let mut bytes = [0; 16];
    hex::decode_to_slice(text.replace(['-', ' '], ""), &mut bytes).map(|()| grouped(&bytes)).map_err(|_| {
        "a fingerprint is eight groups of four hex digits, as `airlock pair` prints it".to_owned()
    })
}

fn grouped(bytes: &[u8]) -> String {
    bytes.chunks(2).map(hex::encode).collect::<Vec<_>>().join("-")
}
