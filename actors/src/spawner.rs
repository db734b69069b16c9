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

use crate::blocking::BlockingDrop;
use crate::supervision::{self, Address, Fault, Node, Reason, Role, Service, Worker};
use crate::{Channel, Sender, unblock};

/// The argument that makes the program the helper.
pub const HELPER_ARGUMENT: &str = "__helper";

pub struct Request {
    what: Arc<ToHelper>,
    fds: Vec<Arc<OwnedFd>>,
    reply: oneshot::Sender<io::Result<(Channel, CancellationToken)>>,
}

/// Passes `what` to the helper, and returns the channel on which it answers, and what tells that it has ended.
pub async fn request(
    spawner: &Service<Request>,
    what: ToHelper,
    fds: &[Arc<OwnedFd>],
) -> io::Result<(Channel, CancellationToken)> {
    let what = Arc::new(what);
    spawner.ask(|reply| Request { what: what.clone(), fds: fds.to_vec(), reply }).await?
}

pub struct Spawner {
    helper: BlockingDrop<Helper>,
    sender: Sender,
}

/// Running sandboxes do not need the helper, and outlive it.
struct Helper {
    process: std::process::Child,
    ended: CancellationToken,
}

impl Spawner {
    pub async fn start(root: &Arc<Node>) -> Result<Address<Request>, Fault> {
        let (channel, theirs) = Channel::pair()?;
        let mut command = Command::new(this_process::program()?);
        command.arg0("airlock").arg(HELPER_ARGUMENT).env_clear().stdin(theirs).stdout(Stdio::null());
        let spawn = move || {
            command
                .spawn()
                .map(|process| BlockingDrop::new(Helper { process, ended: CancellationToken::new() }))
        };
        let helper = unblock(spawn).await.map_err(|error| format!("cannot start the helper: {error}"))?;
        supervision::start(root, "", |node| Ok(Self::new(node, helper, channel))).await
    }

    fn new(
        node: &Arc<Node>,
        helper: BlockingDrop<Helper>,
        Channel { sender, mut receiver }: Channel,
    ) -> Self {
        node.spawn(async move {
            let ended = receiver.receive::<()>().await;
            Err(ended
                .map_or_else(
                    |error| format!("the helper ended: {error}"),
                    |_| "the helper spoke out of turn".into(),
                )
                .into())
        });
        Self { helper, sender }
    }
}

impl Worker for Spawner {
    type Message = Request;
    const ROLE: Role = Role::Spawner;

    async fn handle(
        &mut self,
        _: &Address<Request>,
        Request { what, fds, reply }: Request,
    ) -> Result<(), Fault> {
        let answer = Channel::pair();
        if let Ok((_, theirs)) = &answer {
            let fds: Vec<_> = [theirs.as_fd()].into_iter().chain(fds.iter().map(AsFd::as_fd)).collect();
            self.sender.send(&*what, &fds).await?;
        }
        // If the asker has gone, the channel closes and what the helper forked exits.
        reply.send(answer.map(|(ours, _)| (ours, self.helper.ended.clone()))).ok();
        Ok(())
    }

    async fn finish(self, _: &Node, _: &Reason) {
        self.helper.finish(|_| ()).await;
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        if let Err(error) = self.process.kill().and_then(|()| self.process.wait()) {
            tracing::error!("cannot end the helper: {error}");
        }
        self.ended.cancel();
    }
}
