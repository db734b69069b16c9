//! `airlock doctor --fix`: installs an AppArmor profile that lets this executable create user namespaces. Ubuntu
//! requires such a profile.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use airlock_base::output::print_notice;
use airlock_base::{AbsPath, Context, IoError};

const PROFILE_DIR: &str = "/etc/apparmor.d";
const PARSER_PATHS: [&str; 2] = ["/usr/sbin/apparmor_parser", "/sbin/apparmor_parser"];
/// A location for the executable that only root can write to.
const SUGGESTED_PATH: &str = "/usr/local/bin/airlock";
const WRITABLE_BY_GROUP_OR_OTHERS: u32 = 0o022;

#[derive(Debug, thiserror::Error)]
pub enum AppArmorError {
    #[error(transparent)]
    Io(#[from] IoError),
    #[error(
        "the profile is only for a program that root alone can replace, and others can write {writable}; {}",
        install_advice(.program)
    )]
    ProgramReplaceable { program: AbsPath, writable: AbsPath },
    #[error("a profile cannot name {0}, as that path has special characters; {advice}", advice = install_advice(.0))]
    SpecialCharacters(AbsPath),
    #[error("only root can install a profile; run `sudo {} doctor --fix`", shell_quote(.0))]
    NotRoot(AbsPath),
    #[error(
        "this machine has no AppArmor 4, so that is not what restricts namespaces; `airlock doctor` shows what does"
    )]
    NotInstalled,
    #[error("AppArmor rejected the profile, so nothing is installed: {parser_output}")]
    ProfileRejected { parser_output: String },
}

fn shell_quote(program: &AbsPath) -> String {
    format!("'{}'", program.to_string().replace('\'', "'\\''"))
}

fn install_advice(program: &AbsPath) -> String {
    format!(
        "copy the program with `sudo install -o root -g root -m 755 {} {SUGGESTED_PATH}`, \
         then run `sudo {SUGGESTED_PATH} doctor --fix`",
        shell_quote(program)
    )
}

/// Loads a profile for the running executable, and saves it so that it is also loaded at boot.
pub fn install_profile() -> Result<(), AppArmorError> {
    let program = std::env::current_exe()
        .and_then(|path| path.canonicalize())
        .map(AbsPath::from_root)
        .context("find this program")?;
    check_only_root_can_replace(&program)?;
    let profile = render_profile(&program)?;
    if !rustix::process::geteuid().is_root() {
        return Err(AppArmorError::NotRoot(program));
    }
    let parser = find_parser().ok_or(AppArmorError::NotInstalled)?;

    let path = AbsPath::from_root(PROFILE_DIR).join(profile_name(&program));
    let temp_file = tempfile::NamedTempFile::with_prefix_in(".", PROFILE_DIR)
        .context(format_args!("write in {PROFILE_DIR}"))?;
    fs::write(&temp_file, profile)
        .and_then(|()| fs::set_permissions(&temp_file, fs::Permissions::from_mode(0o644)))
        .context(format_args!("write {path}"))?;
    load_profile(parser, temp_file.path())?;
    temp_file.persist(&path).map_err(|failure| failure.error).context(format_args!("write {path}"))?;
    print_notice(format_args!("installed {path}; now run `{program} daemon restart` without sudo"));
    Ok(())
}

/// AppArmor selects a profile by the executable's path, so anyone who can put a program there gets the permission.
fn check_only_root_can_replace(program: &AbsPath) -> Result<(), AppArmorError> {
    for path in program.self_and_ancestors() {
        let metadata = path.metadata().context(format_args!("inspect {path}"))?;
        if metadata.uid() != 0 || metadata.mode() & WRITABLE_BY_GROUP_OR_OTHERS != 0 {
            return Err(AppArmorError::ProgramReplaceable { program: program.clone(), writable: path });
        }
    }
    Ok(())
}

/// The path of `apparmor_parser`, if AppArmor 4 is installed.
fn find_parser() -> Option<&'static str> {
    if !Path::new(PROFILE_DIR).join("abi/4.0").exists() {
        return None;
    }
    PARSER_PATHS.into_iter().find(|path| Path::new(path).exists())
}

fn load_profile(parser: &str, profile: &Path) -> Result<(), AppArmorError> {
    let output = Command::new(parser)
        .args(["--replace", "--skip-cache"])
        .arg(profile)
        .output()
        .context(format_args!("run {parser}"))?;
    if !output.status.success() {
        let parser_output = String::from_utf8_lossy(&output.stderr).trim().to_owned();
        return Err(AppArmorError::ProfileRejected { parser_output });
    }
    Ok(())
}

/// Follows AppArmor's convention: the profile for `/usr/bin/airlock` is named `usr.bin.airlock`.
fn profile_name(program: &AbsPath) -> String {
    program.to_string()[1..].replace('/', ".")
}

/// The text of the profile. Fails if the path has a character that AppArmor could read as part of a pattern.
pub fn render_profile(program: &AbsPath) -> Result<String, AppArmorError> {
    let is_literal = |byte: u8| byte.is_ascii_alphanumeric() || b"/._-+".contains(&byte);
    let Some(path) = program.to_str().filter(|path| path.bytes().all(is_literal)) else {
        return Err(AppArmorError::SpecialCharacters(program.clone()));
    };
    let name = profile_name(program);
    Ok(format!(
        "# Lets Airlock make the user namespaces of its sandboxes. It confines nothing.\n\
         abi <abi/4.0>,\n\nprofile {name} {path} flags=(unconfined) {{\n  userns,\n}}\n"
    ))
}
