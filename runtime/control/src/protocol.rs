//! What is said on the control socket: [`Hello`], [`Welcome`], one [`Request`], and its [`Reply`]s.
//!
//! The first two are the same in every version, so that any two versions can find out that they differ,
//! and any daemon can be stopped. A change to the rest that an older peer would misread, or would
//! ignore at the cost of a rule, raises [`PROTOCOL`].

use std::time::Duration;

use airlock_actors::supervision::TreeView;
use airlock_actors::terminal::{Condition, Parting, Seating, Size, Waited};
use airlock_actors::{Outcome, SessionId, SessionInfo};
use airlock_base::AbsPath;
use airlock_policy::language::DetachKey;
use airlock_policy::spec::{Reload, SessionName};
use airlock_proxy::HostPattern;
use serde::{Deserialize, Serialize};

use crate::caller::Caller;
use crate::order::Order;
use crate::purpose::{Carriage, Purpose};
use crate::uplink::{Brief, Standing};

pub const PROTOCOL: u32 = 4;
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    pub version: String,
    pub intent: Intent,
}

impl Hello {
    /// Whether the client is a later release than this program.
    pub fn is_newer(&self) -> bool {
        let numbers =
            |version: &str| version.split('.').map(|part| part.parse().unwrap_or(0)).collect::<Vec<u64>>();
        (self.protocol, numbers(&self.version)) > (PROTOCOL, numbers(VERSION))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Intent {
    /// A request follows.
    Ask,
    /// A request follows; but an idle daemon that is older than the client retires instead.
    AskCurrent,
    /// Retire, if there are no sessions.
    Stop,
    /// End all sessions and retire.
    ForceStop,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Welcome {
    pub protocol: u32,
    pub version: String,
    pub sessions: usize,
    /// The daemon is stopping, and takes no request.
    pub retiring: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Comes with standard input, output and error. Unless it is kept, the session lasts as long as the connection, on
    /// which the client may send [`Remark`]s.
    Run(Box<Order>),
    /// Something for one session, given as a user names it. A kept session may have ended.
    For(String, Errand),
    List,
    Revoke {
        sessions: Selection,
        keep_running: bool,
    },
    /// Allow a host for a session, given as a user names it; or deny it.
    Decide {
        session: String,
        host: HostPattern,
        is_allowed: bool,
    },
    /// How a session's launcher came by its policy.
    Origin(String),
    Reload(String, Box<Reload>),
    /// For a caller that the access policy governs.
    Petition(Box<Caller>, Petition),
    /// The access policy that is in force.
    Access,
    ReloadAccess,
    ReloadPasskeys,
    /// The id and name by which remote clients know this machine.
    Machine,
    /// The connection goes on to carry one end-to-end channel, as [`Remark::Frame`] and [`Reply::Frame`].
    Carry(Box<Carriage>),
    /// Hang up on the roost, and dial it anew if there is a brief.
    Dial(Option<Box<Brief>>),
    /// From the uplink.
    Uplink(Standing),
    /// From the uplink: the roost says that it has kept this user's channel out of its relay.
    KeptOut(String, Purpose),
    Status,
    StayUp,
    /// Make an actor panic: one in this session, or else one of the daemon's own.
    #[cfg(feature = "faults")]
    Panic {
        role: airlock_actors::supervision::Role,
        session: Option<String>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Errand {
    /// Goes on as [`Request::Run`] does.
    Attach(Seating, Size),
    Read {
        with_history: bool,
    },
    Send {
        text: Vec<u8>,
        enter: bool,
    },
    Wait(Condition, Option<Duration>),
    Rename(SessionName),
    Kill,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Petition {
    Tools,
    /// Answered once the caller's tools are other than these.
    AwaitOtherTools(Vec<String>),
    /// The arguments are JSON.
    Call {
        tool: String,
        arguments: String,
    },
}

/// What a client says while it attends to a session.
#[derive(Debug, Serialize, Deserialize)]
pub enum Remark {
    /// Pass on this signal.
    Signal(i32),
    Resize(Size),
    /// The answer to [`Reply::Started`] with a terminal. It comes with a non-blocking descriptor on which the daemon reads keys
    /// and writes output: a socket, or the client's terminal itself.
    Line(DetachKey),
    /// Leave the session running.
    Detach,
    /// One message of Noise.
    Frame(#[serde(with = "serde_bytes")] Vec<u8>),
    /// To [`Reply::Offer`].
    Answer(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Selection {
    /// By id, name, or the start of an id.
    One(String),
    /// Those whose workspace holds this folder.
    Around(AbsPath),
    All,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// Something to tell the user now.
    Warning(String),
    /// The command runs. If a launcher is attached, the pty's master comes with this, from which to read its modes.
    Started {
        id: SessionId,
        is_attached: bool,
    },
    /// The client is attached no longer, and the session goes on.
    Parted(Parting),
    /// A terminal's text.
    Text(Box<SessionInfo>, String),
    Waited(Box<SessionInfo>, Waited, Option<Outcome>),
    /// With what there is to say of what it has left.
    Killed(SessionId, Vec<String>),
    NoSuchSession,
    /// The command was stopped.
    Stopped,
    /// Nothing of the session is left.
    Ended(Outcome),
    /// The daemon began to stop before it admitted the session.
    Closing,
    Sessions(Vec<SessionInfo>),
    Origin(SessionId, Vec<u8>),
    Status(Status),
    Tools(Vec<String>),
    Json(String),
    /// One message of Noise.
    Frame(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Stop reading the relay, and open a direct connection to the client that offers this. The next frame is the relay's last.
    Offer(String),
    Done,
    Refused(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub pid: u32,
    pub version: String,
    pub protocol: u32,
    pub sessions: usize,
    /// How many descriptors the daemon has open.
    pub descriptors: usize,
    pub tree: TreeView,
}

pub fn is_done(reply: Reply) -> Option<()> {
    matches!(reply, Reply::Done).then_some(())
}
