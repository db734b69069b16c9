//! What callers other than the command line can do, under the access policy. MCP and the portal only translate to this.
//!
//! Each call is judged first; then its record is written; and only then is it carried out. A call that only stops
//! something does not wait for its record. Judging a start counts it, and
//! may create the folders for its caches and state.

pub mod agents;
pub mod launch;
pub mod member;
pub mod operator;
pub mod places;
pub mod preview;
pub mod progress;
pub mod quota;
pub mod run;
pub mod shared;
pub mod terminals;
pub mod tools;
pub mod turns;

use std::pin::Pin;
use std::sync::Arc;

use airlock_actors::audit::Event;
use airlock_actors::{Daemon, audit, unblock};
use airlock_base::StateDir;
use airlock_control::caller::Caller;
use airlock_control::protocol::VERSION;
use airlock_policy::language::unknown;
use airlock_remote::passkeys::Passkeys;
use airlock_sandbox::Backend;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use self::preview::Stamps;
use self::quota::Quota;
use self::run::Runs;
pub use self::shared::check_policy_files;
use self::tools::{Call, Decide, OPERATOR_TOOLS, OperatorCall, TOOLS};
use crate::access;
use crate::access::{Access, Gate, Grant, Rights, Visit};
use crate::uplink::Uplink;

/// The most of a caller's own text that goes into a record.
const LONGEST_LOGGED: usize = 256;
const UNSANDBOXED: &str = "unsandboxed";

/// A call that has been allowed. The error is for the caller.
type Action = Pin<Box<dyn Future<Output = Result<Value, String>> + Send>>;

/// Why a call is not carried out.
pub struct Denial {
    /// A stable word for the log.
    reason: &'static str,
    message: String,
}

fn deny<E: ToString>(reason: &'static str) -> impl Fn(E) -> Denial {
    move |cause| Denial { reason, message: cause.to_string() }
}

/// What a call turns out to be about.
#[derive(Default)]
struct Subject {
    target: Option<String>,
    is_unsandboxed: bool,
    /// The call only takes authority away.
    is_stop: bool,
}

pub struct Operations {
    pub state: StateDir,
    pub gate: Gate,
    pub uplink: Uplink,
    /// With no good policy yet, every call is refused with this error.
    access: watch::Sender<Result<Arc<Access>, String>>,
    /// Held during a read of the access policy, so that of two reloads the later wins.
    reloading: parking_lot::Mutex<()>,
    quota: Quota,
    runs: Runs,
    previews: Stamps,
}

/// One caller, at the running daemon.
#[derive(Clone)]
pub struct Desk {
    pub operations: Arc<Operations>,
    pub daemon: Daemon,
    pub caller: Arc<Caller>,
    /// `None` for a local MCP client.
    pub visit: Option<Visit>,
}

impl Operations {
    pub fn new(state: &StateDir) -> Self {
        let access = Access::read(state).map(Arc::new).map_err(|error| error.to_string());
        Self {
            state: state.clone(),
            gate: Gate::default(),
            uplink: Uplink::default(),
            access: watch::Sender::new(access),
            quota: Quota::default(),
            runs: Runs::default(),
            reloading: Default::default(),
            previews: Stamps::default(),
        }
    }

    pub fn access(&self) -> Result<Arc<Access>, String> {
        self.access.borrow().clone()
    }

    /// Reads the access policy again. A faulty one changes nothing.
    pub async fn reload(self: &Arc<Self>, daemon: &Daemon) -> Result<(), String> {
        let operations = self.clone();
        let read = unblock(move || operations.read_access()).await;
        let event = read.clone().map_or_else(|error| Event::AccessError { error }, |()| Event::AccessReload);
        let recorded =
            daemon.record(event).await.map_err(|error| format!("the access policy is in force, but {error}"));
        read.map_err(|error| format!("{error} (the daemon keeps its old access policy)")).and(recorded)
    }

    fn read_access(&self) -> Result<(), String> {
        let _reloading = self.reloading.lock();
        let new = Access::read(&self.state).map_err(|error| error.to_string())?;
        self.access.send_modify(|access| {
            // A token that has expired must not come back with a longer `auth_ttl`.
            access.iter().for_each(|old| self.gate.expire(old.wing.auth_ttl));
            *access = Ok(Arc::new(new));
        });
        Ok(())
    }

    /// Reads the passkeys again.
    pub async fn read_passkeys(self: &Arc<Self>) -> Result<Arc<Passkeys>, String> {
        let operations = self.clone();
        unblock(move || operations.gate.refresh(&operations.state)).await
    }

    /// Puts a change to the passkeys in force.
    pub async fn reload_passkeys(self: &Arc<Self>, daemon: &Daemon) -> Result<(), String> {
        let passkeys = self.read_passkeys().await?;
        let pinned = passkeys.pinned().map(|key| key.fingerprint.clone()).collect();
        let recorded =
            daemon.record(Event::PasskeyChange { locked: passkeys.locked_since.is_some(), pinned }).await;
        recorded.map_err(|error| format!("the change is in force, but {error}"))
    }

    /// Returns at the next good reload.
    pub fn reloaded(&self) -> impl Future<Output = ()> + use<> {
        let mut reloads = self.access.subscribe();
        // The sender outlives every caller.
        async move { drop(reloads.changed().await) }
    }
}

impl Desk {
    /// The names of the tools that the caller may use now.
    pub fn tools(&self) -> Result<Vec<&'static str>, String> {
        let (_, Rights { grants, .. }) = self.rights().map_err(|denial| denial.message)?;
        Ok(TOOLS.iter().filter(|tool| grants.contains(&tool.grant)).map(|tool| tool.name).collect())
    }

    pub async fn call(&self, name: &str, mut arguments: Value) -> Result<Value, String> {
        arguments.sort_all_objects();
        let arguments_sha256 = hex::encode(Sha256::digest(arguments.to_string()));
        let named = ["session", "run_id", "cwd"].iter().find_map(|field| arguments.get(field)?.as_str());
        let mut subject = Subject {
            target: named.map(str::to_owned),
            is_unsandboxed: self.caller.is_unsandboxed,
            is_stop: false,
        };
        let judged = self.judge(name, arguments, &mut subject).await;
        subject.is_unsandboxed |= judged.as_ref().is_err_and(|denial| denial.reason == UNSANDBOXED);
        let cut = |text: &str| text.chars().take(LONGEST_LOGGED).collect();
        let event = Event::McpCall {
            principal: match &self.visit {
                Some(visit) => cut(&visit.name()),
                None => cut(access::name_of(self.caller.client.as_deref())),
            },
            tool: cut(name),
            target: subject.target.as_deref().map(cut),
            decision: if judged.is_ok() { "allow" } else { "deny" },
            reason: judged.as_ref().err().map(|denial| denial.reason),
            arguments_sha256,
            boundary: subject.is_unsandboxed.then_some(Backend::None.label()),
        };
        match judged {
            Ok(stop) if subject.is_stop => {
                let noted = self.daemon.note(event);
                // A task of its own sees the stop through, even if the caller goes away.
                let ((), stopped) = tokio::join!(noted, tokio::spawn(stop));
                stopped.map_err(|error| error.to_string())?
            }
            judged => {
                self.daemon.record(event).await.map_err(|error| audit::with_advice(&error))?;
                judged.map_err(|denial| denial.message)?.await
            }
        }
    }

    async fn judge(&self, name: &str, arguments: Value, subject: &mut Subject) -> Result<Action, Denial> {
        let tool = TOOLS
            .iter()
            .chain(OPERATOR_TOOLS.iter().filter(|_| self.is_operator()))
            .find(|tool| tool.name == name);
        let tool = tool
            .ok_or_else(|| unknown("tool", name, TOOLS.iter().map(|tool| tool.name)))
            .map_err(deny("unknown-tool"))?;
        let (access, rights) = self.require(tool.grant)?;
        let call = (tool.parse)(arguments)
            .map_err(|error| format!("wrong arguments for {name}: {error}"))
            .map_err(deny("arguments"))?;
        subject.is_stop = matches!(tool.grant, Grant::TerminalStop | Grant::AgentStop)
            || matches!(call, Call::Operator(OperatorCall::Decide(Decide { allow: false, .. })));
        match call {
            Call::Capabilities => {
                let desk = self.clone();
                unblock(move || desk.capabilities(&access, &rights)).await
            }
            Call::Explain(wanted) => self.explain(access, &rights, wanted, subject).await,
            Call::Terminal(call) => self.judge_terminal(call, access, rights, subject).await,
            Call::Operator(call) => self.judge_operator(call, &access, &rights, subject).await,
            Call::Agent(call) => self.judge_agent(call, access, rights, subject).await,
        }
    }

    /// A person at a portal has more tools than an agent.
    fn is_operator(&self) -> bool {
        self.visit.as_ref().is_some_and(|visit| !visit.is_agent)
    }

    fn rights(&self) -> Result<(Arc<Access>, Rights), Denial> {
        let faulty = |error| format!("{error}; mend it, and run `airlock wing reload`");
        let access = self.operations.access().map_err(faulty).map_err(deny("access-policy"))?;
        let rights = match &self.visit {
            Some(visit) => access.rights_of(visit),
            None => access.rights(self.caller.client.as_deref()),
        };
        let rights = rights.map_err(deny("client"))?;
        check_unsandboxed(&access, self.caller.is_unsandboxed)?;
        Ok((access, rights))
    }

    fn require(&self, grant: Grant) -> Result<(Arc<Access>, Rights), Denial> {
        let (access, rights) = self.rights()?;
        let lacks = || {
            if rights.member.is_some() && grant == Grant::SandboxRead {
                return "only the wing's owners and admins can see its policies".to_owned();
            }
            format!(
                "the client {} lacks the grant {}; only the user can add it, in {}",
                rights.principal.name,
                grant.name(),
                if self.visit.is_some() { "wing.yaml" } else { "clients.yaml" }
            )
        };
        rights.grants.contains(&grant).then_some(()).ok_or_else(lacks).map_err(deny("grant"))?;
        Ok((access, rights))
    }

    /// Does `work` for as long as the caller keeps `grant` and stays `owner`'s.
    async fn while_allowed<T>(
        &self,
        grant: Grant,
        owner: &Option<String>,
        work: impl Future<Output = T>,
    ) -> Result<T, String> {
        let withdrawn = async {
            loop {
                let reloaded = self.operations.reloaded();
                match self.require(grant) {
                    Ok((_, rights)) if rights.principal.owner == *owner => reloaded.await,
                    Ok(_) => return "this client now has another owner".to_owned(),
                    Err(denial) => return denial.message,
                }
            }
        };
        tokio::select! {
            biased;
            refusal = withdrawn => Err(refusal),
            done = work => Ok(done),
        }
    }

    fn capabilities(&self, access: &Access, rights: &Rights) -> Result<Action, Denial> {
        let Rights { principal, grants, bounds, member } = rights;
        let (sessions, spawns) = self.operations.quota.used(&principal.name);
        Ok(answer(json!({
            "version": VERSION,
            "principal": principal.name,
            "owner": access::name_of(principal.owner.as_deref()),
            "grants": grants,
            "tools": self.tools().map_err(deny("client"))?,
            "bounds": bounds,
            "used": {"sessions": sessions, "spawns_this_hour": spawns},
            "paths": places::listed(&access.wing, member.as_deref()),
            "cwd": self.usual_folder(access, rights),
            "sandboxed": !self.caller.is_unsandboxed,
            "agents": self.agents(rights).map_err(deny("policy"))?,
        })))
    }
}

fn check_unsandboxed(access: &Access, is_unsandboxed: bool) -> Result<(), Denial> {
    let refusal = "sessions without a sandbox are not allowed here; only the user can change that, with `airlock wing config set allow_unsandboxed=true`";
    if is_unsandboxed && !access.wing.allow_unsandboxed { Err(deny(UNSANDBOXED)(refusal)) } else { Ok(()) }
}

fn answer(value: Value) -> Action {
    Box::pin(async { Ok(value) })
}

/// The fields of two objects.
fn with(mut first: Value, second: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut first, second) {
        fields.extend(more);
    }
    first
}
