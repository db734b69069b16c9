//! `airlock clean`.

use std::time::Duration;

use airlock_actors::history::{History, Removed, StoredSession};
use airlock_base::output::{print, print_notice};
use airlock_base::paths::{current_dir, real_path};
use airlock_base::state_dir::home;
use airlock_base::{AbsPath, Context, StateDir};
use airlock_journal::changes::count;
use airlock_journal::store::{Cleaned, Selection, Store};
use airlock_layer::Layer;
use airlock_policy::git::in_main_checkout;
use clap::Args;

use crate::commands::sessions::running_sessions;
use crate::error::Error;

/// A layer or an image that no session has used for this long is removed without a flag.
const LAYER_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Args)]
pub struct CleanArgs {
    /// Also remove this workspace's other journals and its stored screens, so that its ended sessions can no longer
    /// be undone or read
    #[arg(long)]
    history: bool,
    /// Also remove this workspace's private layer, with the caches and settings that its sessions keep in the home
    /// folder, and its containers' volumes
    #[arg(long)]
    caches: bool,
    /// Remove the journals and the screens of every ended session, the private layers, and the containers' images and
    /// volumes, in every workspace
    #[arg(long)]
    all: bool,
    /// Say what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
}

impl CleanArgs {
    pub fn run(self) -> Result<(), Error> {
        let state = StateDir::locate()?;
        state.check()?;
        let selection = match (self.all, self.history) {
            (true, _) => Selection::All,
            (false, true) => Selection::Around(current_dir()?),
            (false, false) => Selection::Expired,
        };
        let store = Store::new(&state.path);
        let all = store.clean(&Selection::All, true)?;
        let cleaned = store.clean(&selection, self.dry_run)?;
        let verb = if self.dry_run { "would free" } else { "freed" };
        print(format_args!("{verb} {}", describe(cleaned)))?;
        let cwd = current_dir()?;
        let running = if self.all || self.history { running_sessions(&state)? } else { Vec::new() };
        let is_selected = |session: &StoredSession| {
            (self.all || (self.history && cwd.starts_with(&session.workspace)))
                && running.iter().all(|it| it.id != session.id)
        };
        let screens = History::new(&state.path).clean(is_selected, self.dry_run)?;
        if screens.sessions > 0 {
            let Removed { sessions, bytes } = screens;
            print(format_args!("{verb} {} in {}", describe_size(bytes), count(sessions, "stored screen")))?;
        }
        let layers = self.clean_layers(&state.path)?;
        if layers.removed.0 > 0 || self.caches {
            print(format_args!("{verb} {}", describe_layers(layers.removed)))?;
        }
        for workspace in layers.in_use {
            print_notice(format_args!("a session is using the private layer of {workspace}, so it was kept"));
        }
        #[cfg(target_os = "linux")]
        self.clean_containers(&state.path, verb)?;
        let journals = all.journals.saturating_sub(cleaned.journals);
        if journals > 0 {
            let kept = Cleaned { journals, bytes: all.bytes.saturating_sub(cleaned.bytes) };
            print(format_args!("--all would free another {}", describe(kept)))?;
        }
        if layers.kept.0 > 0 {
            print(format_args!("--all would free another {}", describe_layers(layers.kept)))?;
        }
        Ok(())
    }

    /// Images can be pulled or built again, so this workspace's are removed without a flag. Volumes hold data.
    #[cfg(target_os = "linux")]
    fn clean_containers(&self, state_dir: &AbsPath, verb: &str) -> Result<(), Error> {
        use airlock_sandbox::containers::{Removal, Store};
        let (cwd, mut freed, mut kept) = (current_dir()?, 0_u64, 0_u64);
        for store in Store::all(state_dir)? {
            let is_current = is_in_workspace(&cwd, &store.workspace);
            let is_old = store.last_used()?.elapsed().is_ok_and(|age| age > LAYER_LIFETIME);
            let removal = if self.all || (self.caches && is_current) {
                Removal::Everything
            } else if is_current || is_old || !store.workspace.exists() {
                Removal::Images
            } else {
                Removal::Nothing
            };
            let usage = store.clean(if self.dry_run { Removal::Nothing } else { removal })?;
            *(if removal == Removal::Nothing { &mut kept } else { &mut freed }) += usage.image_bytes;
            *(if removal == Removal::Everything { &mut freed } else { &mut kept }) += usage.volume_bytes;
            if usage.is_in_use && removal != Removal::Nothing {
                print_notice(format_args!(
                    "a session is using images of {}, so they were kept",
                    store.workspace
                ));
            }
        }
        if freed > 0 {
            let volumes = if self.all || self.caches { " and volumes" } else { "" };
            print(format_args!("{verb} {} of container images{volumes}", describe_size(freed)))?;
        }
        if kept > 0 {
            print(format_args!(
                "--all would free another {} of container images and volumes",
                describe_size(kept)
            ))?;
        }
        Ok(())
    }

    fn clean_layers(&self, state_dir: &AbsPath) -> Result<CleanedLayers, Error> {
        let (cwd, mut cleaned) = (current_dir()?, CleanedLayers::default());
        let in_main = in_main_checkout(&cwd, &real_path(&home()?)?);
        for layer in Layer::all(state_dir).context("list the private layers")? {
            let operation = format!("clean the private layer of {}", layer.workspace());
            let is_selected = self.all
                || (self.caches && [&cwd, &in_main].iter().any(|cwd| cwd.is_within(layer.workspace())));
            let Some(usage) = layer.usage().context(&operation)? else {
                cleaned.in_use.extend(is_selected.then(|| layer.workspace().clone()));
                continue;
            };
            let is_old = usage.last_used.elapsed().is_ok_and(|age| age > LAYER_LIFETIME)
                || !layer.workspace().exists();
            let is_removed =
                (is_selected || is_old) && (self.dry_run || layer.clear().context(&operation)?);
            let (count, bytes) = if is_removed { &mut cleaned.removed } else { &mut cleaned.kept };
            *count += usize::from(usage.bytes > 0);
            *bytes += usage.bytes;
        }
        Ok(cleaned)
    }
}

/// Whether `folder` is in `workspace`, and not in another repository or project inside it.
#[cfg(target_os = "linux")]
fn is_in_workspace(folder: &AbsPath, workspace: &AbsPath) -> bool {
    let markers = || airlock_policy::language::FILE_NAMES.into_iter().chain([".git"]);
    let mut inner = folder.self_and_ancestors().take_while(|above| above.is_beneath(workspace));
    folder.is_within(workspace) && inner.all(|above| markers().all(|name| !above.join(name).exists()))
}

/// Each pair is a number of layers, and their size in bytes.
#[derive(Default)]
struct CleanedLayers {
    removed: (usize, u64),
    kept: (usize, u64),
    in_use: Vec<AbsPath>,
}

fn describe(Cleaned { journals, bytes }: Cleaned) -> String {
    format!("{} in {}", describe_size(bytes), count(journals, "journal"))
}

fn describe_layers((layers, bytes): (usize, u64)) -> String {
    format!("{} in {}", describe_size(bytes), count(layers, "private layer"))
}

fn describe_size(bytes: u64) -> String {
    let units = [("GiB", 1_u64 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    match units.into_iter().find(|(_, unit)| bytes >= *unit) {
        Some((name, unit)) => format!("{:.1} {name}", bytes as f64 / unit as f64),
        None => format!("{bytes} bytes"),
    }
}
