//! `Collector`. Whatever can block runs without the GIL.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::http;
use crate::wal::{self, Flush, Log, SystemDisk};

fn duration(seconds: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(seconds).map_err(|error| PyValueError::new_err(error.to_string()))
}

fn python_error(error: io::Error) -> PyErr {
    match error.kind() {
        io::ErrorKind::InvalidInput if error.raw_os_error().is_none() => {
            PyValueError::new_err(error.to_string())
        }
        _ => error.into(),
    }
}

#[pyclass(frozen, module = "vdiscope._collector")]
pub struct Collector(crate::Collector);

#[pymethods]
impl Collector {
    #[new]
    #[pyo3(signature = (*, listen, tokens, wal_dir, out_dir, committed_segment, flush_seconds, tls=None))]
    #[expect(clippy::too_many_arguments, reason = "they are keywords in Python")]
    fn new(
        py: Python<'_>,
        listen: String,
        tokens: Vec<String>,
        wal_dir: PathBuf,
        out_dir: PathBuf,
        committed_segment: i64,
        flush_seconds: f64,
        tls: Option<(PathBuf, PathBuf)>,
    ) -> PyResult<Self> {
        let log = wal::Options::new(wal_dir, out_dir, committed_segment, duration(flush_seconds)?);
        let http = http::Options::new(listen, tokens, tls);
        let started = py.detach(|| crate::Collector::start(http, || Log::open(log, Box::new(SystemDisk))));
        started.map(Self).map_err(python_error)
    }

    #[getter]
    fn address(&self) -> String {
        self.0.address().to_string()
    }

    fn next_flush(&self, py: Python<'_>, timeout_seconds: f64) -> PyResult<Option<Flush>> {
        let timeout = duration(timeout_seconds)?;
        py.detach(|| self.0.next_flush(timeout)).map_err(python_error)
    }

    fn release(&self, py: Python<'_>, segment: i64) -> PyResult<()> {
        py.detach(|| self.0.release(segment)).map_err(python_error)
    }

    fn stop(&self, py: Python<'_>) {
        py.detach(|| self.0.stop());
    }

    fn counters(&self) -> HashMap<&'static str, u64> {
        self.0.counters().into()
    }

    fn set_metrics(&self, page: String) {
        self.0.set_metrics(page);
    }

    fn refuse_writes(&self, reason: Option<String>) {
        self.0.refuse_writes(reason);
    }

    fn set_faults(&self, faults: Vec<String>) {
        self.0.set_faults(faults);
    }

    fn write_fault(&self) -> Option<String> {
        self.0.write_fault()
    }

    fn log_busy_seconds(&self) -> f64 {
        self.0.log_busy_for().as_secs_f64()
    }
}
