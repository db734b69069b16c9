//! Random bytes from the operating system.

use std::io;

/// Returns `SIZE` bytes that are suitable for keys and tokens.
pub fn random<const SIZE: usize>() -> io::Result<[u8; SIZE]> {
    let mut bytes = [0; SIZE];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}
