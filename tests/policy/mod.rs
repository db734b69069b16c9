//! Policy files: how they are found, merged, approved, explained and reloaded.

mod explain;
mod init;
mod layers;
mod options;
mod reload;
mod trust;
