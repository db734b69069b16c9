//! Starts one sandbox, for a session or for a tool, with the actors that own its parts.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use airlock_proxy::{LiveRules, Rules, Via};
use airlock_sandbox::launch::{Command, During, Inherited, Launch, ToolAccess};
use airlock_sandbox::{AbsPath, FsPolicy, Host, Plan, Secret};

use crate::SandboxSpec;
use crate::child::{Child, ChildMessage};
use crate::outcome::Notes;
use crate::path_guard::{PathGuard, Watch};
use crate::proxy::{NetworkLog, Proxy};
use crate::root::Services;
use crate::supervision::{self, Address, Node, Reason};

/// Above Linux's range of ephemeral ports, where no server of the user's is likely to want to be.
const PROXY_PORT: u16 = 61080;
const PROXY_VARIABLES: [&str; 4] = ["HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"];
const NOT_PROXIED: &str = "localhost,127.0.0.1,::1";

/// A sandbox that has its plan and its PID 1, and runs nothing yet.
pub struct Planned {
    pub plan: Plan,
    child: Address<ChildMessage>,
}

/// What is to run in it.
pub struct Contents {
    pub spec: SandboxSpec,
    pub cwd: AbsPath,
    pub inherited: Inherited,
    pub secret_env: Vec<(String, Secret)>,
    pub stdio: Vec<OwnedFd>,
    pub tools: Option<ToolAccess>,
    /// In force in place of the rules in `spec`.
    pub network: Arc<LiveRules>,
    pub log: NetworkLog,
    pub notes: Notes,
}

/// A sandbox whose command runs. Its exit ends the owner once the child is sent `Watch`.
pub struct Running {
    pub child: Address<ChildMessage>,
    pub tool_socket: Option<OwnedFd>,
    pub terminal: Option<OwnedFd>,
}

/// Makes the plan while the helper forks the PID 1.
pub async fn plan(
    owner: &Arc<Node>,
    services: &Services,
    policy: &FsPolicy,
    cwd: &AbsPath,
) -> Result<Planned, Reason> {
    let (policy, cwd, landlock) = (policy.clone(), cwd.clone(), services.newest_landlock);
    // A slow or dead file system must not hold up other sessions.
    let planning = tokio::task::spawn_blocking(move || {
        let host = Host::probe_as(landlock).during("read this machine's mounts and sockets")?;
        Plan::new(&policy, &cwd, &host).map_err(Reason::refused)
    });
    let child = Child::fork(&services.spawner).await?;
    let child = supervision::start(owner, "", |_| Ok(child)).await.map_err(Reason::refused)?;
    Ok(Planned { plan: planning.await.map_err(Reason::refused)??, child })
}

impl Planned {
    pub async fn launch(
        self,
        owner: &Arc<Node>,
        services: &Services,
        contents: Contents,
    ) -> Result<Running, Reason> {
        let Self { mut plan, child } = self;
        let Contents { spec, cwd, inherited, secret_env, stdio, tools, network, log, notes } = contents;
        let guard = std::mem::take(&mut plan.guard);
        let watch = if guard.is_empty() { None } else { Some(Watch::start(&services.watcher, guard).await?) };

        let rules = network.current();
        let proxy = proxy_address(&rules);
        let listen = [proxy].into_iter().chain(rules.local_addresses()).collect();
        let env = with_proxy(spec.env, proxy).into_iter().collect();
        let has_tools = tools.is_some();
        let command = Command { argv: spec.argv, env, secret_env, cwd, inherited };
        let launch = Box::new(Launch { plan, command, listen, tools });
        let (ready, fds) = child
            .ask(|reply| ChildMessage::Launch(launch, stdio, reply))
            .await
            .map_err(Reason::refused)??;

        let mut fds = fds.into_iter();
        let namespaces = fds.by_ref().take(2).map(Arc::new).collect();
        let via = |address: &SocketAddr| if *address == proxy { Via::Proxy } else { Via::LocalPort };
        let listeners =
            ready.listening.iter().map(via).zip(fds.by_ref()).map(|(via, socket)| (socket, via)).collect();
        supervision::start(owner, "", |node| Proxy::new(node, network, log, listeners))
            .await
            .map_err(Reason::refused)?;
        if let Some(watch) = watch {
            let guard = PathGuard {
                watch,
                namespaces,
                services: services.clone(),
                notes,
                repaired: Default::default(),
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
        Ok(Running { child, tool_socket: has_tools.then(|| fds.next()).flatten(), terminal: fds.next() })
    }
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
    let free = (PROXY_PORT..=u16::MAX).find(|port| !rules.local_ports.contains(port));
    (Ipv4Addr::LOCALHOST, free.unwrap_or(PROXY_PORT)).into()
}

fn with_proxy(mut env: BTreeMap<OsString, OsString>, proxy: SocketAddr) -> BTreeMap<OsString, OsString> {
    env.extend(PROXY_VARIABLES.map(|name| (name.into(), format!("http://{proxy}").into())));
    env.extend(["NO_PROXY", "no_proxy"].map(|name| (name.into(), NOT_PROXIED.into())));
    env
}
