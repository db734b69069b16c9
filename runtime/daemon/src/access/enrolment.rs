//! `enrolment.json`: the roost that this machine dials, and the person there who stands for its local owner.
//!
//! Only `wing enroll` and `roost start --wing` write it. Signing in to a roost binds nothing.

use airlock_base::StateDir;
use airlock_control::uplink::Claim;
use airlock_policy::language::PolicyError;
use airlock_policy::state_file::read_stored;
use airlock_proxy::Certificate;
use serde::{Deserialize, Serialize};

pub const FILE: &str = "enrolment.json";
const ADVICE: &str = "run `airlock wing unenroll`, and enrol again";

#[derive(Clone, Serialize, Deserialize)]
pub struct Enrolment {
    pub version: u64,
    #[serde(flatten)]
    pub binding: Binding,
    pub token: String,
    /// Roots to verify the roost by, besides the usual ones.
    pub roots: Vec<Certificate>,
}

/// What may be shown of an enrolment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    pub url: String,
    pub name: String,
    /// The id in `local-owner.yaml`.
    pub local_owner: String,
    /// A shared roost's own wing has none.
    pub user: Option<String>,
    pub org: Option<String>,
    /// The wing runs in the roost's process.
    pub is_built_in: bool,
}

impl Enrolment {
    /// `owner` is the local owner's id.
    pub fn read(state: &StateDir, owner: Option<&str>) -> Result<Option<Self>, PolicyError> {
        match read_stored::<Self>(state, FILE, ADVICE)? {
            Some(Self { binding, .. }) if Some(binding.local_owner.as_str()) != owner => {
                Err(PolicyError::at(
                    state.path.join(FILE),
                    format_args!("it was made for another local owner; {ADVICE}"),
                ))
            }
            enrolment => Ok(enrolment),
        }
    }
}

impl Binding {
    pub fn is_shared(&self) -> bool {
        self.org.is_some() || self.user.is_none()
    }

    /// Whether `user` may do all that the owner may; `None` if nothing at all.
    pub fn is_manager(&self, user: &str, claim: Claim, admins: &[String]) -> Option<bool> {
        let is_admin = admins.iter().any(|admin| admin == user);
        match claim {
            _ if self.user.as_deref() == Some(user) => Some(true),
            Claim::Owner if self.org.is_some() => Some(true),
            Claim::Member if self.org.is_some() => Some(is_admin),
            _ => (self.is_built_in && self.user.is_none()).then_some(is_admin),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_roost_can_give_a_role_only_where_the_enrolment_allows_one() {
        // It is as the first release wrote it, and must always open.
        let stored = r#"{"version":1,"url":"https://roost.test","name":"a","local_owner":"local-1","user":"ann@a","org":null,
            "is_built_in":false,"token":"t","roots":[]}"#;
        let own = serde_json::from_str::<Enrolment>(stored).unwrap().binding;
        let of_org = Binding { org: Some("acme".into()), ..own.clone() };
        let of_roost = Binding { user: None, is_built_in: true, ..own.clone() };
        let roles = |wing: &Binding, user| {
            [Claim::Owner, Claim::Member, Claim::None]
                .map(|claim| wing.is_manager(user, claim, &["adm@a".into()]))
        };
        assert_eq!([roles(&own, "ann@a"), roles(&of_org, "ann@a")], [[Some(true); 3]; 2]);
        assert_eq!([roles(&own, "bob@a"), roles(&own, "adm@a")], [[None; 3]; 2]);
        assert_eq!(roles(&of_org, "bob@a"), [Some(true), Some(false), None]);
        assert_eq!(roles(&of_org, "adm@a"), [Some(true), Some(true), None]);
        assert_eq!(
            [roles(&of_roost, "bob@a"), roles(&of_roost, "adm@a")],
            [[Some(false); 3], [Some(true); 3]]
        );
    }
}
