//! What a person does with a roost from a terminal, and their agent through MCP.

pub mod account;
pub mod connect;
pub mod directory;
pub mod login;
mod pins;
