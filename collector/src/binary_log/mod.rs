//! Performance Monitor's binary log (`.blg`), read a sample at a time.
//!
//! The file is an event trace that holds counter paths and raw readings. The values that people see are
//! worked out here, most of them from two samples in a row. All integers are little-endian.
//!
//! - A block or a counter type that is not known gives no value, and is named and counted.
//! - A difference is never taken across a missing reading, a damaged record, or two processes.
//! - Memory follows the size of one sample, and not the length of the file.

mod blocks;
mod bytes;
mod counter_list;
mod formula;
mod history;
mod reader;
mod trace;
mod whole_object;
mod zone;

pub use history::{Instance, Value};
pub use reader::{BinaryLog, Sample};
pub use trace::{START_BYTES, is_trace};
