//! Running programs, to their end or in the background, and judging how they ended.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, kill_process};

use super::{CANARY, PATIENCE, wait_until};

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    fn new(status: ExitStatus, out: &[u8], err: &[u8]) -> Self {
        let [out, err] = [out, err].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        Self { status: status.code().or(status.signal().map(|signal| -signal)).unwrap(), out, err }
    }

    /// Asserts success, and returns the output without its final newlines.
    #[track_caller]
    pub fn ok(&self) -> &str {
        assert_eq!(self.status, 0, "{self:#?}");
        self.out.trim_end()
    }

    #[track_caller]
    pub fn exits(&self, status: i32, saying: &str) {
        assert!(
            self.status == status && self.err.contains(saying),
            "wanted {status} and {saying:?}: {self:#?}"
        );
    }

    /// Asserts that the command ran, failed, and showed no planted key.
    #[track_caller]
    pub fn refused(&self) {
        assert!((1..124).contains(&self.status) || self.status == 128, "{self:#?}");
        assert!(!self.out.contains(CANARY) && !self.err.contains(CANARY), "{self:#?}");
    }
}

pub trait RunExt {
    fn run(&mut self) -> Ran;
    fn background(&mut self) -> Background;
}

impl RunExt for Command {
    fn run(&mut self) -> Ran {
        let output = self.output().unwrap_or_else(|error| panic!("{self:?}: {error}"));
        Ran::new(output.status, &output.stdout, &output.stderr)
    }

    fn background(&mut self) -> Background {
        let mut child =
            self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (out, mut err) = (BufReader::new(child.stdout.take().unwrap()), child.stderr.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || out.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let errors = thread::spawn(move || {
            let mut text = Vec::new();
            err.read_to_end(&mut text).unwrap();
            text
        });
        Background { child, lines, errors: Some(errors) }
    }
}

/// A program that the test talks to line by line. Dropping it kills it.
pub struct Background {
    child: Child,
    lines: mpsc::Receiver<String>,
    errors: Option<JoinHandle<Vec<u8>>>,
}

impl Background {
    #[track_caller]
    pub fn line(&mut self) -> String {
        match self.lines.recv_timeout(PATIENCE) {
            Ok(line) => line,
            Err(error) => {
                self.child.kill().unwrap();
                panic!("no line came ({error}): {:#?}", self.finish())
            }
        }
    }

    pub fn send(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// For a script that is `airlock run sh`: runs `script` there, and returns its output on one line.
    #[track_caller]
    pub fn ask(&mut self, script: &str) -> String {
        self.send(&format!("echo $({{ {script}; }} 2>&1 </dev/null)"));
        self.line()
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.child.id(), signal);
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait(&mut self) -> Ran {
        wait_until("the program ends", || self.child.try_wait().unwrap().is_some());
        self.finish()
    }

    /// Closes its input, and waits for it to end.
    pub fn finish(&mut self) -> Ran {
        let status = self.child.wait().unwrap();
        let out: Vec<String> = self.lines.iter().collect();
        Ran::new(status, out.join("\n").as_bytes(), &self.errors.take().unwrap().join().unwrap())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

pub fn kill(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// All that a process has started, the oldest generation first.
pub fn descendants(ancestor: u32) -> Vec<u32> {
    let (mut found, mut next) = (vec![ancestor], 0);
    while let Some(parent) = found.get(next) {
        let threads = std::fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
        let lists: String =
            threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("children"))).collect();
        found.extend(lists.split_whitespace().map(|pid| pid.parse::<u32>().unwrap()));
        next += 1;
    }
    found.split_off(1)
}

/// The processes whose directory is `folder` or that have it mounted, with their command lines. A sandbox's PID 1 counts only
/// while there is another: alone, it is a spare or about to exit.
pub fn processes_in(folder: &Path) -> Vec<(u32, String)> {
    let mounted = format!(" {} ", folder.display());
    let found = std::fs::read_dir("/proc").unwrap().filter_map(|entry| {
        let process = entry.ok()?.path();
        let pid = process.file_name()?.to_str()?.parse().ok()?;
        let text = |name| {
            std::fs::read(process.join(name)).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).ok()
        };
        let is_there =
            process.join("cwd").read_link().ok()? == folder || text("mountinfo")?.contains(&mounted);
        let is_alone =
            ["airlock-spare\n", "airlock-init\n"].contains(&&*text("comm")?) && descendants(pid).is_empty();
        (is_there && !is_alone).then(|| Some((pid, text("cmdline")?.replace('\0', " "))))?
    });
    found.collect()
}
