//! `airlock init`.

use airlock_base::output::{print, print_notice};
use airlock_policy::context::LaunchContext;

use crate::error::Error;

/// Writes a policy but does not approve it, because its hosts come from files that a session may have written.
pub fn init() -> Result<(), Error> {
    let context = LaunchContext::current()?;
    let path = crate::init::write_policy(&context)?;
    print(format_args!("wrote {}", context.display_name(&path)))?;
    print_notice("read it, then approve it with `airlock trust`");
    Ok(())
}
