//! `daemon install` and `uninstall`: the daemon as a service of the user's, under systemd or launchd.

use std::io::ErrorKind;
use std::process::Command;

use airlock_base::output::print_notice;
use airlock_base::state_dir::{home, write_private};
use airlock_base::{AbsPath, Context, StateDir};
use airlock_control::client::stop_daemon;

use crate::Error;

const IS_LAUNCHD: bool = cfg!(target_os = "macos");
const UNIT: &str = "airlock.service";
const LABEL: &str = "dev.airlock.daemon";

pub fn install(state: &StateDir) -> Result<(), Error> {
    let program = std::env::current_exe().context("find this program")?;
    let words = [program.as_path(), &state.path]
        .map(|path| path.to_str().filter(|path| !path.contains(char::is_control)));
    let [Some(program), Some(folder)] = words else {
        return Err(Error::UnfitForService);
    };
    // Nothing changes if there is no service manager, or a session would be lost.
    if IS_LAUNCHD { manage(&["print", &domain()]) } else { manage(&["show-environment"]) }?;
    stop_daemon(state, false)?;
    let path = file()?;
    if IS_LAUNCHD && path.exists() {
        uninstall(state)?;
    }
    write_private(
        &path,
        if IS_LAUNCHD { property_list(program, folder) } else { unit(program, folder) }.as_bytes(),
    )?;
    if IS_LAUNCHD {
        manage(&["bootstrap", &domain(), &path.to_string()])?;
    } else {
        manage(&["daemon-reload"])?;
        manage(&["enable", "--now", UNIT])?;
    }
    print_notice(format_args!("installed and started {path}"));
    Ok(())
}

pub fn uninstall(state: &StateDir) -> Result<(), Error> {
    let path = file()?;
    if path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        print_notice("no service is installed");
        return Ok(());
    }
    stop_daemon(state, false)?;
    if IS_LAUNCHD {
        manage(&["bootout", &format!("{}/{LABEL}", domain())])
    } else {
        manage(&["disable", "--now", UNIT])
    }?;
    std::fs::remove_file(&path).context(format_args!("remove {path}"))?;
    if !IS_LAUNCHD {
        manage(&["daemon-reload"])?;
    }
    print_notice(format_args!("removed {path}"));
    Ok(())
}

fn file() -> Result<AbsPath, Error> {
    if IS_LAUNCHD {
        return Ok(home()?.join(format!("Library/LaunchAgents/{LABEL}.plist")));
    }
    let config = std::env::var_os("XDG_CONFIG_HOME")
        .and_then(AbsPath::new)
        .map_or_else(|| home().map(|home| home.join(".config")), Ok)?;
    Ok(config.join("systemd/user").join(UNIT))
}

fn domain() -> String {
    format!("gui/{}", rustix::process::getuid().as_raw())
}

fn manage(args: &[&str]) -> Result<(), Error> {
    let (manager, scope) =
        if IS_LAUNCHD { ("/bin/launchctl", None) } else { ("/usr/bin/systemctl", Some("--user")) };
    let failure = match Command::new(manager).args(scope).args(args).output() {
        Ok(ran) if ran.status.success() => return Ok(()),
        Ok(ran) => String::from_utf8_lossy(&ran.stderr).trim().to_owned(),
        Err(error) => error.to_string(),
    };
    Err(Error::ServiceManager { command: format!("{manager} {}", args.join(" ")), failure })
}

fn unit(program: &str, folder: &str) -> String {
    let quote =
        |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%"));
    format!(
        "[Unit]\nDescription=Airlock's daemon\n\n[Service]\nExecStart={} daemon start --foreground\nEnvironment={}\nRestart=on-failure\n\
         # The daemon ends its sessions itself, and makes their cgroups.\nKillMode=mixed\nDelegate=yes\n\n[Install]\nWantedBy=default.target\n",
        quote(program),
        quote(&format!("AIRLOCK_DIR={folder}"))
    )
}

fn property_list(program: &str, folder: &str) -> String {
    let [program, folder] =
        [program, folder].map(|text| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"));
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0"><dict>
  <key>Label</key><string>{LABEL}</string>
  <key>ProgramArguments</key>
  <array><string>{program}</string><string>daemon</string><string>start</string><string>--foreground</string></array>
  <key>EnvironmentVariables</key><dict><key>AIRLOCK_DIR</key><string>{folder}</string></dict>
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
    fn paths_are_quoted_for_either_manager() {
        let unit = unit("/opt/a b/airlock", r#"/x%h"\"#);
        assert!(
            unit.contains(r#"ExecStart="/opt/a b/airlock" daemon"#)
                && unit.contains(r#""AIRLOCK_DIR=/x%%h\"\\""#),
            "{unit}"
        );
        assert!(property_list("/a&b", "/<x>").contains("<string>/a&amp;b</string>"));
    }
}
