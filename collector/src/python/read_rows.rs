//! `read_rows` and `read_binary_rows`, for the `ship` command.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::read_file::options;
use crate::binary_log::BinaryLog;
use crate::counterfile::{CounterFile, Format, Header, Lines, Remarks};

/// An exception of the function, such as Ctrl-C, travels back inside the I/O error.
struct Source<'py>(Bound<'py, PyAny>);

impl Read for Source<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let chunk = self.0.call1((buffer.len(),)).map_err(io::Error::other)?;
        let chunk = chunk.cast::<PyBytes>().map_err(|error| io::Error::other(PyErr::from(error)))?;
        chunk.as_bytes().read(buffer)
    }
}

#[pyfunction]
#[pyo3(signature = (read, receiver, *, timezone, host, date_order, encoding, site_timezone=None))]
pub fn read_rows(
    read: Bound<'_, PyAny>,
    receiver: Bound<'_, PyAny>,
    timezone: Option<&str>,
    host: Option<&str>,
    date_order: Option<&str>,
    encoding: Option<&str>,
    site_timezone: Option<&str>,
) -> PyResult<u64> {
    let options = options(timezone, site_timezone, host, date_order)?;
    let mut file = CounterFile::open(Lines::new(Source(read), encoding)?, options)?;
    let format = file.format().name();
    let mut header: Option<Arc<Header>> = None;
    let mut told = (0, 0);
    while let Some(row) = file.next_row()? {
        if !header.as_ref().is_some_and(|known| Arc::ptr_eq(known, row.header)) {
            let paths = row.header.counters.iter();
            let paths: Vec<_> =
                paths.map(|path| (&path.host, &path.object, &path.instance, &path.counter)).collect();
            receiver.call_method1("header", (format, paths))?;
            header = Some(row.header.clone());
        }
        receiver.call_method1("row", (row.time, row.tie, &row.values.numbers, &row.values.digits))?;
        tell(&receiver, file.remarks(), &mut told)?;
    }
    let remarks = file.finish();
    tell(&receiver, &remarks, &mut told)?;
    Ok(remarks.bad_rows)
}

#[pyfunction]
#[pyo3(signature = (path, receiver, *, timezone, host))]
pub fn read_binary_rows(
    path: PathBuf,
    receiver: Bound<'_, PyAny>,
    timezone: Option<&str>,
    host: Option<&str>,
) -> PyResult<u64> {
    let mut log = BinaryLog::open(File::open(path)?, options(timezone, None, host, None)?)?;
    let mut known_paths = Vec::new();
    while let Some(sample) = log.next_sample()? {
        let cells = || sample.instances.iter().flat_map(|of| of.values.iter().map(move |value| (of, value)));
        let paths: Vec<_> = cells()
            .map(|(of, value)| (of.host.clone(), of.object.clone(), of.name.clone(), value.counter.clone()))
            .collect();
        if paths.is_empty() {
            continue;
        }
        if paths != known_paths {
            let texts: Vec<_> = cells()
                .map(|(of, value)| (&*of.host, &*of.object, of.name.as_deref(), &*value.counter))
                .collect();
            receiver.call_method1("header", (Format::Perfmon.name(), texts))?;
            known_paths = paths;
        }
        let numbers: Vec<_> = cells().map(|(_, value)| value.number).collect();
        let digits: Vec<_> =
            cells().enumerate().filter_map(|(at, (_, value))| Some((at, value.digits.as_deref()?))).collect();
        receiver.call_method1("row", (sample.time, sample.tie, numbers, digits))?;
    }
    let remarks = log.finish();
    tell(&receiver, &remarks, &mut (0, 0))?;
    Ok(remarks.bad_rows)
}

/// `told` counts the problems and the notes that were passed on before.
fn tell(receiver: &Bound<'_, PyAny>, remarks: &Remarks, told: &mut (usize, usize)) -> PyResult<()> {
    for remark in remarks.problems[told.0..].iter().chain(&remarks.notes[told.1..]) {
        receiver.call_method1("remark", (remark,))?;
    }
    *told = (remarks.problems.len(), remarks.notes.len());
    Ok(())
}
