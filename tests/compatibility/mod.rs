//! Ordinary programs work unchanged under the default policy.

mod debuggers;
mod git;
mod host_caches;
mod package_managers;
mod programs;
mod signing;
