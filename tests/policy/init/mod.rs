//! `airlock init`, the offer at an agent's first run, and the routes that both write.
//!
//! `init` looks up host names, so every test that names a host has a network of its own.

mod databases;
mod detection;
mod https_remotes;
mod imports;
mod offer;
mod registries;
mod server;
mod ssh_remotes;
