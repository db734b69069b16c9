//! Checks that the bytes to sign are a git commit or tag.

use gix_hash::Kind;
use gix_object::{CommitRef, TagRef};

/// A reader could take a second such header for the one that counts.
const SINGLE_HEADERS: [&str; 4] = ["tree", "parent", "author", "committer"];
/// The most characters that are kept of a text that the session chose.
const MAX_TEXT: usize = 200;

/// What is checked and logged of a commit or a tag.
#[derive(Debug, PartialEq, Eq)]
pub struct GitObject {
    /// `commit` or `tag`.
    pub kind: &'static str,
    /// The id of a commit's tree, or of the object that a tag points to.
    pub target: String,
    /// The first line of a commit's message, or the name of a tag.
    pub title: String,
    /// The address of the committer or the tagger.
    pub email: String,
}

impl GitObject {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        // Git refuses NUL in a message, and most other formats that the bytes could also be valid in need it.
        if bytes.contains(&0) {
            return None;
        }
        [Kind::Sha1, Kind::Sha256]
            .into_iter()
            .find_map(|hash| Self::commit(bytes, hash).or_else(|| Self::tag(bytes, hash)))
    }

    fn commit(bytes: &[u8], hash: Kind) -> Option<Self> {
        let commit = CommitRef::from_bytes(bytes, hash).ok()?;
        if commit.extra_headers.iter().any(|(name, _)| SINGLE_HEADERS.iter().any(|single| name == single)) {
            return None;
        }
        Some(Self {
            kind: "commit",
            target: text(commit.tree),
            title: text(commit.message.split(|byte| *byte == b'\n').next()?),
            email: only_address(commit.committer)?,
        })
    }

    fn tag(bytes: &[u8], hash: Kind) -> Option<Self> {
        let tag = TagRef::from_bytes(bytes, hash).ok()?;
        Some(Self {
            kind: "tag",
            target: text(tag.target),
            title: text(tag.name),
            email: only_address(tag.tagger?)?,
        })
    }
}

/// The address in `NAME <ADDRESS> TIME`. Readers disagree about a line with more angle brackets, so it has none.
fn only_address(identity: &[u8]) -> Option<String> {
    let parts: Vec<&[u8]> = identity.split_inclusive(|byte| b"<>".contains(byte)).collect();
    let [[.., b'<'], [address @ .., b'>'], [b' ', .., b'0'..=b'9']] = parts[..] else { return None };
    (address.len() < MAX_TEXT).then(|| text(address))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).chars().take(MAX_TEXT).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn commit(digits: usize, committer: &str, extra: &str) -> String {
        let tree = "a".repeat(digits);
        format!(
            "tree {tree}\nauthor A <a@x> 1 +0000\ncommitter {committer} 1 +0000\n{extra}\nTitle\n\nBody\n"
        )
    }

    fn email(bytes: &str) -> Option<String> {
        GitObject::parse(bytes.as_bytes()).map(|object| object.email)
    }

    #[test]
    fn commits_and_tags_of_both_hashes_are_recognised() {
        for digits in [40, 64] {
            let id = "a".repeat(digits);
            let merge = commit(digits, "C <c@x>", &format!("mergetag object {id}\n type commit\n"));
            let expected =
                GitObject { kind: "commit", target: id.clone(), title: "Title".into(), email: "c@x".into() };
            assert_eq!(GitObject::parse(merge.as_bytes()), Some(expected));
            let tag = format!("object {id}\ntype commit\ntag v1\ntagger T <t@x> 1 +0000\n\nRelease\n");
            let expected = GitObject { kind: "tag", target: id, title: "v1".into(), email: "t@x".into() };
            assert_eq!(GitObject::parse(tag.as_bytes()), Some(expected));
        }
    }

    #[test]
    fn other_bytes_and_ambiguous_committers_are_not() {
        for bytes in [
            String::new(),
            "certificate version 0.1\npusher C <c@x> 1 +0000\n\n".to_owned(),
            commit(39, "C <c@x>", ""),
            commit(40, "C <c@x>", "") + "\0",
            commit(40, "C <c@x>", "committer D <d@x> 1 +0000\n"),
            commit(40, "D <d@x> <c@x>", ""),
            format!("object {}\ntype commit\ntag v1\n\nNo tagger\n", "a".repeat(40)),
        ] {
            assert_eq!(email(&bytes), None, "{bytes:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_accepted_address_is_the_only_one_in_the_committers_line(
            committer in "[ab <>\n]{0,3}<[ab<>]{0,3}>[a <>]{0,2}",
        ) {
            if let Some(address) = email(&commit(40, &committer, "")) {
                let bracketed = format!("<{address}>");
                prop_assert!(committer.contains(&bracketed) && committer.matches(['<', '>']).count() == 2);
            }
        }
    }
}
