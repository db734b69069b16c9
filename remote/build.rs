//! Bundles the portal's page from `web/`, with the packages of its lockfile.
//!
//! Where that cannot be done the program is built without a page, and `airlock serve` says why. `AIRLOCK_PORTAL=required`
//! makes that an error, and `AIRLOCK_PORTAL=none` does not try.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const SWITCH: &str = "AIRLOCK_PORTAL";
const INPUTS: [&str; 4] = [".npmrc", "package.json", "package-lock.json", "src"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed={SWITCH}");
    INPUTS.iter().for_each(|input| println!("cargo::rerun-if-changed=web/{input}"));
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo sets OUT_DIR")?);
    let page = out.join("page");
    fs::create_dir_all(&page)?;
    ["portal.js", "portal.css"].iter().try_for_each(|file| fs::write(page.join(file), ""))?;
    let missing = match env::var(SWITCH).unwrap_or_default().as_str() {
        "none" => format!("{SWITCH} was none"),
        "required" => bundle(&out)
            .map(|()| String::new())
            .map_err(|why| format!("the portal cannot be built: {why}"))?,
        "" => bundle(&out)
            .inspect_err(|why| println!("cargo::warning=building without the portal: {why}"))
            .err()
            .unwrap_or_default(),
        _ => return Err(format!("{SWITCH} must be required, none or unset").into()),
    };
    Ok(fs::write(page.join("missing"), missing)?)
}

/// It works on a copy, since a build must not change its sources.
fn bundle(out: &Path) -> Result<(), String> {
    let copy = out.join("web");
    let is_installed = fs::read(copy.join("installed")).ok() == fs::read("web/package-lock.json").ok();
    let refresh = || {
        fs::remove_dir_all(copy.join("src"))
            .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
        INPUTS.iter().try_for_each(|input| copy_tree(&Path::new("web").join(input), &copy.join(input)))
    };
    refresh().map_err(|error| format!("its sources could not be copied ({error})"))?;
    if !is_installed {
        npm(&copy, &["ci", "--omit=dev", "--prefer-offline", "--fetch-retries=0"])?;
        fs::copy("web/package-lock.json", copy.join("installed")).map_err(|error| error.to_string())?;
    }
    npm(&copy, &["run", "bundle", "--", "--outdir=../page"])
}

fn npm(folder: &Path, words: &[&str]) -> Result<(), String> {
    match Command::new("npm").args(words).current_dir(folder).output() {
        Ok(ran) if ran.status.success() => Ok(()),
        Ok(ran) => {
            let said = String::from_utf8_lossy(&ran.stderr);
            eprintln!("{said}");
            Err(format!("`npm {}` failed ({})", words[0], said.lines().next().unwrap_or_default()))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Err("npm was not installed".to_owned()),
        Err(error) => Err(format!("npm did not run ({error})")),
    }
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_dir() {
        return fs::read_dir(from)?.try_for_each(|entry| {
            entry.and_then(|entry| copy_tree(&entry.path(), &to.join(entry.file_name())))
        });
    }
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(to, fs::read(from)?)
}
