//! Selects the backend to use.

use super::kind::{Backend, BackendSupport};
use crate::error::{SetupError, SetupErrorKind};

/// The backend to use, and the reasons for which the stronger backends are not used.
#[derive(Debug, Clone)]
pub struct BackendSelection {
    /// The selected backend, or `None` if no backend works.
    pub selected: Option<BackendSupport>,
    /// The backends that were probed and did not work.
    pub failed: Vec<(Backend, SetupError)>,
}

impl BackendSelection {
    /// Selects the `requested` backend if `probe` finds that it works. With no request, selects the strongest backend
    /// that works.
    pub fn select(
        requested: Option<Backend>,
        mut probe: impl FnMut(Backend) -> Result<BackendSupport, SetupError>,
    ) -> Self {
        let candidates = match requested {
            Some(backend) => vec![backend],
            None => Backend::SANDBOXES.into_iter().filter(|backend| backend.is_native()).collect(),
        };
        let mut failed = Vec::new();
        for backend in candidates {
            let error = match probe(backend) {
                Ok(support) => return Self { selected: Some(support), failed },
                Err(error) => error,
            };
            let is_temporary = error.kind == SetupErrorKind::Busy;
            failed.push((backend, error));
            // A temporary shortage of resources must not lead to a weaker sandbox.
            if is_temporary {
                break;
            }
        }
        Self { selected: None, failed }
    }

    /// A message for each backend that did not work.
    pub fn failures(&self) -> impl Iterator<Item = String> {
        self.failed
            .iter()
            .map(|(backend, error)| format!("the {backend} backend does not work here: {error}"))
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use airlock_base::Context;

    use super::*;

    fn select_when_namespaces_fail_with(errno: i32) -> Option<Backend> {
        let probe = |backend| match backend {
            Backend::Namespaces => Ok(Err(std::io::Error::from_raw_os_error(errno)).context("fork")?),
            _ => Ok(BackendSupport { backend, can_join_namespaces: true, can_intercept_calls: true }),
        };
        BackendSelection::select(None, probe).selected.map(|support| support.backend)
    }

    #[test]
    fn auto_skips_a_forbidden_backend() {
        assert_eq!(select_when_namespaces_fail_with(libc::EPERM), Some(Backend::Bwrap));
    }

    #[test]
    fn auto_does_not_fall_back_when_memory_is_short() {
        assert_eq!(select_when_namespaces_fail_with(libc::ENOMEM), None);
    }
}
