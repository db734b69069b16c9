//! All that Airlock itself prints goes through here, so that no text from a sandbox or a project can
//! steer the operator's terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use serde::Serialize;

use crate::{Context, IoError, escape_unprintable};

/// One line of Airlock's own on standard error.
pub fn print_notice(message: impl Display) {
    print_notice_line(format_args!("airlock: {message}"));
}

/// A further line of the same message.
pub fn print_notice_line(line: impl Display) {
    // If standard error is closed there is nowhere left to report that.
    io::stderr().write_all((escape_unprintable(&line.to_string()) + "\n").as_bytes()).ok();
}

/// One line of a command's result on standard output.
pub fn print(line: impl Display) -> Result<(), IoError> {
    writeln!(io::stdout(), "{}", escape_unprintable(line.to_string().trim_end())).context("write the output")
}

#[derive(Clone, Copy)]
pub enum Colour {
    Plain = 0,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

/// One line in parts. They are coloured on a terminal, unless `NO_COLOR` is set.
pub fn print_coloured(parts: &[(Colour, String)]) -> Result<(), IoError> {
    static WANTED: LazyLock<bool> = LazyLock::new(|| {
        io::stdout().is_terminal()
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
            && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
    });
    let paint = |(colour, text): &(Colour, String)| match escape_unprintable(text) {
        text if *WANTED => format!("\x1b[{}m{text}\x1b[0m", *colour as u8),
        text => text,
    };
    writeln!(io::stdout(), "{}", parts.iter().map(paint).collect::<String>()).context("write the output")
}

/// A value as one line of JSON.
pub fn print_json(value: &impl Serialize) -> Result<(), IoError> {
    print(serde_json::to_string(value).context("encode JSON")?)
}

/// Rows in aligned columns.
pub fn print_table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Result<(), IoError> {
    let rows: Vec<[String; N]> =
        rows.into_iter().map(|row| row.map(|cell| escape_unprintable(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let padded = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell}{}", " ".repeat(width + 2 - cell.chars().count())));
        print(padded.collect::<String>())
    })
}
