//! Sets up, takes and prints the measurements of every part.

pub mod fixture;
pub mod http_proxy;
pub mod idle_sandboxes;
pub mod proc_fs;
pub mod process;
pub mod sampling;
pub mod table;
pub mod timer;
