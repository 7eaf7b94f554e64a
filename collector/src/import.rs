//! A saved file, recognised by its content, to sorted Parquet files in bounded memory.
//!
//! After an error none of the files is left.

mod binary;
mod points;
mod spill;
mod table;
mod wrapping;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::batch::DAY;
use crate::binary_log::{START_BYTES, is_trace};
use crate::counterfile::{
    CounterFile, Error, Format, GZIP_MAGIC, Lines, Options, Remarks, TIME_MUST_BE_FIRST, is_header, quoted,
};
use crate::samples::WrittenFile;
pub use spill::Destination;
use spill::{in_parts, write_batch};
use table::Table;

/// A title above the header is shorter than this.
const RECOGNISE_LINES: usize = 100;
const RECOGNISE_BYTES: usize = 8 << 20;
/// 7z, RAR, cabinet, bzip2 and xz, as their first bytes read as text.
const OTHER_ARCHIVES: [&str; 5] = ["7z\u{fffd}", "Rar!\x1a", "MSCF\0", "BZh91AY", "\u{fffd}7zXZ"];
const PROGRESS_BYTES: u64 = 1 << 20;

#[derive(Debug)]
#[cfg_attr(feature = "python", pyo3::pyclass(frozen, get_all, module = "vdiscope._collector"))]
pub struct ReadFile {
    pub format: &'static str,
    pub files: Vec<WrittenFile>,
    /// Values stored.
    pub rows: u64,
    pub bad_rows: u64,
    /// Readings and blocks of a binary log that are of no known kind.
    pub unread: u64,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

/// `progress` gets the bytes of `path` read so far, and stops the reading by returning an error.
pub fn read_file(
    path: &Path,
    destination: Destination,
    options: Options,
    encoding: Option<&str>,
    progress: impl FnMut(u64) -> io::Result<()>,
) -> Result<ReadFile, Error> {
    let (format, mut remarks, files) = if is_binary_log(path)? {
        let file = File::open(path)?;
        let (remarks, files) =
            in_parts(destination, |spill| binary::read(file, options, progress, spill), write_batch)?;
        if files.is_empty() {
            return Err(nothing_in_binary_log(&remarks));
        }
        (Format::Perfmon.name(), remarks, files)
    } else {
        let file = Progress { source: File::open(path)?, read: 0, reported: 0, report: progress };
        read_text(Lines::new(file, encoding)?, destination, options)?
    };
    if files.is_empty() {
        return Err(nothing_stored(&remarks));
    }
    if files.iter().any(|file| (0..365 * DAY).contains(&file.min_time)) {
        remarks.notes.push("it has times in 1970, as from a clock that was never set; they are kept".into());
    }
    let Remarks { bad_rows, unread, problems, notes } = remarks;
    let rows = files.iter().map(|file| file.rows).sum();
    Ok(ReadFile { format, rows, files, bad_rows, unread, problems, notes })
}

/// Other event traces count too, until their events are read.
pub fn is_binary_log(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(path)?.take(START_BYTES as u64).read_to_end(&mut start)?;
    // By its name and its first bytes it is one, though of a kind or in a state that cannot be read.
    let is_named_so = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("blg"));
    Ok(is_trace(&start)
        || (is_named_so && !start.starts_with(&GZIP_MAGIC) && start.windows(2).any(|pair| pair == [0, 0])))
}

fn read_text(
    mut lines: Lines,
    destination: Destination,
    options: Options,
) -> Result<(&'static str, Remarks, Vec<WrittenFile>), Error> {
    Ok(match recognise(&mut lines)? {
        Kind::Counters => {
            let mut file = CounterFile::open(lines, options)?;
            let ((), files) = in_parts(destination, |spill| table::read(&mut file, spill), Table::write)?;
            (file.format().name(), file.finish(), files)
        }
        Kind::LineProtocol => {
            let host = options.host.as_deref();
            let (remarks, files) =
                in_parts(destination, |spill| points::read(lines, host, spill), write_batch)?;
            ("line-protocol", remarks, files)
        }
    })
}

enum Kind {
    Counters,
    LineProtocol,
}

fn recognise(lines: &mut Lines) -> Result<Kind, Error> {
    let mut start = String::new();
    for index in 0..RECOGNISE_LINES {
        let Some(line) = lines.peek(index)?.filter(|_| start.len() < RECOGNISE_BYTES) else { break };
        let text = String::from_utf8_lossy(&line.text);
        // An archive may hold a header as it is, unpacked.
        if index == 0 && is_other_archive(&text) {
            return Err(why_unrecognised(&text));
        }
        if is_header(&text) {
            return Ok(Kind::Counters);
        }
        start.extend([&text, "\n"]);
    }
    if points::has_point(&start) {
        return Ok(Kind::LineProtocol);
    }
    let mut remarks = Remarks::default();
    lines.add_remarks(&mut remarks);
    Err(remarks.problems.pop().map_or_else(|| why_unrecognised(start.trim()), Error::Input))
}

fn is_other_archive(start: &str) -> bool {
    OTHER_ARCHIVES.iter().any(|magic| start.starts_with(magic))
}

fn why_unrecognised(start: &str) -> Error {
    let Some(first_line) = start.lines().next() else {
        return Error::Unrecognised("the file is empty".into());
    };
    let names_its_format = !start.contains('\0') && start.to_ascii_uppercase().contains("\"(PDH-");
    let cause = if start.starts_with("PK\x03\x04") {
        "it is a workbook or another office document; save the sheet as CSV"
    } else if is_other_archive(start) {
        "it is an archive, and not zip or tar.gz; unpack it first"
    } else if start.contains('\0') {
        "it is binary, or UTF-16 with no byte order mark, which needs --encoding utf-16le"
    } else if start.to_ascii_uppercase().contains("(PDH-") {
        TIME_MUST_BE_FIRST
    } else if start.lines().all(|line| line.trim_start_matches('"').starts_with('\\')) {
        "it is a list of counter paths, with no values"
    } else {
        r"no header line says what the values are, with (PDH-CSV 4.0) and then paths such as \\host\object\counter"
    };
    let message = format!(
        "not a perfmon, esxtop, line protocol, benchmark or timer file: {cause}. It begins {}",
        quoted(first_line)
    );
    // A log that cannot be read is an error even in a folder of other files.
    if names_its_format { Error::Input(message) } else { Error::Unrecognised(message) }
}

fn nothing_in_binary_log(remarks: &Remarks) -> Error {
    match remarks.problems.first().or(remarks.notes.first().filter(|_| remarks.unread > 0)) {
        Some(cause) => Error::Unsupported(format!("no value of the binary log could be read: {cause}")),
        None => Error::Input("the binary log has no values; rates need at least two samples".into()),
    }
}

fn nothing_stored(remarks: &Remarks) -> Error {
    Error::Input(match remarks.problems.first() {
        Some(first) => format!("no value could be read, and {} row(s) are bad; {first}", remarks.bad_rows),
        None => "the file has a header, but no rows with values".into(),
    })
}

struct Progress<R, F> {
    source: R,
    read: u64,
    reported: u64,
    report: F,
}

impl<R: Read, F: FnMut(u64) -> io::Result<()>> Read for Progress<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.read += count as u64;
        let unreported = self.read - self.reported;
        if unreported >= PROGRESS_BYTES || (count == 0 && unreported > 0) {
            self.reported = self.read;
            (self.report)(self.read)?;
        }
        Ok(count)
    }
}
