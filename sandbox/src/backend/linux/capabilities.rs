//! Drops the capabilities of this process.

use std::io;

use rustix::thread::{self, CapabilitySet, CapabilitySets};

/// Drops every capability for good.
///
/// With an empty bounding set, not even root regains a capability by executing a program. If this process is not
/// allowed to empty the bounding set, only `no_new_privs` prevents the process from gaining capabilities.
pub fn drop_capabilities() -> io::Result<()> {
    if thread::capabilities(None)?.effective.contains(CapabilitySet::SETPCAP) {
        empty_bounding_set()?;
    }
    let none = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    Ok(thread::set_no_new_privs(true)?)
}

fn empty_bounding_set() -> io::Result<()> {
    for bit in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
            Ok(()) => {}
            // The bit is past the last capability that this kernel defines.
            Err(rustix::io::Errno::INVAL) if bit > 0 => break,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
