//! The actor that owns the connection to one sandbox's write broker, and that sandbox's held changes.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use airlock_base::folder::create_private;
use airlock_base::framing::{self, Received};
use airlock_base::git::exclude;
use airlock_base::{AbsPath, Context, IoError, is_absent};
use airlock_held::{HeldSession, SessionSettings};
use airlock_policy::edit::{folder_to_grant, write_rule};
use airlock_sandbox::launch::{BrokerFds, BrokerStart, SetupError, ToHelper};
use airlock_sandbox::write_protocol::{BrokerResponse, FromBroker};
use airlock_sandbox::{
    Access, BackendSupport, FolderWatcher, GuardRecord, Layer, MountKind, PathRule, Plan, Source, WriteGrant,
};
use parking_lot::Mutex;
use rustix::io::Errno;
use tokio::sync::oneshot;

use super::journal_requests::JournalRequests;
use super::mounts::VersionMounts;
use crate::async_io::{BlockingDrop, Channel, Receiver, Sender, unblock};
use crate::audit::{Event, SessionId};
use crate::outcome::{Note, Notes};
use crate::sandbox::journal::SessionJournal;
use crate::services::path_watcher::{PathChanges, Subscribe, Subscription};
use crate::services::{Services, spawner, workspace_locks};
use crate::supervision::{self, ActorError, Address, Node, Reason, Role, Worker};

/// The store is first watched after this delay, so that a short command does not pay for that.
const FIRST_REFRESH_DELAY: Duration = Duration::from_millis(100);
/// A change on the host often takes several steps, such as removing a folder, which a refresh must not come between.
const REFRESH_DELAY: Duration = Duration::from_millis(20);
const MAX_REFRESH_DELAY: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BrokerFailed(String);

/// The session that a sandbox belongs to.
#[derive(Clone)]
pub struct BrokerOwner {
    pub session: SessionId,
    pub workspace: AbsPath,
    /// The tool that the sandbox runs, unless it is the session's own sandbox.
    pub tool: Option<String>,
}

/// What a launch prepares for the write broker on a blocking thread.
pub struct PlannedBroker {
    owner: BrokerOwner,
    state: SharedState,
    home: AbsPath,
    root_paths: Vec<AbsPath>,
    /// The agent's state folders.
    stand_ins: Vec<AbsPath>,
    start: BrokerStart,
    guard: GuardRecord,
}

/// Locked only on blocking threads.
type SharedState = BlockingDrop<Arc<Mutex<State>>>;

struct State {
    held: HeldSession,
    mounts: VersionMounts,
}

impl PlannedBroker {
    /// Returns `None` if the sandbox of `plan` has no write broker. This blocks.
    pub fn new(
        plan: &Plan,
        support: BackendSupport,
        owner: BrokerOwner,
        state_dir: AbsPath,
    ) -> Result<Option<Self>, IoError> {
        let Some(rules) = support.write_rules(plan) else { return Ok(None) };
        let exclude_lines = plan.mounts.iter().find_map(|(path, mount)| match &mount.kind {
            MountKind::Text(text) if exclude::is_exclude_file(path) => {
                Some((path.clone(), exclude::last_block(text)))
            }
            _ => None,
        });
        let settings = SessionSettings {
            state_dir,
            workspace: owner.workspace.clone(),
            home: plan.home.clone(),
            id: owner.session.to_string(),
            rules: rules.clone(),
            shows_versions: support.can_join_namespaces && owner.tool.is_none(),
            exclude_lines,
        };
        let held = HeldSession::open(settings).context("open the writable folders")?;
        let must_resume = held.must_resume().context("read the workspace's held changes")?;
        Ok(Some(Self {
            owner,
            state: BlockingDrop::new(Arc::new(Mutex::new(State { held, mounts: VersionMounts::default() }))),
            guard: plan.guard.record.clone(),
            home: plan.home.clone(),
            root_paths: rules.holding_roots.clone(),
            stand_ins: plan
                .mounts
                .iter()
                .filter(|(_, mount)| matches!(mount.kind, MountKind::StandIn(_)))
                .map(|(path, _)| path.clone())
                .collect(),
            start: if must_resume { BrokerStart::WaitForHeldFiles } else { BrokerStart::AtOnce },
        }))
    }

    /// Starts the actor. Returns its address, and what the sandbox's command must come with.
    pub async fn start(
        self,
        parent: &Arc<Node>,
        services: &Services,
        notes: &Notes,
        session_journal: Arc<SessionJournal>,
    ) -> Result<(Address<BrokerMessage>, BrokerStart, BrokerFds), ActorError> {
        let (Channel { sender, receiver }, daemon) = Channel::pair()?;
        let lock_file = services.workspace_locks.get(&self.owner.workspace)?;
        let fds = BrokerFds { daemon, lock_file: lock_file.try_clone()? };
        let (start, is_tool, covering) = (self.start, self.owner.tool.is_some(), session_journal.clone());
        // No blocking thread has used the state yet.
        self.state.lock().held.store_mut().record_in(move |path| covering.covering(path, is_tool));
        let journal = JournalRequests::new(session_journal.clone(), self.owner.clone(), notes.clone());
        let broker = WriteBroker {
            planned: self,
            sender,
            receiver: Some(receiver),
            lock_file,
            changes: Arc::default(),
            watch: None,
            refused: BTreeMap::new(),
            read_only: BTreeMap::new(),
            journal,
            session_journal,
            services: services.clone(),
            notes: notes.clone(),
        };
        Ok((supervision::start(parent, "", |_| Ok(broker)).await?, start, fds))
    }
}

/// The actor replies when it is ready for the next message of that kind.
pub enum BrokerMessage {
    /// A folder has been mounted writable. The descriptor is the folder as the sandbox has it.
    Grant(Box<WriteGrant>, Arc<OwnedFd>, oneshot::Sender<()>),
    FromBroker(Received<FromBroker>, oneshot::Sender<()>),
    /// The store, or a held file on the host, may have changed. The file has the workspace's shared lock.
    Refresh(io::Result<File>, oneshot::Sender<()>),
}

struct WriteBroker {
    planned: PlannedBroker,
    sender: Sender,
    /// `begin` passes this to a task.
    receiver: Option<Receiver>,
    lock_file: Arc<OwnedFd>,
    changes: Arc<PathChanges>,
    /// The watched paths, and their watches.
    watch: Option<(BTreeSet<AbsPath>, Subscription)>,
    /// The refused paths, by rule.
    refused: BTreeMap<String, Vec<AbsPath>>,
    /// The refused paths in no writable folder, by the folder to grant.
    read_only: BTreeMap<AbsPath, Vec<AbsPath>>,
    journal: JournalRequests,
    session_journal: Arc<SessionJournal>,
    services: Services,
    notes: Notes,
}

impl WriteBroker {
    async fn serve(&mut self, (message, mut fds): Received<FromBroker>) -> Result<(), ActorError> {
        let result = match message {
            FromBroker::Failed(cause) => return Err(BrokerFailed(cause).into()),
            FromBroker::Start => {
                let mounts = VersionMounts::new(std::mem::take(&mut self.planned.root_paths), fds);
                // No blocking thread has used the state yet.
                self.planned.state.lock().mounts = mounts;
                if self.planned.start == BrokerStart::AtOnce {
                    return Ok(());
                }
                self.update(|held| held.resume().map(|()| None)).await
            }
            FromBroker::Held(request) => {
                let journal = self.journal.needed_by(&request);
                let serve = move |held: &mut HeldSession| {
                    journal.map(|journal| journal.open()).transpose()?;
                    held.handle(request, fds.pop())
                };
                self.update(serve).await
            }
            FromBroker::Journal(request) => self.journal.serve(request, fds.pop()).await.map_err(Into::into),
            FromBroker::FindHostFile(path) => {
                let state = Arc::clone(&self.planned.state);
                unblock(move || state.lock().held.find_host_file(&path)).await
            }
            FromBroker::OwnFileChanging(file) => {
                self.planned.guard.set_own_file(file, None);
                Ok(None)
            }
            FromBroker::OwnFilesClosed(files) => {
                files
                    .into_iter()
                    .for_each(|(file, stamp)| self.planned.guard.set_own_file(file, Some(stamp)));
                return Ok(());
            }
            FromBroker::CheckGitObject(path) if self.planned.guard.is_copy(&path) => {
                let source = Source::new(Layer::BuiltIn, "git must not store the copy of a hidden file");
                self.record_refusal(path.clone(), &PathRule::new(Access::DenyWrite, path, source)).await;
                Err(Errno::ROFS.into())
            }
            FromBroker::CheckGitObject(_) => Ok(None),
            FromBroker::ReadOnly(path) => {
                self.record_read_only(path).await;
                Ok(None)
            }
            FromBroker::Refused { path, rule } => {
                self.record_refusal(path, &rule).await;
                Ok(None)
            }
        };
        let (response, fd): (BrokerResponse, _) = match result {
            Ok(fd) => (Ok(()), fd),
            Err(error) => {
                (Err(error.raw_os_error().unwrap_or_else(|| self.report(&error).raw_os_error())), None)
            }
        };
        match self.sender.send(&response, fd.as_ref().map(AsFd::as_fd).as_slice()).await {
            Err(error) if !framing::is_closed(&error) => Err(error.into()),
            _ => Ok(()),
        }
    }

    async fn add_folder(
        &mut self,
        WriteGrant { folder, rules }: WriteGrant,
        root: Arc<OwnedFd>,
    ) -> io::Result<()> {
        let (state, journal) = (Arc::clone(&self.planned.state), self.session_journal.clone());
        unblock(move || {
            let State { held, mounts } = &mut *state.lock();
            if rules.holding_roots.contains(&folder) {
                mounts.add_root(folder, root);
            }
            journal.extend_rules(rules.clone())?;
            held.extend_rules(rules)
        })
        .await?;
        // The refresh shows the versions that earlier sessions have left in the folder.
        self.changes.add_all();
        Ok(())
    }

    /// Tells the user about a failure, and returns the error for the session's system call.
    fn report(&self, error: &io::Error) -> Errno {
        self.notes.add(Note::HoldFailed { path: None, cause: error.to_string() });
        if error.kind() == io::ErrorKind::FileTooLarge { Errno::FBIG } else { Errno::IO }
    }

    /// Runs `operation` on a blocking thread, and then brings the sandbox's mounts and the watches up to date.
    async fn update<T: Send + 'static>(
        &mut self,
        operation: impl FnOnce(&mut HeldSession) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let state = Arc::clone(&self.planned.state);
        let (result, mount_changes, fds, watched, problems) = unblock(move || {
            let State { held, mounts } = &mut *state.lock();
            let result = operation(held);
            (
                result,
                mounts.changes_to(held.shown_versions()),
                mounts.fds(),
                held.watched_paths(),
                held.take_problems(),
            )
        })
        .await;
        self.note_problems(problems);
        if !mount_changes.is_empty() {
            let request =
                spawner::request(&self.services.spawner, ToHelper::MountVersions(mount_changes), &fds);
            let (mut helper, _) = request.await.map_err(io::Error::other)?;
            helper.receiver.receive::<Result<(), SetupError>>().await?.0.map_err(io::Error::other)?;
        }
        if self.watch.as_ref().is_none_or(|(paths, _)| *paths != watched) {
            // The refresh adds the watches, and then finds whatever has changed before that.
            self.changes.add_all();
        }
        result
    }

    async fn refresh(&mut self, workspace_lock: io::Result<File>) -> io::Result<()> {
        let _workspace_lock = workspace_lock?;
        let state = Arc::clone(&self.planned.state);
        let paths = unblock(move || state.lock().held.watched_paths()).await;
        let file_names =
            Some(Arc::new(paths.iter().filter_map(|path| path.file_name().map(OsStr::to_owned)).collect()));
        let request =
            |reply| Subscribe { changes: self.changes.clone(), file_names: file_names.clone(), reply };
        let mut subscription = self.services.watcher.ask(request).await?;
        let folders: BTreeSet<AbsPath> = paths.iter().filter_map(AbsPath::parent).collect();
        let state = Arc::clone(&self.planned.state);
        let watch = move || {
            state
                .lock()
                .held
                .store()
                .manifest_path()
                .parent()
                .map_or(Ok(()), |folder| create_private(&folder))?;
            for folder in folders {
                match subscription.add(&folder, &folder, false) {
                    Err(error) if is_absent(&error) => {}
                    result => result?,
                }
            }
            io::Result::Ok(subscription)
        };
        self.watch = Some((paths, unblock(watch).await?));
        self.update(HeldSession::refresh).await?;
        self.services.signals.held_changed.notify_one();
        Ok(())
    }

    async fn record_refusal(&mut self, path: AbsPath, rule: &PathRule) {
        let rule = format!(
            "{}:{} ({})",
            rule.access.keyword(),
            rule.with_wildcards(self.display(&rule.path)),
            rule.source
        );
        let event = Event::WriteDeny {
            path: path.to_string(),
            rule: rule.clone(),
            folder: None,
            tool: self.planned.owner.tool.clone(),
        };
        self.services.audit.record_or_log(event).await;
        self.refused.entry(rule).or_default().push(path);
    }

    /// A tool is meant to write almost nowhere, so only the session's own attempts are reported. What an agent's
    /// state has read-only is code that the host runs, so nobody must be advised to make that writable.
    async fn record_read_only(&mut self, path: AbsPath) {
        if self.planned.owner.tool.is_some()
            || self.planned.stand_ins.iter().any(|folder| path.is_within(folder))
        {
            return;
        }
        let (refused, home) = (path.clone(), self.planned.home.clone());
        let folder = unblock(move || folder_to_grant(&refused, &home)).await;
        let rule = "read-only".to_owned();
        let event =
            Event::WriteDeny { path: path.to_string(), rule, folder: Some(folder.to_string()), tool: None };
        self.services.audit.record_or_log(event).await;
        self.read_only.entry(folder).or_default().push(path);
    }

    fn note_problems(&self, problems: BTreeSet<(AbsPath, String)>) {
        for (path, cause) in problems {
            self.notes.add(Note::HoldFailed { path: Some(self.display(&path)), cause });
        }
    }

    fn display(&self, path: &AbsPath) -> String {
        path.display_from(&self.planned.owner.workspace)
    }
}

impl Worker for WriteBroker {
    type Message = BrokerMessage;
    const ROLE: Role = Role::WriteBroker;

    async fn begin(&mut self, this: &Address<BrokerMessage>) -> Result<(), ActorError> {
        let (Some(mut receiver), actor, changes) = (self.receiver.take(), this.clone(), self.changes.clone())
        else {
            return Ok(());
        };
        let lock_file = self.lock_file.clone();
        this.node().spawn(async move {
            let mut refresher = None;
            loop {
                let received = match receiver.receive().await {
                    // The sandbox's first process has ended, which the `Child` actor reports.
                    Err(error) if framing::is_closed(&error) => return Ok(()),
                    result => result?,
                };
                if actor.ask(|done| BrokerMessage::FromBroker(received, done)).await.is_err() {
                    return Ok(());
                }
                // A refresh needs the descriptors that come with the first message.
                refresher.get_or_insert_with(|| {
                    actor.node().spawn(refresh_on_changes(actor.clone(), changes.clone(), lock_file.clone()))
                });
            }
        });
        Ok(())
    }

    async fn handle(&mut self, _: &Address<BrokerMessage>, message: BrokerMessage) -> Result<(), ActorError> {
        let done = match message {
            BrokerMessage::FromBroker(received, done) => self.serve(received).await.map(|()| done)?,
            BrokerMessage::Grant(grant, root, done) => self.add_folder(*grant, root).await.map(|()| done)?,
            BrokerMessage::Refresh(workspace_lock, done) => {
                if let Err(error) = self.refresh(workspace_lock).await {
                    self.report(&error);
                }
                done
            }
        };
        // The reply fails only if this actor is stopping.
        done.send(()).ok();
        Ok(())
    }

    async fn finish(mut self, _: &Node, _: &Reason) {
        let BrokerOwner { session, tool, .. } = self.planned.owner.clone();
        for (rule, paths) in std::mem::take(&mut self.refused) {
            let paths = paths.iter().map(|path| self.display(path)).collect();
            self.notes.add(Note::WritesRefused { tool: tool.clone(), rule, paths });
        }
        let rules = self.session_journal.rules();
        for (folder, paths) in std::mem::take(&mut self.read_only) {
            let is_granted = |path: &AbsPath| rules.as_ref().is_some_and(|rules| rules.covers(path));
            let paths = Vec::from_iter(paths.iter().filter(|path| !is_granted(path)).map(AbsPath::to_string));
            if !paths.is_empty() {
                self.notes.add(Note::WritesOutside { rule: write_rule(&folder, &self.planned.home), paths });
            }
        }
        let state = Arc::clone(&self.planned.state);
        let (result, problems) = unblock(move || {
            let held = &mut state.lock().held;
            (
                held.finish().and_then(|(workspace, store)| Ok((workspace, store.changes()?))),
                held.take_problems(),
            )
        })
        .await;
        self.note_problems(problems);
        match result {
            Err(error) => _ = self.report(&error),
            // The session's own sandbox ends last, and reports the changes of its tools too.
            Ok(_) if tool.is_some() => {}
            Ok((workspace, changes)) => {
                for change in changes.iter().filter(|change| change.sessions.contains(session.as_str())) {
                    let event =
                        Event::WriteHold { path: change.path.to_string(), why: change.reason.to_string() };
                    self.services.audit.record_or_log(event).await;
                }
                self.notes.extend(airlock_held::reminder(&changes, &workspace).map(Note::HeldChanges));
            }
        }
        self.planned.state.finish(|_| ()).await;
    }
}

async fn refresh_on_changes(
    actor: Address<BrokerMessage>,
    changes: Arc<PathChanges>,
    lock_file: Arc<OwnedFd>,
) -> Result<(), ActorError> {
    tokio::time::sleep(FIRST_REFRESH_DELAY).await;
    changes.add_all();
    let mut last_duration = Duration::ZERO;
    loop {
        changes.take().await;
        // A refresh reads every held file, and must leave most of the actor's time to the session's requests.
        tokio::time::sleep((last_duration * 4).clamp(REFRESH_DELAY, MAX_REFRESH_DELAY)).await;
        // The actor must go on serving its broker meanwhile, so it cannot wait for the lock itself.
        let lock_file = lock_file.clone();
        let workspace_lock = unblock(move || workspace_locks::lock_shared(&lock_file)).await;
        let start = Instant::now();
        if actor.ask(|done| BrokerMessage::Refresh(workspace_lock, done)).await.is_err() {
            return Ok(());
        }
        last_duration = start.elapsed();
    }
}
