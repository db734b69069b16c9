//! Works out a caller's session as `airlock run` would in its place, with no flags but `--no-sandbox` and nobody to ask.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use airlock_actors::terminal::Tie;
use airlock_actors::{Principal, SessionEvent, Started};
use airlock_sandbox::Backend;
use serde_json::{Value, json};

use super::quota::Slot;
use super::tools::{Explain, Seconds};
use super::{Action, Denial, Desk, Subject, answer, check_unsandboxed, deny, places};
use crate::Error;
use crate::access::Access;
use crate::blueprint::Blueprint;
use crate::explain::Summary;
use crate::order::Order;
use crate::policy::{Layers, PolicyFlags};
use crate::profile::{Profile, Profiles};
use crate::setting::Setting;
use crate::state_dir::real_path;
use crate::tether::Tether;
use crate::trust::{self, Standing};

/// What a caller wants run.
pub struct Wish {
    pub cwd: Option<String>,
    /// Without one, the command's name selects the profile.
    pub agent: Option<String>,
    pub tie: Tie,
    pub timeout: Option<Seconds>,
}

/// A folder's policy, weighed.
struct Place<'a> {
    blueprint: Blueprint<'a>,
    layers: &'a Layers,
    flags: &'a PolicyFlags,
    standing: Standing,
}

impl Desk {
    /// `command` gets the profile of the agent that is wished for.
    pub(super) async fn order(
        &self,
        access: Arc<Access>,
        Wish { cwd, agent, tie, timeout }: Wish,
        command: impl FnOnce(Option<&Profile>) -> Result<Vec<String>, String> + Send + 'static,
        subject: &mut Subject,
    ) -> Result<(Order, Option<Profile>), Denial> {
        let process = self.caller.process.clone();
        let (mut order, profile) = self
            .at(
                access.clone(),
                cwd,
                agent,
                command,
                move |Place { blueprint, layers, flags, standing }, argv| {
                    if let (Standing::Pending, Some(project)) = (standing, &layers.project) {
                        let refusal = format!(
                            "{} is not approved; only the user can do that, by running `airlock trust` there",
                            project.path
                        );
                        return Err(deny("trust")(refusal));
                    }
                    check_unsandboxed(&access, blueprint.is_unsandboxed())?;
                    let order = Order::new(
                        &blueprint,
                        flags,
                        argv.into_iter().map(Into::into).collect(),
                        process,
                        tie,
                    );
                    Ok((order.map_err(deny("policy"))?, blueprint.profile))
                },
            )
            .await?;
        order.spec.sandbox.timeout = timeout.map(|Seconds(time)| time);
        subject.target = Some(order.spec.cwd.to_string());
        subject.is_unsandboxed |= order.spec.boundary.backend == Some(Backend::None);
        Ok((order, profile))
    }

    pub(super) async fn explain(
        &self,
        access: Arc<Access>,
        Explain { cwd, agent }: Explain,
        subject: &mut Subject,
    ) -> Result<Action, Denial> {
        let explain = |Place { blueprint, layers, standing, .. }: Place<'_>, _| {
            let summary = Summary::new(&blueprint, layers, standing).map_err(deny("policy"))?;
            Ok((blueprint.setting.cwd.to_string(), json!(summary)))
        };
        let (folder, summary) = self.at(access, cwd, agent, |_| Ok(Vec::new()), explain).await?;
        subject.target = Some(folder);
        Ok(answer(summary))
    }

    pub(super) fn agents(&self) -> Result<Vec<Value>, Error> {
        let setting = self.caller.setting(&self.operations.state)?;
        let profiles = Profiles::read(&setting)?;
        let describe = |name| {
            let Profile { programs, headless, .. } = profiles.require(name, "agent", &setting)?;
            let mut programs = programs.iter().map(String::as_str).chain([name]);
            let is_installed = programs.any(|program| setting.has_program(program));
            Ok(json!({"name": name, "installed": is_installed, "headless": headless.is_some()}))
        };
        profiles.names().into_iter().map(describe).collect()
    }

    /// Returns once the command runs. The session holds `slot` until its end.
    pub(super) async fn start(
        &self,
        order: Order,
        stdio: Vec<OwnedFd>,
        principal: Principal,
        slot: Arc<Slot>,
    ) -> Result<Tether, String> {
        let mut admission = order.admission(stdio, Some(principal));
        let last_words = admission.last_words;
        admission.last_words = Box::new(move |notes| {
            drop(slot);
            last_words(notes)
        });
        let Started { handle, mut events } =
            self.daemon.run(admission).await.map_err(|error| error.to_string())?;
        let session = Tether(handle);
        match events.recv().await {
            Some(SessionEvent::Started { .. }) => Ok(session),
            _ => Err(session.0.ended().await.notes.join("; ")),
        }
    }

    /// Reading a workspace may be slow, so this leaves the daemon's own threads.
    async fn at<T: Send + 'static>(
        &self,
        access: Arc<Access>,
        cwd: Option<String>,
        agent: Option<String>,
        command: impl FnOnce(Option<&Profile>) -> Result<Vec<String>, String> + Send + 'static,
        work: impl FnOnce(Place<'_>, Vec<String>) -> Result<T, Denial> + Send + 'static,
    ) -> Result<T, Denial> {
        let desk = self.clone();
        let reading = tokio::task::spawn_blocking(move || {
            let flags = PolicyFlags::unsandboxed(desk.caller.is_unsandboxed);
            let (setting, mut layers) = desk.enter(&access, cwd.as_deref(), &flags)?;
            let profiles = Profiles::read(&setting).map_err(deny("policy"))?;
            let standing = trust::weigh(&mut layers, &setting, &profiles).map_err(deny("trust"))?;
            let policy = layers.merged().map_err(deny("policy"))?;
            let named = agent
                .map(|agent| profiles.require(&agent, "agent", &setting))
                .transpose()
                .map_err(deny("arguments"))?;
            let argv = command(named.as_ref()).map_err(deny("arguments"))?;
            let by_command = || profiles.select(None, argv.first().map(AsRef::as_ref), &setting);
            let profile = named.map_or_else(by_command, |named| Ok(Some(named))).map_err(deny("policy"))?;
            let blueprint = Blueprint::new(&policy, &setting, &profiles, profile).map_err(deny("policy"))?;
            work(Place { blueprint, layers: &layers, flags: &flags, standing }, argv)
        });
        reading.await.map_err(deny("policy"))?
    }

    /// No file of a folder is read before that is known to be open to the caller.
    fn enter(
        &self,
        access: &Access,
        cwd: Option<&str>,
        flags: &PolicyFlags,
    ) -> Result<(Setting, Layers), Denial> {
        let mut setting = self.caller.setting(&self.operations.state).map_err(deny("policy"))?;
        let written = setting.path(cwd.unwrap_or(".").as_ref(), &setting.cwd).map_err(deny("arguments"))?;
        setting.cwd = real_path(&written).map_err(deny("path"))?;
        setting.workspace = setting.cwd.clone();
        let users = Layers::read_users(&Setting { workspace: setting.home.clone(), ..setting.clone() })
            .map_err(deny("policy"))?;
        let check = |folder: &_, setting: &_| {
            places::check(folder, &self.caller.cwd, &access.wing, &users.policy, setting)
        };
        check(&setting.cwd, &setting).map_err(deny("path"))?;
        if !setting.cwd.is_dir() {
            return Err(deny("path")(format!("{} is not a folder; check `cwd`", setting.cwd)));
        }
        let layers = Layers::read(&mut setting, flags).map_err(deny("policy"))?;
        let further_up =
            |refusal| format!("a policy further up makes its own folder the workspace, and {refusal}");
        check(&setting.workspace, &setting).map_err(further_up).map_err(deny("path"))?;
        Ok((setting, layers))
    }
}
