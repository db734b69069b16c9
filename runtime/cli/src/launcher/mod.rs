//! `airlock run` once the policy is settled, and `airlock attach`: what stays in the user's terminal while the daemon runs
//! the session.

mod attend;
pub mod signals;
mod terminal;

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use airlock_actors::Outcome;
use airlock_actors::terminal::Seating;
use airlock_base::output::print_notice;
use airlock_base::{Context, StateDir};
use airlock_control::client::{Client, Knock};
use airlock_control::order::{ModelTerminal, Order};
use airlock_control::protocol::{Errand, Request};
use airlock_policy::language::DetachKey;
use airlock_policy::spec::Tie;
use airlock_policy::trust;
use airlock_policy::trust::accepted_gaps;

use self::attend::{Attendant, Manner};
use self::terminal::own_size;
use crate::Error;

/// A daemon can begin to stop between its greeting and the request, and the host can change a path
/// between the plan and the mounts. Neither has run anything.
pub const ATTEMPTS: usize = 5;

pub fn run(
    state: &StateDir,
    mut knock: Option<Knock>,
    order: Order,
    key: DetachKey,
    idle_exit: Duration,
) -> Result<Outcome, Error> {
    let manner = match order.spec.tie {
        Tie::Launcher => Manner::StandIn,
        Tie::Kept => Manner::Control,
        Tie::Detached => Manner::Leave,
    };
    let model = (manner != Manner::StandIn)
        .then(|| ModelTerminal::new(own_size()))
        .transpose()
        .context("open a pty")?;
    let models = model.as_ref().map(ModelTerminal::stdio).transpose().context("open a pty")?;
    let own = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
    let stdio =
        models.as_ref().map_or_else(|| own.to_vec(), |streams| streams.iter().map(AsFd::as_fd).collect());
    let mut request = Request::Run(Box::new(order));
    loop {
        let mut outcome = launch(state, knock.take(), &request, &stdio, (manner, key), idle_exit)?;
        let (Request::Run(order), false) =
            (&mut request, outcome.unaccepted.is_empty() || !trust::has_terminal())
        else {
            return Ok(outcome);
        };
        outcome.notes.drain(..).for_each(print_notice);
        if !trust::ask("Run with these gaps, now and in future?")? {
            return Ok(outcome);
        }
        accepted_gaps::add(state, &outcome.unaccepted)?;
        order.spec.boundary.accepted.extend(outcome.unaccepted);
    }
}

fn launch(
    state: &StateDir,
    mut knock: Option<Knock>,
    request: &Request,
    stdio: &[BorrowedFd<'_>],
    (manner, key): (Manner, DetachKey),
    idle_exit: Duration,
) -> Result<Outcome, Error> {
    for attempt in 1..=ATTEMPTS {
        let greeted = knock.take().map(Knock::enter).transpose()?.flatten();
        let daemon = greeted.map_or_else(|| Client::connect_or_start(state, Some(idle_exit)), Ok)?;
        let mut attendant = Attendant::new(daemon, manner, key)?;
        let outcome = attendant.attend(request, stdio)?;
        if let Some(outcome) = outcome.filter(|outcome| !outcome.worth_retrying || attempt == ATTEMPTS) {
            if !outcome.unaccepted.is_empty() {
                attendant.release_signals()?;
            }
            return Ok(outcome);
        }
    }
    Err(airlock_control::Error::DaemonStart(
        "each one stopped before it took the session; see daemon.log in the state directory".into(),
    )
    .into())
}

/// `None` if the daemon knows no such session.
pub fn attach(
    daemon: Client,
    session: &str,
    seating: Seating,
    key: DetachKey,
) -> Result<Option<Outcome>, Error> {
    let manner = if seating == Seating::Watch { Manner::Watch } else { Manner::Control };
    let request = Request::For(session.to_owned(), Errand::Attach(seating, own_size()));
    Attendant::new(daemon, manner, key)?.attend(&request, &[])
}
