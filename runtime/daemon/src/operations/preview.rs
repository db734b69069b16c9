//! The file in which an agent leaves something for the operator to look at: Markdown, or the address of a page.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use airlock_base::AbsPath;
use airlock_sandbox::{open_exact, read_at_most};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join_all};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};
use url::Url;

/// The first that exists counts.
const FILES: [&str; 2] = [".airlock-preview", ".wt-preview"];
const LARGEST: u64 = 1 << 20;
/// A workspace that takes longer to answer is shown without a preview, so that a dead mount holds up no other session's card.
const STAMP_TIME: Duration = Duration::from_secs(2);

/// A look at one workspace, and when to stop waiting for it.
type Lookup = (Instant, Shared<BoxFuture<'static, Option<String>>>);

/// The lookups that are under way: one for each workspace at most, however long it hangs.
#[derive(Default)]
pub struct Stamps(Arc<Mutex<HashMap<AbsPath, Lookup>>>);

impl Stamps {
    /// For each workspace a word that changes whenever its preview does, if it has one.
    pub async fn of(&self, workspaces: impl Iterator<Item = AbsPath>) -> Vec<Option<String>> {
        let lookups: Vec<Lookup> = {
            let mut running = self.0.lock();
            let join = |workspace| {
                running.entry(workspace).or_insert_with_key(|workspace| self.start(workspace)).clone()
            };
            workspaces.map(join).collect()
        };
        join_all(
            lookups.into_iter().map(|(end, stamp)| timeout_at(end, stamp).map(Result::unwrap_or_default)),
        )
        .await
    }

    fn start(&self, workspace: &AbsPath) -> Lookup {
        let (running, workspace) = (self.0.clone(), workspace.clone());
        let lookup = tokio::task::spawn_blocking(move || {
            let stamp = stamp(&workspace);
            running.lock().remove(&workspace);
            stamp
        });
        (Instant::now() + STAMP_TIME, lookup.map(Result::unwrap_or_default).boxed().shared())
    }
}

fn find(workspace: &AbsPath) -> Option<(AbsPath, std::fs::Metadata)> {
    FILES
        .iter()
        .map(|name| workspace.join(name))
        .find_map(|path| path.symlink_metadata().ok().map(|found| (path, found)))
}

fn stamp(workspace: &AbsPath) -> Option<String> {
    find(workspace).map(|(_, found)| format!("{}.{}.{}", found.ctime(), found.ctime_nsec(), found.len()))
}

pub fn read(workspace: &AbsPath) -> Result<Value, String> {
    let Some((path, _)) = find(workspace) else { return Ok(json!({})) };
    let bytes = open_exact(&path).and_then(|file| read_at_most(file, LARGEST));
    let bytes = bytes
        .map_err(|error| format!("cannot show {path}: {error}; it must be a plain file, and no link"))?;
    let text = String::from_utf8_lossy(&bytes);
    Ok(address(&text).map_or_else(|| json!({"markdown": text}), |url| json!({"url": url.as_str()})))
}

/// It comes back in the form that the browser will ask for, so that what is shown is what is loaded.
fn address(text: &str) -> Option<Url> {
    let word = text.trim().trim_start_matches("url:").trim_start();
    let url = Url::parse(word).ok().filter(|_| !word.contains(char::is_whitespace))?;
    (["http", "https"].contains(&url.scheme()) && url.username().is_empty() && url.password().is_none())
        .then_some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lone_web_address_without_a_user_is_one() {
        let address = |text| address(text).map(String::from);
        assert_eq!(address("url: HTTP://localhost:3000\n").unwrap(), "http://localhost:3000/");
        assert_eq!(address("https://bücher.test/a").unwrap(), "https://xn--bcher-kva.test/a");
        for text in [
            "",
            "javascript:alert(1)",
            "data:text/html,x",
            "file:///etc/passwd",
            "http://good.test@evil.test",
            "http://a.test\nmore",
        ] {
            assert_eq!(address(text), None, "{text}");
        }
    }
}
