//! `doctor --fix`: an AppArmor profile that lets this executable make user namespaces, as Ubuntu requires.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use airlock_base::output::print_notice;
use airlock_base::{AbsPath, Context};

use crate::Error;

const PROFILES: &str = "/etc/apparmor.d";
const PARSERS: [&str; 2] = ["/usr/sbin/apparmor_parser", "/sbin/apparmor_parser"];
const SAFE_PLACE: &str = "/usr/local/bin/airlock";

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the profile is only for a program that root alone can replace, and others can write {writable}; {}", advice(.program))]
    Replaceable { program: AbsPath, writable: AbsPath },
    #[error("a profile cannot name {0}, as it is no plain path; {advice}", advice = advice(.0))]
    OddPath(AbsPath),
    #[error("only root can install a profile; run `sudo {} doctor --fix`", quoted(.0))]
    NotRoot(AbsPath),
    #[error(
        "this machine has no AppArmor 4, so that is not what restricts namespaces; `airlock doctor` shows what does"
    )]
    Absent,
    #[error("AppArmor did not take the profile, so nothing is installed: {0}")]
    NotLoaded(String),
}

fn quoted(program: &AbsPath) -> String {
    format!("'{}'", program.to_string().replace('\'', "'\\''"))
}

fn advice(program: &AbsPath) -> String {
    format!(
        "install it in such a place with `sudo install -o root -g root -m 755 {} {SAFE_PLACE}`, then run `sudo {SAFE_PLACE} doctor --fix`",
        quoted(program)
    )
}

pub fn install() -> Result<(), Error> {
    let program = std::env::current_exe()
        .and_then(|path| path.canonicalize())
        .map(AbsPath::from_root)
        .context("find this program")?;
    // The profile goes by the path, so whoever can put a program there gets what it grants.
    for step in program.self_and_ancestors() {
        let found = step.metadata().context(format_args!("inspect {step}"))?;
        if found.uid() != 0 || found.mode() & 0o022 != 0 {
            return Err(Refusal::Replaceable { program: program.clone(), writable: step }.into());
        }
    }
    let text = profile(&program)?;
    if !rustix::process::geteuid().is_root() {
        return Err(Refusal::NotRoot(program).into());
    }
    let parser = PARSERS
        .into_iter()
        .find(|path| Path::new(path).exists())
        .filter(|_| Path::new(PROFILES).join("abi/4.0").exists());
    let parser = parser.ok_or(Refusal::Absent)?;

    let path = AbsPath::from_root(PROFILES).join(name(&program));
    let staged = tempfile::NamedTempFile::with_prefix_in(".", PROFILES)
        .context(format_args!("write in {PROFILES}"))?;
    fs::write(&staged, text)
        .and_then(|()| fs::set_permissions(&staged, fs::Permissions::from_mode(0o644)))
        .context(format_args!("write {path}"))?;
    let loaded = Command::new(parser)
        .args(["--replace", "--skip-cache"])
        .arg(staged.path())
        .output()
        .context(format_args!("run {parser}"))?;
    if !loaded.status.success() {
        return Err(Refusal::NotLoaded(String::from_utf8_lossy(&loaded.stderr).trim().to_owned()).into());
    }
    staged.persist(&path).map_err(|failure| failure.error).context(format_args!("write {path}"))?;
    print_notice(format_args!("installed {path}; as yourself, now run `{program} daemon restart`"));
    Ok(())
}

/// AppArmor's own custom: the path, with dots.
fn name(program: &AbsPath) -> String {
    program.to_string()[1..].replace('/', ".")
}

/// A path with a character that could be a pattern there is refused.
pub fn profile(program: &AbsPath) -> Result<String, Refusal> {
    let path = program
        .to_str()
        .filter(|path| path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-+".contains(&byte)))
        .ok_or_else(|| Refusal::OddPath(program.clone()))?;
    let name = name(program);
    Ok(format!(
        "# Lets Airlock make the user namespaces of its sandboxes. It confines nothing.\n\
         abi <abi/4.0>,\n\nprofile {name} {path} flags=(unconfined) {{\n  userns,\n}}\n"
    ))
}
