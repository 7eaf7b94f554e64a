//! Perfmon CSV and TSV and esxtop batch output, read a row at a time from any stream.
//!
//! - A value is given only from a whole cell, under the heading of its own column.
//! - A bad row is counted and named, and changes nothing about the rows around it.
//! - No two rows share both time and tie, and no two counters of a header share a path.
//! - Memory does not grow with the length of the stream beyond a fixed bound.

mod cells;
mod clock;
mod error;
mod format;
mod header;
mod number;
mod path;
mod reader;
mod spelling;
mod stamp;
mod text;
mod ties;
mod values;

#[cfg(test)]
mod tests;

pub use clock::time_zone_named;
pub use error::{Error, Remarks, quoted};
pub use format::Format;
pub use header::{Header, HostRule, TIME_MUST_BE_FIRST, is_header};
pub use path::CounterPath;
pub use reader::{CounterFile, Options, Row};
pub use stamp::{DateOrder, YEARS};
pub use text::{GZIP_MAGIC, Line, Lines};
pub use ties::Ties;
pub use values::Values;
