//! Empty supervisors, for the tests of the actors beneath them.

use std::sync::Arc;

use super::{Node, Role, Worker, start, start_root};

struct Root;
struct Registry;
struct Session;

impl Worker for Root {
    type Message = ();
    const ROLE: Role = Role::Root;
}

impl Worker for Registry {
    type Message = ();
    const ROLE: Role = Role::SessionRegistry;
}

impl Worker for Session {
    type Message = ();
    const ROLE: Role = Role::Session;
}

pub async fn start_empty_root() -> Arc<Node> {
    start_root(Root).await.unwrap().node().clone()
}

pub async fn start_registry() -> Arc<Node> {
    start(&start_empty_root().await, "", |_| Ok(Registry)).await.unwrap().node().clone()
}

pub async fn start_session() -> Arc<Node> {
    start(&start_registry().await, "", |_| Ok(Session)).await.unwrap().node().clone()
}
