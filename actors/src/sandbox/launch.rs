//! Starts one sandbox, for a session or for a tool, with the actors that own its parts.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use airlock_base::{AbsPath, Context, Secret};
use airlock_policy::spec::SandboxSpec;
use airlock_proxy::{ListenerKey, LiveRules, ProxyAuth, RouteCertificates, Rules};
use airlock_sandbox::launch::{Command, FdRole, Inherited, Launch, SandboxFds, SetupErrorKind, ToolAccess};
use airlock_sandbox::{Backend, FsPolicy, GrantPlanner, HostFacts, Plan, seatbelt};

use super::journal::SessionJournal;
use super::overlay_guard::{OverlayGuard, OverlayState};
use super::path_grants::{PathGrants, PathGrantsMessage};
use super::ports::PortListeners;
use super::private_layer::{PlannedLayer, PrivateLayer};
use super::scratch;
use super::secret_search::SecretSearch;
use super::write_broker::{BrokerOwner, PlannedBroker};
use crate::async_io::{BlockingDrop, unblock};
use crate::outcome::Notes;
use crate::sandbox::child::{Child, ChildMessage};
use crate::sandbox::isolation::Isolation;
use crate::sandbox::network_files;
use crate::sandbox::network_log::NetworkLog;
use crate::sandbox::path_guard::{GuardWatch, PathGuard};
use crate::sandbox::proxy::{Proxy, ProxyConfig, ProxyLogin, ProxyMessage, ProxySockets};
use crate::secrets::SecretMessage;
use crate::services::Services;
use crate::supervision;
use crate::supervision::{Address, Node, Reason};

/// This port is above Linux's range of ephemeral ports, where a server of the user's is unlikely to listen.
const FIRST_PROXY_PORT: u16 = 61080;
const LAYER_OPERATION: &str = "open the workspace's private layer";

/// A sandbox that has been planned and not yet launched.
pub struct PlannedSandbox {
    pub plan: Plan,
    /// Present if paths can be granted to the running sandbox.
    planner: Option<GrantPlanner>,
    workspace: AbsPath,
    broker: Option<PlannedBroker>,
    search: SecretSearch,
    layer: Option<PlannedLayer>,
    certificates: RouteCertificates,
    seatbelt: Option<seatbelt::SeatbeltRules>,
    isolation: Arc<Isolation>,
}

/// What runs in a sandbox, and what the sandbox's actors need.
pub struct LaunchParams {
    pub spec: SandboxSpec,
    pub cwd: AbsPath,
    pub inherited: Inherited,
    pub secret_env: Vec<(String, Secret)>,
    pub stdio: Vec<OwnedFd>,
    pub tools: Option<ToolAccess>,
    /// Patterns for the names of the agent's locks.
    pub lock_patterns: Vec<String>,
    pub login: Option<ProxyLogin>,
    /// The network rules that apply. They replace the rules in `spec`.
    pub network: Arc<LiveRules>,
    pub log: NetworkLog,
    /// The store of the secrets that the sandbox's routes add.
    pub secrets: Address<SecretMessage>,
    pub notes: Notes,
    pub journal: Arc<SessionJournal>,
}

/// A sandbox whose command runs. After `child` gets [`ChildMessage::Watch`], the command's exit stops the owner.
pub struct RunningSandbox {
    pub child: Address<ChildMessage>,
    pub proxy: Address<ProxyMessage>,
    /// Present if paths can be granted to the sandbox.
    pub path_grants: Option<Address<PathGrantsMessage>>,
    /// The host's port for each published port.
    pub host_ports: BTreeMap<ListenerKey, u16>,
    /// Messages for the user about the published ports.
    pub port_notes: Vec<String>,
    pub tool_socket: Option<OwnedFd>,
    pub terminal: Option<OwnedFd>,
    pub lock_socket: Option<OwnedFd>,
    /// The listener for a container engine, with the sandbox's user and mount namespaces.
    pub container_socket: Option<(OwnedFd, Vec<Arc<OwnedFd>>)>,
}

/// Plans a sandbox. Takes the file rules out of `spec`, and adds the variables that name the files which the plan
/// provides.
pub async fn plan(
    services: &Services,
    isolation: &Arc<Isolation>,
    spec: &mut SandboxSpec,
    cwd: &AbsPath,
    owner: BrokerOwner,
) -> Result<PlannedSandbox, Reason> {
    let mut fs = std::mem::replace(&mut spec.fs, FsPolicy::new(Vec::new(), cwd.clone()));
    let SandboxSpec { mut env, network, egress, java_stores, held_scan, .. } = spec.clone();
    let (cwd, landlock) = (cwd.clone(), services.newest_landlock);
    let (support, state_dir) = (isolation.support, services.state_dir.clone());
    let resources = isolation.spec.resources;
    fs.private_size = resources.tmp_bytes();
    if support.backend == Backend::None {
        (fs.scopes, fs.layer) = (Vec::new(), None);
    }
    let search = SecretSearch::open(services, &fs, &owner.workspace).await?;
    let workspace = owner.workspace.clone();
    let takes_grants = owner.tool.is_none() && support.backend == Backend::Namespaces;
    // A slow or hung file system must not delay other sessions.
    let (plan, planner, broker, search, layer, certificates, env) = unblock(move || {
        let certificates =
            RouteCertificates::generate(&network.routes).context("make the routes' certificates")?;
        network_files::provide_name_service(&mut fs).context("read /etc/hosts")?;
        let route_root = certificates.root.as_ref();
        network_files::provide_root_certificates(&mut fs, &mut env, &egress.roots, route_root, &java_stores)
            .context("give the sandbox its root certificates")?;
        let mut host =
            HostFacts::probe_with_max_landlock(landlock).context("read this machine's mounts and sockets")?;
        let scan_start = Instant::now();
        host.fresh_since = Some(scan_start);
        support.describe_to(&mut host);
        if let Some(scan) = held_scan {
            scan.run(&mut fs, scan_start);
        }
        search.add_to(&mut fs, &host)?;
        let begin = |policy| PlannedLayer::begin(policy, &state_dir, &owner, resources.layer_bytes());
        let layer = fs.layer.as_mut().map(begin).transpose().context(LAYER_OPERATION)?;
        let plan = Plan::new(&fs, &cwd, &host).map_err(Reason::refused)?;
        layer.iter().try_for_each(|layer| layer.prepare(&plan)).context(LAYER_OPERATION)?;
        let broker = PlannedBroker::new(&plan, support, owner, state_dir)?;
        let planner = takes_grants.then(|| GrantPlanner::new(fs, cwd, &plan));
        Ok::<_, Reason>((plan, planner, broker, search, layer, certificates, env))
    })
    .await?;
    spec.env = env;
    let seatbelt =
        (isolation.support.backend == Backend::Seatbelt).then(|| seatbelt_policy(&plan, &spec.network));
    let isolation = isolation.clone();
    Ok(PlannedSandbox { plan, planner, workspace, broker, search, layer, certificates, seatbelt, isolation })
}

fn seatbelt_policy(plan: &Plan, rules: &Rules) -> seatbelt::SeatbeltRules {
    let local = rules.local_ports.iter().map(|port| seatbelt::LoopbackPort::Local(*port));
    // The server in the sandbox listens on the host's port itself.
    let published = rules.published.values().filter(|port| **port != airlock_base::PORTAL_PORT);
    let published = published.map(|port| seatbelt::LoopbackPort::Published(*port));
    seatbelt::SeatbeltRules::new(plan, local.chain(published).collect())
}

impl PlannedSandbox {
    pub async fn launch(
        self,
        owner: &Arc<Node>,
        services: &Services,
        params: LaunchParams,
    ) -> Result<RunningSandbox, Reason> {
        let Self { mut plan, planner, workspace, broker, search, layer, certificates, seatbelt, isolation } =
            self;
        let support = isolation.support;
        let has_own_network = support.backend.has_namespaces();
        let LaunchParams {
            mut spec,
            cwd,
            inherited,
            secret_env,
            mut stdio,
            tools,
            lock_patterns,
            login,
            network,
            log,
            secrets,
            notes,
            journal,
        } = params;
        let overlays = OverlayState {
            search,
            mask: std::mem::take(&mut plan.live_mask).into(),
            layer: layer.as_ref().filter(|_| plan.writes.layer.is_some()).map(|layer| layer.session.clone()),
        };
        if let Some(planned) = layer {
            let layer = PrivateLayer { planned, notes: notes.clone() };
            supervision::start(owner, "", |_| Ok(layer)).await.map_err(Reason::refused)?;
        }
        let guard = plan.guard.take();
        let watch = if guard.is_empty() || [Backend::None, Backend::Seatbelt].contains(&support.backend) {
            None
        } else {
            Some(GuardWatch::start(&services.watcher, guard).await?)
        };

        let rules = network.current();
        let proxy = proxy_address(&rules);
        let listen = [proxy].into_iter().chain(rules.local_addresses()).collect();
        let intercepted_ranges =
            rules.intercepted_ranges().iter().map(|range| (range.addr(), range.prefix_len())).collect();
        let published =
            PortListeners::publish(&rules, &Rules::default(), has_own_network).map_err(Reason::refused)?;
        let (host_ports, port_notes) = (published.host_ports.clone(), published.notes.clone());
        // On the host's network, other programs can reach the proxy too, so it requires a password.
        let auth = if has_own_network {
            None
        } else {
            Some(ProxyAuth::new(airlock_base::random::<16>().context("make the proxy's password")?))
        };
        network_files::set_proxy_variables(&mut spec.env, proxy, auth.as_ref());
        let mut command = Command {
            argv: spec.argv,
            env: spec.env.into_iter().collect(),
            secret_env,
            cwd,
            inherited,
            broker: None,
        };
        let mut broker_actor = None;
        if let Some(broker) = broker {
            let (actor, start, fds) =
                broker.start(owner, services, &notes, journal).await.map_err(Reason::refused)?;
            (command.broker, broker_actor) = (Some(start), Some(actor));
            stdio.extend([fds.daemon, fds.lock_file]);
        }
        let scratch = match support.backend {
            Backend::Namespaces => None,
            _ => Some(scratch::start(owner, services.scratch.clone()).await?),
        };
        for fd in &isolation.cgroup_fds {
            stdio.push(fd.try_clone().context("pass the cgroup to the sandbox")?);
        }
        let launch = Arc::new(Launch {
            support,
            scratch,
            plan,
            seatbelt,
            listen,
            intercepted_ranges,
            tools,
            lock_patterns,
            allows_debugging: spec.allows_debugging,
        });
        let child = supervision::start(owner, "", |_| Ok(Child::new(owner, services)))
            .await
            .map_err(Reason::refused)?;
        let start = |reply| ChildMessage::Launch(launch, Box::new(command), stdio, reply);
        let launched = child.ask(start).await.map_err(Reason::refused)?;
        let (roles, received_fds) = launched.inspect_err(|error| {
            if error.kind == SetupErrorKind::Sandbox {
                services.backends.clear();
            }
        })?;

        let mut fds: SandboxFds = roles.into_iter().zip(received_fds).collect();
        let namespaces: Vec<_> = take_fds(&mut fds, FdRole::Namespace).into_iter().map(Arc::new).collect();
        let scratch_fs = take_fds(&mut fds, FdRole::Scratch).into_iter().map(Arc::new);
        let overlay_fds = BlockingDrop::new(Vec::from_iter(namespaces.iter().cloned().chain(scratch_fs)));
        let roots = take_fds(&mut fds, FdRole::GuardRoot).into_iter().map(Arc::new).collect();
        let tool_socket = take_fds(&mut fds, FdRole::ToolSocket).pop();
        let terminal = take_fds(&mut fds, FdRole::Terminal).pop();
        let lock_socket = take_fds(&mut fds, FdRole::LockRequests).pop();
        let container_socket =
            take_fds(&mut fds, FdRole::ContainerSocket).pop().map(|socket| (socket, namespaces.clone()));
        let socket_channel = take_fds(&mut fds, FdRole::SocketRequests)
            .pop()
            .ok_or_else(|| Reason::refused("the sandbox did not send its sockets"))?;
        let sockets = ProxySockets { fds, socket_channel, published };
        let config = ProxyConfig {
            rules: network,
            egress: spec.egress,
            certificates,
            auth,
            log,
            secrets,
            login,
            fd_share: services.fd_share.clone(),
        };
        let proxy = supervision::start(owner, "", |node| Proxy::new(node, config, sockets))
            .await
            .map_err(Reason::refused)?;
        let mut path_grants = None;
        if let Some((planner, broker)) = planner.zip(broker_actor) {
            let grants = PathGrants {
                planner,
                fds: BlockingDrop::new(overlay_fds.clone()),
                support,
                workspace,
                session: owner.clone(),
                child: child.clone(),
                broker,
                services: services.clone(),
                notes: notes.clone(),
            };
            path_grants = Some(supervision::start(owner, "", |_| Ok(grants)).await.map_err(Reason::refused)?);
        }
        if !namespaces.is_empty() && !overlays.search.is_empty() {
            let guard = OverlayGuard {
                state: Arc::new(overlays),
                fds: overlay_fds,
                spawner: services.spawner.clone(),
            };
            supervision::start(owner, "", |_| Ok(guard)).await.map_err(Reason::refused)?;
        }
        if let Some(watch) = watch {
            let guard = PathGuard::new(watch, namespaces, roots, services, &notes);
            supervision::start(owner, "", |_| Ok(guard)).await.map_err(Reason::refused)?;
        }
        if let Some(limit) = spec.timeout {
            stop_after(owner, limit);
        }
        Ok(RunningSandbox {
            child,
            proxy,
            path_grants,
            host_ports,
            port_notes,
            tool_socket,
            terminal,
            lock_socket,
            container_socket,
        })
    }
}

fn stop_after(owner: &Arc<Node>, limit: Duration) {
    let node = owner.clone();
    owner.spawn(async move {
        tokio::time::sleep(limit).await;
        node.stop(Reason::TimedOut);
        Ok(())
    });
}

/// Removes and returns the descriptors that have this role.
fn take_fds(fds: &mut SandboxFds, role: FdRole) -> Vec<OwnedFd> {
    fds.extract_if(.., |(other, _)| *other == role).map(|(_, fd)| fd).collect()
}

/// Runs a launch, and stops `owner` if the launch fails or the owner is revoked meanwhile.
pub async fn launch_or_stop<T>(owner: &Node, launch: impl Future<Output = Result<T, Reason>>) -> Option<T> {
    match owner.authority().run_until_cancelled(launch).await.unwrap_or(Err(Reason::Revoked)) {
        Ok(launched) => return Some(launched),
        Err(reason) if owner.reason().is_none() => owner.stop(reason),
        // A supervisor that is ending stops the owner in the proper order.
        Err(_) => {}
    }
    None
}

fn proxy_address(rules: &Rules) -> SocketAddr {
    let is_taken = |port: &u16| {
        rules.local_ports.contains(port) || rules.published.values().any(|sandbox_port| sandbox_port == port)
    };
    let port = (FIRST_PROXY_PORT..=u16::MAX).find(|port| !is_taken(port)).unwrap_or(FIRST_PROXY_PORT);
    SocketAddr::from((Ipv4Addr::LOCALHOST, port))
}
