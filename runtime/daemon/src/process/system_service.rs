//! `daemon install` and `daemon uninstall`: runs the daemon as a user service, under systemd or launchd.

use std::io::ErrorKind;
use std::path::Path;
use std::process::Command;

use airlock_base::output::print_notice;
use airlock_base::state_dir::{home, write_private};
use airlock_base::{AbsPath, Context, StateDir};
use airlock_control::client::stop_daemon;

use crate::Error;

const USES_LAUNCHD: bool = cfg!(target_os = "macos");
const SYSTEMD_UNIT: &str = "airlock.service";
const LAUNCHD_LABEL: &str = "dev.airlock.daemon";

/// Installs and starts the service. Nothing changes if there is no service manager, or if a session is running.
pub fn install(state: &StateDir) -> Result<(), Error> {
    let program = std::env::current_exe().context("find this program")?;
    let program = path_as_text(&program)?;
    let state_dir = path_as_text(&state.path)?;
    let path = definition_path()?;
    if USES_LAUNCHD {
        launchctl(&["print", &launchd_domain()])?;
        stop_daemon(state, false)?;
        if path.exists() {
            uninstall(state)?;
        }
        write_private(&path, launchd_plist(program, state_dir).as_bytes())?;
        launchctl(&["bootstrap", &launchd_domain(), &path.to_string()])?;
    } else {
        systemctl(&["show-environment"])?;
        stop_daemon(state, false)?;
        write_private(&path, systemd_unit(program, state_dir).as_bytes())?;
        systemctl(&["daemon-reload"])?;
        systemctl(&["enable", "--now", SYSTEMD_UNIT])?;
    }
    print_notice(format_args!("installed and started {path}"));
    Ok(())
}

/// Stops and removes the service. Nothing changes if a session is running.
pub fn uninstall(state: &StateDir) -> Result<(), Error> {
    let path = definition_path()?;
    if path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        print_notice("no service is installed");
        return Ok(());
    }
    stop_daemon(state, false)?;
    let remove_definition = || std::fs::remove_file(&path).context(format_args!("remove {path}"));
    if USES_LAUNCHD {
        launchctl(&["bootout", &format!("{}/{LAUNCHD_LABEL}", launchd_domain())])?;
        remove_definition()?;
    } else {
        systemctl(&["disable", "--now", SYSTEMD_UNIT])?;
        remove_definition()?;
        systemctl(&["daemon-reload"])?;
    }
    print_notice(format_args!("removed {path}"));
    Ok(())
}

fn path_as_text(path: &Path) -> Result<&str, Error> {
    path.to_str().filter(|text| !text.contains(char::is_control)).ok_or(Error::InvalidServicePath)
}

/// The file that defines the service.
fn definition_path() -> Result<AbsPath, Error> {
    if USES_LAUNCHD {
        return Ok(home()?.join(format!("Library/LaunchAgents/{LAUNCHD_LABEL}.plist")));
    }
    let config_home = match std::env::var_os("XDG_CONFIG_HOME").and_then(AbsPath::new) {
        Some(folder) => folder,
        None => home()?.join(".config"),
    };
    Ok(config_home.join("systemd/user").join(SYSTEMD_UNIT))
}

fn launchd_domain() -> String {
    format!("gui/{}", rustix::process::getuid().as_raw())
}

fn launchctl(args: &[&str]) -> Result<(), Error> {
    run_service_manager(Command::new("/bin/launchctl"), args)
}

fn systemctl(args: &[&str]) -> Result<(), Error> {
    let mut command = Command::new("/usr/bin/systemctl");
    command.arg("--user");
    run_service_manager(command, args)
}

fn run_service_manager(mut command: Command, args: &[&str]) -> Result<(), Error> {
    let failure = match command.args(args).output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => error.to_string(),
    };
    let command = format!("{} {}", command.get_program().display(), args.join(" "));
    Err(Error::ServiceManager { command, failure })
}

fn systemd_unit(program: &str, state_dir: &str) -> String {
    let quote =
        |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%"));
    let program = quote(program);
    let environment = quote(&format!("AIRLOCK_DIR={state_dir}"));
    format!(
        "[Unit]
Description=Airlock's daemon

[Service]
ExecStart={program} daemon start --foreground
Environment={environment}
Restart=on-failure
# The daemon ends its sessions itself, and makes their cgroups.
KillMode=mixed
Delegate=yes

[Install]
WantedBy=default.target
"
    )
}

fn launchd_plist(program: &str, state_dir: &str) -> String {
    let [program, state_dir] =
        [program, state_dir].map(|text| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"));
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0"><dict>
  <key>Label</key><string>{LAUNCHD_LABEL}</string>
  <key>ProgramArguments</key>
  <array><string>{program}</string><string>daemon</string><string>start</string><string>--foreground</string></array>
  <key>EnvironmentVariables</key><dict><key>AIRLOCK_DIR</key><string>{state_dir}</string></dict>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
</dict></plist>
"#
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_quoted_for_systemd_and_launchd() {
        let unit = systemd_unit("/opt/a b/airlock", r#"/x%h"\"#);
        assert!(
            unit.contains(r#"ExecStart="/opt/a b/airlock" daemon"#)
                && unit.contains(r#""AIRLOCK_DIR=/x%%h\"\\""#),
            "{unit}"
        );
        assert!(launchd_plist("/a&b", "/<x>").contains("<string>/a&amp;b</string>"));
    }
}
