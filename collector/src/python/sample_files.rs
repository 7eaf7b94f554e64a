//! `merge`, `copy_without`, `most_rows`, `read_numbers` and `read_texts`. They run without the GIL.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{RecordBatch, RecordBatchIterator};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::InputError;
use crate::samples::{self, Content, MergeError, Selection, WrittenFile};

#[pyfunction]
pub fn merge(py: Python<'_>, inputs: Vec<PathBuf>, out_dir: PathBuf) -> PyResult<WrittenFile> {
    Ok(py.detach(|| samples::merge(&inputs, &out_dir))?)
}

#[pyfunction]
pub fn copy_without(
    py: Python<'_>,
    path: PathBuf,
    erased: Vec<(usize, usize)>,
    out_dir: PathBuf,
) -> PyResult<WrittenFile> {
    let erased: Vec<_> = erased.into_iter().map(|(start, end)| start..end).collect();
    Ok(py.detach(|| samples::copy_without(&path, &erased, &out_dir))?)
}

/// `None` for a file that cannot be read. Whoever reads its rows will say why.
#[pyfunction]
pub fn most_rows(
    py: Python<'_>,
    path: PathBuf,
    counters: HashMap<String, Option<HashSet<String>>>,
) -> Option<i64> {
    py.detach(|| samples::most_rows(&path, &Selection { period: i64::MIN..i64::MAX, counters }).ok())
}

#[pyfunction]
pub fn read_numbers(
    py: Python<'_>,
    inputs: Vec<PathBuf>,
    period: (i64, i64),
    scratch: PathBuf,
    counters: HashMap<String, Option<HashSet<String>>>,
    least: f64,
) -> PyResult<Series> {
    let selection = Selection { period: period.0..period.1, counters };
    Ok(Series(py.detach(|| samples::read_series(&inputs, &selection, Content::Numbers { least }, &scratch))?))
}

#[pyfunction]
pub fn read_texts(
    py: Python<'_>,
    inputs: Vec<PathBuf>,
    period: (i64, i64),
    scratch: PathBuf,
    group: String,
    counters: Vec<String>,
) -> PyResult<Series> {
    let selection = Selection { period: period.0..period.1, counters: HashMap::from([(group, None)]) };
    let content = Content::Texts { of: counters.into_iter().map(String::into_bytes).collect() };
    Ok(Series(py.detach(|| samples::read_series(&inputs, &selection, content, &scratch))?))
}

/// Polars takes it without a copy, by Arrow's PyCapsule interface.
#[pyclass(frozen, module = "vdiscope._collector")]
pub struct Series(RecordBatch);

#[pymethods]
impl Series {
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // The interface lets a producer keep to its own schema.
        drop(requested_schema);
        let batches = RecordBatchIterator::new([Ok(self.0.clone())], self.0.schema());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), c"arrow_array_stream")
    }
}

impl From<MergeError> for PyErr {
    fn from(error: MergeError) -> Self {
        match error {
            MergeError::Damaged { .. } => InputError::new_err(error.to_string()),
            MergeError::Disk(error) => error.into(),
        }
    }
}
