//! The lines that Airlock adds to a repository's `info/exclude`, so that git ignores files that are not real.
//!
//! A session's copy of the file lists the hidden files. The host's file lists the placeholders of held files.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;

const BLOCK_START: &[u8] = b"\n# Added by Airlock while a session runs.\n";
const BLOCK_END: &[u8] = b"# End of Airlock's lines.\n";

/// Whether `path` has the name of a repository's `info/exclude`.
pub fn is_exclude_file(path: &Path) -> bool {
    path.ends_with("info/exclude")
}

/// The text to append to the file so that git ignores `paths`, which are relative to the top of the working tree.
pub fn block<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Vec<u8> {
    let lines: Vec<u8> = paths.into_iter().flat_map(line).collect();
    if lines.is_empty() { lines } else { [BLOCK_START, &lines, BLOCK_END].concat() }
}

/// The text of the file, with the line for `path` taken out of Airlock's [`block`].
pub fn without_line_for(text: &[u8], path: &Path) -> Vec<u8> {
    let ((mut own, block), unwanted) = (split(text), line(path));
    own.extend(block.lines_with_terminator().filter(|line| *line != unwanted).flatten());
    own
}

/// The last [`block`] in the text of the file.
pub fn last_block(text: &[u8]) -> Vec<u8> {
    text.rfind(BLOCK_START).map(|start| split(&text[start..]).1).unwrap_or_default()
}

/// Splits the text of the file into its own lines and Airlock's [`block`].
pub fn split(text: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let (mut own, mut blocks, mut rest) = (Vec::new(), Vec::new(), text);
    while let Some((before, from_start)) = rest.split_once_str(BLOCK_START)
        && let Some((lines, after)) = from_start.split_once_str(BLOCK_END)
    {
        own.extend_from_slice(before);
        if !after.is_empty() && own.last().is_some_and(|byte| *byte != b'\n') {
            own.push(b'\n');
        }
        blocks.extend([BLOCK_START, lines, BLOCK_END].concat());
        rest = after;
    }
    own.extend_from_slice(rest);
    (own, blocks)
}

/// The `gitignore` line that matches `path`.
fn line(path: &Path) -> Vec<u8> {
    let mut pattern = vec![b'/'];
    for &byte in path.as_os_str().as_bytes() {
        match byte {
            // A pattern cannot contain a newline, but `?` matches one.
            b'\n' => pattern.push(b'?'),
            b'*' | b'?' | b'[' | b'\\' | b' ' => pattern.extend([b'\\', byte]),
            _ => pattern.push(byte),
        }
    }
    pattern.push(b'\n');
    pattern
}
