//! Verifies a log's hash chain, across its files and against its head.

use std::io::{self, BufRead, BufReader};

use serde::Deserialize;

use super::files::{self, Head, Log, hash};

/// The most errors that are reported.
const MAX_ERRORS: usize = 20;

/// The fields of a record that link it to the previous record.
#[derive(Deserialize)]
struct ChainLink {
    seq: u64,
    prev: Option<String>,
}

/// The result of verifying a log.
#[derive(Debug, Default)]
pub struct VerifyReport {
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
pub fn verify(log: &Log) -> io::Result<VerifyReport> {
    // A running daemon only increases the head's `seq` and `first`. Reading `seq` before the files are opened, and
    // `first` afterwards, therefore never makes a record seem to be missing.
    let (head, files_by_age) = (Head::read(log)?, files::open_all(log)?);
    let first = Head::read(log)?.map(|head| head.first);
    let file_count = files_by_age.len();
    let mut report = VerifyReport::default();
    let mut is_truncated = false;
    for (index, open_file) in files_by_age.into_iter().enumerate() {
        let (mut reader, mut line) = (BufReader::new(open_file.file), Vec::new());
        for number in 1.. {
            line.clear();
            if reader.read_until(b'\n', &mut line)? == 0 {
                break;
            }
            let text = line.strip_suffix(b"\n").unwrap_or(&line);
            let location = format!("{}:{number}", open_file.path.display());
            let is_unterminated_last_line = index + 1 == file_count && !line.ends_with(b"\n");
            match serde_json::from_slice(text) {
                Ok(link) => {
                    if let Some(error) = report.check_link(link, text, head.as_ref(), first) {
                        report.add_error(format!("{location}: {error}"));
                    }
                }
                Err(_) if is_unterminated_last_line => {
                    report.warnings.push(format!(
                        "{location}: the last line is truncated, perhaps by a crash; the next record repairs it"
                    ));
                    is_truncated = true;
                    break;
                }
                Err(_) => report.add_error(format!("{location}: this line is not a record")),
            }
        }
    }
    let last = report.last.as_ref().map_or(0, |(seq, _)| *seq);
    // The head may already count the record whose line was truncated.
    let max_head_seq = if is_truncated { last.saturating_add(1) } else { last };
    match head {
        Some(head) if head.seq > max_head_seq => {
            report.add_error(format!("records {} to {} are missing from the end", last + 1, head.seq))
        }
        None if last > 0 => report.warnings.push(format!(
            "{} is missing or damaged, so records removed from either end cannot be detected",
            log.head().display()
        )),
        _ => {}
    }
    Ok(report)
}

impl VerifyReport {
    /// Counts a record. Returns an error message if the record does not follow the previous one or differs from the
    /// head.
    fn check_link(
        &mut self,
        ChainLink { seq, prev }: ChainLink,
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
