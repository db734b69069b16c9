//! What a release ships and must keep: its packages, its manual and the files that earlier versions stored.

mod install;
mod manual;
mod stored_files;
