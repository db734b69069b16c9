//! `airlock diff`.

use std::io::{self, BufRead, BufReader, BufWriter, IsTerminal, Read, Write};
use std::path::PathBuf;

use airlock_base::output::{Colour, print, print_coloured, print_notice};
use airlock_base::{AbsPath, Context, IoError, escape_invalid_utf8};
use airlock_journal::JournalError;
use airlock_journal::changes::{Changes, Diff, Format};
use clap::Args;

use super::paths::selected_paths;
use super::selection::{SelectedSession, check_is_own_session};
use crate::commands::help::SESSION_HELP;
use crate::error::Error;
use crate::tool_client;

const WRITE: &str = "write the output";

#[derive(Args)]
pub struct DiffArgs {
    #[arg(help = SESSION_HELP)]
    session: Option<String>,
    /// List the files with their numbers of added and removed lines
    #[arg(long, conflicts_with = "json")]
    stat: bool,
    /// List the files as a JSON array
    #[arg(long)]
    json: bool,
    /// Show only what has changed since a checkpoint: its number, its name, or `last`
    #[arg(long, value_name = "CHECKPOINT")]
    since: Option<String>,
    /// Show only these files and folders
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

impl DiffArgs {
    pub fn run(self) -> Result<(), Error> {
        let (paths, format) = (selected_paths(&self.paths)?, self.format());
        let notes = if tool_client::is_inside_session() {
            check_is_own_session(self.session.as_deref())?;
            let (notes, output) = tool_client::diff(self.since, paths, format)?;
            print_output(output, format)?;
            notes
        } else {
            self.print_from_journal(&paths, format)?
        };
        notes.iter().for_each(print_notice);
        Ok(())
    }

    fn format(&self) -> Format {
        match (self.stat, self.json) {
            (true, _) => Format::Stat,
            (_, true) => Format::Json,
            _ if io::stdout().is_terminal() => Format::ReadablePatch,
            _ => Format::Patch,
        }
    }

    fn print_from_journal(&self, paths: &[AbsPath], format: Format) -> Result<Vec<String>, Error> {
        let session = SelectedSession::find(self.session.as_deref())?;
        let Some(journal) = &session.journal else {
            if let Some(since) =
                self.since.as_ref().filter(|since| !["start", "last", "0"].contains(&since.as_str()))
            {
                return Err(JournalError::NoSuchCheckpoint(since.clone()).into());
            }
            self.json.then(|| print("[]")).transpose()?;
            return session.print_no_changes().map(|()| Vec::new());
        };
        let changes =
            Changes::read(journal, journal.range_since(self.since.as_deref(), usize::MAX)?, usize::MAX)?;
        let diff = Diff::new(&changes, paths)?;
        if format == Format::ReadablePatch {
            let mut output = Vec::new();
            let notes = diff.render(format, &mut output)?;
            print_output(&output[..], format)?;
            return Ok(notes);
        }
        let mut out = BufWriter::new(io::stdout().lock());
        let notes = diff.render(format, &mut out)?;
        Ok(out.flush().context(WRITE).map(|()| notes)?)
    }
}

/// A patch for a terminal is coloured and escaped. Any other output is exact, or escaped already.
fn print_output(mut output: impl Read, format: Format) -> Result<(), IoError> {
    if format != Format::ReadablePatch {
        return io::copy(&mut output, &mut io::stdout()).map(drop).context(WRITE);
    }
    for line in BufReader::new(output).split(b'\n') {
        print_patch_line(&escape_invalid_utf8(&line.context("read the diff")?))?;
    }
    Ok(())
}

pub fn print_patch_line(line: &str) -> Result<(), IoError> {
    let colour = match line.chars().next() {
        Some('+') => Colour::Green,
        Some('-') => Colour::Red,
        Some('@') => Colour::Cyan,
        Some(' ' | '\\') => Colour::Plain,
        _ => Colour::Yellow,
    };
    print_coloured(&[(colour, line.replace('\t', "    "))])
}
