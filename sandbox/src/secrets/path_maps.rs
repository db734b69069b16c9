//! Queries on maps whose keys are paths.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Bound;

use airlock_base::AbsPath;

/// The keys of `map` that are `top` or are beneath it.
pub fn keys_within<T>(map: &BTreeMap<AbsPath, T>, top: &AbsPath) -> Vec<AbsPath> {
    // `a-b` sorts between `a` and `a/b`, so the range starts at `a/`.
    let with_slash = (**top).join("");
    let beneath = map
        .range::<OsStr, _>((Bound::Excluded(with_slash.as_os_str()), Bound::Unbounded))
        .take_while(|(path, _)| path.is_beneath(top));
    map.get_key_value(top).into_iter().chain(beneath).map(|(path, _)| path.clone()).collect()
}

/// Removes and returns the entries of `map` whose keys are `top` or are beneath it.
pub fn take_within<T>(map: &mut BTreeMap<AbsPath, T>, top: &AbsPath) -> BTreeMap<AbsPath, T> {
    keys_within(map, top).iter().filter_map(|key| map.remove_entry(key)).collect()
}

/// Whether a key of `map` is a folder above `path`.
pub fn has_key_above<T>(map: &BTreeMap<AbsPath, T>, path: &AbsPath) -> bool {
    path.ancestor_keys().skip(1).any(|ancestor| map.contains_key(ancestor))
}
