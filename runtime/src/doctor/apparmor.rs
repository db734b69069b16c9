//! `doctor --fix`: an AppArmor profile that lets this executable make user namespaces, as Ubuntu requires.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use airlock_sandbox::AbsPath;

use crate::output::say;
use crate::{Context, Error};

const PROFILES: &str = "/etc/apparmor.d";
const PARSERS: [&str; 2] = ["/usr/sbin/apparmor_parser", "/sbin/apparmor_parser"];
const SAFE_PLACE: &str = "/usr/local/bin/airlock";

pub fn install() -> Result<(), Error> {
    let program = std::env::current_exe()
        .and_then(|path| path.canonicalize())
        .map(AbsPath::at)
        .context("find this program")?;
    let quoted = format!("'{}'", program.to_string().replace('\'', "'\\''"));
    let advice = format!(
        "install it in such a place with `sudo install -o root -g root -m 755 {quoted} {SAFE_PLACE}`, then run `sudo {SAFE_PLACE} doctor --fix`"
    );
    // The profile goes by the path, so whoever can put a program there gets what it grants.
    for step in program.lineage() {
        let found = step.metadata().context(format_args!("inspect {step}"))?;
        if found.uid() != 0 || found.mode() & 0o022 != 0 {
            return Err(Error::Refused(format!(
                "the profile is only for a program that root alone can replace, and others can write {step}; {advice}"
            )));
        }
    }
    let text = profile(&program).ok_or_else(|| {
        Error::Refused(format!("a profile cannot name {program}, as it is no plain path; {advice}"))
    })?;
    if !rustix::process::geteuid().is_root() {
        return Err(Error::Refused(format!(
            "only root can install a profile; run `sudo {quoted} doctor --fix`"
        )));
    }
    let parser = PARSERS
        .into_iter()
        .find(|path| Path::new(path).exists())
        .filter(|_| Path::new(PROFILES).join("abi/4.0").exists());
    let parser = parser.ok_or_else(|| Error::Refused("this machine has no AppArmor 4, so that is not what restricts namespaces; `airlock doctor` shows what does".to_owned()))?;

    let path = AbsPath::at(PROFILES).join(name(&program));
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
        return Err(Error::Refused(format!(
            "AppArmor did not take the profile, so nothing is installed: {}",
            String::from_utf8_lossy(&loaded.stderr).trim()
        )));
    }
    staged.persist(&path).map_err(|failure| failure.error).context(format_args!("write {path}"))?;
    say(format_args!("installed {path}; as yourself, now run `{program} daemon restart`"));
    Ok(())
}

/// AppArmor's own custom: the path, with dots.
fn name(program: &AbsPath) -> String {
    program.to_string()[1..].replace('/', ".")
}

/// `None` for a path with a character that could be a pattern there.
pub fn profile(program: &AbsPath) -> Option<String> {
    let path = program
        .to_str()
        .filter(|path| path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-+".contains(&byte)))?;
    let name = name(program);
    Some(format!(
        "# Lets Airlock make the user namespaces of its sandboxes. It confines nothing.\n\
         abi <abi/4.0>,\n\nprofile {name} {path} flags=(unconfined) {{\n  userns,\n}}\n"
    ))
}
