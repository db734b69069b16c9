//! Ordinary programs work unchanged under the default policy.

mod git;
mod host_caches;
mod package_managers;
mod programs;
