//! The merge of the file that holds the login to the agent's own provider. The merge works on the session's form of the
//! file. Its result passes the account guard, and gets the real tokens back, before it may be written to the host.

use std::io::{self, ErrorKind};

use airlock_policy::spec::LoginSpec;
use serde_json::Value;

use super::merge::{Merged, ProviderEntries, Side, Sides, merge};
use crate::session::agent_state::provider_login::{NewValues, ProviderLogin, Verdict, value_in};

/// A file's content, or `None` if the file is absent.
type Content = Option<Vec<u8>>;

pub struct Checked {
    pub merged: Merged,
    /// What to write to the host, if its file changes.
    pub new_host_file: Option<Content>,
    /// The verdict on the session's change to the provider's login.
    pub verdict: Verdict,
}

/// `host_file` is the real content of the host's file.
pub fn merge_checked(
    spec: &LoginSpec,
    provider: Option<&ProviderLogin>,
    files: &Sides<Content>,
    host_file: &[u8],
    later: Side,
    is_final: bool,
) -> io::Result<Checked> {
    let mut entries =
        provider.map(|provider| provider_entries(provider, &spec.name, files)).unwrap_or_default();
    let mut verdict = Verdict::Save;
    loop {
        let merged = merge(spec, &entries, files, later, is_final)?;
        let new_host_file = match provider {
            _ if merged.files.host == files.host => Ok(None),
            Some(provider) => host_form(provider, &spec.name, &merged.files.host, host_file)?.map(Some),
            None => Ok(Some(merged.files.host.clone())),
        };
        match new_host_file {
            Ok(new_host_file) => return Ok(Checked { merged, new_host_file, verdict }),
            // Without the session's changes, the tokens are the host's own, unless the host has just replaced them.
            Err(_) if entries.is_frozen => {
                return Err(io::Error::new(ErrorKind::WouldBlock, "another program keeps changing it"));
            }
            // The file's other logins are still merged.
            Err(refusal) => (verdict, entries.is_frozen) = (refusal, true),
        }
    }
}

fn provider_entries(provider: &ProviderLogin, name: &str, files: &Sides<Content>) -> ProviderEntries {
    let tokens = |content: &Content| {
        let document = content.as_ref().and_then(|bytes| serde_json::from_slice(bytes).ok());
        let document = document.filter(Value::is_object).unwrap_or(Value::Null);
        let secrets = provider.fields_in(name).filter(|field| field.role.is_secret());
        secrets.map(|field| value_in(&document, field)).collect::<Vec<_>>()
    };
    let of_host = tokens(&files.host);
    ProviderEntries {
        names: provider.fields_in(name).filter_map(|field| field.keys.first().cloned()).collect(),
        is_routed: provider.is_routed(),
        has_same_tokens: of_host.iter().any(Option::is_some) && of_host == tokens(&files.session),
        is_frozen: false,
    }
}

/// `content` with the real tokens, or the reason why the host may not get it.
fn host_form(
    provider: &ProviderLogin,
    name: &str,
    content: &Content,
    host_file: &[u8],
) -> io::Result<Result<Content, Verdict>> {
    let revealed = match content {
        Some(bytes) => match provider.reveal(name, bytes, host_file)? {
            Some(revealed) => Some(revealed),
            None => return Ok(Err(Verdict::Outdated)),
        },
        // A logout removes only what the session had.
        None => {
            let others = provider.withheld_entries(name, host_file);
            (!others.is_empty()).then(|| serde_json::to_vec_pretty(&others)).transpose()?
        }
    };
    let change = match serde_json::from_slice(revealed.as_deref().unwrap_or(b"{}")) {
        Ok(document @ Value::Object(_)) => NewValues::Fields(
            provider.fields_in(name).map(|field| (field, value_in(&document, field))).collect(),
        ),
        _ => NewValues::Unreadable,
    };
    Ok(match provider.judge(&change)? {
        Verdict::Save => Ok(revealed),
        refusal => Err(refusal),
    })
}
