//! Reads a file of [`super::FileWriter`] from front to back, holding little more than a page a column.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{DataType, DoubleType, Int64Type};
use parquet::errors::Result;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::schema::parser::parse_message_type;

use super::pages::{Pages, foreign};
use super::runs::Runs;
use super::{DETAILS, LABELS, Labels, SCHEMA, Selection, Shared, TIME, VALUE};

const BUFFER_ROWS: usize = 4096;
/// Object, counter and measurement, as places in `LABELS`. They decide what a selection takes.
const NAMES: [usize; 3] = [0, 1, 4];
pub const ALL_LABELS: u8 = (1 << LABELS.len()) - 1;

struct Opened {
    file: Arc<File>,
    metadata: ParquetMetaData,
}

fn open_file(path: &Path) -> Result<Opened> {
    let file = File::open(path)?;
    let metadata = ParquetMetaDataReader::new().parse_and_finish(&file)?;
    let ours = metadata.file_metadata().schema().get_fields() == parse_message_type(SCHEMA)?.get_fields();
    if ours { Ok(Opened { file: Arc::new(file), metadata }) } else { Err(foreign()) }
}

/// How many of the group's rows have names that `selection` takes, and the first of them.
fn selected(file: &Arc<File>, group: &RowGroupMetaData, selection: &Selection) -> Result<(usize, usize)> {
    let [object, counter, measurement] = NAMES.map(|place| Runs::open(file, group, LABELS[place]));
    let mut names = [object?, counter?, measurement?];
    let (rows, mut row) = (group.num_rows().try_into()?, 0);
    let (mut count, mut first) = (0, rows);
    while row < rows {
        names.iter_mut().try_for_each(|runs| runs.reach(row))?;
        let end = names.iter().fold(rows, |end, runs| end.min(runs.end));
        if selection.takes(names.each_ref().map(Runs::cell)) {
            (count, first) = (count + end - row, first.min(row));
        }
        row = end;
    }
    Ok((count, first))
}

/// The rows with names that `selection` takes, at any time.
pub fn most_rows(path: &Path, selection: &Selection) -> Result<i64> {
    let Opened { file, metadata } = open_file(path)?;
    let mut groups = metadata.row_groups().iter();
    groups.try_fold(0, |rows, group| Ok(rows + selected(&file, group, selection)?.0 as i64))
}

fn column_reader<T: DataType>(
    file: &Arc<File>,
    group: &RowGroupMetaData,
    column: usize,
) -> Result<ColumnReaderImpl<T>> {
    Ok(ColumnReaderImpl::new(
        group.column(column).column_descr_ptr(),
        Box::new(Pages::open(file, group, column)?),
    ))
}

struct Group {
    rows: usize,
    row: usize,
    /// In the order of `LABELS` and of `DETAILS`.
    labels: Vec<Runs>,
    details: Vec<Runs>,
    time_reader: ColumnReaderImpl<Int64Type>,
    value_reader: ColumnReaderImpl<DoubleType>,
    /// The buffers, and the current row's place in them.
    times: Vec<i64>,
    values: Vec<Option<f64>>,
    at: usize,
}

impl Group {
    /// The next one with a row of `selection`, standing on that row.
    fn open_next(
        opened: &Opened,
        places: &mut Range<usize>,
        selection: Option<&Selection>,
    ) -> Result<Option<Self>> {
        for group in places.map(|place| opened.metadata.row_group(place)) {
            match selection.map(|selection| selected(&opened.file, group, selection)).transpose()? {
                Some((0, _)) => {}
                found => return Self::open(&opened.file, group, found.map_or(0, |(_, row)| row)).map(Some),
            }
        }
        Ok(None)
    }

    fn open(file: &Arc<File>, group: &RowGroupMetaData, row: usize) -> Result<Self> {
        let runs = |columns: &[usize]| {
            columns.iter().map(|&column| Runs::open(file, group, column)).collect::<Result<_>>()
        };
        let mut opened = Self {
            rows: group.num_rows().try_into()?,
            row: 0,
            labels: runs(&LABELS)?,
            details: runs(&DETAILS)?,
            time_reader: column_reader(file, group, TIME)?,
            value_reader: column_reader(file, group, VALUE)?,
            times: Vec::new(),
            values: Vec::new(),
            at: 0,
        };
        opened.skip_to(row)?;
        Ok(opened)
    }

    /// Pages of times and values that lie wholly before `row` are not even unpacked.
    fn skip_to(&mut self, row: usize) -> Result<()> {
        self.labels.iter_mut().chain(&mut self.details).try_for_each(|runs| runs.reach(row))?;
        self.at += row - self.row;
        self.row = row;
        let Some(unread) = self.at.checked_sub(self.times.len()) else { return Ok(()) };
        if self.time_reader.skip_records(unread)? != unread
            || self.value_reader.skip_records(unread)? != unread
        {
            return Err(foreign());
        }
        self.refill()
    }

    /// The first row from here on with names that `selection` takes. Only the names move to it.
    fn next_selected(&mut self, selection: &Selection) -> Result<Option<usize>> {
        let mut row = self.row;
        while !selection.takes(NAMES.map(|place| self.labels[place].cell())) {
            row = NAMES.iter().fold(self.rows, |end, &place| end.min(self.labels[place].end));
            if row == self.rows {
                return Ok(None);
            }
            NAMES.iter().try_for_each(|&place| self.labels[place].reach(row))?;
        }
        Ok(Some(row))
    }

    fn refill(&mut self) -> Result<()> {
        let rows = BUFFER_ROWS.min(self.rows - self.row);
        let (mut levels, mut present) = (Vec::new(), Vec::new());
        self.times.clear();
        self.time_reader.read_records(rows, None, None, &mut self.times)?;
        self.value_reader.read_records(rows, Some(&mut levels), None, &mut present)?;
        let mut present = present.into_iter();
        self.values.clear();
        self.values.extend(levels.iter().map(|&level| if level > 0 { present.next() } else { None }));
        self.at = 0;
        if rows > 0 && self.times.len() == rows && self.values.len() == rows {
            Ok(())
        } else {
            Err(foreign())
        }
    }
}

/// Where a [`Cursor`] came to.
#[derive(PartialEq, Eq)]
pub enum Step {
    SameSeries,
    NextSeries,
    End,
}

/// Stands on a row. It passes over series whose names its selection does not take.
pub struct Cursor<'s> {
    file: Opened,
    selection: Option<&'s Selection>,
    groups_left: Range<usize>,
    group: Group,
    /// A bit for each of `LABELS` that may have changed since this was last cleared.
    pub changed: u8,
}

impl<'s> Cursor<'s> {
    /// `None` if there is no row to stand on.
    pub fn open(path: &Path, selection: Option<&'s Selection>) -> Result<Option<Self>> {
        let file = open_file(path)?;
        let mut groups_left = 0..file.metadata.num_row_groups();
        let group = Group::open_next(&file, &mut groups_left, selection)?;
        Ok(group.map(|group| Self { file, selection, groups_left, group, changed: ALL_LABELS }))
    }

    #[inline]
    pub fn labels(&self) -> Labels<'_> {
        std::array::from_fn(|place| self.group.labels[place].cell())
    }

    #[inline]
    pub fn label(&self, place: usize) -> Option<&[u8]> {
        self.group.labels[place].cell()
    }

    #[inline]
    pub fn shared(&self) -> Shared<'_> {
        let [text, tie, arrival, origin] = &self.group.details[..] else {
            unreachable!("there are four DETAILS")
        };
        Shared {
            text: text.cell(),
            tie: tie.integer(),
            arrival: arrival.integer(),
            origin: origin.cell().unwrap_or_default(),
        }
    }

    /// The current row's time, tie and arrival.
    #[inline]
    pub fn position(&self) -> (i64, i64, i64) {
        let group = &self.group;
        (group.times[group.at], group.details[1].integer(), group.details[2].integer())
    }

    /// Times and values of the current row and of some after it, all of one series and [`Self::shared`].
    #[inline]
    pub fn ahead(&self) -> (&[i64], &[Option<f64>]) {
        let group = &self.group;
        let end = group.labels.iter().chain(&group.details).fold(group.rows, |end, runs| end.min(runs.end));
        let range = group.at..group.times.len().min(group.at + end - group.row);
        (&group.times[range.clone()], &group.values[range])
    }

    /// Passes at most the rows [`Self::ahead`].
    pub fn advance(&mut self, rows: usize) -> Result<Step> {
        let group = &mut self.group;
        group.row += rows;
        group.at += rows;
        if group.row == group.rows {
            return self.open_next_group();
        }
        if group.at == group.times.len() {
            group.refill()?;
        }
        let mut changed = 0;
        for (place, runs) in group.labels.iter_mut().enumerate().filter(|(_, runs)| runs.end == group.row) {
            runs.next()?;
            changed |= 1 << place;
        }
        group.details.iter_mut().filter(|runs| runs.end == group.row).try_for_each(Runs::next)?;
        self.changed |= changed;
        match self.selection {
            Some(selection) if NAMES.iter().any(|place| changed & (1 << place) != 0) => {
                self.select(selection)
            }
            _ => Ok(if changed == 0 { Step::SameSeries } else { Step::NextSeries }),
        }
    }

    #[cold]
    fn select(&mut self, selection: &Selection) -> Result<Step> {
        self.changed = ALL_LABELS;
        match self.group.next_selected(selection)? {
            Some(row) => self.group.skip_to(row).map(|()| Step::NextSeries),
            // The names left behind are not taken, so they differ from those of the next group's first series.
            None => self.open_next_group(),
        }
    }

    /// Passes the rest of the current series.
    pub fn skip_series(&mut self) -> Result<Step> {
        loop {
            match self.advance(self.ahead().0.len())? {
                Step::SameSeries => {}
                step => return Ok(step),
            }
        }
    }

    #[cold]
    fn open_next_group(&mut self) -> Result<Step> {
        let Some(next) = Group::open_next(&self.file, &mut self.groups_left, self.selection)? else {
            return Ok(Step::End);
        };
        self.changed = ALL_LABELS;
        let previous = std::mem::replace(&mut self.group, next);
        let same = previous.labels.iter().map(Runs::cell).eq(self.labels());
        Ok(if same { Step::SameSeries } else { Step::NextSeries })
    }
}
