//! InfluxDB line protocol into a [`Batch`], by the rules in `docs/write-api.md`.
//!
//! A line is stored whole or not at all, and a bad line costs no other. The result depends only on the
//! bytes and the [`Clock`], so a replay of the log gives what the first reading gave.

mod decoder;
mod file_unit;
mod scan;
mod series_key;
mod stream;
mod timestamp;

pub use decoder::Decoder;
pub use file_unit::FileUnit;
pub use stream::Stream;
pub use timestamp::{Clock, Precision};

#[cfg(doc)]
use crate::batch::Batch;

pub const MAX_LINE_BYTES: usize = 4 << 20;
/// Of the measurement with its tags, and of a field's name.
pub const MAX_KEY_BYTES: usize = 65_535;
pub const MAX_TAGS: usize = 256;
pub const MAX_FIELDS: usize = 10_000;
/// Bad lines beyond these are only counted.
pub const MAX_PROBLEMS: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LineError {
    #[error("the measurement is missing")]
    NoMeasurement,
    #[error("there are no fields; a space must come between the tags and field=value")]
    NoFields,
    #[error("a tag has no name or no value; leave empty tags out")]
    EmptyTag,
    #[error("a tag's value has a bare '='; escape it, and do not end a value in a backslash")]
    EqualsInTag,
    #[error("a tag is given twice")]
    RepeatedTag,
    #[error(
        "a field is not name=value; escape spaces and commas in names, and do not end one in a backslash"
    )]
    BadField,
    #[error("a field's value is not a number, a boolean or a quoted string")]
    BadValue,
    #[error("a number is out of range")]
    NumberOutOfRange,
    #[error("a string has no closing quote, or has a quote inside that is not escaped")]
    UnclosedString,
    #[error("the timestamp is not an integer, or something follows it")]
    BadTimestamp,
    #[error("the timestamp is outside the years 1677 to 2262; check the precision")]
    TimestampOutOfRange,
    #[error(
        "the timestamp seems to be in {own}, and the file's are in {file}; keep each unit in its own file"
    )]
    OtherUnit { own: &'static str, file: &'static str },
    #[error("the timestamp is missing")]
    NoTimestamp,
    #[error("the text is not UTF-8")]
    NotUtf8,
    #[error("the line is longer than {MAX_LINE_BYTES} bytes")]
    LineTooLong,
    #[error("the measurement with its tags, or a field's name, is longer than {MAX_KEY_BYTES} bytes")]
    KeyTooLong,
    #[error("there are more than {MAX_TAGS} tags")]
    TooManyTags,
    #[error("there are more than {MAX_FIELDS} fields")]
    TooManyFields,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {error}: {excerpt}")]
pub struct Problem {
    /// Counted from 1.
    pub line: u64,
    pub error: LineError,
    /// The start of the line.
    pub excerpt: String,
}

/// What became of one body or stream.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// Lines passed so far, blank ones and those inside strings included.
    pub lines: u64,
    pub values: u64,
    pub bad_lines: u64,
    pub problems: Vec<Problem>,
}

impl Report {
    fn refuse(&mut self, error: LineError, line: &[u8]) {
        self.bad_lines += 1;
        if self.problems.len() < MAX_PROBLEMS {
            let excerpt = String::from_utf8_lossy(&line[..line.len().min(120)]).trim_end().to_owned();
            self.problems.push(Problem { line: self.lines + 1, error, excerpt });
        }
    }
}
