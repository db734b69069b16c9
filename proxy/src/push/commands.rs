//! Parses the commands at the start of a push.
//!
//! The parser accepts only the spelling that git itself sends, so that no server can read other commands from the same
//! bytes.

use std::io::{self, Read};

use gix_hash::ObjectId;

/// The packet that ends the commands. On its own, it is a push that changes nothing.
pub const FLUSH_PACKET: &[u8; 4] = b"0000";
/// The largest size of all commands together, which is enough for several thousand refs.
const MAX_COMMAND_BYTES: usize = 1 << 20;
const MAX_REF_LENGTH: usize = 1024;

/// Why the commands of a push cannot be checked.
#[derive(Debug, thiserror::Error)]
pub enum InvalidPush {
    /// A packet or a command is not in git's format.
    #[error("this is not a push in git's format; push with git itself")]
    Malformed,
    /// The commands are inside a push certificate.
    #[error("a signed push cannot be checked; push with --no-signed")]
    Signed,
    /// The commands are too large.
    #[error("this push changes too many refs; push fewer at a time")]
    TooLarge,
    /// The input ended or failed before the last command.
    #[error("cannot read the push: {0}; try again")]
    Io(#[from] io::Error),
}

/// The change of one ref. A null id means that the ref does not exist.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct RefUpdate {
    pub old: ObjectId,
    pub new: ObjectId,
    pub name: Vec<u8>,
}

/// The commands of a push.
#[derive(Debug, Default)]
pub struct Push {
    pub(super) updates: Vec<RefUpdate>,
    /// The protocol features that the client uses, separated by spaces.
    capabilities: Vec<u8>,
}

impl Push {
    /// Reads the commands and nothing after them. Also returns the bytes that were read.
    pub fn read(mut input: impl Read) -> Result<(Self, Vec<u8>), InvalidPush> {
        let (mut parser, mut bytes) = (PushParser::default(), Vec::new());
        loop {
            let mut header = [0; 4];
            input.read_exact(&mut header)?;
            bytes.extend(header);
            let Some(length) = parser.payload_length(header)? else { return Ok((parser.finish(), bytes)) };
            let mut payload = vec![0; length];
            input.read_exact(&mut payload)?;
            parser.add_payload(&payload)?;
            bytes.extend(payload);
        }
    }

    pub(super) fn has_capability(&self, name: &str) -> bool {
        self.capabilities.split(u8::is_ascii_whitespace).any(|capability| capability == name.as_bytes())
    }
}

/// Builds a [`Push`] from packets, each of which is a header of four bytes and a payload.
#[derive(Default)]
pub struct PushParser {
    push: Push,
    size: usize,
}

impl PushParser {
    /// The length of the payload that follows `header`, or `None` at the end of the commands.
    pub fn payload_length(&mut self, header: [u8; 4]) -> Result<Option<usize>, InvalidPush> {
        let digits = str::from_utf8(&header).ok().filter(|_| is_lower_hex(&header));
        match digits.and_then(|digits| usize::from_str_radix(digits, 16).ok()) {
            Some(0) => Ok(None),
            Some(length @ 5..) if self.size + length <= MAX_COMMAND_BYTES => {
                self.size += length;
                Ok(Some(length - header.len()))
            }
            Some(5..) => Err(InvalidPush::TooLarge),
            _ => Err(InvalidPush::Malformed),
        }
    }

    pub fn add_payload(&mut self, payload: &[u8]) -> Result<(), InvalidPush> {
        let mut line = payload.strip_suffix(b"\n").unwrap_or(payload);
        if line.starts_with(b"push-cert") {
            return Err(InvalidPush::Signed);
        }
        // A shallow clone lists the commits at which its history ends.
        if let Some(id) = line.strip_prefix(b"shallow ") {
            return parse_id(id).map(drop);
        }
        if self.push.updates.is_empty()
            && let Some(end) = line.iter().position(|byte| *byte == 0)
        {
            self.push.capabilities = line[end + 1..].to_vec();
            if self.push.capabilities.iter().any(u8::is_ascii_control) {
                return Err(InvalidPush::Malformed);
            }
            line = &line[..end];
        }
        let [old, new, name] = line.split(|byte| *byte == b' ').collect::<Vec<_>>()[..] else {
            return Err(InvalidPush::Malformed);
        };
        let is_ref = name.starts_with(b"refs/") && !name.iter().any(u8::is_ascii_control);
        if !is_ref || name.len() > MAX_REF_LENGTH || old.len() != new.len() {
            return Err(InvalidPush::Malformed);
        }
        self.push.updates.push(RefUpdate { old: parse_id(old)?, new: parse_id(new)?, name: name.to_vec() });
        Ok(())
    }

    pub fn finish(self) -> Push {
        self.push
    }
}

fn is_lower_hex(text: &[u8]) -> bool {
    text.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn parse_id(text: &[u8]) -> Result<ObjectId, InvalidPush> {
    ObjectId::from_hex(text).ok().filter(|_| is_lower_hex(text)).ok_or(InvalidPush::Malformed)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn read(lines: &[String]) -> Result<(Push, Vec<u8>), InvalidPush> {
        let packets = lines.iter().map(|line| format!("{:04x}{line}", line.len() + 4));
        Push::read((packets.collect::<String>() + "0000PACK").as_bytes())
    }

    #[test]
    fn only_gits_own_spelling_is_accepted() {
        let (a, b) = ("a".repeat(40), "b".repeat(40));
        let first = format!("{a} {b} refs/heads/main\0 report-status");
        let (push, _) = read(&[format!("shallow {a}\n"), first.clone()]).unwrap();
        assert!(push.updates.len() == 1 && push.has_capability("report-status"));
        for second in [
            format!("{a} {b} refs/heads/x\0push-options"),
            format!("{a} {b} refs/heads/x\n{a}"),
            format!("{a}  {b} refs/heads/x"),
            format!("{a} {} refs/heads/x", b.to_uppercase()),
            format!("{a} {} refs/heads/x", "b".repeat(64)),
            format!("{a} {b} HEAD"),
            format!("shallow {a} {b} refs/heads/x"),
            String::new(),
        ] {
            assert!(
                matches!(read(&[first.clone(), second.clone()]), Err(InvalidPush::Malformed)),
                "{second}"
            );
        }
        assert!(matches!(read(&["push-cert\0".to_owned()]), Err(InvalidPush::Signed)));
        assert!(matches!(read(&vec![format!("{a} {b} refs/x"); 20_000]), Err(InvalidPush::TooLarge)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(500) })]

        #[test]
        fn every_command_is_read_and_the_pack_is_not(
            lines in prop::collection::vec("[0-9a-f]{40} [0-9a-f]{40} refs/[a-zé/]{1,9}", 0..5),
        ) {
            let (push, bytes) = read(&lines).unwrap();
            let spelled = push.updates.iter().map(|RefUpdate { old, new, name }| {
                format!("{old} {new} {}", String::from_utf8_lossy(name))
            });
            prop_assert_eq!(spelled.collect::<Vec<_>>(), lines);
            prop_assert!(bytes.ends_with(FLUSH_PACKET));
        }

        #[test]
        fn a_damaged_push_is_refused_or_read_up_to_a_flush(position in 0..110_usize, byte: u8) {
            let mut input = format!("0066{0} {0} refs/heads/main\n0000PACK", "a".repeat(40)).into_bytes();
            input[position] = byte;
            if let Ok((_, bytes)) = Push::read(&input[..]) {
                prop_assert!(input.starts_with(&bytes) && bytes.ends_with(FLUSH_PACKET));
            }
        }
    }
}
