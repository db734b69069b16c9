//! Blocking reads and writes on inherited descriptors, which another program may have made non-blocking.

use std::io;
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};

/// A copy starts with a small buffer, because most streams are short and faulting in new pages is slow.
const SMALL_BUFFER: usize = 4 << 10;
const LARGE_BUFFER: usize = 64 << 10;

/// Repeats `operation` until it does not fail with `EAGAIN`, and waits for `readiness` between attempts.
fn retry_until_ready(
    fd: impl AsFd,
    readiness: PollFlags,
    mut operation: impl FnMut() -> rustix::io::Result<usize>,
) -> io::Result<usize> {
    loop {
        match retry_on_intr(&mut operation) {
            Err(Errno::AGAIN) => {
                retry_on_intr(|| poll(&mut [PollFd::new(&fd, readiness)], None))?;
            }
            result => return Ok(result?),
        }
    }
}

pub fn write_all(writer: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let written = retry_until_ready(&writer, PollFlags::OUT, || rustix::io::write(&writer, bytes))?;
        bytes = &bytes[written..];
    }
    Ok(())
}

/// Copies until `reader` reaches end of file, or the other end of `writer` is closed.
pub fn copy(reader: impl AsFd, writer: impl AsFd) -> io::Result<()> {
    let mut buffer = vec![0; SMALL_BUFFER];
    loop {
        let length =
            retry_until_ready(&reader, PollFlags::IN, || rustix::io::read(&reader, &mut buffer[..]))?;
        if length == 0 {
            return Ok(());
        }
        match write_all(&writer, &buffer[..length]) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            result => result?,
        }
        if length == buffer.len() {
            buffer.resize(LARGE_BUFFER, 0);
        }
    }
}
