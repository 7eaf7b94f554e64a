//! Copies a file without some of its rows. Nothing of those is in the copy, not even in a dictionary.

use std::ops::Range;
use std::path::Path;

use super::WrittenFile;
use super::merge::{MergeError, Sink, read_error};
use super::reader::{Cursor, Step};
use super::writer::FileWriter;

/// `erased` are numbers of rows, from 0. They are in order and do not overlap.
pub fn copy_without(path: &Path, erased: &[Range<usize>], out_dir: &Path) -> Result<WrittenFile, MergeError> {
    let mut writer = FileWriter::create(out_dir)?;
    let Some(mut cursor) = Cursor::open(path, None).map_err(|error| read_error(path, error))? else {
        return Ok(writer.finish()?);
    };
    let mut erased = erased.iter().peekable();
    let (mut row, mut started) = (0, false);
    loop {
        while erased.next_if(|range| range.end <= row).is_some() {}
        let (times, values) = cursor.ahead();
        let rows = match erased.peek() {
            Some(range) if range.start <= row => times.len().min(range.end - row),
            next => {
                let rows = next.map_or(times.len(), |range| times.len().min(range.start - row));
                if !std::mem::replace(&mut started, true) {
                    writer.start_series(cursor.labels())?;
                }
                Sink::append(&mut writer, cursor.shared(), &times[..rows], &values[..rows])?;
                rows
            }
        };
        row += rows;
        match cursor.advance(rows).map_err(|error| read_error(path, error))? {
            Step::SameSeries => {}
            Step::NextSeries => started = false,
            Step::End => return Ok(writer.finish()?),
        }
    }
}
