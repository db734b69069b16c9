//! Finds out whether a backend works here, by running a command in it.

use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use airlock_base::{AbsPath, Context, framing};
use rustix::event::{PollFd, PollFlags, poll};

use crate::launch::{Command, FromInit, Inherited, Launch, Ready, SetupError, SetupErrorKind};
use crate::platform::helper::Helper;
use crate::{Ability, Access, Backend, FsPolicy, Host, PathRule, Plan};

/// The start of the names of the folders that the trial in this process makes in `/tmp`.
pub fn folder_prefix(process: u32) -> String {
    format!("airlock-trial-{process}-")
}

/// Call it in a process that has one thread and nothing else to do.
pub fn run(backend: Backend, newest_landlock: u32) -> Result<Ability, SetupError> {
    if !backend.is_native() {
        return Err(SetupError::new(
            "start it",
            if backend == Backend::Seatbelt { "it is for macOS" } else { "it is for Linux" },
        )
        .advise("use auto"));
    }
    let helper = Helper::new().context("prepare a trial")?;
    let attempt = |joins| {
        launch(&helper, Ability { backend, joins }, newest_landlock).map(|()| Ability { backend, joins })
    };
    match attempt(backend.has_namespaces()) {
        Err(_) if backend == Backend::Bwrap => attempt(false),
        tried => tried,
    }
}

fn launch(helper: &Helper, ability: Ability, newest_landlock: u32) -> Result<(), SetupError> {
    let operation = "run a trial";
    let make_folder =
        || tempfile::Builder::new().prefix(&folder_prefix(std::process::id())).tempdir_in("/tmp");
    let folder = (ability.backend != Backend::Namespaces)
        .then(make_folder)
        .transpose()
        .context("make a folder in /tmp")?;
    let scratch =
        folder.as_ref().map(|folder| folder.path().canonicalize()).transpose().context(operation)?;
    let (root, scratch) = (AbsPath::from_root("/"), scratch.map(AbsPath::from_root));
    let rules = [(Access::ReadOnly, "/"), (Access::Private, "/tmp")]
        .map(|(access, path)| PathRule::built_in(access, AbsPath::from_root(path)));
    let host = Host {
        sockets: Vec::new(),
        ..Host::probe_as(newest_landlock).context("read this machine's mounts")?
    };
    let plan = Plan::new(&FsPolicy::new(rules.into(), root.clone()), &root, &host)
        .map_err(|error| SetupError::new(operation, error))?;
    let command = Command {
        argv: vec!["true".into()],
        env: vec![("PATH".into(), "/usr/bin:/bin".into())],
        secret_env: Vec::new(),
        cwd: root,
        inherited: Inherited::capture().context(operation)?,
    };
    let (listen, catch) = (vec![(Ipv4Addr::LOCALHOST, 0).into()], vec![(Ipv4Addr::new(127, 77, 0, 0), 16)]);
    let seatbelt =
        (ability.backend == Backend::Seatbelt).then(|| crate::seatbelt::Policy::new(&plan, Vec::new()));
    let launch = Launch { seatbelt, ability, scratch, plan, listen, catch, tools: None, locks: Vec::new() };

    let (line, far_end) = UnixStream::pair().context(operation)?;
    let mut line = Some(line);
    helper.start_sandbox(ability.backend, far_end.into(), || line = None).context(operation)?;
    let line = line.ok_or_else(|| SetupError::new(operation, "its line is closed"))?;
    let (born, pidfds) = framing::receive::<Result<(), SetupError>>(&line).context(operation)?;
    born?;
    let nothing = File::options().read(true).write(true).open("/dev/null").context(operation)?;
    framing::send(&line, &(launch, command), &[nothing.as_fd(); 3]).context(operation)?;
    let ended = match framing::receive::<Result<Ready, SetupError>>(&line).context(operation)?.0 {
        // Every step before that has worked.
        Err(error) if error.kind == SetupErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
        Ok(_) => match framing::receive(&line).context(operation)?.0 {
            FromInit::Exited { status: 0, .. } => Ok(()),
            other => Err(SetupError::new(operation, format_args!("`true` ended as {other:?}"))),
        },
    };
    drop(line);
    poll(&mut Vec::from_iter(pidfds.iter().map(|pidfd| PollFd::new(pidfd, PollFlags::IN))), None)
        .context(operation)?;
    ended
}
