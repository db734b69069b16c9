//! The store and its refreshers together, on a paused clock.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use airlock_base::{AbsPath, Secret};
use airlock_policy::spec::{Refresh, SecretSpec, SourceSpec};
use tokio::time::sleep;

use super::error::LeaseError;
use super::*;
use crate::audit::tests::audit_in;
use crate::audit::{Audit, files};
use crate::supervision;
use crate::supervision::testing::start_session;
use crate::supervision::{Address, Role};

/// `PAIR` comes from a file, is refreshed every 100 seconds, and has the fields `ID` and `KEY`. `FIXED` never changes.
struct Fixture {
    dir: tempfile::TempDir,
    audit: Audit,
    store: Address<SecretMessage>,
}

impl Fixture {
    async fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let audit = audit_in(dir.path()).await;
        let store = supervision::start(&start_session().await, "", |_| Ok(SecretStore::new(audit.clone())))
            .await
            .unwrap();
        let fixture = Self { dir, audit, store };
        fixture.rotate(0);
        let fixed = SecretSpec {
            location: "test".to_owned(),
            source: SourceSpec::Value(Secret::new(b"fixed-value")),
            fields: Vec::new(),
            timeout: Duration::from_secs(10),
            refresh: None,
        };
        let pair = SecretSpec {
            source: SourceSpec::File(AbsPath::from_root(fixture.dir.path().join("pair"))),
            fields: [("ID", "/id"), ("KEY", "/key")]
                .map(|(name, pointer)| (name.to_owned(), pointer.to_owned()))
                .into(),
            refresh: Some(Refresh {
                every: Some(Duration::from_secs(100)),
                expires: None,
                max_backoff: Duration::from_secs(20),
            }),
            ..fixed.clone()
        };
        let sources = [("FIXED", fixed), ("PAIR", pair)]
            .map(|(name, spec)| ResolvedSource::resolve(name.to_owned(), spec, &Arc::default()).unwrap());
        let sources = fetch_all(sources.into(), &fixture.audit.patterns).await.unwrap();
        fixture.store.ask(|reply| SecretMessage::Replace(sources, reply)).await.unwrap().unwrap();
        fixture
    }

    fn write(&self, text: &str) {
        fs::write(self.dir.path().join("pair"), text).unwrap();
    }

    fn rotate(&self, round: usize) {
        self.write(&format!(r#"{{"id": "id-{round:05}", "key": "key-{round:05}"}}"#));
    }

    async fn lease(&self, names: &[&str]) -> Result<Lease, LeaseError> {
        let env: BTreeMap<_, _> = names.iter().map(|name| (name.to_string(), name.to_string())).collect();
        self.store.ask(|reply| SecretMessage::Lease(env, reply)).await.unwrap()
    }

    async fn lease_text(&self, names: &[&str]) -> String {
        let show = |lease: Lease| {
            lease
                .iter()
                .map(|(_, value)| value.expose().escape_ascii().to_string())
                .collect::<Vec<_>>()
                .join(" ")
        };
        self.lease(names).await.map_or_else(|error| error.to_string(), show)
    }

    fn logged(&self, event: &str) -> usize {
        fs::read_to_string(files::Log::audit(self.dir.path()).path(0)).unwrap().matches(event).count()
    }
}

async fn advance(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

#[tokio::test(start_paused = true)]
async fn fields_rotate_together_and_old_values_are_still_redacted() {
    let fixture = Fixture::new().await;
    fixture.rotate(1);
    advance(99).await;
    assert_eq!(fixture.lease_text(&["PAIR.ID", "PAIR.KEY"]).await, "id-00000 key-00000");
    advance(2).await;
    assert_eq!(fixture.lease_text(&["PAIR.ID", "PAIR.KEY"]).await, "id-00001 key-00001");
    assert_eq!(fixture.audit.patterns.redact("key-00000 id-00001"), "[REDACTED:PAIR.KEY] [REDACTED:PAIR.ID]");
    assert_eq!(fixture.logged("secret.refresh"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_failed_refresh_makes_that_secret_alone_stale_until_a_retry_works() {
    let fixture = Fixture::new().await;
    fixture.write(r#"{"id": "id-half-way"}"#);
    // The attempts are at 100, 105, 115, 135 and 155 seconds.
    for (seconds, attempts) in [(101, 1), (5, 2), (10, 3), (18, 3), (2, 4)] {
        advance(seconds).await;
        assert!(fixture.lease_text(&["PAIR.ID"]).await.starts_with("the secret PAIR.ID is stale"));
        assert_eq!(
            (fixture.lease_text(&["FIXED"]).await.as_str(), fixture.logged("secret.stale")),
            ("fixed-value", attempts)
        );
    }
    fixture.rotate(1);
    advance(20).await;
    assert_eq!(fixture.lease_text(&["PAIR.ID", "PAIR.KEY"]).await, "id-00001 key-00001");
    assert_eq!(fixture.logged("half-way"), 0);
}

#[tokio::test(start_paused = true)]
async fn only_very_old_values_that_no_tool_holds_stop_being_redacted() {
    let fixture = Fixture::new().await;
    let _held = fixture.lease(&["PAIR.KEY"]).await.unwrap();
    advance(1).await;
    for round in 1..=102 {
        fixture.rotate(round);
        advance(100).await;
    }
    assert_eq!(
        fixture.audit.patterns.redact("id-00001 id-00002 key-00000 fixed-value"),
        "id-00001 [REDACTED:PAIR.ID] [REDACTED:PAIR.KEY] [REDACTED:FIXED]"
    );
}

#[tokio::test(start_paused = true)]
async fn a_refresher_that_panics_is_replaced_and_refreshes_at_once() {
    let fixture = Fixture::new().await;
    fixture.rotate(1);
    assert!(fixture.store.node().inject_panic(Role::Refresher));
    advance(1).await;
    assert_eq!(
        (fixture.lease_text(&["PAIR.ID"]).await.as_str(), fixture.logged("actor.restart")),
        ("id-00001", 1)
    );
}
