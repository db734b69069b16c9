//! Checks a log's chain, across its files and against its head.

use std::io::{self, BufRead, BufReader};

use serde::Deserialize;

use super::files::{self, Head, Log, hash};

/// After this many, more faults say nothing new.
const MOST_FAULTS: usize = 20;

#[derive(Deserialize)]
struct Link {
    seq: u64,
    prev: Option<String>,
}

/// What a check found.
#[derive(Debug, Default)]
pub struct Verdict {
    /// How many records there are.
    pub records: u64,
    /// The number and the hash of the last.
    pub last: Option<(u64, String)>,
    /// Each place where the log is not as it was written.
    pub faults: Vec<String>,
    /// What is no fault, but worth knowing.
    pub remarks: Vec<String>,
}

/// It can run while a daemon writes.
pub fn verify(log: &Log) -> io::Result<Verdict> {
    // The end is read before the records and the start after them, as both only move on.
    let (head, parts) = (Head::read(log)?, files::open_all(log)?);
    let first = Head::read(log)?.map(|head| head.first);
    let (mut verdict, mut is_cut_short, count) = (Verdict::default(), false, parts.len());
    for (index, part) in parts.into_iter().enumerate() {
        let (mut reader, mut line) = (BufReader::new(part.file), Vec::new());
        for number in 1.. {
            line.clear();
            if reader.read_until(b'\n', &mut line)? == 0 {
                break;
            }
            let (text, place) =
                (line.strip_suffix(b"\n").unwrap_or(&line), format_args!("{}:{number}", part.path.display()));
            match serde_json::from_slice(text) {
                Ok(link) => verdict
                    .follow(link, text, head.as_ref(), first)
                    .into_iter()
                    .for_each(|fault| verdict.fault(format!("{place}: {fault}"))),
                Err(_) if index + 1 == count && text.len() == line.len() => {
                    verdict.remarks.push(format!(
                        "{place}: the last line is cut short, as by a crash; the next record mends that"
                    ));
                    is_cut_short = true;
                    break;
                }
                Err(_) => verdict.fault(format!("{place}: this line is no record")),
            }
        }
    }
    let last = verdict.last.as_ref().map_or(0, |(seq, _)| *seq);
    match head {
        Some(head) if head.seq > last.saturating_add(is_cut_short.into()) => {
            verdict.fault(format!("records {} to {} are missing from the end", last + 1, head.seq))
        }
        None if last > 0 => verdict.remarks.push(format!(
            "{} is missing or damaged, so records cut from either end would not show",
            log.head().display()
        )),
        _ => {}
    }
    Ok(verdict)
}

impl Verdict {
    fn follow(
        &mut self,
        Link { seq, prev }: Link,
        line: &[u8],
        head: Option<&Head>,
        first: Option<u64>,
    ) -> Option<String> {
        let own = hash(line);
        let differs_from_head = head.is_some_and(|head| head.seq == seq && head.hash.as_ref() != Some(&own));
        self.records += 1;
        match self.last.replace((seq, own)) {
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

    fn fault(&mut self, fault: String) {
        if self.faults.len() < MOST_FAULTS {
            self.faults.push(fault);
        }
    }
}
