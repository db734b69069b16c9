//! Messages on a Unix stream socket: a 4-byte big-endian length, then MessagePack with named
//! fields. Descriptors travel with a frame's first byte.
//!
//! [`FrameReader`] and [`FrameWriter`] take one system call at a time, so blocking and asynchronous callers
//! share them. Frames may hold secrets, and are wiped.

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

/// The largest frame. The longest argument list that Linux executes by default fits in it.
pub const MAX_FRAME: usize = 8 << 20;
/// The most descriptors in one frame; the kernel's limit is 253.
pub const MAX_FDS: usize = 250;
#[cfg(target_os = "linux")]
const FLAGS: (SendFlags, RecvFlags) = (SendFlags::NOSIGNAL, RecvFlags::CMSG_CLOEXEC);
/// SIGPIPE is ignored anyway, and what arrives is marked a moment later.
#[cfg(target_os = "macos")]
const FLAGS: (SendFlags, RecvFlags) = (SendFlags::empty(), RecvFlags::empty());
const MAX_NESTING: usize = 32;
const HEADER: usize = 4;

/// A message and the descriptors that came with it.
pub type Received<T> = (T, Vec<OwnedFd>);

/// A frame on its way out.
pub struct FrameWriter {
    bytes: Zeroizing<Vec<u8>>,
    sent: usize,
}

impl FrameWriter {
    /// Encodes `message`.
    pub fn new(message: &impl Serialize) -> io::Result<Self> {
        // A growing buffer would leave unwiped copies behind, so the size is measured first.
        let mut size = ByteCount(0);
        rmp_serde::encode::write_named(&mut size, message).map_err(io::Error::other)?;
        let length = u32::try_from(size.0).ok().filter(|_| size.0 <= MAX_FRAME);
        let mut bytes = Zeroizing::new(Vec::with_capacity(HEADER + size.0));
        bytes.extend(length.ok_or_else(|| too_large(size.0, MAX_FRAME))?.to_be_bytes());
        rmp_serde::encode::write_named(&mut *bytes, message).map_err(io::Error::other)?;
        Ok(Self { bytes, sent: 0 })
    }

    /// Sends some more, and says whether that was all.
    pub fn advance(&mut self, socket: BorrowedFd<'_>, fds: &[BorrowedFd<'_>]) -> io::Result<bool> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if self.sent == 0 && !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(io::Error::other("too many descriptors for one message"));
        }
        let rest = [IoSlice::new(&self.bytes[self.sent..])];
        self.sent += rustix::io::retry_on_intr(|| sendmsg(socket, &rest, &mut control, FLAGS.0))?;
        Ok(self.sent == self.bytes.len())
    }
}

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

/// A frame on its way in. It never reads past the frame's end.
pub struct FrameReader {
    limit: usize,
    takes_fds: bool,
    header: [u8; HEADER],
    body: Zeroizing<Vec<u8>>,
    filled: usize,
    fds: Vec<OwnedFd>,
}

impl Default for FrameReader {
    fn default() -> Self {
        Self { takes_fds: true, ..Self::untrusted(MAX_FRAME) }
    }
}

impl FrameReader {
    /// For a peer inside a sandbox: frames up to `limit` bytes, and no descriptors.
    pub fn untrusted(limit: usize) -> Self {
        let body = Zeroizing::default();
        Self { limit, takes_fds: false, header: [0; HEADER], body, filled: 0, fds: Vec::new() }
    }

    /// Reads some more, and returns the message once it is whole. A closed socket is
    /// [`ErrorKind::UnexpectedEof`].
    pub fn advance<T: DeserializeOwned>(
        &mut self,
        socket: BorrowedFd<'_>,
    ) -> io::Result<Option<Received<T>>> {
        let wanted = match self.filled.checked_sub(HEADER) {
            None => &mut self.header[self.filled..],
            Some(done) => &mut self.body[done..],
        };
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let accepts = self.takes_fds && self.filled == 0;
        let mut control = if accepts { RecvAncillaryBuffer::new(&mut space) } else { Default::default() };
        let mut buffers = [IoSliceMut::new(wanted)];
        let got = rustix::io::retry_on_intr(|| recvmsg(socket, &mut buffers, &mut control, FLAGS.1))?;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                self.fds.extend(fds);
                #[cfg(target_os = "macos")]
                self.fds
                    .iter()
                    .try_for_each(|fd| rustix::io::fcntl_setfd(fd, rustix::io::FdFlags::CLOEXEC))?;
            }
        }
        if got.flags.contains(ReturnFlags::CTRUNC) {
            return Err(io::Error::other(
                "descriptors were lost: too many open files, or none were expected",
            ));
        }
        if got.bytes == 0 {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed"));
        }
        self.filled += got.bytes;
        if self.filled == HEADER {
            let length = u32::from_be_bytes(self.header) as usize;
            if length > self.limit {
                self.filled = 0;
                return Err(too_large(length, self.limit));
            }
            self.body = Zeroizing::new(vec![0; length]);
        }
        if self.filled < HEADER + self.body.len() {
            return Ok(None);
        }
        self.filled = 0;
        let (body, fds) = (std::mem::take(&mut self.body), std::mem::take(&mut self.fds));
        let mut decoder = rmp_serde::Deserializer::from_read_ref(body.as_slice());
        decoder.set_max_depth(MAX_NESTING);
        // The decoder's own message can quote the frame, and with it a secret.
        let unreadable = |_| io::Error::new(ErrorKind::InvalidData, "the message is not of this protocol");
        Ok(Some((T::deserialize(&mut decoder).map_err(unreadable)?, fds)))
    }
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
    let mut inbox = FrameReader::default();
    loop {
        if let Some(received) = inbox.advance(socket.as_fd())? {
            return Ok(received);
        }
    }
}

/// Whether `error` only says that the other end has gone.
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
        let counts =
            [(); 2].map(|()| receive::<String>(&right).map(|(text, fds)| (text, fds.len())).unwrap());
        assert_eq!(counts, [("first".to_owned(), 0), ("second".to_owned(), 2)]);
    }

    #[test]
    fn an_untrusted_peer_can_send_neither_descriptors_nor_large_frames() {
        for (text, with_fd, accepted) in
            [("ok", false, true), ("ok", true, false), ("too long", false, false)]
        {
            let (left, right) = UnixStream::pair().unwrap();
            send(&left, &text, &[left.as_fd()][..usize::from(with_fd)]).unwrap();
            assert_eq!(FrameReader::untrusted(4).advance::<String>(right.as_fd()).is_ok(), accepted);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_frame_arrives_whole_however_it_is_split(message: Vec<String>, piece in 1usize..9) {
            let (mut left, right) = UnixStream::pair().unwrap();
            right.set_nonblocking(true).unwrap();
            let (mut inbox, mut received) = (FrameReader::default(), None);
            for bytes in FrameWriter::new(&message).unwrap().bytes.chunks(piece) {
                prop_assert!(received.is_none());
                left.write_all(bytes).unwrap();
                while let Ok(step) = inbox.advance::<Vec<String>>(right.as_fd()) {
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
