//! What stops a file from being read, and what is only worth telling.

use std::fmt::Display;
use std::io;

const MAX_NAMED: usize = 20;
const MAX_QUOTED_CHARS: usize = 60;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Names the place, the cause and the fix.
    #[error("{0}")]
    Input(String),
    /// Of no format that is read here, as a folder's other files are.
    #[error("{0}")]
    Unrecognised(String),
    /// A binary log that Windows' own tools may yet read.
    #[error("{0}")]
    Unsupported(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    pub fn at(line: u64, cause: impl Display) -> Self {
        Self::Input(format!("line {line}: {cause}"))
    }
}

/// Every bad row is counted, but only the first problems and notes are kept, so a ruined file costs no memory.
#[derive(Debug, Default)]
pub struct Remarks {
    pub bad_rows: u64,
    /// Readings and blocks of a binary log that are of no known kind.
    pub unread: u64,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

impl Remarks {
    pub fn bad_row(&mut self, line: u64, cause: impl Display) {
        self.bad_row_at(format_args!("line {line}"), cause);
    }

    pub fn bad_row_at(&mut self, place: impl Display, cause: impl Display) {
        self.bad_rows += 1;
        if self.problems.len() < MAX_NAMED {
            self.problems.push(format!("{place}: {cause}"));
        }
    }

    pub fn note(&mut self, line: u64, note: impl Display) {
        self.note_at(format_args!("line {line}"), note);
    }

    pub fn note_at(&mut self, place: impl Display, note: impl Display) {
        if self.notes.len() < MAX_NAMED {
            self.notes.push(format!("{place}: {note}"));
        }
    }
}

/// The start of a piece of the file, in quotes and safe to print on a terminal.
pub fn quoted(text: impl AsRef<[u8]>) -> String {
    let text = String::from_utf8_lossy(text.as_ref());
    let mut chars = text.trim_matches('"').chars().map(|c| if c.is_control() { '?' } else { c });
    let start: String = chars.by_ref().take(MAX_QUOTED_CHARS).collect();
    let more = if chars.next().is_some() { "..." } else { "" };
    format!("\"{start}{more}\"")
}
