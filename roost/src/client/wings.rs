//! `airlock wing enroll`, `unenroll`, `list` and `pin`.

use airlock_base::StateDir;
use airlock_base::output::{print, print_json, print_notice, print_table};
use airlock_control::client::Client;
use airlock_control::roost_name::parse_roost_name;
use airlock_control::uplink::{HostedRelay, RoleClaim};
use airlock_daemon::access::{AccessPolicy, check_policy_files, local_owner};
use airlock_daemon::enrolment;
use airlock_daemon::enrolment::{Enrolment, EnrolmentInfo};
use airlock_policy::context::LaunchContext;
use airlock_policy::state_file::{STORED_VERSION, write_stored};
use airlock_remote::channel::StaticKey;
use serde::Serialize;
use serde_json::json;

use super::error::Error;
use super::known_wings::KnownWings;
use super::machine_name::machine_name;
use super::output::ListFormat;
use super::stored_login::{StoredLogin, logged_in_client};
use crate::state_file;
use crate::transport::RoostClient;
use crate::wire::{EnrollRequest, IssuedToken, WingInfo, WingList};

/// Enrolls this machine at the roost that the user is logged in to, and starts the wing. `name` defaults to the host
/// name, and `org` is an organisation to share the wing with.
pub async fn enroll_this_machine(
    state: &StateDir,
    name: Option<String>,
    org: Option<String>,
) -> Result<(), Error> {
    let login = StoredLogin::read(state)?;
    let name = match name {
        Some(name) => name,
        None => parse_roost_name(&machine_name()).map_err(|_| Error::InvalidMachineName)?,
    };
    let request = EnrollRequest { name, org, key: StaticKey::for_machine(state)?.fingerprint };
    local_owner::ensure(state).map_err(airlock_daemon::Error::from)?;
    let access = create_enrolment(state, &login, &request).await?;

    let EnrollRequest { name, key, .. } = request;
    KnownWings::pin(state, &login.url, &name, &key)?;
    print(format_args!("enrolled as {name} at {}, for {}; its fingerprint is {key}", login.url, login.user))?;
    if access.is_shared() && access.wing.paths.is_none() {
        print_notice("members can start nothing until wing.yaml has `paths`");
    }
    Ok(airlock_daemon::wing_client::start(state, false)?)
}

/// Gets a wing token from the roost and stores it. Returns the access policy of the enrolled wing.
async fn create_enrolment(
    state: &StateDir,
    login: &StoredLogin,
    request: &EnrollRequest,
) -> Result<AccessPolicy, Error> {
    let _lock = state.lock_config()?;
    let mut access = AccessPolicy::read(state)?;
    if let Some(EnrolmentInfo { url, name, .. }) = access.roost {
        return Err(Error::AlreadyEnrolled { url, name });
    }
    let info = EnrolmentInfo {
        url: login.url.clone(),
        name: request.name.clone(),
        local_owner: access.owner.clone().unwrap_or_default(),
        user: Some(login.user.clone()),
        org: request.org.clone(),
        is_built_in: false,
    };
    access.roost = Some(info.clone());
    check_policy_files(&access, &LaunchContext::current()?).map_err(Error::PolicyFiles)?;

    let IssuedToken { user, token } = login.client()?.post("/api/wings", json!(request)).await?;
    if user != login.user {
        return Err(Error::WrongUser(login.user.clone()));
    }
    let stored = Enrolment { version: STORED_VERSION, info, token, roots: login.roots.clone() };
    write_stored(state, enrolment::FILE, &stored)?;
    Ok(access)
}

/// Removes this machine's enrolment and stops its uplink, even if the roost cannot be notified.
pub async fn unenroll_this_machine(state: &StateDir) -> Result<(), Error> {
    // A damaged enrolment is removed too, so an error from reading it only prevents the notification.
    let stored = read_enrolment(state);
    if !state_file::remove(state, enrolment::FILE)? {
        return Err(Error::NotEnrolled);
    }
    let stop_result = stop_uplink(state);
    let revoke_result = match stored {
        Ok(Some(stored)) if !stored.info.is_built_in => revoke_wing_token(&stored).await,
        Ok(_) => Ok(()),
        Err(error) => Err(error),
    };
    if let Err(error) = revoke_result {
        print_notice(format_args!(
            "the roost was not notified ({error}); if it still lists this wing, run \
             `airlock wing unenroll NAME`"
        ));
    }
    stop_result?;
    Ok(print("this machine is no longer enrolled")?)
}

fn read_enrolment(state: &StateDir) -> Result<Option<Enrolment>, Error> {
    Ok(Enrolment::read(state, local_owner::read(state)?.as_deref())?)
}

fn stop_uplink(state: &StateDir) -> Result<(), Error> {
    if let Some(_daemon) = Client::connect(state)? {
        airlock_daemon::wing_client::reload_with_uplink(state, None)?;
    }
    Ok(())
}

async fn revoke_wing_token(stored: &Enrolment) -> Result<(), Error> {
    let context = LaunchContext::current()?;
    let roost = RoostClient::new(&context, &stored.info.url, &stored.token, &stored.roots)?;
    Ok(roost.delete("/uplink/enrolment").await?)
}

/// Removes one of the user's wings from the roost's directory, without contacting the wing's machine.
pub async fn unenroll_wing(state: &StateDir, name: &str) -> Result<(), Error> {
    logged_in_client(state)?.delete(&format!("/api/wings/{name}")).await?;
    Ok(print(format_args!("{name} is no longer enrolled"))?)
}

/// Pins the fingerprint of a wing's key, in place of any fingerprint that was pinned for the wing.
pub fn pin_wing(state: &StateDir, name: &str, fingerprint: &str) -> Result<(), Error> {
    KnownWings::pin(state, &StoredLogin::read(state)?.url, name, fingerprint)?;
    Ok(print(format_args!("pinned {name}"))?)
}

/// One item in the output of `airlock wing list`.
#[derive(Serialize)]
struct ListedWing {
    #[serde(flatten)]
    info: WingInfo,
    /// How the fingerprint in the directory compares with the pinned fingerprint.
    pin: &'static str,
}

/// Prints the wings that the user may use.
pub async fn list_wings(state: &StateDir, format: ListFormat) -> Result<(), Error> {
    let roost = logged_in_client(state)?;
    let known_wings = KnownWings::read(state)?;
    let directory: WingList = roost.get("/api/wings").await?;
    let mut wings = Vec::new();
    for info in directory.wings {
        let pin = match known_wings.fingerprint(&roost.url, &info.name) {
            None => "new",
            Some(pinned) if pinned == info.key => "pinned",
            Some(_) => "changed",
        };
        wings.push(ListedWing { info, pin });
    }
    if format == ListFormat::Json {
        return Ok(print_json(&wings)?);
    }
    if wings.is_empty() {
        print_notice("you have no wings yet; run `airlock wing enroll` on a machine");
        return Ok(());
    }
    let mut rows = vec![["NAME", "STATE", "ROLE", "ENROLLED BY", "ORG", "RELAY", "KEY"].map(str::to_owned)];
    rows.extend(wings.iter().map(table_row));
    Ok(print_table(rows)?)
}

fn table_row(ListedWing { info, pin }: &ListedWing) -> [String; 7] {
    [
        info.name.as_str(),
        if info.online { "online" } else { "offline" },
        if info.role == RoleClaim::Owner { "owner" } else { "member" },
        info.owner.as_deref().unwrap_or("the roost"),
        info.org.as_deref().unwrap_or("-"),
        if info.hosted_relay == HostedRelay::Allow { "allow" } else { "deny" },
        pin,
    ]
    .map(str::to_owned)
}
