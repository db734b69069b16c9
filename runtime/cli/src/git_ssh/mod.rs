//! The tool that git runs instead of `ssh` for the policy's `ssh://` routes.
//!
//! The tool has a sandbox of its own, with the user's SSH keys. The agent chooses its arguments and its input, so the
//! tool runs only git's two server commands, only for the listed repositories, and checks each push first.

mod destination;
mod request;

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use airlock_base::state_dir::home;
use airlock_base::{AbsPath, Context, IoError, StateDirError};
use airlock_policy::spec::GitSshSpec;
use airlock_proxy::{FLUSH_PACKET, GitAccess, InvalidPush, Push, PushRefusal, Target};

pub use self::destination::{Destination, parse_target};
use self::request::{Operation, Request};
use crate::exit_status::SUCCESS;

/// Whatever the user's configuration says, the connection asks nothing, and carries nothing but git.
#[rustfmt::skip]
const SSH_OPTIONS: [&str; 8] = [
    "-aTx", "-oBatchMode=yes", "-oClearAllForwardings=yes", "-oPermitLocalCommand=no", "-oControlPath=none",
    "-oRemoteCommand=none", "-oUpdateHostKeys=no", "-oEscapeChar=none",
];

#[derive(Debug, thiserror::Error)]
pub enum GitSshError {
    #[error("this tool only fetches and pushes for git; for anything else, run ssh itself")]
    Usage,
    #[error("ssh cannot tell which host {0} is; ask the user to check ~/.ssh/config")]
    UnknownHost(String),
    #[error(
        "the policy has no route to {path} on {target}; ask the user to add its ssh:// URL to network.routes"
    )]
    NoRoute { target: Target, path: String },
    #[error("pushing to this repository is not allowed; ask the user for a route to it with `git: push`")]
    PushNotAllowed,
    #[error(transparent)]
    InvalidPush(#[from] InvalidPush),
    #[error(transparent)]
    Refused(PushRefusal),
    #[error(transparent)]
    Home(#[from] StateDirError),
    #[error(transparent)]
    Io(#[from] IoError),
}

/// `args` has a [`GitSshSpec`], and then the arguments that git gives to `ssh`. Returns the exit status.
pub fn serve(args: &[OsString]) -> Result<u8, GitSshError> {
    let args: Vec<&str> =
        args.iter().map(|arg| arg.to_str()).collect::<Option<_>>().ok_or(GitSshError::Usage)?;
    let (spec, args) = args.split_first().ok_or(GitSshError::Usage)?;
    let spec: GitSshSpec = serde_json::from_str(spec).context("read the SSH routes")?;
    let request = Request::parse(args).ok_or(GitSshError::Usage)?;
    let home = home()?;
    let ssh = |options: &[&str]| {
        let mut ssh = Command::new("ssh");
        // A relative path in the user's configuration must not lead into the workspace.
        request.destination.add_to(ssh.current_dir("/").args(options), &home);
        ssh
    };

    let settings = ssh(&["-GT"]).stderr(Stdio::inherit()).output().context("run ssh")?;
    let target = parse_target(&String::from_utf8_lossy(&settings.stdout))
        .ok_or_else(|| GitSshError::UnknownHost(request.destination.host.clone()))?;
    let Some((url, access)) =
        spec.remotes.iter().find(|(url, _)| url.target == target && request.is_for(url))
    else {
        return Err(GitSshError::NoRoute { target, path: request.path });
    };
    match request.operation {
        Operation::Fetch => {
            let mut ssh = ssh(&[&SSH_OPTIONS[..], &["-oSendEnv=GIT_PROTOCOL"]].concat());
            ssh.envs(request.offers_version_2.then_some(("GIT_PROTOCOL", "version=2")));
            Ok(Err(ssh.arg(request.remote_command(url)).exec()).context("run ssh")?)
        }
        Operation::Push if access.push => {
            let ssh = ssh(&SSH_OPTIONS).arg(request.remote_command(url)).stdin(Stdio::piped()).spawn();
            push(ssh.context("run ssh")?, *access, spec.git_dirs)
        }
        Operation::Push => Err(GitSshError::PushNotAllowed),
    }
}

/// The server's output goes directly to git. Git's input reaches the server only after the commands have been checked.
fn push(mut ssh: Child, access: GitAccess, git_dirs: Vec<AbsPath>) -> Result<u8, GitSshError> {
    let mut server = ssh.stdin.take().ok_or(io::ErrorKind::BrokenPipe).context("write to ssh")?;
    let (sender, refusals) = std::sync::mpsc::channel();
    // Git sends nothing if the connection fails, so this thread may never end.
    let relay = move || {
        let result = match Push::read(io::stdin()) {
            Ok((push, commands)) => match access.check(&push, &git_dirs) {
                Ok(()) => {
                    // If the server stops reading, it tells git why.
                    io::copy(&mut commands.as_slice().chain(io::stdin()), &mut server).ok();
                    return;
                }
                Err(refusal) => push.rejection(&refusal).ok_or(GitSshError::Refused(refusal)),
            },
            Err(error) => Err(error.into()),
        };
        // Neither step matters if ssh has exited already.
        sender.send(result).ok();
        server.write_all(FLUSH_PACKET).ok();
    };
    std::thread::Builder::new().spawn(relay).context("start a thread")?;
    let status = ssh.wait().context("wait for ssh")?;
    let Ok(refusal) = refusals.try_recv() else {
        return Ok(status.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(u8::MAX));
    };
    let mut git = io::stdout();
    git.write_all(&refusal?).and_then(|()| git.flush()).context("answer git")?;
    // Git sends its whole pack before it reads the answer.
    io::copy(&mut io::stdin(), &mut io::sink()).context("read the push")?;
    Ok(SUCCESS)
}
