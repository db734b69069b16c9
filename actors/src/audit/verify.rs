//! Verifies a log's hash chain, across its files and against its head.

use std::io::{self, BufRead, BufReader};

use serde::Deserialize;

use super::files::{self, Head, Log, hash};

/// The most errors that are reported.
const MAX_ERRORS: usize = 20;

#[derive(Deserialize)]
struct Link {
    seq: u64,
    prev: Option<String>,
}

/// The result of verifying a log.
#[derive(Debug, Default)]
pub struct Verdict {
    /// How many records there are.
    pub records: u64,
    /// The number and the hash of the last record.
    pub last: Option<(u64, String)>,
    /// A message for each place where the log differs from what was written.
    pub errors: Vec<String>,
    /// Messages about conditions that are not evidence of tampering.
    pub warnings: Vec<String>,
}

/// Verifies `log`. A daemon may write to the log meanwhile.
pub fn verify(log: &Log) -> io::Result<Verdict> {
    // The head's end is read before the records and its start after them, because both only increase.
    let (head, files_by_age) = (Head::read(log)?, files::open_all(log)?);
    let first = Head::read(log)?.map(|head| head.first);
    let (mut verdict, mut is_truncated, count) = (Verdict::default(), false, files_by_age.len());
    for (index, open_file) in files_by_age.into_iter().enumerate() {
        let (mut reader, mut line) = (BufReader::new(open_file.file), Vec::new());
        for number in 1.. {
            line.clear();
            if reader.read_until(b'\n', &mut line)? == 0 {
                break;
            }
            let (text, location) = (
                line.strip_suffix(b"\n").unwrap_or(&line),
                format_args!("{}:{number}", open_file.path.display()),
            );
            match serde_json::from_slice(text) {
                Ok(link) => {
                    if let Some(error) = verdict.check_link(link, text, head.as_ref(), first) {
                        verdict.add_error(format!("{location}: {error}"));
                    }
                }
                Err(_) if index + 1 == count && text.len() == line.len() => {
                    verdict.warnings.push(format!(
                        "{location}: the last line is cut short, as by a crash; the next record mends that"
                    ));
                    is_truncated = true;
                    break;
                }
                Err(_) => verdict.add_error(format!("{location}: this line is no record")),
            }
        }
    }
    let last = verdict.last.as_ref().map_or(0, |(seq, _)| *seq);
    match head {
        Some(head) if head.seq > last.saturating_add(is_truncated.into()) => {
            verdict.add_error(format!("records {} to {} are missing from the end", last + 1, head.seq))
        }
        None if last > 0 => verdict.warnings.push(format!(
            "{} is missing or damaged, so records cut from either end would not show",
            log.head().display()
        )),
        _ => {}
    }
    Ok(verdict)
}

impl Verdict {
    fn check_link(
        &mut self,
        Link { seq, prev }: Link,
        line: &[u8],
        head: Option<&Head>,
        first: Option<u64>,
    ) -> Option<String> {
        let line_hash = hash(line);
        let differs_from_head =
            head.is_some_and(|head| head.seq == seq && head.hash.as_ref() != Some(&line_hash));
        self.records += 1;
        match self.last.replace((seq, line_hash)) {
            None if first.is_some_and(|first| seq > first) => {
                Some(format!("the records before {seq} are missing from the start"))
            }
            Some((last, _)) if last.checked_add(1) != Some(seq) => {
                Some(format!("record {seq} follows record {last}"))
            }
            Some((last, hash)) if prev.as_ref() != Some(&hash) => Some(format!(
                "record {last}, on the line before, or the link to it in record {seq} was changed"
            )),
            _ => differs_from_head.then(|| format!("record {seq} was changed")),
        }
    }

    fn add_error(&mut self, error: String) {
        if self.errors.len() < MAX_ERRORS {
            self.errors.push(error);
        }
    }
}
