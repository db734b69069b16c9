//! Starts one sandbox, for a session or for a tool, with the actors that own its parts.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Instant;

use airlock_base::{AbsPath, Context, Secret};
use airlock_policy::spec::SandboxSpec;
use airlock_proxy::{LiveRules, ProxyAuth, RouteCertificates, Rules};
use airlock_sandbox::launch::{
    Command, Inherited, Launch, Part, Parts, SetupError, SetupErrorKind, ToolAccess,
};
use airlock_sandbox::{Backend, FsPolicy, Host, PathRule, Plan, seatbelt};

use crate::boundary::Boundary;
use crate::child::{Child, ChildMessage};
use crate::network_log::NetworkLog;
use crate::outcome::Notes;
use crate::path_guard::{PathGuard, Watch};
use crate::proxy::{Proxy, Published, Setup, Sockets};
use crate::root::Services;
use crate::secrets::SecretMessage;
use crate::supervision::{self, Address, Node, Reason};
use crate::{network_files, unblock};

/// Above Linux's range of ephemeral ports, where no server of the user's is likely to want to be.
const PROXY_PORT: u16 = 61080;

/// A sandbox that has its plan, and runs nothing yet.
pub struct Planned {
    pub plan: Plan,
    identities: RouteCertificates,
    seatbelt: Option<seatbelt::Policy>,
    boundary: Arc<Boundary>,
}

/// What is to run in it.
pub struct Contents {
    pub spec: SandboxSpec,
    pub cwd: AbsPath,
    pub inherited: Inherited,
    pub secret_env: Vec<(String, Secret)>,
    pub stdio: Vec<OwnedFd>,
    pub tools: Option<ToolAccess>,
    /// Patterns for the names of the agent's locks.
    pub locks: Vec<String>,
    /// In force in place of the rules in `spec`.
    pub network: Arc<LiveRules>,
    pub log: NetworkLog,
    /// For its routes.
    pub secrets: Address<SecretMessage>,
    pub notes: Notes,
}

/// A sandbox whose command runs. Its exit ends the owner once the child is sent `Watch`.
pub struct Running {
    pub child: Address<ChildMessage>,
    pub tool_socket: Option<OwnedFd>,
    pub terminal: Option<OwnedFd>,
    pub lock_line: Option<OwnedFd>,
}

/// `spec` gets the variables that lead to the files in the plan, and gives up its rules for files.
pub async fn plan(
    services: &Services,
    boundary: &Arc<Boundary>,
    spec: &mut SandboxSpec,
    cwd: &AbsPath,
    first_look: impl FnOnce(Instant) -> Vec<PathRule> + Send + 'static,
) -> Result<Planned, Reason> {
    let mut fs = std::mem::replace(&mut spec.fs, FsPolicy::new(Vec::new(), cwd.clone()));
    let (SandboxSpec { mut env, network, egress, java_stores, .. }, cwd, landlock) =
        (spec.clone(), cwd.clone(), services.newest_landlock);
    // A slow or dead file system must not hold up other sessions.
    let planning = tokio::task::spawn_blocking(move || {
        let identities =
            RouteCertificates::generate(&network.routes).context("make the routes' certificates")?;
        network_files::offer_names(&mut fs).context("read /etc/hosts")?;
        network_files::offer_roots(&mut fs, &mut env, &egress.roots, identities.root.as_ref(), &java_stores)
            .context("give the sandbox its root certificates")?;
        let mut host = Host::probe_as(landlock).context("read this machine's mounts and sockets")?;
        fs.rules.extend(first_look(*host.as_of.insert(Instant::now())));
        Plan::new(&fs, &cwd, &host).map(|plan| (plan, identities, env)).map_err(Reason::refused)
    });
    let (plan, identities, env) = planning.await.map_err(Reason::refused)??;
    spec.env = env;
    let ports = spec
        .network
        .local_ports
        .iter()
        .map(|port| (*port, false))
        .chain(spec.network.published.values().map(|port| (*port, true)));
    let seatbelt = (boundary.ability.backend == Backend::Seatbelt)
        .then(|| seatbelt::Policy::new(&plan, ports.collect()));
    Ok(Planned { plan, identities, seatbelt, boundary: boundary.clone() })
}

impl Planned {
    pub async fn launch(
        self,
        owner: &Arc<Node>,
        services: &Services,
        contents: Contents,
    ) -> Result<Running, Reason> {
        let Self { mut plan, identities, seatbelt, boundary } = self;
        let (ability, is_apart) = (boundary.ability, boundary.ability.backend.has_namespaces());
        let Contents {
            mut spec,
            cwd,
            inherited,
            secret_env,
            mut stdio,
            tools,
            locks,
            network,
            log,
            secrets,
            notes,
        } = contents;
        let guard = plan.guard.take();
        let watch = if guard.is_empty() || [Backend::None, Backend::Seatbelt].contains(&ability.backend) {
            None
        } else {
            Some(Watch::start(&services.watcher, guard).await?)
        };

        let rules = network.current();
        let proxy = proxy_address(&rules);
        let listen = [proxy].into_iter().chain(rules.local_addresses()).collect();
        let catch =
            rules.intercepted_ranges().iter().map(|range| (range.addr(), range.prefix_len())).collect();
        let published = Published::bind(&rules, is_apart).map_err(Reason::refused)?;
        let key = (!is_apart)
            .then(|| airlock_base::random().map(ProxyAuth::new))
            .transpose()
            .context("make the proxy's password")?;
        network_files::offer_proxy(&mut spec.env, proxy, key.as_ref());
        let command =
            Command { argv: spec.argv, env: spec.env.into_iter().collect(), secret_env, cwd, inherited };
        let scratch = scratch(owner, services, ability.backend).await?;
        for group in &boundary.groups {
            stdio.push(group.try_clone().context("pass on the cgroup")?);
        }
        let launch = Arc::new(Launch { ability, scratch, plan, seatbelt, listen, catch, tools, locks });
        let child = supervision::start(owner, "", |_| Ok(Child::new(owner, services)))
            .await
            .map_err(Reason::refused)?;
        let start = |reply| ChildMessage::Launch(launch, Box::new(command), stdio, reply);
        let launched = child.ask(start).await.map_err(Reason::refused)?;
        let is_machines = |error: &SetupError| error.kind == SetupErrorKind::Sandbox;
        let (ready, fds) = launched.inspect_err(|error| {
            if is_machines(error) {
                services.backends.forget()
            }
        })?;

        let mut parts: Parts = ready.into_iter().zip(fds).collect();
        let mut take =
            |wanted| parts.extract_if(.., |(part, _)| *part == wanted).map(|(_, fd)| fd).collect::<Vec<_>>();
        let [namespaces, roots] =
            [Part::Namespace, Part::GuardRoot].map(|part| take(part).into_iter().map(Arc::new).collect());
        let [tool_socket, terminal, socket_line, lock_line] =
            [Part::ToolSocket, Part::Terminal, Part::SocketLine, Part::LockLine].map(|part| take(part).pop());
        let socket_line =
            socket_line.ok_or_else(|| Reason::refused("the sandbox came without its sockets"))?;
        let sockets = Sockets { parts, socket_line, published };
        let setup = Setup {
            rules: network,
            egress: spec.egress,
            identities,
            key,
            log,
            secrets,
            share: services.share.clone(),
        };
        supervision::start(owner, "", |node| Proxy::new(node, setup, sockets))
            .await
            .map_err(Reason::refused)?;
        if let Some(watch) = watch {
            let guard = PathGuard {
                watch,
                namespaces,
                roots,
                services: services.clone(),
                notes,
                protected: Default::default(),
            };
            supervision::start(owner, "", |_| Ok(guard)).await.map_err(Reason::refused)?;
        }
        if let Some(limit) = spec.timeout {
            let timed = owner.clone();
            owner.spawn(async move {
                tokio::time::sleep(limit).await;
                timed.stop(Reason::TimedOut);
                Ok(())
            });
        }
        Ok(Running { child, tool_socket, terminal, lock_line })
    }
}

async fn scratch(
    owner: &Arc<Node>,
    services: &Services,
    backend: Backend,
) -> Result<Option<AbsPath>, Reason> {
    if backend == Backend::Namespaces {
        return Ok(None);
    }
    let space = services.scratch.clone();
    let scratch = unblock(move || space.make()).await.context("make the sandbox's folder")?;
    let path = scratch.0.0.clone();
    supervision::start(owner, "", |_| Ok(scratch)).await.map(|_| Some(path)).map_err(Reason::refused)
}

/// Runs a launch; if it fails, or the authority for it is cut meanwhile, the owner ends.
pub async fn attempt(owner: &Node, launch: impl Future<Output = Result<(), Reason>>) {
    let launched = owner.authority().run_until_cancelled(launch).await.unwrap_or(Err(Reason::Revoked));
    // If a supervisor is ending, it stops the owner in its turn.
    if let (Err(reason), None) = (launched, owner.reason()) {
        owner.stop(reason);
    }
}

fn proxy_address(rules: &Rules) -> SocketAddr {
    let is_taken = |port: &u16| {
        rules.local_ports.contains(port) || rules.published.values().any(|inside| inside == port)
    };
    (Ipv4Addr::LOCALHOST, (PROXY_PORT..=u16::MAX).find(|port| !is_taken(port)).unwrap_or(PROXY_PORT)).into()
}
