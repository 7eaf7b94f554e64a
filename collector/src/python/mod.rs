//! The module `vdiscope._collector`. `pipeline/vdiscope/_collector.pyi` describes it.

mod collector;

mod read_file;
mod read_rows;
mod read_text;
mod sample_files;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;

use crate::samples::WrittenFile;
use crate::wal::Flush;

pyo3::create_exception!(vdiscope._collector, InputError, PyException, "The input cannot be read.");
pyo3::create_exception!(vdiscope._collector, UnrecognisedError, InputError, "It is of no known format.");
pyo3::create_exception!(vdiscope._collector, UnsupportedError, InputError, "Only Windows may read this log.");

#[pymodule]
fn _collector(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("InputError", module.py().get_type::<InputError>())?;
    module.add("UnrecognisedError", module.py().get_type::<UnrecognisedError>())?;
    module.add("UnsupportedError", module.py().get_type::<UnsupportedError>())?;
    module.add_class::<WrittenFile>()?;
    module.add_class::<crate::import::ReadFile>()?;
    module.add_function(wrap_pyfunction!(read_file::read_file, module)?)?;
    module.add_function(wrap_pyfunction!(read_rows::read_rows, module)?)?;
    module.add_function(wrap_pyfunction!(read_rows::read_binary_rows, module)?)?;
    module.add_function(wrap_pyfunction!(read_file::is_binary_log, module)?)?;
    module.add_function(wrap_pyfunction!(read_text::read_text, module)?)?;
    module.add_class::<Flush>()?;
    module.add_class::<collector::Collector>()?;
    module.add_function(wrap_pyfunction!(sample_files::merge, module)?)?;
    module.add_function(wrap_pyfunction!(sample_files::copy_without, module)?)?;
    module.add_class::<sample_files::Series>()?;
    module.add_function(wrap_pyfunction!(sample_files::most_rows, module)?)?;
    module.add_function(wrap_pyfunction!(sample_files::read_numbers, module)?)?;
    module.add_function(wrap_pyfunction!(sample_files::read_texts, module)?)?;
    Ok(())
}
