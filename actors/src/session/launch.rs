//! A session's launch, from the choice of its backend until its command runs.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use airlock_base::{AbsPath, Context};
use airlock_journal::store::Retention;
use airlock_policy::spec::{
    BROWSER_PROGRAM, IsolationSpec, NotifySpec, ResumeSpec, SIGNING_PROGRAM, SecretSpec, SessionLifetime,
    SessionSpec, StateSpec, ToolSpec,
};
use airlock_proxy::LiveRules;
use airlock_sandbox::containers::EngineLaunch;
use airlock_sandbox::launch::{BIN_FOLDER, Inherited, TOOL_SOCKET, ToolAccess};
use airlock_sandbox::{Backend, BackendSupport, FsPolicy, Plan, Requirements};
use rustix::process::Signal;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::admission::SessionEvent;
use super::agent_state::{self, LoginBrowser, ProviderLogin, ServeLocks};
use super::cgroup::Cgroup;
use super::info::PublishedSession;
use super::message::SessionMessage;
use super::monitor::{self, Notifications, TextStore};
use super::policy::{LivePolicy, RequestServer};
use super::report::Reporter;
use super::signing::Signer;
use super::terminal::{self, Attachment, ImageFolder, ImagePaste, RecordingFiles, TerminalOptions};
use super::tools::{ToolDispatcher, ToolResolver, ToolSocket};
use crate::async_io::unblock;
use crate::audit::{Event, SessionId, describe_write_error};
use crate::exec::{ExecContext, Tools};
use crate::outcome::Notes;
use crate::redact::TextRedactor;
use crate::sandbox::child::ChildMessage;
use crate::sandbox::containers::Containers;
use crate::sandbox::isolation::Isolation;
use crate::sandbox::journal::{self, JournalSettings, SessionJournal};
use crate::sandbox::network_log::NetworkLog;
use crate::sandbox::refusals::Refusals;
use crate::sandbox::{self, BrokerOwner, LaunchParams, RunningSandbox};
use crate::secrets::AgentView;
use crate::secrets::{SecretStore, fetch_all};
use crate::services::Services;
use crate::supervision::{self, Address, Node, Reason};

/// Everything that a launch consumes.
pub struct SessionLaunch {
    pub spec: SessionSpec,
    pub stdio: Vec<OwnedFd>,
    pub events: mpsc::Sender<SessionEvent>,
    /// The network rules that apply. They replace the rules in `spec`.
    pub network: Arc<LiveRules>,
    pub services: Services,
    pub published: Arc<PublishedSession>,
}

/// The parts of a session whose command runs.
pub struct RunningSession {
    pub child: Address<ChildMessage>,
    pub dispatcher: ToolDispatcher,
    pub policy: LivePolicy,
    pub requests: RequestServer,
}

impl SessionLaunch {
    /// Runs the launch. Each step updates `reporter` at once, so that a failed launch can be recorded too.
    pub async fn run(
        self,
        session: &Address<SessionMessage>,
        reporter: &mut Reporter,
    ) -> Result<RunningSession, Reason> {
        let Self { spec, stdio, events, network, services, published } = self;
        let requirements = spec.requirements();
        let SessionSpec { sandbox: mut agent, workspace, cwd, inherited, program, tools, secrets, .. } = spec;
        let (node, audit, notes) = (session.node(), &services.audit, reporter.notes());
        let steps = LaunchSteps { session, services: &services, published: &published, notes: &notes };

        // Choose the backend, and prepare what the sandbox mounts.
        let store = SecretStore::new(audit.clone());
        let store = supervision::start(node, "", |_| Ok(store)).await.map_err(Reason::refused)?;
        let (isolation, warning) = steps.choose_isolation(spec.isolation, reporter).await?;
        let backend = isolation.support.backend;
        if spec.has_containers {
            isolation.support.check_can_run_containers()?;
        }
        let inherited = steps.open_workspace(inherited, &isolation).await?;
        notes.extend(services.recovery_notes.take());
        let state_folders = if backend == Backend::None { Vec::new() } else { spec.agent_state };
        let lock_patterns = state_folders.iter().flat_map(|folder| folder.locks.0.clone()).collect();
        let (agent_state, login) = steps.start_agent_state(state_folders, &mut agent.fs).await?;
        let takes_images = spec.is_agent && published.initial_info.has_terminal;
        let image_folder = if takes_images {
            Some(ImageFolder::start(node, published.id(), &services.state_dir, &mut agent.fs).await?)
        } else {
            None
        };

        // Plan the sandbox, and refuse to run with a gap that is not accepted.
        let owner = BrokerOwner { session: published.id().clone(), workspace: workspace.clone(), tool: None };
        let mut planned = sandbox::plan(&services, &isolation, &mut agent, &cwd, owner).await?;
        check_gaps(&isolation, &planned.plan, requirements, &tools, &workspace, reporter).await?;
        let journal = steps.start_journal(spec.journal, &planned.plan, isolation.support).await?;

        // Resolve the tools, and read the secrets.
        let context = Arc::new(ExecContext {
            session: node.clone(),
            session_id: published.id().clone(),
            services: services.clone(),
            secrets: store,
            isolation,
            workspace: published.workspace.clone(),
            inherited: inherited.clone().without_core_dumps(),
            notes: notes.clone(),
            refusals: Refusals::default(),
            journal: journal.clone(),
        });
        let engine = spec.has_containers.then(|| {
            EngineLaunch::new(&planned.plan, services.state_dir.clone(), workspace.clone(), inherited.clone())
        });
        let mut resolver =
            ToolResolver::new(context.clone(), std::mem::take(&mut planned.plan.view), published.id());
        let tools = load_tools_and_secrets(&mut resolver, &services, tools, secrets, agent.timeout).await?;
        // Remove the variables that contain a secret. The launcher does not know the secrets from files and commands.
        agent.env.retain(|_, value| !audit.patterns.contains_secret(value));
        let redactor = TextRedactor::new(audit.patterns.clone(), &agent.env).map_err(Reason::refused)?;
        published.redactor.store(Arc::new(redactor));
        let notify_warning = steps.prepare_notifications(spec.notify, resolver.agent_view(), reporter).await;

        // Record the start before anything runs.
        steps.record_start(&agent.argv, reporter).await?;
        if spec.trace {
            steps.record_setup_steps(&planned.plan, context.isolation.support).await?;
        }

        // Start the command.
        let variable_names = agent.env.keys().map(|name| name.to_string_lossy().into_owned()).collect();
        add_session_variables(&mut agent.env, published.id());
        agent.env.insert("PWD".into(), cwd.as_os_str().into());
        let (login, browser) =
            agent_state::connect_login(login, spec.browser, resolver.agent_view().clone(), audit, &notes);
        let browser_name = browser.is_some().then(|| BROWSER_PROGRAM.to_owned());
        let (agent_view, write_rules) =
            (resolver.agent_view(), context.isolation.support.write_rules(&planned.plan));
        let signer =
            spec.signing.map(|spec| Signer::new(spec, context.clone(), agent_view.clone(), write_rules));
        let paste = image_folder.map(|folder| ImagePaste::new(folder, context.clone(), agent_view.clone()));
        let own_names = ["wt", SIGNING_PROGRAM].map(str::to_owned);
        let tool_names = tools.keys().cloned().chain(own_names).chain(browser_name).collect();
        let params = LaunchParams {
            spec: agent,
            cwd,
            inherited,
            secret_env: Vec::new(),
            stdio,
            tools: Some(ToolAccess { program, names: tool_names, has_containers: spec.has_containers }),
            lock_patterns,
            login,
            network: network.clone(),
            log: NetworkLog {
                audit: audit.clone(),
                tool: None,
                refusals: context.refusals.clone(),
                session: Some((network.clone(), published.requests.clone())),
            },
            secrets: context.secrets.clone(),
            notes: notes.clone(),
            journal: journal.clone(),
        };
        let RunningSandbox {
            child,
            proxy,
            path_grants,
            host_ports,
            port_notes,
            tool_socket,
            terminal,
            lock_socket,
            container_socket,
        } = planned.launch(node, &services, params).await?;

        // Hand the sandbox's descriptors to their actors, and notify the launcher.
        if let Some((agent_state, socket)) = agent_state.zip(lock_socket) {
            agent_state.tell(ServeLocks(socket)).map_err(Reason::refused)?;
        }
        if let Some(actor) = path_grants {
            published.path_grants.get_or_init(|| actor);
        }
        if let Some((launch, (listener, namespaces))) = engine.zip(container_socket) {
            let containers = Containers {
                listener,
                namespaces,
                launch,
                workspace: published.workspace.clone(),
                isolation: context.isolation.clone(),
                proxy: proxy.clone(),
                audit: audit.clone(),
                notes: notes.clone(),
                engine: None,
            };
            supervision::start(node, "", |_| Ok(containers)).await.map_err(Reason::refused)?;
        }
        let warnings = warning.into_iter().chain(notify_warning).chain(port_notes).collect();
        *published.host_ports.lock() = host_ports;
        steps.start_tool_socket(tool_socket, journal.clone(), browser, signer).await?;
        let terminal = match terminal {
            Some(master) => {
                steps
                    .start_terminal(master, spec.lifetime, spec.is_recorded, spec.resume, journal, paste)
                    .await?
            }
            None => None,
        };
        steps.start_monitoring(spec.history, reporter.notifications.clone());
        events.try_send(SessionEvent::Started { terminal, warnings }).map_err(|_| Reason::Disconnected)?;
        child.tell(ChildMessage::Watch(Some(steps.handle_suspensions(events)))).map_err(Reason::refused)?;
        let (owners, state) = ((proxy, published.clone()), spec.reload_state);
        let policy =
            LivePolicy::new(context.clone(), resolver, network, tools, variable_names, state, owners);
        let requests = RequestServer::new(published.requests.clone(), published.redactor());
        Ok(RunningSession { child, dispatcher: ToolDispatcher::new(context), policy, requests })
    }
}

/// The handles that the steps of a launch share.
struct LaunchSteps<'a> {
    session: &'a Address<SessionMessage>,
    services: &'a Services,
    published: &'a Arc<PublishedSession>,
    notes: &'a Notes,
}

impl LaunchSteps<'_> {
    /// Chooses the backend and creates the cgroup. Also returns a warning if the session cannot have a cgroup.
    async fn choose_isolation(
        &self,
        spec: IsolationSpec,
        reporter: &mut Reporter,
    ) -> Result<(Arc<Isolation>, Option<String>), Reason> {
        let mut isolation = Isolation::choose(self.services, spec).await?;
        reporter.info.backend = isolation.support.backend.label().to_owned();
        reporter.skipped_backends.clone_from(&isolation.skipped_backends);
        let warning =
            Cgroup::start(self.session.node(), &mut isolation, &self.services.audit, self.notes).await?;
        Ok((Arc::new(isolation), warning))
    }

    /// Opens the workspace, and applies the policy's limits to `inherited`. Both block, so they share one thread.
    async fn open_workspace(&self, inherited: Inherited, isolation: &Isolation) -> Result<Inherited, Reason> {
        let workspace = self.published.workspace.clone();
        let (resources, backend) = (isolation.spec.resources, isolation.support.backend);
        let has_cgroup = !isolation.cgroup_fds.is_empty();
        unblock(move || {
            workspace.open().context(format_args!("open the workspace {}", workspace.launch_path))?;
            Ok(inherited.limited_to(&resources, backend, has_cgroup).context("count your processes")?)
        })
        .await
    }

    /// Creates a stand-in for each of the agent's state folders, and adds their mounts to `fs`.
    async fn start_agent_state(
        &self,
        folders: Vec<StateSpec>,
        fs: &mut FsPolicy,
    ) -> Result<(Option<Address<ServeLocks>>, Option<Arc<ProviderLogin>>), Reason> {
        if folders.is_empty() {
            return Ok((None, None));
        }
        let start =
            agent_state::start(self.session.node(), folders, self.services, self.published.id(), self.notes);
        let (actor, mounts, login) = start.await.map_err(Reason::refused)?;
        fs.stand_ins.extend(mounts);
        Ok((Some(actor), login))
    }

    async fn start_journal(
        &self,
        retention: Option<Retention>,
        plan: &Plan,
        support: BackendSupport,
    ) -> Result<Arc<SessionJournal>, Reason> {
        let settings = JournalSettings {
            session: self.published.id().clone(),
            started: self.published.initial_info.started.clone(),
            workspace: self.published.workspace.clone(),
            retention,
            rules: support.write_rules(plan).cloned(),
            backend: support.backend,
        };
        let journal = SessionJournal::new(&self.services.state_dir, settings, self.notes.clone());
        let journal = journal::start(self.session.node(), journal).await?;
        self.published.journal.get_or_init(|| Arc::downgrade(&journal));
        Ok(journal)
    }

    /// Publishes the session's description, with the redacted `argv`, and writes the `session.start` record.
    async fn record_start(&self, argv: &[OsString], reporter: &mut Reporter) -> Result<(), Reason> {
        let patterns = &self.services.audit.patterns;
        reporter.info.command = argv.iter().map(|argument| patterns.redact(argument)).collect();
        self.published.launch_info.get_or_init(|| reporter.info.clone());
        reporter.record_start().await.map_err(not_recorded)
    }

    /// Writes a `setup.step` record for each step that builds the sandbox.
    async fn record_setup_steps(&self, plan: &Plan, support: BackendSupport) -> Result<(), Reason> {
        for step in plan.steps(support) {
            self.services.audit.record(Event::SetupStep { step }).await.map_err(not_recorded)?;
        }
        Ok(())
    }

    async fn start_tool_socket(
        &self,
        socket: Option<OwnedFd>,
        journal: Arc<SessionJournal>,
        browser: Option<Arc<LoginBrowser>>,
        signer: Option<Arc<Signer>>,
    ) -> Result<(), Reason> {
        let socket = socket.ok_or_else(|| Reason::refused("the sandbox did not send its tool socket"))?;
        let build = |node: &Arc<Node>| {
            ToolSocket::new(node, socket, self.session.clone(), Some(journal), browser, signer)
        };
        supervision::start(self.session.node(), "", build).await.map(drop).map_err(Reason::refused)
    }

    /// Returns the launcher's attachment and a copy of `master`, unless the session starts detached.
    async fn start_terminal(
        &self,
        master: OwnedFd,
        lifetime: SessionLifetime,
        is_recorded: bool,
        resume: Option<ResumeSpec>,
        journal: Arc<SessionJournal>,
        paste: Option<ImagePaste>,
    ) -> Result<Option<(Attachment, OwnedFd)>, Reason> {
        let attach_launcher = lifetime != SessionLifetime::Detached;
        let master_copy =
            attach_launcher.then(|| master.try_clone()).transpose().context("duplicate the pty")?;
        let recording =
            is_recorded.then(|| RecordingFiles::new(&self.services.state_dir, self.published.id()));
        let options = TerminalOptions {
            is_kept: lifetime != SessionLifetime::EndsWithLauncher,
            attach_launcher,
            recording,
            redactor: TextRedactor::clone(&self.published.redactor()),
            signals: self.published.signals.clone(),
            resume,
            journal: Some(journal),
            paste,
        };
        let (terminal, attachment) = terminal::start(self.session.node(), master, options)
            .await
            .map_err(|error| Reason::refused(format_args!("cannot set up the terminal: {error}")))?;
        self.published.terminal.get_or_init(|| terminal);
        Ok(attachment.zip(master_copy))
    }

    /// Returns a warning if the user's command cannot be used. The session runs all the same.
    async fn prepare_notifications(
        &self,
        spec: Option<NotifySpec>,
        agent_view: &AgentView,
        reporter: &mut Reporter,
    ) -> Option<String> {
        let prepared = Notifications::new(spec?, agent_view.clone(), self.services).await;
        let warning = prepared.as_ref().err().map(|error| format!("this session cannot notify you: {error}"));
        reporter.notifications = prepared.ok();
        warning
    }

    /// `history` is how long the session's text is kept, if it is stored.
    fn start_monitoring(&self, history: Option<Duration>, notifications: Option<Notifications>) {
        let (node, session) = (self.session.node(), self.published);
        node.spawn(monitor::count_held(session.clone(), self.services.state_dir.clone()));
        if let Some(keep) = history {
            session.text_store.get_or_init(|| TextStore::new(self.services.history.clone(), keep));
            node.spawn(monitor::store_text(session.clone()));
        }
        if let Some(notifications) = notifications {
            node.spawn(monitor::notify(session.clone(), notifications));
        }
    }

    /// Returns the channel to notify when the command is suspended.
    ///
    /// The launcher normally suspends itself too. A kept session has no shell that could continue the command, so
    /// the command is continued at once.
    fn handle_suspensions(&self, events: mpsc::Sender<SessionEvent>) -> mpsc::Sender<()> {
        let (sender, mut suspensions) = mpsc::channel(1);
        let (published, session) = (self.published.clone(), self.session.clone());
        self.session.node().spawn(async move {
            while suspensions.recv().await.is_some() {
                // A send fails only if the session is ending, or the launcher has not taken the previous event yet.
                if published.is_kept() {
                    session.ask(|reply| SessionMessage::Signal(Signal::CONT.as_raw(), reply)).await.ok();
                } else {
                    events.try_send(SessionEvent::Stopped).ok();
                }
            }
            Ok(())
        });
        sender
    }
}

/// Adds the backend's gaps to the session's description, and fails if one of them is not accepted.
async fn check_gaps(
    isolation: &Isolation,
    plan: &Plan,
    requirements: Requirements,
    tools: &BTreeMap<String, ToolSpec>,
    workspace: &AbsPath,
    reporter: &mut Reporter,
) -> Result<(), Reason> {
    let mut tool_policies = Vec::new();
    if isolation.support.has_gaps_by_path() {
        tool_policies.extend(tools.values().map(|tool| tool.sandbox.fs.clone()));
    }
    let gaps = isolation.gaps(plan, requirements, tool_policies, workspace).await?;
    reporter.info.gaps = gaps.iter().map(ToString::to_string).collect();
    isolation.check_gaps_accepted(&gaps)
}

/// The reason to refuse a launch whose audit record could not be written.
fn not_recorded(error: std::io::Error) -> Reason {
    Reason::refused(describe_write_error(&error))
}

/// Resolves the tools, and reads and stores the secrets. Reading may take as long as the session's `time_limit`.
async fn load_tools_and_secrets(
    resolver: &mut ToolResolver,
    services: &Services,
    tools: BTreeMap<String, ToolSpec>,
    secrets: BTreeMap<String, SecretSpec>,
    time_limit: Option<Duration>,
) -> Result<Tools, Reason> {
    let secrets = secrets.into_iter().map(|(name, spec)| (name, Some(spec))).collect();
    let (tools, sources) = resolver.resolve(tools, secrets).await.map_err(Reason::refused)?;
    let fetch = timeout(time_limit.unwrap_or(Duration::MAX), fetch_all(sources, &services.audit.patterns));
    let secrets = fetch.await.map_err(|_| Reason::TimedOut)?.map_err(Reason::refused)?;
    resolver.store_secrets(secrets).await.map_err(Reason::refused)?;
    Ok(tools)
}

/// Adds the variables through which programs find the session and its tools.
fn add_session_variables(env: &mut BTreeMap<OsString, OsString>, id: &SessionId) {
    let search_path = env.remove(OsStr::new("PATH")).filter(|path| !path.is_empty());
    let search_path = search_path.unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    env.insert("PATH".into(), [BIN_FOLDER.into(), search_path].join(OsStr::new(":")));
    env.insert("AIRLOCK_SESSION".into(), id.as_str().into());
    env.insert("AIRLOCK_SOCKET".into(), TOOL_SOCKET.into());
}
