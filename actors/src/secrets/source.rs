//! Reads a secret from its source, outside any sandbox.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;

use airlock_base::resolve::resolve;
use airlock_base::{AbsPath, Secret};
use airlock_policy::spec::{SecretSpec, SourceSpec};
use airlock_sandbox::{View, open_regular_no_symlinks, read_at_most};
use arc_swap::ArcSwap;
use futures_util::future::join_all;
use tokio::time::timeout;

use super::command::{self, MAX_OUTPUT, Output};
use super::error::{FetchError, FetchErrors, ReadError, SourceError};
use super::expiry;
use super::trusted_program::{self, ArgumentCheck, ProgramError, is_agent_writable, paths_within};
use super::values::{self, Fetched, Values, without_final_line_end};
use crate::async_io::unblock;
use crate::redact::{LivePatterns, Patterns};

/// The most characters of a command's error output that an error shows.
const MAX_SHOWN_STDERR: usize = 1000;
/// The most lines and words of a failed command's output that are redacted from its error output.
const MAX_CANDIDATES: usize = 200;

/// Each secret's source and current values, by name.
pub type FetchedSecrets = BTreeMap<String, (Arc<ResolvedSource>, Fetched)>;

/// What the agent's sandbox can access. A grant of a path replaces the view.
pub type AgentView = Arc<ArcSwap<View>>;

/// Reads one secret from its source, in a way that the agent cannot influence.
pub struct ResolvedSource {
    pub name: String,
    pub spec: SecretSpec,
    agent_view: AgentView,
    /// Whether the source is a file that the agent cannot read. A file that a reload has added may be readable.
    is_hidden: bool,
}

/// A failed read. The type has no `Debug` or `Display`, because `output` is not redacted yet.
pub struct UnredactedFailure {
    error: ReadError,
    output: Output,
}

impl ResolvedSource {
    /// Resolves the program of a command source once, so that the agent cannot change later which program runs.
    pub fn resolve(
        name: String,
        mut spec: SecretSpec,
        agent_view: &AgentView,
    ) -> Result<Arc<Self>, SourceError> {
        let mut is_hidden = false;
        match &mut spec.source {
            SourceSpec::Command { argv, env } => match resolve_command(argv, env, &agent_view.load()) {
                Ok(Some(_)) => {}
                Ok(None) => {
                    return Err(SourceError::NotInstalled {
                        location: spec.location,
                        name,
                        program: argv[0].clone(),
                    });
                }
                Err(source) => return Err(SourceError::Program { location: spec.location, name, source }),
            },
            SourceSpec::File(path) => {
                is_hidden =
                    resolve(path).is_ok_and(|resolved| !agent_view.load().at(&resolved.target).shows_host());
            }
            SourceSpec::Value(_) => {}
        }
        Ok(Arc::new(Self { name, spec, agent_view: agent_view.clone(), is_hidden }))
    }

    pub async fn fetch(&self) -> Result<Fetched, UnredactedFailure> {
        let (mut output, limit) = (Output::default(), self.spec.timeout);
        let result = timeout(limit, self.read(&mut output)).await.unwrap_or(Err(ReadError::TimedOut(limit)));
        result.and_then(|()| self.parse(&output.stdout)).map_err(|error| UnredactedFailure { error, output })
    }

    async fn read(&self, output: &mut Output) -> Result<(), ReadError> {
        match &self.spec.source {
            SourceSpec::Value(value) => output.stdout = value.expose().to_vec(),
            SourceSpec::File(path) => {
                let (path, agent_view, is_hidden) =
                    (path.clone(), self.agent_view.load_full(), self.is_hidden);
                output.stdout = unblock(move || read_file(path, &agent_view, is_hidden)).await?;
            }
            SourceSpec::Command { argv, env } => {
                // The agent may have been granted a folder since the command was resolved.
                let (mut argv, mut env, view) = (argv.clone(), env.clone(), self.agent_view.load_full());
                let program = argv[0].clone();
                let checked =
                    unblock(move || resolve_command(&mut argv, &mut env, &view).map(|_| (argv, env)));
                let result = match checked.await {
                    Ok((argv, env)) => command::run(&argv, &env, output).await,
                    Err(error) => Err(std::io::Error::other(format!("the command {error}"))),
                };
                match result {
                    Ok(status) if status.success() => {}
                    Ok(status) => return Err(ReadError::CommandStatus { program, status }),
                    Err(source) => return Err(ReadError::Command { program, source }),
                }
            }
        }
        Ok(())
    }

    fn parse(&self, output: &[u8]) -> Result<Fetched, ReadError> {
        let is_literal = matches!(self.spec.source, SourceSpec::Value(_));
        let text = if is_literal { output } else { without_final_line_end(output) };
        let pointer = self.spec.refresh.as_ref().and_then(|refresh| refresh.expires.as_deref());
        Ok(Fetched {
            values: values::split(&self.name, text, &self.spec.fields)?,
            expiry: pointer.map(|pointer| expiry::read(text, pointer)).transpose()?,
        })
    }

    /// Makes a failure safe to show. `stored` has the session's secrets, and `new_values` those not stored yet.
    pub fn redact_failure(
        &self,
        UnredactedFailure { error, output }: UnredactedFailure,
        stored: &LivePatterns,
        new_values: &[(String, Secret)],
    ) -> FetchError {
        let stderr = self.redact_stderr(&output, stored, new_values);
        FetchError { location: self.spec.location.clone(), name: self.name.clone(), source: error, stderr }
    }

    fn redact_stderr(
        &self,
        output: &Output,
        stored: &LivePatterns,
        new_values: &[(String, Secret)],
    ) -> Option<String> {
        let stderr = output.stderr.trim_ascii();
        let candidates: Vec<&[u8]> = values::candidates(&output.stdout).take(MAX_CANDIDATES + 1).collect();
        // The error output could repeat any part of the standard output, which may hold a secret. So the error output
        // is not shown if the standard output is too large to search for.
        if stderr.is_empty() || candidates.len() > MAX_CANDIDATES || output.stdout.len() > MAX_OUTPUT / 16 {
            return None;
        }
        let new_values = new_values.iter().map(|(name, value)| (name.as_str(), value.expose()));
        let candidates = candidates.into_iter().map(|candidate| (self.name.as_str(), candidate));
        let patterns = Patterns::new(new_values.chain(candidates)).ok()?;
        let redacted = patterns.redact(stored.redact(OsStr::from_bytes(stderr)).as_bytes());
        Some(Vec::from_iter(redacted.lines()).join(" | ").chars().take(MAX_SHOWN_STDERR).collect())
    }
}

/// Resolves the program in `argv`, and removes from `env` every path that the agent can write.
pub(crate) fn resolve_command(
    argv: &mut [OsString],
    env: &mut Vec<(OsString, Secret)>,
    agent_view: &View,
) -> Result<Option<AbsPath>, ProgramError> {
    let path_variable = env.extract_if(.., |(name, _)| name == "PATH").last();
    let mut search_path =
        OsString::from_vec(path_variable.map(|(_, value)| value.expose().into()).unwrap_or_default());
    let home_variable = env.iter().find(|(name, _)| name == "HOME");
    let home = home_variable.and_then(|(_, home)| AbsPath::new(OsStr::from_bytes(home.expose())));
    // Through a variable such as `PYTHONPATH` or `KUBECONFIG`, the agent could decide what runs.
    let names_writable_path =
        |value: &OsStr| paths_within(value, home.as_ref()).any(|path| is_agent_writable(&path, agent_view));
    env.retain(|(name, value)| name == "HOME" || !names_writable_path(OsStr::from_bytes(value.expose())));
    let program =
        trusted_program::resolve(argv, &mut search_path, ArgumentCheck::OfSource(home.as_ref()), agent_view)?;
    env.push(("PATH".into(), Secret::new(search_path.as_bytes())));
    Ok(program)
}

/// Reads all sources concurrently. `stored` has the session's current secrets, which are redacted from errors.
pub async fn fetch_all(
    sources: Vec<Arc<ResolvedSource>>,
    stored: &LivePatterns,
) -> Result<FetchedSecrets, FetchErrors> {
    let results = join_all(sources.iter().map(|source| source.fetch())).await;
    let (mut secrets, mut failures) = (FetchedSecrets::new(), Vec::new());
    for (source, result) in sources.into_iter().zip(results) {
        match result {
            Ok(fetched) => _ = secrets.insert(source.name.clone(), (source, fetched)),
            Err(failure) => failures.push((source, failure)),
        }
    }
    if failures.is_empty() {
        return Ok(secrets);
    }
    let new_values: Values = secrets.into_values().flat_map(|(_, fetched)| fetched.values).collect();
    let errors =
        failures.into_iter().map(|(source, failure)| source.redact_failure(failure, stored, &new_values));
    Err(FetchErrors(errors.collect()))
}

/// Rejects a path through a symlink that the agent can replace, which would let the agent choose the file.
fn read_file(path: AbsPath, agent_view: &View, is_hidden: bool) -> Result<Vec<u8>, ReadError> {
    let file_error = |source| ReadError::File { path: path.clone(), source };
    let resolved = resolve(&path).map_err(file_error)?;
    let is_replaceable =
        |link: &AbsPath| link.parent().is_some_and(|folder| agent_view.may_have_written(&folder));
    if let Some(link) = resolved.links.iter().find(|link| is_replaceable(&link.path)) {
        return Err(ReadError::ReplaceableLink { path, link: link.path.clone() });
    }
    if is_hidden && agent_view.at(&resolved.target).shows_host() {
        return Err(ReadError::NoLongerHidden { path, target: resolved.target });
    }
    open_regular_no_symlinks(&resolved.target)
        .and_then(|file| read_at_most(file, MAX_OUTPUT as u64))
        .map_err(file_error)
}
