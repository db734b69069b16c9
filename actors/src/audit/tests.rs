use std::fs;
use std::path::Path;

use airlock_base::escape_unprintable;

use super::files::Log;
use super::flood::WINDOW;
use super::log_file::LogFile;
use super::*;
use crate::supervision;
use crate::supervision::{Address, Role, Worker};

fn write(folder: &Path, largest: u64, records: usize) {
    let mut log = LogFile::open(&Log::audit(folder), largest).unwrap();
    let fields = Event::PathProtect { path: "x".into() }.fields().unwrap();
    (0..records).for_each(|_| log.append(None, &fields, std::time::SystemTime::now()).unwrap());
}

fn faults(folder: &Path) -> String {
    verify(&Log::audit(folder)).unwrap().faults.join("\n")
}

#[test]
fn a_log_cut_anywhere_in_its_last_line_is_whole_again_with_the_next_record() {
    let dir = tempfile::tempdir().unwrap();
    let (folder, path) = (dir.path(), Log::audit(dir.path()).path(0));
    write(folder, LARGEST_FILE, 2);
    let (whole, head) = (fs::read_to_string(&path).unwrap(), fs::read(Log::audit(folder).head()).unwrap());
    for cut in whole.find('\n').unwrap() + 2..=whole.len() {
        fs::write(&path, &whole[..cut]).unwrap();
        fs::write(Log::audit(folder).head(), &head).unwrap();
        assert_eq!(faults(folder), "");
        write(folder, LARGEST_FILE, 1);
        let verdict = verify(&Log::audit(folder)).unwrap();
        assert_eq!((verdict.records, verdict.faults, verdict.remarks), (3, vec![], vec![]), "{cut}");
        assert_eq!(fs::read_to_string(&path).unwrap().contains("audit.recover"), cut < whole.len() - 1);
    }
}

#[test]
fn any_changed_byte_or_missing_line_is_found_and_later_records_do_not_hide_it() {
    let dir = tempfile::tempdir().unwrap();
    let (folder, path) = (dir.path(), Log::audit(dir.path()).path(0));
    write(folder, LARGEST_FILE, 3);
    let (whole, head) = (fs::read(&path).unwrap(), fs::read(Log::audit(folder).head()).unwrap());
    let flipped = (0..whole.len() - 1).map(|at| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat());
    let lines: Vec<&[u8]> = whole.split_inclusive(|byte| *byte == b'\n').collect();
    let rearranged = [&[][..], &[1, 2], &[0, 2], &[0, 1], &[0, 2, 1], &[0, 1, 1, 2]]
        .map(|order| order.iter().flat_map(|line| lines[*line]).copied().collect());
    for tampered in flipped.chain(rearranged) {
        fs::write(&path, &tampered).unwrap();
        fs::write(Log::audit(folder).head(), &head).unwrap();
        assert_ne!(faults(folder), "", "{}", tampered.escape_ascii());
        write(folder, LARGEST_FILE, 1);
        assert_ne!(faults(folder), "", "{}", tampered.escape_ascii());
    }
}

#[test]
fn the_chain_runs_through_rotation_and_only_rotation_may_drop_a_file() {
    let dir = tempfile::tempdir().unwrap();
    let folder = dir.path();
    for records in 1..=20 {
        write(folder, 600, records);
        assert_eq!(faults(folder), "");
    }
    let parts = files::open_all(&Log::audit(folder)).unwrap();
    assert!(
        parts.len() == files::OLDER_FILES + 1
            && parts.iter().all(|part| part.file.metadata().unwrap().len() <= 600)
    );
    assert_eq!(verify(&Log::audit(folder)).unwrap().last.unwrap().0, 210);
    for (age, fault) in
        [(files::OLDER_FILES, "missing from the start"), (5, "follows"), (0, "missing from the end")]
    {
        fs::remove_file(Log::audit(folder).path(age)).unwrap();
        assert!(faults(folder).contains(fault), "{fault}");
    }
}

struct Root;

impl Worker for Root {
    type Message = ();
    const ROLE: Role = Role::Root;
}

/// A session's way to a log in `folder`, and the root of its tree.
pub async fn audit_in(folder: &Path) -> (Audit, Address<()>) {
    let root = supervision::start_root(Root).await.unwrap();
    let owns_folder: crate::StateCheck = Arc::new(|| true);
    let audit = Audit::new(Logs::open(folder, LARGEST_FILE, &owns_folder).unwrap());
    supervision::start(root.node(), "", |_| Ok(audit.sink())).await.unwrap();
    (audit.for_session(&SessionId::random().unwrap()), root)
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_refusals_is_counted_to_the_last_one() {
    let dir = tempfile::tempdir().unwrap();
    let (audit, _root) = audit_in(dir.path()).await;
    let totals = || {
        let text = fs::read_to_string(Log::audit(dir.path()).path(0)).unwrap();
        let counts = text
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()["count"].as_u64().unwrap_or(1));
        (text.lines().count(), counts.sum::<u64>())
    };
    for tool in std::iter::repeat_n(0, 1000).chain(1..1000) {
        audit
            .record(Event::ExecDeny { tool: tool.to_string(), args: Vec::new(), reason: "unknown-tool" })
            .await
            .unwrap();
    }
    assert_eq!(totals(), (200, 200));
    tokio::time::sleep(WINDOW * 2).await;
    assert_eq!(totals(), (202, 1999));
    audit
        .record(Event::ExecDeny { tool: "0".into(), args: Vec::new(), reason: "unknown-tool" })
        .await
        .unwrap();
    assert_eq!(totals(), (203, 2000));
}

#[test]
fn escaped_json_is_printable_and_means_the_same() {
    let text = "a\u{1b}[2J\u{9b}\u{7f}\u{202e}é\n";
    let escaped = escape_unprintable(&serde_json::to_string(text).unwrap());
    assert_eq!(escaped, r#""a\u001b[2J\u009b\u007f\u202eé\n""#);
    assert_eq!(serde_json::from_str::<String>(&escaped).unwrap(), text);
}
