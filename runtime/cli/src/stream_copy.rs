//! Blocking reads and writes on inherited descriptors, which another program may have made non-blocking.

use std::io;
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};

fn blocking(
    fd: impl AsFd,
    until: PollFlags,
    mut call: impl FnMut() -> rustix::io::Result<usize>,
) -> io::Result<usize> {
    loop {
        match retry_on_intr(&mut call) {
            Err(Errno::AGAIN) => drop(retry_on_intr(|| poll(&mut [PollFd::new(&fd, until)], None))?),
            done => return Ok(done?),
        }
    }
}

pub fn write_all(to: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[blocking(&to, PollFlags::OUT, || rustix::io::write(&to, bytes))?..];
    }
    Ok(())
}

/// Copies until `from` ends or nobody reads `to` any more.
pub fn copy(from: impl AsFd, to: impl AsFd) -> io::Result<()> {
    // Most streams are short, and fresh memory is slow.
    let mut buffer = vec![0; 4 << 10];
    loop {
        let size = blocking(&from, PollFlags::IN, || rustix::io::read(&from, &mut buffer[..]))?;
        match write_all(&to, &buffer[..size]) {
            Ok(()) if size == buffer.len() => buffer.resize(64 << 10, 0),
            Ok(()) if size > 0 => {}
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error),
            _ => return Ok(()),
        }
    }
}
