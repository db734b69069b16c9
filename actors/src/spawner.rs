//! The actor that owns the helper process, which forks whatever must enter a namespace.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;

use airlock_sandbox::launch::ToHelper;
use airlock_sandbox::platform::this_process;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::supervision::{Address, Fault, Node, Role, Service, Worker};
use crate::{Channel, Sender};

/// The argument that makes the program the helper.
pub const HELPER_ARGUMENT: &str = "__helper";

pub struct Request {
    what: Arc<ToHelper>,
    namespaces: Vec<Arc<OwnedFd>>,
    reply: oneshot::Sender<io::Result<(Channel, CancellationToken)>>,
}

/// Passes `what` to the helper, and returns the channel on which it answers, and what tells that it has ended.
pub async fn request(
    spawner: &Service<Request>,
    what: ToHelper,
    namespaces: &[Arc<OwnedFd>],
) -> io::Result<(Channel, CancellationToken)> {
    let what = Arc::new(what);
    spawner.ask(|reply| Request { what: what.clone(), namespaces: namespaces.to_vec(), reply }).await?
}

pub struct Spawner {
    helper: std::process::Child,
    sender: Sender,
    ended: CancellationToken,
}

impl Spawner {
    pub fn new(node: &Arc<Node>) -> Result<Self, Fault> {
        let (Channel { sender, mut receiver }, theirs) = Channel::pair()?;
        let mut command = Command::new(this_process::program()?);
        command.arg0("airlock").arg(HELPER_ARGUMENT).env_clear().stdin(theirs).stdout(Stdio::null());
        let helper = command.spawn().map_err(|error| format!("cannot start the helper: {error}"))?;
        node.spawn(async move {
            let ended = receiver.receive::<()>().await;
            Err(ended
                .map_or_else(
                    |error| format!("the helper ended: {error}"),
                    |_| "the helper spoke out of turn".into(),
                )
                .into())
        });
        Ok(Self { helper, sender, ended: CancellationToken::new() })
    }
}

impl Worker for Spawner {
    type Message = Request;
    const ROLE: Role = Role::Spawner;

    async fn handle(
        &mut self,
        _: &Address<Request>,
        Request { what, namespaces, reply }: Request,
    ) -> Result<(), Fault> {
        let answer = Channel::pair();
        if let Ok((_, theirs)) = &answer {
            let fds: Vec<_> =
                [theirs.as_fd()].into_iter().chain(namespaces.iter().map(AsFd::as_fd)).collect();
            self.sender.send(&*what, &fds).await?;
        }
        // If the asker has gone, the channel closes and what the helper forked exits.
        reply.send(answer.map(|(ours, _)| (ours, self.ended.clone()))).ok();
        Ok(())
    }
}

/// Running sandboxes do not need the helper, and outlive it.
impl Drop for Spawner {
    fn drop(&mut self) {
        if let Err(error) = self.helper.kill().and_then(|()| self.helper.wait()) {
            eprintln!("airlock: cannot end the helper: {error}");
        }
        self.ended.cancel();
    }
}
