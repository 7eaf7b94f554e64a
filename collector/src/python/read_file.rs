//! `read_file`, for the `import` command.

use std::io;
use std::path::PathBuf;

use pyo3::prelude::*;

use super::{InputError, UnrecognisedError, UnsupportedError};
use crate::counterfile::{DateOrder, Error, Options, quoted, time_zone_named};
use crate::import::{self, Destination, ReadFile};

#[pyfunction]
#[pyo3(signature = (path, out_dir, *, origin, arrival, timezone, host, date_order, encoding, progress, site_timezone=None))]
#[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub fn read_file(
    py: Python<'_>,
    path: PathBuf,
    out_dir: PathBuf,
    origin: &str,
    arrival: i64,
    timezone: Option<&str>,
    host: Option<&str>,
    date_order: Option<&str>,
    encoding: Option<&str>,
    progress: Py<PyAny>,
    site_timezone: Option<&str>,
) -> PyResult<ReadFile> {
    let options = options(timezone, site_timezone, host, date_order)?;
    // Python sees Ctrl-C only when asked. Its exception travels back inside the I/O error, and PyO3 unwraps it.
    let report = |bytes: u64| {
        Python::attach(|py| py.check_signals().and_then(|()| progress.call1(py, (bytes,)).map(drop)))
            .map_err(io::Error::other)
    };
    let destination = Destination { out_dir: &out_dir, origin, arrival };
    Ok(py.detach(|| import::read_file(&path, destination, options, encoding, report))?)
}

#[pyfunction]
pub fn is_binary_log(path: PathBuf) -> io::Result<bool> {
    import::is_binary_log(&path)
}

pub fn options(
    timezone: Option<&str>,
    site_timezone: Option<&str>,
    host: Option<&str>,
    date_order: Option<&str>,
) -> Result<Options, Error> {
    Ok(Options {
        timezone: timezone.map(time_zone_named).transpose()?,
        site_timezone: site_timezone.map(time_zone_named).transpose()?,
        host: host.map(str::trim).filter(|host| !host.is_empty()).map(str::to_owned),
        date_order: date_order.map(date_order_named).transpose()?,
    })
}

fn date_order_named(name: &str) -> Result<DateOrder, Error> {
    match name {
        "mdy" => Ok(DateOrder::MonthFirst),
        "dmy" => Ok(DateOrder::DayFirst),
        _ => Err(Error::Input(format!("--date-order is mdy or dmy, not {}", quoted(name)))),
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Input(message) => InputError::new_err(message),
            Error::Unrecognised(message) => UnrecognisedError::new_err(message),
            Error::Unsupported(message) => UnsupportedError::new_err(message),
            Error::Io(error) => error.into(),
        }
    }
}
