//! Ordinary programs work unchanged under the default policy.

mod git;
mod package_managers;
mod programs;
