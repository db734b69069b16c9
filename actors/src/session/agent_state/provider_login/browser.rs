//! Opens the agent's login page in the user's browser, and has the proxy listen for its callback.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use airlock_policy::spec::BrowserSpec;
use parking_lot::Mutex;
use tokio::process::{Child, Command};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::ProviderLogin;
use super::login_page::{LoginPage, PageError};
use crate::async_io::unblock;
use crate::audit::{Audit, Event};
use crate::outcome::{Notes, Outcome, StateNote};
use crate::sandbox::proxy::{CallbackRequest, ProxyLogin};
use crate::secrets::AgentView;
use crate::secrets::resolve_command;
use crate::secrets::trusted_program::ProgramError;

/// A session may open this many pages within [`RATE_PERIOD`].
const MAX_PAGES: usize = 3;
const RATE_PERIOD: Duration = Duration::from_secs(5 * 60);
/// A browser that is still running after this long has started.
const START_TIMEOUT: Duration = Duration::from_secs(2);

pub struct LoginBrowser {
    spec: BrowserSpec,
    agent_view: AgentView,
    callbacks: mpsc::Sender<CallbackRequest>,
    audit: Audit,
    notes: Notes,
    /// When the latest pages were opened.
    opened: Mutex<VecDeque<Instant>>,
}

#[derive(Debug, thiserror::Error)]
enum OpenError {
    #[error(transparent)]
    Page(#[from] PageError),
    #[error("the session has opened {MAX_PAGES} login pages within a few minutes; try again later")]
    TooOften,
    #[error("the audit log cannot be written ({0}); make room for it, and try again")]
    Audit(io::Error),
    #[error(
        "port {0} of this machine cannot receive the login ({1}); stop the program that uses it, and try again"
    )]
    Callback(u16, io::Error),
    #[error("the browser {0}; set BROWSER to another program")]
    Untrusted(#[from] ProgramError),
    #[error("the program {0:?} is not installed; set BROWSER to the name of a program that opens a URL")]
    NotInstalled(OsString),
    #[error("the browser cannot be started ({0}); open the address that the agent shows")]
    Start(#[from] io::Error),
    #[error("the browser failed ({0}); open the address that the agent shows")]
    Failed(ExitStatus),
}

/// Returns what the session's proxy needs for `login`, and the browser if the host has one.
pub fn connect_login(
    login: Option<Arc<ProviderLogin>>,
    browser: Option<BrowserSpec>,
    agent_view: AgentView,
    audit: &Audit,
    notes: &Notes,
) -> (Option<ProxyLogin>, Option<Arc<LoginBrowser>>) {
    let Some(login) = login else { return (None, None) };
    let (callbacks, requests) = mpsc::channel(1);
    let browser = browser.map(|spec| {
        let (audit, notes) = (audit.clone(), notes.clone());
        Arc::new(LoginBrowser { spec, agent_view, callbacks, audit, notes, opened: Mutex::default() })
    });
    (Some(ProxyLogin { patterns: login.patterns.clone(), handler: login, callbacks: requests }), browser)
}

impl LoginBrowser {
    /// Serves the session's call of `xdg-open` with `args`.
    pub async fn serve(self: &Arc<Self>, args: &[OsString]) -> Outcome {
        let Err(error) = self.open(args).await else { return Outcome::silent(0) };
        // Agents discard what the program prints.
        if !matches!(error, OpenError::Page(PageError::OtherSite)) {
            self.notes.add(StateNote::LoginPageNotOpened(error.to_string()));
        }
        Outcome::with_note(1, error.to_string())
    }

    async fn open(self: &Arc<Self>, args: &[OsString]) -> Result<(), OpenError> {
        let [text] = args else { return Err(PageError::OtherSite.into()) };
        let LoginPage { url, callback } = LoginPage::parse(&text.to_string_lossy(), &self.spec.pages)?;
        self.count_page()?;
        let (host, port) = (url.host_str().unwrap_or_default().to_owned(), callback.port);
        self.audit.record(Event::LoginOpen { host, port }).await.map_err(OpenError::Audit)?;

        // The page is not opened unless the callback can arrive, because another program would get the code.
        let (reply, listening) = oneshot::channel();
        self.callbacks
            .send((callback, reply))
            .await
            .map_err(|_| io::Error::other("the session is ending"))?;
        listening.await.map_err(io::Error::other)?.map_err(|error| OpenError::Callback(port, error))?;

        let browser = self.clone();
        let mut child = unblock(move || browser.spawn(url.as_str())).await?;
        match timeout(START_TIMEOUT, child.wait()).await.ok().transpose()? {
            Some(status) if !status.success() => Err(OpenError::Failed(status)),
            _ => Ok(()),
        }
    }

    fn count_page(&self) -> Result<(), OpenError> {
        let mut opened = self.opened.lock();
        opened.retain(|time| time.elapsed() < RATE_PERIOD);
        if opened.len() >= MAX_PAGES {
            return Err(OpenError::TooOften);
        }
        opened.push_back(Instant::now());
        Ok(())
    }

    /// Starts the program in `/`, where it cannot find a file that a session wrote. It outlives the session.
    fn spawn(&self, url: &str) -> Result<Child, OpenError> {
        let (mut argv, mut env) = (vec![self.spec.program.clone()], self.spec.env.clone());
        let program = resolve_command(&mut argv, &mut env, &self.agent_view.load())?
            .ok_or_else(|| OpenError::NotInstalled(self.spec.program.clone()))?;
        let mut command = Command::new(&*program);
        command.arg(url).env_clear();
        command.envs(env.iter().map(|(name, value)| (name, OsStr::from_bytes(value.expose()))));
        command.current_dir("/").process_group(0);
        Ok(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?)
    }
}
