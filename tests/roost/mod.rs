//! The roost, with its wings and their remote clients.

mod database;
mod scenarios;
