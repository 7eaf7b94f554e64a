//! Turns outside bytes into sorted Parquet files of the `samples` table.

pub mod batch;
pub mod binary_log;
mod collector;
pub mod counterfile;
mod disk;
pub mod gzip;
pub mod http;
pub mod import;
mod ingest;
mod interner;
pub mod line_protocol;
mod locking;
#[cfg(feature = "python")]
mod python;
pub mod samples;
pub mod wal;

pub use collector::Collector;
