//! Messages on a Unix stream socket: a 4-byte big-endian length, then MessagePack with named
//! fields. File descriptors are sent with a frame's first byte.
//!
//! [`FrameReader`] and [`FrameWriter`] make one system call per step, so both blocking and asynchronous callers can use
//! them. Frames may contain secrets, so their buffers are zeroed on drop.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use zeroize::Zeroizing;

/// The maximum size of a frame's body. It has room for the longest argument list that Linux accepts by default.
pub const MAX_FRAME: usize = 8 << 20;
/// The maximum number of descriptors in one frame. The kernel's limit is 253.
pub const MAX_FDS: usize = 250;

#[cfg(target_os = "linux")]
const SEND_FLAGS: SendFlags = SendFlags::NOSIGNAL;
#[cfg(target_os = "linux")]
const RECV_FLAGS: RecvFlags = RecvFlags::CMSG_CLOEXEC;
// macOS has neither flag. The process ignores SIGPIPE anyway, and `FrameReader` sets close-on-exec after receiving.
#[cfg(target_os = "macos")]
const SEND_FLAGS: SendFlags = SendFlags::empty();
#[cfg(target_os = "macos")]
const RECV_FLAGS: RecvFlags = RecvFlags::empty();

const MAX_NESTING: usize = 32;
const HEADER_LEN: usize = 4;

/// A message and the descriptors that came with it.
pub type Received<T> = (T, Vec<OwnedFd>);

/// Sends one frame, in as many steps as the socket requires.
pub struct FrameWriter {
    bytes: Zeroizing<Vec<u8>>,
    sent: usize,
}

impl FrameWriter {
    /// Encodes `message`.
    pub fn new(message: &impl Serialize) -> io::Result<Self> {
        // A growing buffer would leave copies that are never zeroed, so the size is measured first.
        let mut size = ByteCount(0);
        rmp_serde::encode::write_named(&mut size, message).map_err(io::Error::other)?;
        let length = match u32::try_from(size.0) {
            Ok(length) if size.0 <= MAX_FRAME => length,
            _ => return Err(too_large(size.0, MAX_FRAME)),
        };
        let mut bytes = Zeroizing::new(Vec::with_capacity(HEADER_LEN + size.0));
        bytes.extend(length.to_be_bytes());
        rmp_serde::encode::write_named(&mut *bytes, message).map_err(io::Error::other)?;
        Ok(Self { bytes, sent: 0 })
    }

    /// Sends the next part of the frame. Returns whether the whole frame has been sent. `fds` go with the first part.
    pub fn advance(&mut self, socket: BorrowedFd<'_>, fds: &[BorrowedFd<'_>]) -> io::Result<bool> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if self.sent == 0 && !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(io::Error::other("too many descriptors for one message"));
        }
        let unsent = [IoSlice::new(&self.bytes[self.sent..])];
        self.sent += rustix::io::retry_on_intr(|| sendmsg(socket, &unsent, &mut control, SEND_FLAGS))?;
        Ok(self.sent == self.bytes.len())
    }
}

/// A writer that only counts bytes.
struct ByteCount(usize);

impl io::Write for ByteCount {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Receives frames, in as many steps as the socket requires. It never reads past the end of the current frame.
pub struct FrameReader {
    limit: usize,
    accepts_fds: bool,
    header: [u8; HEADER_LEN],
    body: Zeroizing<Vec<u8>>,
    /// The number of bytes received so far, including the header.
    filled: usize,
    fds: Vec<OwnedFd>,
}

impl Default for FrameReader {
    fn default() -> Self {
        Self { accepts_fds: true, ..Self::untrusted(MAX_FRAME) }
    }
}

impl FrameReader {
    /// Returns a reader for a peer inside a sandbox. It accepts frames of up to `limit` bytes, and no descriptors.
    pub fn untrusted(limit: usize) -> Self {
        let body = Zeroizing::default();
        Self { limit, accepts_fds: false, header: [0; HEADER_LEN], body, filled: 0, fds: Vec::new() }
    }

    /// Receives the next part of a frame, and returns the message once the frame is complete. A closed socket gives the
    /// error [`ErrorKind::UnexpectedEof`].
    pub fn advance<T: DeserializeOwned>(
        &mut self,
        socket: BorrowedFd<'_>,
    ) -> io::Result<Option<Received<T>>> {
        self.filled += self.receive_part(socket)?;
        if self.filled == HEADER_LEN {
            let length = u32::from_be_bytes(self.header) as usize;
            if length > self.limit {
                self.filled = 0;
                return Err(too_large(length, self.limit));
            }
            self.body = Zeroizing::new(vec![0; length]);
        }
        if self.filled < HEADER_LEN + self.body.len() {
            return Ok(None);
        }
        self.filled = 0;
        let body = std::mem::take(&mut self.body);
        let fds = std::mem::take(&mut self.fds);
        Ok(Some((decode(&body)?, fds)))
    }

    /// Receives into the unfilled part of the header or of the body. Returns the number of bytes, which is never zero.
    fn receive_part(&mut self, socket: BorrowedFd<'_>) -> io::Result<usize> {
        let unfilled = match self.filled.checked_sub(HEADER_LEN) {
            None => &mut self.header[self.filled..],
            Some(body_filled) => &mut self.body[body_filled..],
        };
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let expects_fds = self.accepts_fds && self.filled == 0;
        let mut control = if expects_fds { RecvAncillaryBuffer::new(&mut space) } else { Default::default() };
        let mut buffers = [IoSliceMut::new(unfilled)];
        let received = rustix::io::retry_on_intr(|| recvmsg(socket, &mut buffers, &mut control, RECV_FLAGS))?;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                self.fds.extend(fds);
                #[cfg(target_os = "macos")]
                self.fds
                    .iter()
                    .try_for_each(|fd| rustix::io::fcntl_setfd(fd, rustix::io::FdFlags::CLOEXEC))?;
            }
        }
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(io::Error::other(
                "descriptors were lost: too many open files, or none were expected",
            ));
        }
        if received.bytes == 0 {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed"));
        }
        Ok(received.bytes)
    }
}

fn decode<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(body);
    decoder.set_max_depth(MAX_NESTING);
    // The decoder's error is discarded, because its message can quote the frame, which may contain a secret.
    T::deserialize(&mut decoder)
        .map_err(|_| io::Error::new(ErrorKind::InvalidData, "the message does not match the protocol"))
}

fn too_large(size: usize, limit: usize) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("a message of {size} bytes is over the limit of {limit}"))
}

/// Sends one message on a blocking socket.
pub fn send(socket: impl AsFd, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut frame = FrameWriter::new(message)?;
    while !frame.advance(socket.as_fd(), fds)? {}
    Ok(())
}

/// Receives one message on a blocking socket.
pub fn receive<T: DeserializeOwned>(socket: impl AsFd) -> io::Result<Received<T>> {
    let mut reader = FrameReader::default();
    loop {
        if let Some(received) = reader.advance(socket.as_fd())? {
            return Ok(received);
        }
    }
}

/// Whether `error` means only that the other end has closed the connection.
pub fn is_closed(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn descriptors_stay_with_their_frame() {
        let (left, right) = UnixStream::pair().unwrap();
        send(&left, &"first", &[]).unwrap();
        send(&left, &"second", &[left.as_fd(), left.as_fd()]).unwrap();
        for expected in [("first", 0), ("second", 2)] {
            let (text, fds) = receive::<String>(&right).unwrap();
            assert_eq!((text.as_str(), fds.len()), expected);
        }
    }

    #[test]
    fn an_untrusted_peer_can_send_neither_descriptors_nor_large_frames() {
        let is_accepted = |text: &str, fds: &[BorrowedFd<'_>]| {
            let (left, right) = UnixStream::pair().unwrap();
            send(&left, &text, fds).unwrap();
            FrameReader::untrusted(4).advance::<String>(right.as_fd()).is_ok()
        };
        let (extra_socket, _) = UnixStream::pair().unwrap();
        assert!(is_accepted("ok", &[]));
        assert!(!is_accepted("ok", &[extra_socket.as_fd()]));
        assert!(!is_accepted("too long", &[]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_frame_arrives_whole_however_it_is_split(message: Vec<String>, chunk_len in 1usize..9) {
            let (mut left, right) = UnixStream::pair().unwrap();
            right.set_nonblocking(true).unwrap();
            let (mut reader, mut received) = (FrameReader::default(), None);
            for bytes in FrameWriter::new(&message).unwrap().bytes.chunks(chunk_len) {
                prop_assert!(received.is_none());
                left.write_all(bytes).unwrap();
                while let Ok(step) = reader.advance::<Vec<String>>(right.as_fd()) {
                    received = step.map(|(message, _)| message);
                }
            }
            prop_assert_eq!(received, Some(message));
        }

        #[test]
        fn garbage_is_an_error(body: Vec<u8>) {
            let (mut left, right) = UnixStream::pair().unwrap();
            left.write_all(&(body.len() as u32).to_be_bytes()).unwrap();
            left.write_all(&body).unwrap();
            prop_assert!(receive::<(String, Vec<crate::AbsPath>, [u8; 32])>(&right).is_err());
        }
    }
}
