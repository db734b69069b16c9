//! Works out a caller's session as `airlock run` would in its place, with no flags but `--no-sandbox` and nobody to ask.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use airlock_actors::{Principal, SessionEvent, Started};
use airlock_base::AbsPath;
use airlock_base::paths::real_path;
use airlock_control::order::Order;
use airlock_policy::blueprint::Blueprint;
use airlock_policy::language::{Layers, PolicyFlags};
use airlock_policy::profile::{Profile, Profiles};
use airlock_policy::setting::Setting;
use airlock_policy::spec::Tie;
use airlock_policy::summary::Summary;
use airlock_policy::trust;
use airlock_policy::trust::Standing;
use airlock_sandbox::Backend;
use serde_json::{Value, json};

use super::quota::Slot;
use super::shared::{Granted, check_policy_files};
use super::tools::{Explain, Seconds};
use super::{Action, Denial, Desk, Subject, answer, check_unsandboxed, deny, member, places};
use crate::Error;
use crate::access::{Access, Rights};
use crate::tether::Tether;

/// What a caller wants run.
pub struct Wish {
    pub cwd: Option<String>,
    /// Without one, the command's name selects the profile.
    pub agent: Option<String>,
    pub tie: Tie,
    pub timeout: Option<Seconds>,
}

/// Where a caller wants to go.
struct Destination {
    access: Arc<Access>,
    member: Option<String>,
    /// What `cwd` counts from.
    usual: String,
    cwd: Option<String>,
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
        rights: &Rights,
        Wish { cwd, agent, tie, timeout }: Wish,
        command: impl FnOnce(Option<&Profile>) -> Result<Vec<String>, String> + Send + 'static,
        subject: &mut Subject,
    ) -> Result<(Order, Option<Profile>), Denial> {
        let process = self.caller.process.clone();
        let (mut order, profile) = self
            .at(
                self.destination(&access, rights, cwd),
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
        rights: &Rights,
        Explain { cwd, agent }: Explain,
        subject: &mut Subject,
    ) -> Result<Action, Denial> {
        let explain = |Place { blueprint, layers, standing, .. }: Place<'_>, _| {
            let summary = Summary::new(&blueprint, layers, standing).map_err(deny("policy"))?;
            Ok((blueprint.setting.cwd.to_string(), json!(summary)))
        };
        let (folder, summary) =
            self.at(self.destination(&access, rights, cwd), agent, |_| Ok(Vec::new()), explain).await?;
        subject.target = Some(folder);
        Ok(answer(summary))
    }

    pub(super) fn agents(&self, rights: &Rights) -> Result<Vec<Value>, Error> {
        let host = self.caller.setting(&self.operations.state)?;
        let setting =
            rights.member.as_ref().map(|member| member::setting(&host, member)).transpose()?.unwrap_or(host);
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
        admission.last_words = Box::new(move |workspace, notes| {
            drop(slot);
            last_words(workspace, notes)
        });
        let Started { handle, mut events } =
            self.daemon.run(admission).await.map_err(|error| error.to_string())?;
        let session = Tether(handle);
        match events.recv().await {
            Some(SessionEvent::Started { .. }) => Ok(session),
            _ => Err(session.0.ended().await.notes.join("; ")),
        }
    }

    /// Where a session starts unless the caller says. Where the wing was started is nothing to a caller on another machine.
    pub(super) fn usual_folder(&self, access: &Access, rights: &Rights) -> String {
        if !self.is_remote() {
            return self.caller.cwd.to_string();
        }
        places::listed(&access.wing, rights.member.as_deref()).first().map_or("~", |path| path).to_owned()
    }

    fn is_remote(&self) -> bool {
        self.visit.as_ref().is_some_and(|visit| visit.claim.is_some())
    }

    fn destination(&self, access: &Arc<Access>, rights: &Rights, cwd: Option<String>) -> Destination {
        let (member, usual) = (rights.member.clone(), self.usual_folder(access, rights));
        Destination { access: access.clone(), member, usual, cwd }
    }

    /// Reading a workspace may be slow, so this leaves the daemon's own threads.
    async fn at<T: Send + 'static>(
        &self,
        to: Destination,
        agent: Option<String>,
        command: impl FnOnce(Option<&Profile>) -> Result<Vec<String>, String> + Send + 'static,
        work: impl FnOnce(Place<'_>, Vec<String>) -> Result<T, Denial> + Send + 'static,
    ) -> Result<T, Denial> {
        let desk = self.clone();
        let reading = tokio::task::spawn_blocking(move || {
            let flags = PolicyFlags::unsandboxed(desk.caller.is_unsandboxed);
            let (mut setting, mut layers, granted) = desk.enter(&to, &flags)?;
            let mut profiles = Profiles::read(&setting).map_err(deny("policy"))?;
            let standing = trust::weigh(&mut layers, &setting, &profiles).map_err(to.discreetly("trust"))?;
            let mut policy = layers.merged().map_err(to.discreetly("policy"))?;
            if let Some((member, granted)) = to.member.as_ref().zip(granted) {
                let root = to.root_for(&granted, &setting.workspace, &setting)?;
                (setting, policy) = member::confine((&setting, &profiles, policy), member, &root, &granted)
                    .map_err(deny("policy"))?;
                profiles = Profiles::read(&setting).map_err(deny("policy"))?;
            }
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

    /// No file of a folder is read before that is known to be open to the caller. A member's paths are returned too.
    fn enter<'a>(
        &self,
        to: &'a Destination,
        flags: &PolicyFlags,
    ) -> Result<(Setting, Layers, Option<Granted<'a>>), Denial> {
        let mut setting = self.caller.setting(&self.operations.state).map_err(deny("policy"))?;
        check_policy_files(&to.access, &setting).map_err(deny("access-policy"))?;
        let own = (!self.is_remote()).then_some(&self.caller.cwd);
        let usual = own.cloned().map_or_else(|| setting.path(to.usual.as_ref(), &setting.home), Ok);
        let written = usual.and_then(|usual| setting.path(to.cwd.as_deref().unwrap_or(".").as_ref(), &usual));
        setting.cwd = real_path(&written.map_err(deny("arguments"))?).map_err(to.discreetly("path"))?;
        setting.workspace = setting.cwd.clone();
        let users = Layers::read_users(&Setting { workspace: setting.home.clone(), ..setting.clone() })
            .map_err(deny("policy"))?;
        let listed = places::listed(&to.access.wing, to.member.as_deref());
        let granted = to.member.as_ref().map(|_| Granted::new(&to.access.wing, &setting));
        let granted = granted.transpose().map_err(deny("path"))?;
        if let Some(granted) = &granted {
            to.root_for(granted, &setting.cwd, &setting)?;
        }
        let check = |folder: &_, setting: &_| places::check(folder, own, &listed, &users.policy, setting);
        check(&setting.cwd, &setting).map_err(deny("path"))?;
        if !setting.cwd.is_dir() {
            return Err(deny("path")(format!("{} is not a folder; check `cwd`", setting.cwd)));
        }
        if self.is_remote() && setting.cwd == setting.home {
            return Err(deny("path")(
                "a session cannot have the whole home folder; give a project's folder in it as `cwd`",
            ));
        }
        let layers = Layers::read(&mut setting, flags).map_err(to.discreetly("policy"))?;
        let further_up =
            |refusal| format!("a policy further up makes its own folder the workspace, and {refusal}");
        check(&setting.workspace, &setting).map_err(further_up).map_err(deny("path"))?;
        Ok((setting, layers, granted))
    }
}

impl Destination {
    /// The member's path that holds `folder`. The refusal does not say where a link has led.
    fn root_for(&self, granted: &Granted<'_>, folder: &AbsPath, host: &Setting) -> Result<AbsPath, Denial> {
        let root = self.member.as_ref().and_then(|member| granted.root_for(folder, member));
        root.filter(|root| !host.home.is_within(root)).cloned().ok_or_else(|| {
            let listed = places::listed(&self.access.wing, self.member.as_deref());
            deny("path")(format!("that folder is not open to you; yours are {listed:?}, and only the wing's owner can add to `paths`"))
        })
    }

    /// A member can aim a link or a `base` at any file of the host user's, and an error would quote that.
    fn discreetly<E: ToString>(&self, reason: &'static str) -> impl Fn(E) -> Denial {
        let plain = "that folder or its policy cannot be read; the wing's owner sees why with `airlock explain` there";
        move |cause| deny(reason)(if self.member.is_some() { plain.to_owned() } else { cause.to_string() })
    }
}
