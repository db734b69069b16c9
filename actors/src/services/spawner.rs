//! The actor that owns the helper process, which forks every process that must enter a namespace.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;

use airlock_base::AbsPath;
use airlock_sandbox::launch::ToHelper;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::async_io::{BlockingDrop, Channel, Sender, unblock};
use crate::supervision;
use crate::supervision::{ActorError, Address, Node, Reason, Role, Service, Worker};

/// The command-line argument that runs the program as the helper.
pub const HELPER_ARGUMENT: &str = "__helper";

#[derive(Debug, thiserror::Error)]
enum HelperError {
    #[error("cannot start the helper: {0}")]
    Spawn(io::Error),
    #[error("the helper ended: {0}")]
    Ended(io::Error),
    #[error("unexpected message from the sandbox helper")]
    UnexpectedMessage,
}

pub struct Request {
    message: Arc<ToHelper>,
    fds: Vec<Arc<OwnedFd>>,
    reply: oneshot::Sender<io::Result<(Channel, CancellationToken)>>,
}

/// Sends `message` to the helper. Returns the channel for the response, and a token that is cancelled when the helper
/// ends.
pub async fn request(
    spawner: &Service<Request>,
    message: ToHelper,
    fds: &[Arc<OwnedFd>],
) -> io::Result<(Channel, CancellationToken)> {
    let message = Arc::new(message);
    spawner.ask(|reply| Request { message: message.clone(), fds: fds.to_vec(), reply }).await?
}

pub struct Spawner {
    helper: BlockingDrop<Helper>,
    sender: Sender,
}

/// Kills the helper when dropped. Running sandboxes do not need the helper, and outlive it.
struct Helper {
    process: std::process::Child,
    ended: CancellationToken,
}

impl Spawner {
    pub async fn start(root: &Arc<Node>, state_dir: &AbsPath) -> Result<Address<Request>, ActorError> {
        let (channel, remote) = Channel::pair()?;
        let mut command = Command::new(airlock_sandbox::platform::this_process::program()?);
        command
            .arg0("airlock")
            .arg(HELPER_ARGUMENT)
            .arg(state_dir.as_os_str())
            .env_clear()
            .stdin(remote)
            .stdout(Stdio::null());
        let spawn = move || {
            command
                .spawn()
                .map(|process| BlockingDrop::new(Helper { process, ended: CancellationToken::new() }))
        };
        let helper = unblock(spawn).await.map_err(HelperError::Spawn)?;
        supervision::start(root, "", |node| Ok(Self::new(node, helper, channel))).await
    }

    fn new(
        node: &Arc<Node>,
        helper: BlockingDrop<Helper>,
        Channel { sender, mut receiver }: Channel,
    ) -> Self {
        node.spawn(async move {
            match receiver.receive::<()>().await {
                Ok(_) => Err(HelperError::UnexpectedMessage.into()),
                Err(error) => Err(HelperError::Ended(error).into()),
            }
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
        Request { message, fds, reply }: Request,
    ) -> Result<(), ActorError> {
        let pair = Channel::pair();
        if let Ok((_, remote)) = &pair {
            let fds: Vec<_> = [remote.as_fd()].into_iter().chain(fds.iter().map(AsFd::as_fd)).collect();
            self.sender.send(&*message, &fds).await?;
        }
        // If the requester is gone, the channel closes and the forked process exits.
        reply.send(pair.map(|(local, _)| (local, self.helper.ended.clone()))).ok();
        Ok(())
    }

    async fn finish(self, _: &Node, _: &Reason) {
        self.helper.finish(|_| ()).await;
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        if let Err(error) = self.process.kill().and_then(|()| self.process.wait()) {
            tracing::error!("cannot kill the helper: {error}");
        }
        self.ended.cancel();
    }
}
