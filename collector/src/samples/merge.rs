//! Merges sorted files a series at a time.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::io;
use std::path::{Path, PathBuf};

use parquet::errors::ParquetError;

use super::reader::{ALL_LABELS, Cursor, Step};
use super::writer::{FileWriter, Temporary, disk_error};
use super::{Labels, Selection, Shared, WrittenFile};

/// Bounds memory and open files. More inputs are merged in rounds.
const MAX_OPEN_FILES: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum MergeError {
    #[error("{} cannot be read as a file of samples: {cause}. Restore it or set it aside.", path.display())]
    Damaged { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Disk(#[from] io::Error),
}

/// Takes rows in order. At least one follows the start of a series.
pub(super) trait Sink {
    fn start_series(&mut self, labels: Labels) -> io::Result<()>;
    fn append(&mut self, shared: Shared, times: &[i64], values: &[Option<f64>]) -> io::Result<()>;
}

impl Sink for FileWriter {
    fn start_series(&mut self, labels: Labels) -> io::Result<()> {
        FileWriter::start_series(self, labels)
    }

    fn append(&mut self, shared: Shared, times: &[i64], values: &[Option<f64>]) -> io::Result<()> {
        FileWriter::append(self, shared, times.iter().copied().zip(values.iter().copied()))
    }
}

/// Of rows with one identity the latest arrival stays; of equal arrivals, that of the later input.
pub fn merge(inputs: &[PathBuf], out_dir: &Path) -> Result<WrittenFile, MergeError> {
    merge_to_file(inputs, None, out_dir)
}

fn merge_to_file(
    inputs: &[PathBuf],
    selection: Option<&Selection>,
    out_dir: &Path,
) -> Result<WrittenFile, MergeError> {
    let mut writer = FileWriter::create(out_dir)?;
    merge_into(inputs, selection, out_dir, &mut writer)?;
    Ok(writer.finish()?)
}

pub(super) fn merge_into(
    inputs: &[PathBuf],
    selection: Option<&Selection>,
    scratch: &Path,
    sink: &mut impl Sink,
) -> Result<(), MergeError> {
    if inputs.len() <= MAX_OPEN_FILES {
        return merge_at_once(inputs, selection, sink);
    }
    let (mut parts, mut temporary) = (Vec::new(), Vec::new());
    for some in inputs.chunks(MAX_OPEN_FILES) {
        let part = scratch.join(merge_to_file(some, selection, scratch)?.name);
        temporary.push(Temporary(Some(part.clone())));
        parts.push(part);
    }
    merge_into(&parts, selection, scratch, sink)
}

pub(super) fn read_error(path: &Path, error: ParquetError) -> MergeError {
    match disk_error(error) {
        cause if cause.raw_os_error().is_some() => {
            MergeError::Disk(io::Error::new(cause.kind(), format!("{}: {cause}", path.display())))
        }
        cause => MergeError::Damaged { path: path.to_owned(), cause },
    }
}

/// An input's next row of the current series. The greatest comes first: the earliest time and tie, and
/// among those the row that stays.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    moment: Reverse<(i64, i64)>,
    arrival: i64,
    input: usize,
}

impl Head {
    fn of(cursor: &Cursor, input: usize) -> Self {
        let (time, tie, arrival) = cursor.position();
        Self { moment: Reverse((time, tie)), arrival, input }
    }
}

fn merge_at_once(
    paths: &[PathBuf],
    selection: Option<&Selection>,
    sink: &mut impl Sink,
) -> Result<(), MergeError> {
    let open = |path: &PathBuf| Cursor::open(path, selection).map_err(|error| read_error(path, error));
    let mut cursors = paths.iter().map(open).collect::<Result<Vec<_>, _>>()?;
    let mut heads = BinaryHeap::new();
    while let Some(first) = gather_first_series(&cursors, &mut heads) {
        let [_, _, host, ..] = first.labels();
        let wanted = selection.is_none() || host.is_some();
        note_first_series(&mut cursors, &heads);
        let (mut passed, mut started) = (None, false);
        while let Some(Head { moment: Reverse(moment), input, .. }) = heads.pop() {
            let cursor = cursors[input].as_mut().expect("only open inputs have a head");
            let step = if !wanted {
                cursor.skip_series()
            } else if passed == Some(moment) {
                cursor.advance(1)
            } else {
                let (times, values) = cursor.ahead();
                let rival = heads.peek().map_or(i64::MAX, |head| head.moment.0.0);
                let rows = 1 + times[1..].partition_point(|&time| time < rival);
                let taken = selection.map_or(0..rows, |selection| selection.within(&times[..rows]));
                if !taken.is_empty() {
                    if !std::mem::replace(&mut started, true) {
                        sink.start_series(cursor.labels())?;
                    }
                    sink.append(cursor.shared(), &times[taken.clone()], &values[taken])?;
                }
                passed = Some((times[rows - 1], moment.1));
                cursor.advance(rows)
            };
            match step.map_err(|error| read_error(&paths[input], error))? {
                Step::SameSeries => heads.push(Head::of(cursor, input)),
                Step::NextSeries => {}
                Step::End => cursors[input] = None,
            }
        }
    }
    Ok(())
}

/// Adds a head for each input that stands on the first series, and returns one of those.
fn gather_first_series<'a, 's>(
    cursors: &'a [Option<Cursor<'s>>],
    heads: &mut BinaryHeap<Head>,
) -> Option<&'a Cursor<'s>> {
    let mut first = None;
    for (input, cursor) in cursors.iter().enumerate() {
        let Some(cursor) = cursor else { continue };
        match first.map_or(Ordering::Less, |first| order(cursor, first)) {
            Ordering::Greater => continue,
            Ordering::Equal => {}
            Ordering::Less => {
                first = Some(cursor);
                heads.clear();
            }
        }
        heads.push(Head::of(cursor, input));
    }
    first
}

/// Inputs that stand on one series can then differ only in the labels that change from here on.
fn note_first_series(cursors: &mut [Option<Cursor>], heads: &BinaryHeap<Head>) {
    cursors.iter_mut().flatten().for_each(|cursor| cursor.changed = ALL_LABELS);
    for head in heads {
        cursors[head.input].as_mut().expect("only open inputs have a head").changed = 0;
    }
}

#[inline]
fn order(one: &Cursor, other: &Cursor) -> Ordering {
    let mut changed = one.changed | other.changed;
    while changed != 0 {
        let place = changed.trailing_zeros() as usize;
        match one.label(place).cmp(&other.label(place)) {
            Ordering::Equal => changed &= changed - 1,
            order => return order,
        }
    }
    Ordering::Equal
}
