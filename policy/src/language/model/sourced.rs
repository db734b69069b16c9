//! A value together with the file, line or flag that set it.

use airlock_sandbox::Source;

/// A value and its source.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sourced<T> {
    /// The value.
    pub value: T,
    /// Where the value was set.
    pub source: Source,
}

/// The value of an optional key, or the default if no layer sets the key.
pub fn value_or_default<T: Clone + Default>(option: &Option<Sourced<T>>) -> T {
    option.as_ref().map(|sourced| sourced.value.clone()).unwrap_or_default()
}

/// Replaces `current` if the stronger layer sets the key.
pub fn override_with<T>(current: &mut Option<Sourced<T>>, stronger: Option<Sourced<T>>) {
    if stronger.is_some() {
        *current = stronger;
    }
}
