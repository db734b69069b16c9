//! Policy files: how they are found, merged, approved, explained and reloaded.

mod changed_approval;
mod explain;
mod init;
mod layers;
mod options;
mod reload;
mod trust;
