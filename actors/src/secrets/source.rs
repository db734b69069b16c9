//! Reads a secret from its source, on the trusted side.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;

use airlock_base::resolve::resolve;
use airlock_base::{AbsPath, Secret};
use airlock_policy::spec::{SecretSpec, SourceSpec};
use airlock_sandbox::{View, open_exact, read_at_most};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::command::{self, MOST_OUTPUT, Output};
use super::values::{self, Fetched, Values, without_final_line_end};
use super::{Sources, expiry};
use crate::redact::{LivePatterns, Patterns};
use crate::trusted_program::{self, Arguments, agent_controls, paths_within};

/// How much of a command's error output a message shows.
const MOST_SHOWN: usize = 1000;
/// How many parts of a failed command's output are looked for in its error output.
const MOST_CANDIDATES: usize = 200;

/// A source in which the agent has no say.
pub struct Source {
    pub name: String,
    pub spec: SecretSpec,
    /// What the agent's sandbox can do.
    agent: Arc<View>,
    /// Whether it is a file that the agent cannot read. One that a reload has added may not be.
    is_hidden: bool,
}

/// Why a source gave no value. It has no `Debug` or `Display`, because it is not redacted yet.
pub struct Failure {
    /// Worded to follow the secret's name.
    fault: String,
    output: Output,
}

impl Source {
    /// Settles which program a command is, once and for all.
    pub fn settle(name: String, mut spec: SecretSpec, agent: &Arc<View>) -> Result<Arc<Self>, String> {
        if let SourceSpec::Command { argv, env } = &mut spec.source {
            let subject = format!("{}: the secret {name}", spec.place);
            let given = env.extract_if(.., |(name, _)| name == "PATH").last();
            let mut search_path =
                OsString::from_vec(given.map(|(_, value)| value.expose().into()).unwrap_or_default());
            let home = env
                .iter()
                .find(|(name, _)| name == "HOME")
                .and_then(|(_, home)| AbsPath::new(OsStr::from_bytes(home.expose())));
            // Through a `PYTHONPATH` or a `KUBECONFIG` the agent would decide what runs.
            let leads_to_agent =
                |value: &OsStr| paths_within(value, home.as_ref()).any(|path| agent_controls(&path, agent));
            env.retain(|(name, value)| name == "HOME" || !leads_to_agent(OsStr::from_bytes(value.expose())));
            let found = trusted_program::settle(
                &subject,
                argv,
                &mut search_path,
                Arguments::OfSource(home.as_ref()),
                agent,
            )?;
            found.ok_or_else(|| {
                format!("{subject} needs the program {}, which is not on PATH; install it", argv[0].display())
            })?;
            env.push(("PATH".into(), Secret::new(search_path.as_bytes())));
        }
        let is_hidden = matches!(&spec.source, SourceSpec::File(path) if resolve(path).is_ok_and(|to| !agent.at(&to.target).shows_host()));
        Ok(Arc::new(Self { name, spec, agent: agent.clone(), is_hidden }))
    }

    pub async fn fetch(&self) -> Result<Fetched, Failure> {
        let (mut output, limit) = (Output::default(), self.spec.timeout);
        let read = timeout(limit, self.read(&mut output)).await;
        let late = |_| {
            Err(format!(
                "did not come within {}; check its source, or raise its `timeout`",
                humantime::format_duration(limit)
            ))
        };
        let is_exact = matches!(self.spec.source, SourceSpec::Value(_));
        let text = if is_exact { &output.stdout } else { without_final_line_end(&output.stdout) };
        read.unwrap_or_else(late).and_then(|()| self.parse(text)).map_err(|fault| Failure { fault, output })
    }

    fn parse(&self, text: &[u8]) -> Result<Fetched, String> {
        let pointer = self.spec.refresh.as_ref().and_then(|refresh| refresh.expires.as_deref());
        Ok(Fetched {
            values: values::split(&self.name, text, &self.spec.fields)?,
            expiry: pointer.map(|pointer| expiry::read(text, pointer)).transpose()?,
        })
    }

    async fn read(&self, output: &mut Output) -> Result<(), String> {
        match &self.spec.source {
            SourceSpec::Value(value) => output.stdout = value.expose().to_vec(),
            SourceSpec::File(path) => {
                let (file, agent, is_hidden) = (path.clone(), self.agent.clone(), self.is_hidden);
                let read = tokio::task::spawn_blocking(move || read_file(&file, &agent, is_hidden))
                    .await
                    .map_err(io::Error::other)
                    .flatten();
                output.stdout = read.map_err(|error| {
                    format!("cannot be read from {path}: {}; check that file", describe(&error))
                })?;
            }
            SourceSpec::Command { argv, env } => {
                let failed = |how: String| {
                    format!("cannot be read, as {} {how}; try that command yourself", argv[0].display())
                };
                match command::run(argv, env, output).await {
                    Ok(status) if status.success() => {}
                    Ok(status) => return Err(failed(format!("failed ({status})"))),
                    Err(error) => return Err(failed(format!("failed: {}", describe(&error)))),
                }
            }
        }
        Ok(())
    }

    /// The failure in words. `known` has the session's secrets, and `fresh` those that are not yet among them.
    pub fn explain(
        &self,
        Failure { fault, output }: &Failure,
        known: &LivePatterns,
        fresh: &[(String, Secret)],
    ) -> String {
        let printed: Vec<&[u8]> = values::candidates(&output.stdout).take(MOST_CANDIDATES + 1).collect();
        let message = format!("{}: the secret {} {fault}", self.spec.place, self.name);
        // With more than can be looked for, the error output could show any of it.
        if output.stderr.trim_ascii().is_empty()
            || printed.len() > MOST_CANDIDATES
            || output.stdout.len() > MOST_OUTPUT / 16
        {
            return message;
        }
        let fresh = fresh.iter().map(|(name, value)| (name.as_str(), value.expose()));
        let Ok(patterns) =
            Patterns::new(fresh.chain(printed.into_iter().map(|part| (self.name.as_str(), part))))
        else {
            return message;
        };
        let said = patterns.scrub(known.scrub(OsStr::from_bytes(output.stderr.trim_ascii())).as_bytes());
        format!(
            "{message}. It said: {}",
            said.lines().collect::<Vec<_>>().join(" | ").chars().take(MOST_SHOWN).collect::<String>()
        )
    }
}

/// Reads all sources side by side. The error names each that failed.
pub async fn fetch_all(sources: Vec<Arc<Source>>, known: &LivePatterns) -> Result<Sources, String> {
    let fetched = join_all(sources.iter().map(|source| source.fetch())).await;
    if fetched.iter().all(Result::is_ok) {
        let pairs = sources.into_iter().zip(fetched.into_iter().flatten());
        return Ok(pairs
            .map(|(source, fetched)| (source.name.clone(), (source, fetched)))
            .collect::<BTreeMap<_, _>>());
    }
    let fresh: Values = fetched.iter().flatten().flat_map(|fetched| fetched.values.clone()).collect();
    let failures = sources
        .iter()
        .zip(&fetched)
        .filter_map(|(source, result)| Some(source.explain(result.as_ref().err()?, known, &fresh)));
    Err(failures.collect::<Vec<_>>().join("; and "))
}

/// A link that the agent can aim would let it choose which of the user's files a tool is given.
fn read_file(path: &AbsPath, agent: &View, is_hidden: bool) -> io::Result<Vec<u8>> {
    let to = resolve(path)?;
    let is_writable = |link: &AbsPath| link.parent().is_some_and(|folder| agent.may_have_written(&folder));
    if let Some(link) = to.links.iter().find(|link| is_writable(&link.path)) {
        return Err(io::Error::other(format!(
            "it leads through {}, a symlink that a sandbox can replace",
            link.path
        )));
    }
    if is_hidden && agent.at(&to.target).shows_host() {
        let problem = format!(
            "it now leads to {}, which the agent can read; deny that folder, and restart the session",
            to.target
        );
        return Err(io::Error::other(problem));
    }
    read_at_most(open_exact(&to.target)?, MOST_OUTPUT as u64)
}

fn describe(error: &io::Error) -> String {
    if error.kind() == ErrorKind::FileTooLarge {
        format!("it gave over {} KiB", MOST_OUTPUT >> 10)
    } else {
        error.to_string()
    }
}
