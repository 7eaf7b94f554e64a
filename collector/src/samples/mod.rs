//! Parquet files of the `samples` table, as `docs/formats.md` describes them.
//!
//! Sorted rows repeat their labels in long runs. The `parquet` crate takes and gives labels a row at a
//! time, so pages are encoded here, at a cost for each run; the crate frames them and writes the footer.

mod columns;
mod encoding;
mod erase;
mod label_column;
mod merge;
mod pages;
mod reader;
mod runs;
mod selection;
mod series;
mod writer;

pub use erase::copy_without;
pub use merge::{MergeError, merge};
pub use reader::most_rows;
pub use selection::Selection;
pub use series::{Content, read_series};
pub(crate) use writer::FileWriter;

const SCHEMA: &str = "message samples {
    required int64 time (TIMESTAMP(MICROS, true));
    optional binary host (STRING);
    required binary measurement (STRING);
    optional binary object (STRING);
    optional binary instance (STRING);
    required binary counter (STRING);
    optional double value;
    optional binary text (STRING);
    required binary tags (STRING);
    required int64 tie;
    required int64 arrival;
    required binary origin (STRING);
}";

// Places in the schema.
const TIME: usize = 0;
const HOST: usize = 1;
const VALUE: usize = 6;
/// Object, counter, host, instance, measurement, tags: the order of series.
const LABELS: [usize; 6] = [3, 5, HOST, 4, 2, 8];
/// Text, tie, arrival, origin.
const DETAILS: [usize; 4] = [7, 9, 10, 11];

/// In the order of `LABELS`.
type Labels<'a> = [Option<&'a [u8]>; 6];

/// What neighbouring rows of a series usually have in common.
#[derive(Clone, Copy)]
pub(crate) struct Shared<'a> {
    pub text: Option<&'a [u8]>,
    pub tie: i64,
    pub arrival: i64,
    pub origin: &'a [u8],
}

/// A file that is synced, with its folder. In a file without rows the bounds are 0 and "".
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "python", pyo3::pyclass(frozen, get_all, module = "vdiscope._collector"))]
pub struct WrittenFile {
    pub name: String,
    pub rows: u64,
    pub size: u64,
    pub min_time: i64,
    pub max_time: i64,
    pub min_arrival: i64,
    pub max_arrival: i64,
    /// Rows without a host count as "".
    pub min_host: String,
    pub max_host: String,
}
