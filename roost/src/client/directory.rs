//! `airlock wing enroll`, `unenroll`, `list` and `pin`.

use airlock_base::StateDir;
use airlock_base::output::{print, print_json, print_notice, print_table};
use airlock_cli::commands::roost::Directory as Command;
use airlock_control::client::Client;
use airlock_control::label::parse_label;
use airlock_control::uplink::{Claim, HostedRelay};
use airlock_daemon::access::enrolment::{Binding, Enrolment};
use airlock_daemon::access::{Access, enrolment, owner};
use airlock_daemon::operations::check_policy_files;
use airlock_daemon::wing::{dial, start as start_wing};
use airlock_policy::setting::Setting;
use airlock_policy::state_file::{STORED_VERSION, write_stored};
use airlock_remote::static_key::StaticKey;
use axum::http::Method;
use serde_json::json;

use super::login::Login;
use super::pins::Pins;
use crate::Error;
use crate::dial::Dialler;
use crate::wire::{Application, Directory, Issued, Listing};

pub async fn run(state: &StateDir, command: Command) -> Result<(), Error> {
    match command {
        Command::Enroll { name, org } => enrol(state, name, org).await,
        Command::Unenroll { name: None } => unenrol(state).await,
        Command::Unenroll { name: Some(name) } => {
            Login::read(state)?
                .dialler()?
                .ask::<()>(Method::DELETE, &format!("/api/wings/{name}"), &())
                .await?;
            Ok(print(format_args!("{name} is out of the directory"))?)
        }
        Command::List { json } => list(state, json).await,
        Command::Pin { name, fingerprint } => {
            Pins::replace(state, &Login::read(state)?.url, &name, &fingerprint)?;
            Ok(print(format_args!("pinned {name}"))?)
        }
    }
}

async fn enrol(state: &StateDir, name: Option<String>, org: Option<String>) -> Result<(), Error> {
    let login = Login::read(state)?;
    let unfit = |_| Error::Refused("this machine's name cannot be a wing's; pass --name".to_owned());
    let name = name.map_or_else(|| parse_label(&crate::machine_name()).map_err(unfit), Ok)?;
    let key = StaticKey::of_machine(state)?.fingerprint;
    owner::ensure(state)?;
    let turn = state.lock_config()?;
    let mut access = Access::read(state)?;
    if let Some(Binding { url, name, .. }) = access.roost {
        return Err(Error::Refused(format!(
            "this machine is enrolled at {url}, as {name}; run `airlock wing unenroll` first"
        )));
    }
    let binding = Binding {
        url: login.url.clone(),
        name: name.clone(),
        local_owner: access.owner.clone().unwrap_or_default(),
        user: Some(login.user.clone()),
        org: org.clone(),
        is_built_in: false,
    };
    access.roost = Some(binding.clone());
    check_policy_files(&access, &Setting::of_this_process()?).map_err(Error::Refused)?;
    let application = Application { name: name.clone(), org, key: key.clone() };
    let Issued { user, token } = login.dialler()?.ask(Method::POST, "/api/wings", &application).await?;
    if user != login.user {
        return Err(Error::Refused(format!(
            "the token in login.json is not {}'s; run `airlock login` again",
            login.user
        )));
    }
    write_stored(
        state,
        enrolment::FILE,
        &Enrolment { version: STORED_VERSION, binding, token, roots: login.roots },
    )?;
    drop(turn);
    Pins::replace(state, &login.url, &name, &key)?;
    print(format_args!("enrolled as {name} at {}, for {user}; its fingerprint is {key}", login.url))?;
    if access.is_shared() && access.wing.paths.is_none() {
        print_notice("members can start nothing until wing.yaml has `paths`");
    }
    Ok(start_wing(state, false)?)
}

/// The machine lets go whether or not the roost can be told.
async fn unenrol(state: &StateDir) -> Result<(), Error> {
    let enrolment = owner::read(state).and_then(|owner| Enrolment::read(state, owner.as_deref()));
    if !crate::remove(state, enrolment::FILE)? {
        return Err(Error::Refused(
            "this machine is not enrolled; to remove another wing, name it".to_owned(),
        ));
    }
    let hung_up = Client::connect(state)
        .map_err(Error::from)
        .and_then(|daemon| daemon.map_or(Ok(()), |_| Ok(dial(state, None)?)));
    let telling = async {
        let Some(Enrolment { binding, token, roots, .. }) =
            enrolment?.filter(|found| !found.binding.is_built_in)
        else {
            return Ok(());
        };
        Dialler::new(&Setting::of_this_process()?, &binding.url, &token, &roots)?
            .ask(Method::DELETE, "/uplink/enrolment", &())
            .await
    };
    if let Err::<(), Error>(error) = telling.await {
        print_notice(format_args!(
            "the roost was not told ({error}); if it still lists this wing, run `airlock wing unenroll NAME`"
        ));
    }
    hung_up?;
    Ok(print("this machine is enrolled no longer")?)
}

async fn list(state: &StateDir, as_json: bool) -> Result<(), Error> {
    let (roost, pins) = (Login::read(state)?.dialler()?, Pins::read(state)?);
    let Directory { wings, .. } = roost.get("/api/wings").await?;
    let pin = |wing: &Listing| match pins.get(&roost.url, &wing.name) {
        None => "new",
        Some(pinned) if pinned == wing.key => "pinned",
        Some(_) => "changed",
    };
    if as_json {
        let describe = |wing| {
            let mut fields = json!(wing);
            fields["pin"] = pin(wing).into();
            fields
        };
        return Ok(print_json(&Vec::from_iter(wings.iter().map(describe)))?);
    }
    if wings.is_empty() {
        print_notice("you may use no wing yet; run `airlock wing enroll` on a machine");
        return Ok(());
    }
    let rows = wings.iter().map(|wing| {
        [
            wing.name.as_str(),
            if wing.online { "online" } else { "offline" },
            if wing.role == Claim::Owner { "owner" } else { "member" },
            wing.owner.as_deref().unwrap_or("the roost"),
            wing.org.as_deref().unwrap_or("-"),
            if wing.hosted_relay == HostedRelay::Allow { "allow" } else { "deny" },
            pin(wing),
        ]
    });
    let head = ["NAME", "STATE", "ROLE", "ENROLLED BY", "ORG", "RELAY", "KEY"];
    Ok(print_table([head].into_iter().chain(rows).map(|row| row.map(str::to_owned)))?)
}
