//! Asks git's credential helpers. Git runs outside every repository, so it reads only the user's and the system's
//! configuration.

use std::process::Command;

use airlock_base::AbsPath;

use super::login::{Login, StoredCredential};
use super::urls;
use super::user_settings::{SettingsError, UserSettings};
use crate::language::ServiceUrl;

/// These keep git and Git Credential Manager from asking the user.
const NO_PROMPT_VARIABLES: [(&str, &str); 4] =
    [("GIT_TERMINAL_PROMPT", "0"), ("GIT_ASKPASS", ""), ("SSH_ASKPASS", ""), ("GCM_INTERACTIVE", "never")];

pub fn find(
    settings: &UserSettings<'_>,
    url: &ServiceUrl,
) -> Result<Option<StoredCredential>, SettingsError> {
    let config = settings.git_config()?;
    let rewrites = config.iter().filter_map(|(key, _)| key.strip_prefix("url.")?.strip_suffix(".insteadof"));
    let place = || "your git configuration".to_owned();
    if let Some(credential) = urls::login_for(url, rewrites.map(|base| (base.to_owned(), place()))) {
        return Ok(Some(credential));
    }
    let helpers = config.iter().filter(|(key, _)| key.starts_with("credential.") && key.ends_with(".helper"));
    if let Some(path) = helpers.clone().find_map(|(_, helper)| settings.writable_path_in(helper.as_bytes())) {
        return Err(SettingsError::WritableBySession(path));
    }
    let Some(mut git) = git(settings).filter(|_| helpers.count() > 0) else { return Ok(None) };
    git.args(["-c", "credential.interactive=false", "credential", "fill"]).envs(NO_PROMPT_VARIABLES);
    let output = UserSettings::output(&mut git, "git credential fill", &format!("url={url}\n\n"))?;
    let field = |name: &str| output.as_deref()?.lines().find_map(|line| line.strip_prefix(name));
    let login =
        field("username=").zip(field("password=")).and_then(|(user, password)| Login::basic(user, password));
    Ok(login.map(|login| StoredCredential::new(login, "git's credential helper")))
}

fn git(settings: &UserSettings<'_>) -> Option<Command> {
    let mut git = settings.command("git")?;
    // A repository that does not exist keeps git from searching for one.
    git.env("GIT_DIR", "/dev/null");
    Some(git)
}

impl UserSettings<'_> {
    /// The keys and values of git's system and global configuration, with their includes.
    pub fn git_config(&self) -> Result<&[(String, String)], SettingsError> {
        if let Some(config) = self.git_config.get() {
            return Ok(config);
        }
        let Some(mut git) = git(self) else { return Ok(&[]) };
        let label = "git config --list";
        let output = Self::output(git.args(["config", "--list", "--show-origin", "-z"]), label, "")?;
        let invalid = || SettingsError::Program(label.to_owned(), std::io::ErrorKind::InvalidData.into());
        let output = output.ok_or_else(invalid)?;
        let (mut fields, mut config) = (output.split('\0'), Vec::new());
        while let Some((origin, entry)) = fields.next().zip(fields.next()) {
            if let Some(file) = origin.strip_prefix("file:") {
                self.check_not_writable(&AbsPath::from_root(file))?;
            }
            config.extend(parse_git_config(entry));
        }
        Ok(self.git_config.get_or_init(|| config))
    }
}

/// Parses the output of `git config --list -z`.
pub fn parse_git_config(output: &str) -> impl Iterator<Item = (String, String)> {
    let entries = output.split('\0').filter_map(|entry| entry.split_once('\n'));
    entries.map(|(key, value)| (key.to_owned(), value.to_owned()))
}
