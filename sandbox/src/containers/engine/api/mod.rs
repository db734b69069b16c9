//! Relays Docker's API between the session and Podman. The relay applies `corrections`, and restricts nothing.

pub mod client;
mod corrections;
pub mod health;

use std::convert::Infallible;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::io::retry_on_intr;

use self::client::PODMAN_SOCKET;
use self::corrections::{Correction, Next};

const BUFFER_SIZE: usize = 64 << 10;
/// The pause after `accept` fails, which happens when the process is out of descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Clients stay in the backlog until Podman has started. If Podman fails instead, the daemon tells them why.
pub fn serve(listener: &UnixListener) -> io::Result<Infallible> {
    listener.set_nonblocking(false)?;
    client::get("/_ping")?;
    loop {
        let start = |(client, _)| std::thread::Builder::new().spawn(move || relay(&client));
        // A failure concerns only one client, which sees its connection close.
        if listener.accept().and_then(start).is_err() {
            std::thread::sleep(ACCEPT_RETRY_DELAY);
        }
    }
}

fn relay(client: &UnixStream) -> io::Result<()> {
    let podman = &UnixStream::connect(PODMAN_SOCKET)?;
    let (corrections, next_correction) = mpsc::sync_channel(1);
    std::thread::scope(|scope| {
        let send_requests = move || {
            copy(client, podman, |request| {
                // The queue is full only if the client has not waited for its previous response.
                Correction::for_request(request).map(|correction| corrections.try_send(correction));
                Ok(Next::Continue)
            })
        };
        std::thread::Builder::new().spawn_scoped(scope, send_requests)?;
        let mut pending = None;
        let copied = copy(podman, client, |response| {
            let Some(correction) = pending.take().or_else(|| next_correction.try_recv().ok()) else {
                return Ok(Next::Continue);
            };
            let next = correction.apply(response)?;
            pending = (next == Next::KeepWaiting).then_some(correction);
            Ok(next)
        });
        // No further response will come, so the other thread must not wait for the client.
        client.shutdown(Shutdown::Both).and(copied)
    })
}

/// Copies until the end of `from`, and passes that end on. `inspect` can change each piece.
fn copy(
    from: &UnixStream,
    mut to: &UnixStream,
    mut inspect: impl FnMut(&mut Vec<u8>) -> io::Result<Next>,
) -> io::Result<()> {
    let mut piece = Vec::with_capacity(BUFFER_SIZE);
    let mut copy_all = || loop {
        piece.clear();
        if retry_on_intr(|| rustix::io::read(from, spare_capacity(&mut piece)))? == 0 {
            return Ok(());
        }
        let next = inspect(&mut piece)?;
        to.write_all(&piece)?;
        if next == Next::Close {
            return Ok(());
        }
    };
    let copied = copy_all();
    to.shutdown(Shutdown::Write).and(copied)
}
