//! Sample files as Arrow, with a row for each series and its samples in lists.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::builder::{
    Float64Builder, Int64Builder, LargeListBuilder, StringViewBuilder, TimestampMicrosecondBuilder,
};
use arrow_array::{ArrayRef, RecordBatch};

use super::label_column::LabelColumn;
use super::merge::{MergeError, Sink, merge_into};
use super::{Labels, Selection, Shared};

/// In the order of `LABELS`.
const LABEL_NAMES: [&str; 6] = ["object", "counter", "host", "instance", "measurement", "tags"];

pub enum Content {
    /// A text counts as the number that it spells. Samples with no number, or one below `least`, are left out.
    Numbers { least: f64 },
    /// A new row starts wherever the content changes, and has it in `text`. Only these counters have one.
    Texts { of: HashSet<Vec<u8>> },
}

/// Each sample shows once, as after a merge. A series has a row for each origin.
pub fn read_series(
    inputs: &[PathBuf],
    selection: &Selection,
    content: Content,
    scratch: &Path,
) -> Result<RecordBatch, MergeError> {
    let mut table = SeriesTable::new(content);
    merge_into(inputs, Some(selection), scratch, &mut table)?;
    Ok(table.finish())
}

/// A row that is still growing.
#[derive(Default)]
struct Row {
    origin: Vec<u8>,
    text: Option<Vec<u8>>,
    /// The bits of the number that `text` spells, if it came as one.
    number: Option<u64>,
    times: Vec<i64>,
    ties: Vec<i64>,
    values: Vec<f64>,
}

struct Columns {
    /// Set to the current series.
    labels: [LabelColumn; 6],
    origin: LabelColumn,
    text: StringViewBuilder,
    time: LargeListBuilder<TimestampMicrosecondBuilder>,
    tie: LargeListBuilder<Int64Builder>,
    value: LargeListBuilder<Float64Builder>,
}

impl Columns {
    /// Leaves `row` without samples.
    fn take(&mut self, row: &mut Row) {
        if row.times.is_empty() {
            return;
        }
        self.labels.iter_mut().for_each(LabelColumn::push);
        self.origin.set(Some(&row.origin));
        self.origin.push();
        self.text.append_option(row.text.as_deref().map(String::from_utf8_lossy));
        self.time.values().append_slice(&row.times);
        self.tie.values().append_slice(&row.ties);
        self.value.values().append_slice(&row.values);
        self.time.append(true);
        self.tie.append(true);
        self.value.append(true);
        row.times.clear();
        row.ties.clear();
        row.values.clear();
    }
}

struct SeriesTable {
    content: Content,
    /// One for each origin so far.
    rows: Vec<Row>,
    columns: Columns,
}

impl SeriesTable {
    fn new(content: Content) -> Self {
        let columns = Columns {
            labels: Default::default(),
            origin: LabelColumn::default(),
            text: StringViewBuilder::new().with_deduplicate_strings(),
            time: LargeListBuilder::new(TimestampMicrosecondBuilder::new().with_timezone("UTC")),
            tie: LargeListBuilder::new(Int64Builder::new()),
            value: LargeListBuilder::new(Float64Builder::new()),
        };
        Self { content, rows: Vec::new(), columns }
    }

    fn end_series(&mut self) {
        self.rows.iter_mut().for_each(|row| self.columns.take(row));
    }

    fn finish(mut self) -> RecordBatch {
        self.end_series();
        let Columns { labels, origin, mut text, mut time, mut tie, mut value } = self.columns;
        let labels = labels.map(|column| Arc::new(column.finish()) as ArrayRef);
        let rest: [(_, ArrayRef); 5] = [
            ("origin", Arc::new(origin.finish())),
            ("text", Arc::new(text.finish())),
            ("time", Arc::new(time.finish())),
            ("tie", Arc::new(tie.finish())),
            ("value", Arc::new(value.finish())),
        ];
        RecordBatch::try_from_iter(LABEL_NAMES.into_iter().zip(labels).chain(rest))
            .expect("every column has a cell for each row")
    }
}

impl Sink for SeriesTable {
    fn start_series(&mut self, labels: Labels) -> io::Result<()> {
        self.end_series();
        for (column, label) in self.columns.labels.iter_mut().zip(labels) {
            column.set(label);
        }
        Ok(())
    }

    fn append(&mut self, shared: Shared, times: &[i64], values: &[Option<f64>]) -> io::Result<()> {
        let place = self.rows.iter().position(|row| row.origin == shared.origin).unwrap_or_else(|| {
            self.rows.push(Row { origin: shared.origin.to_vec(), ..Row::default() });
            self.rows.len() - 1
        });
        let row = &mut self.rows[place];
        match &self.content {
            Content::Numbers { least } => {
                let spelled = shared.text.and_then(|text| fast_float2::parse(text.trim_ascii()).ok());
                for (&time, value) in times.iter().zip(values) {
                    if let Some(value) = value.or(spelled).filter(|value| value >= least) {
                        row.times.push(time);
                        row.values.push(value);
                    }
                }
                row.ties.resize(row.times.len(), shared.tie);
            }
            Content::Texts { of } => {
                let [_, counter, ..] = &self.columns.labels;
                let wanted = counter.current().is_some_and(|counter| of.contains(counter));
                let text = shared.text.filter(|_| wanted);
                for (&time, value) in times.iter().zip(values) {
                    let number = value.filter(|_| wanted && text.is_none());
                    let bits = number.map(f64::to_bits);
                    if row.number != bits || bits.is_none() && row.text.as_deref() != text {
                        self.columns.take(row);
                        let digits = number.map(|number| format!("{number:?}").into_bytes());
                        (row.number, row.text) = (bits, text.map(<[u8]>::to_vec).or(digits));
                    }
                    row.times.push(time);
                    row.ties.push(shared.tie);
                }
            }
        }
        Ok(())
    }
}
