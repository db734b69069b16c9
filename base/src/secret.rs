//! A secret's value, which is zeroed when dropped and is omitted from `Debug` output.

use secrecy::{ExposeSecret, SecretSlice};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Bytes that must not reach a log, a file or an argument list.
#[derive(Debug, Clone)]
pub struct Secret(SecretSlice<u8>);

impl Secret {
    /// Copies `value` into memory that is zeroed on drop.
    pub fn new(value: &[u8]) -> Self {
        Self(SecretSlice::new(value.into()))
    }

    /// Returns the secret bytes.
    pub fn expose(&self) -> &[u8] {
        self.0.expose_secret()
    }
}

// Secrets are serialized only into the buffers of `framing`, which are also zeroed on drop.
impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.expose())
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&serde_bytes::Bytes>::deserialize(deserializer).map(|bytes| Self::new(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debug_shows_no_part_of_the_value() {
        assert_eq!(format!("{:?}", Secret::new(b"hunter2!")), format!("{:?}", Secret::new(b"another value")));
    }
}
