//! What a session's actors share of its journal.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use airlock_base::{AbsPath, Context};
use airlock_journal::JournalError;
use airlock_journal::file::Tree;
use airlock_journal::log::BlobName;
use airlock_journal::store::{Journal, LiveJournal, Meta, Retention, SaveMethod, Store, Unavailable};
use airlock_sandbox::write_protocol::JournalStart;
use airlock_sandbox::{Backend, WriteRules};
use arc_swap::ArcSwapOption;
use tokio::sync::Mutex;

use crate::async_io::{Channel, Sender, unblock};
use crate::audit::SessionId;
use crate::outcome::Notes;
use crate::sandbox::workspace::Workspace;

/// What a session's journal is created from.
pub struct JournalSettings {
    pub session: SessionId,
    /// When the session started, in RFC 3339.
    pub started: String,
    pub workspace: Arc<Workspace>,
    /// `None` if the policy turns the journal off.
    pub retention: Option<Retention>,
    /// The rules of the session's own sandbox, or `None` if that has no write broker.
    pub rules: Option<WriteRules>,
    pub backend: Backend,
}

/// The socket on which one broker is interrupted. The broker's actor owns it.
pub type BrokerLink = Arc<Mutex<Sender>>;

pub struct SessionJournal {
    pub(super) store: Store,
    pub(super) notes: Notes,
    /// Locked for as long as the brokers are interrupted.
    pub(super) brokers: Arc<Mutex<Vec<Weak<Mutex<Sender>>>>>,
    settings: JournalSettings,
    /// The rules from `settings`, with the folders that were granted since.
    rules: ArcSwapOption<WriteRules>,
    live: OnceLock<Arc<LiveJournal>>,
    /// Locked only on blocking threads.
    creation: parking_lot::Mutex<()>,
    is_closed: AtomicBool,
}

impl SessionJournal {
    pub fn new(state_dir: &AbsPath, mut settings: JournalSettings, notes: Notes) -> Self {
        Self {
            rules: ArcSwapOption::from_pointee(settings.rules.take()),
            store: Store::new(state_dir),
            notes,
            brokers: Arc::default(),
            settings,
            live: OnceLock::new(),
            creation: parking_lot::Mutex::new(()),
            is_closed: AtomicBool::new(false),
        }
    }

    /// The rules of the session's write broker, if it has one.
    pub fn rules(&self) -> Option<Arc<WriteRules>> {
        self.rules.load_full()
    }

    /// Replaces the rules with `rules`, which cover more folders. This blocks.
    pub fn extend_rules(&self, rules: WriteRules) -> io::Result<()> {
        let _creation = self.creation.lock();
        self.live.get().map(|live| live.set_folders(rules.holding_roots.clone())).transpose()?;
        self.rules.store(Some(Arc::new(rules)));
        Ok(())
    }

    /// Why nothing is recorded, if that is so.
    pub fn unavailable(&self) -> Option<Unavailable> {
        match (&self.settings.retention, self.rules()) {
            (None, _) => Some(Unavailable::TurnedOff),
            (_, None) => Some(Unavailable::NoBroker(self.settings.backend.name().to_owned())),
            _ => None,
        }
    }

    /// The journal, unless nothing has been recorded yet.
    pub fn existing(&self) -> Option<Journal> {
        self.live.get().map(|live| self.located(live))
    }

    /// Creates the journal if necessary. Returns `None` if nothing is recorded. This blocks.
    pub fn open(&self) -> io::Result<Option<Arc<LiveJournal>>> {
        if self.unavailable().is_some() { Ok(None) } else { self.create().map(Some) }
    }

    /// Like [`Self::open`], but it is an error if nothing is recorded.
    pub fn open_to_read(&self) -> Result<Journal, JournalError> {
        self.check_available()?;
        Ok(self.located(&*self.create().context("create the session's journal")?))
    }

    pub(super) fn check_available(&self) -> Result<(), JournalError> {
        let session = self.settings.session.to_string();
        self.unavailable().map_or(Ok(()), |cause| Err(JournalError::Unavailable { session, cause }))
    }

    /// The journal for a change of the host's `path` by the session, or by one of its tools. This blocks.
    pub fn covering(&self, path: &AbsPath, is_by_tool: bool) -> io::Result<Option<Journal>> {
        let Some((live, rules)) = self.open()?.zip(self.rules()) else { return Ok(None) };
        let journal = self.located(&live);
        let path = journal.launch_path(path);
        let is_covered = rules.journaled_from(&path).is_some() && !(is_by_tool && rules.hides(&path));
        Ok(is_covered.then_some(journal))
    }

    /// Connects a broker. Returns the daemon's end of its socket and the broker's, unless nothing is recorded.
    pub async fn join(self: &Arc<Self>, is_tool: bool) -> io::Result<Option<(BrokerLink, OwnedFd)>> {
        let this = self.clone();
        let Some(live) = unblock(move || this.open()).await? else { return Ok(None) };
        let (Channel { sender, .. }, remote) = Channel::pair()?;
        let session_rules = self.rules().as_deref().filter(|_| is_tool).cloned();
        let start = JournalStart { marker: live.journal.meta.marker, session_rules };
        // The rules can be too large for the socket's buffer, so the broker must be reading by then.
        let link = Arc::new(Mutex::new(sender));
        let mut brokers = self.brokers.lock().await;
        brokers.retain(|broker| broker.strong_count() > 0);
        brokers.push(Arc::downgrade(&link));
        let mut sender = link.clone().lock_owned().await;
        // The send fails only if the broker is gone.
        tokio::spawn(async move { sender.send(&start, &[live.log.as_fd()]).await.ok() });
        Ok(Some((link, remote)))
    }

    /// Saves the contents of `file`. A path in `method` is as it was at launch. This blocks.
    pub fn save_blob(&self, name: BlobName, file: &File, mut method: SaveMethod) -> io::Result<()> {
        let journal = self.existing().ok_or(io::ErrorKind::NotFound)?;
        if let SaveMethod::HardLink(path) = &mut method {
            *path = journal.host_path(path);
        }
        journal.save_blob(name, file, &method)
    }

    /// Keeps the journal from being created from now on. Returns it if it exists.
    pub(super) fn close(&self) -> Option<Arc<LiveJournal>> {
        self.is_closed.store(true, Ordering::SeqCst);
        self.live.get().cloned()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::SeqCst)
    }

    /// This blocks.
    pub(super) fn create(&self) -> io::Result<Arc<LiveJournal>> {
        let _creating = self.creation.lock();
        if let Some(live) = self.live.get() {
            return Ok(live.clone());
        }
        if self.is_closed() {
            return Err(io::Error::other("the session has ended"));
        }
        let JournalSettings { session, started, workspace, retention, .. } = &self.settings;
        let rules = self.rules();
        let live = self.store.create(Meta {
            session: session.to_string(),
            started: started.clone(),
            workspace: workspace.launch_path.clone(),
            workspace_id: Tree::default()
                .status(&workspace.current_name())
                .ok()
                .flatten()
                .map(|status| status.id),
            folders: rules.iter().flat_map(|rules| rules.holding_roots.clone()).collect(),
            git_dirs: rules.iter().flat_map(|rules| rules.held.git_dirs.clone()).collect(),
            retention: retention.unwrap_or_default(),
            marker: airlock_base::random()?,
            unavailable: self.unavailable(),
        })?;
        Ok(self.live.get_or_init(|| Arc::new(live)).clone())
    }

    fn located(&self, live: &LiveJournal) -> Journal {
        let mut journal = live.journal.clone();
        journal.meta.folders = self.rules().iter().flat_map(|rules| rules.holding_roots.clone()).collect();
        journal.workspace = self.settings.workspace.current_name();
        journal
    }
}
