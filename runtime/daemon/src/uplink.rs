//! Keeps the process that dials the roost. It is apart from the daemon, which so parses nothing from the network but a
//! channel's frames, and loses no session if that process fails.

use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use airlock_actors::supervision::{Node, Reason};
use airlock_actors::{Channel, Daemon, unblock};
use airlock_control::uplink::{ARGUMENT, Brief, Standing};

use crate::operations::Operations;

const RESTART_TIME: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Uplink {
    keeper: tokio::sync::Mutex<Option<Arc<Node>>>,
    /// `None` while nothing dials.
    pub standing: parking_lot::Mutex<Option<Standing>>,
}

impl Uplink {
    fn is_down(&self, error: Option<String>) {
        *self.standing.lock() = Some(Standing { connected: false, error, hosted_relay: None });
    }
}

/// Hangs up, and dials anew if there is a brief.
pub async fn replace(
    operations: &Arc<Operations>,
    daemon: &Daemon,
    brief: Option<Brief>,
) -> Result<(), String> {
    let mut keeper = operations.uplink.keeper.lock().await;
    if let Some(old) = keeper.take() {
        old.stop(Reason::DaemonStopped);
        old.done().await;
        *operations.uplink.standing.lock() = None;
    }
    let Some(brief) = brief else { return Ok(()) };
    let url = operations
        .access()?
        .roost
        .as_ref()
        .ok_or("this wing is not enrolled; run `airlock wing enroll`")?
        .url
        .clone();
    let operations = operations.clone();
    operations.uplink.is_down(None);
    let keeping = async move {
        loop {
            let ending = run(&brief).await.unwrap_or_else(|error| error.to_string());
            operations
                .uplink
                .is_down(Some(format!("{} has ended ({ending}); see daemon.log", brief.program)));
            tokio::time::sleep(RESTART_TIME).await;
        }
    };
    *keeper = Some(daemon.keep_uplink(&url, keeping).await.map_err(|fault| fault.to_string())?);
    Ok(())
}

/// Returns how the process has ended.
async fn run(brief: &Brief) -> io::Result<String> {
    let (mut lifeline, theirs) = Channel::pair()?;
    let mut command = tokio::process::Command::new(&*brief.program);
    command.arg(ARGUMENT).env_clear().stdin(theirs).stdout(Stdio::null()).kill_on_drop(true);
    // Spawning waits until the program's file has been read.
    let mut child = unblock(move || command.spawn()).await?;
    lifeline.sender.send(brief, &[]).await?;
    Ok(child.wait().await?.to_string())
}
