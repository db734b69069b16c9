//! A workspace's private layer: the files that its sessions have written outside the workspace, which the host never
//! reads. Every function here blocks.
//!
//! `layers/DIGEST` in the state directory contains:
//!
//! | Entry        | Contents                                                                                |
//! |--------------|-----------------------------------------------------------------------------------------|
//! | `layer.json` | The format's version, and the workspace                                                 |
//! | `files/`     | The entries of an agent's state that its profile does not list, by their absolute paths |
//! | `home/`      | What ended sessions wrote, by absolute path, with the whiteouts of overlayfs            |
//! | `ended/`     | More such trees, numbered, while a running session must not see them in `home/`         |
//! | `home.json`  | The size of `home/`, and whether it is known to be on the disk                          |
//! | `running/`   | For each session, the upper layers of its overlays                                      |
//! | `caches/`    | The caches of sessions whose backend cannot mount an overlay                            |
//!
//! Two overlays must not share an upper layer. So each session has its own, with `home/` as a lower layer, and its
//! changes are merged into `home/` when it ends. While another session uses `home/`, they wait in `ended/`.

mod entries;
mod layer;
mod merge;
mod outdated;
mod session;
mod size;

pub use self::entries::{children, is_opaque};
pub use self::layer::{Layer, LayerUsage};
pub use self::session::{EndReport, EndSettings, SessionLayer};
pub use self::size::measure;
