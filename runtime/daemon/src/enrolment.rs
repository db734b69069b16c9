//! `enrolment.json`: the roost that this machine connects to, and the roost user who acts as its local owner.
//!
//! Only `wing enroll` and `roost start --wing` write the file. Signing in to a roost does not enroll a machine.

use airlock_base::StateDir;
use airlock_control::uplink::RoleClaim;
use airlock_policy::language::PolicyError;
use airlock_policy::state_file::read_stored;
use airlock_proxy::Certificate;
use serde::{Deserialize, Serialize};

/// The file's name in the state directory.
pub const FILE: &str = "enrolment.json";
const REPAIR_ADVICE: &str = "run `airlock wing unenroll`, and enroll again";

/// The contents of the file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Enrolment {
    /// The version of the file format.
    pub version: u64,
    /// The fields that are not secret.
    #[serde(flatten)]
    pub info: EnrolmentInfo,
    /// The secret with which the wing authenticates to the roost.
    pub token: String,
    /// Root certificates for verifying the roost, in addition to the default ones.
    pub roots: Vec<Certificate>,
}

/// The part of an enrolment that may be shown.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EnrolmentInfo {
    /// The roost's URL.
    pub url: String,
    /// The wing's name at the roost.
    pub name: String,
    /// The id in `local-owner.yaml`.
    pub local_owner: String,
    /// The roost user who enrolled the wing. The built-in wing of a shared roost has none.
    pub user: Option<String>,
    /// The organization that shares the wing.
    pub org: Option<String>,
    /// Whether the wing runs in the roost's process.
    pub is_built_in: bool,
}

/// What a roost user may do on a wing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WingRole {
    /// May do everything that the owner may.
    Admin,
    /// May run only confined sessions, in the paths that are open to this user.
    Member,
}

impl Enrolment {
    /// Reads the file, if it exists. The enrolment must have been made for the local owner with the id `owner`.
    pub fn read(state: &StateDir, owner: Option<&str>) -> Result<Option<Self>, PolicyError> {
        let Some(enrolment) = read_stored::<Self>(state, FILE, REPAIR_ADVICE)? else { return Ok(None) };
        if Some(enrolment.info.local_owner.as_str()) != owner {
            let problem = format!("it was made for another local owner; {REPAIR_ADVICE}");
            return Err(PolicyError::at(state.path.join(FILE), problem));
        }
        Ok(Some(enrolment))
    }
}

impl EnrolmentInfo {
    /// Whether people other than the host user can use the wing.
    pub fn is_shared(&self) -> bool {
        self.org.is_some() || self.user.is_none()
    }

    /// The role of `user`, for whom the roost asserts `claim`. Returns `None` if the user has no access.
    pub(crate) fn role_of(&self, user: &str, claim: RoleClaim, admins: &[String]) -> Option<WingRole> {
        if self.user.as_deref() == Some(user) {
            return Some(WingRole::Admin);
        }
        let is_admin = admins.iter().any(|admin| admin == user);
        let configured_role = if is_admin { WingRole::Admin } else { WingRole::Member };
        match claim {
            RoleClaim::Owner if self.org.is_some() => Some(WingRole::Admin),
            RoleClaim::Member if self.org.is_some() => Some(configured_role),
            _ if self.is_built_in && self.user.is_none() => Some(configured_role),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::WingRole::{Admin, Member};
    use super::*;

    #[test]
    fn a_roost_can_give_a_role_only_where_the_enrolment_allows_one() {
        // The first release wrote this format, and every later one must read it.
        let stored = r#"{"version":1,"url":"https://roost.test","name":"a","local_owner":"local-1",
            "user":"ann@a","org":null,"is_built_in":false,"token":"t","roots":[]}"#;
        let personal = serde_json::from_str::<Enrolment>(stored).unwrap().info;
        let of_org = EnrolmentInfo { org: Some("acme".into()), ..personal.clone() };
        let built_in = EnrolmentInfo { user: None, is_built_in: true, ..personal.clone() };
        let roles = |wing: &EnrolmentInfo, user| {
            [RoleClaim::Owner, RoleClaim::Member, RoleClaim::None]
                .map(|claim| wing.role_of(user, claim, &["adm@a".into()]))
        };
        assert_eq!(roles(&personal, "ann@a"), [Some(Admin); 3]);
        assert_eq!(roles(&personal, "bob@a"), [None; 3]);
        assert_eq!(roles(&personal, "adm@a"), [None; 3]);
        assert_eq!(roles(&of_org, "ann@a"), [Some(Admin); 3]);
        assert_eq!(roles(&of_org, "bob@a"), [Some(Admin), Some(Member), None]);
        assert_eq!(roles(&of_org, "adm@a"), [Some(Admin), Some(Admin), None]);
        assert_eq!(roles(&built_in, "bob@a"), [Some(Member); 3]);
        assert_eq!(roles(&built_in, "adm@a"), [Some(Admin); 3]);
    }
}
