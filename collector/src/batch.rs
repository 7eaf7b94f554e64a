//! Values in memory, on their way to sorted Parquet files.
//!
//! A series is a pair of small numbers, a source and a counter. Only those two short lists are ever
//! sorted by comparing text; the rows follow by counting. The fields of a line share one record of their
//! source and time, so the first round of sorting moves lines, not values.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use crate::interner::Interner;
use crate::samples::{FileWriter, Shared, WrittenFile};

pub const HOUR: i64 = 3_600_000_000;
pub const DAY: i64 = 24 * HOUR;

/// Stands for NULL where the number of a name or a text is expected.
const ABSENT: u32 = u32::MAX;

/// What was measured: every label of a series but the counter.
#[derive(Clone, Copy, Debug)]
pub struct Labels<'a> {
    pub host: Option<&'a str>,
    pub measurement: &'a str,
    pub object: Option<&'a str>,
    pub instance: Option<&'a str>,
    /// A compact JSON object with sorted keys; `{}` for none.
    pub tags: &'a str,
}

/// Interned [`Labels`], valid in the batch that made it.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub(crate) id: u32,
    pub(crate) object: u32,
}

/// A counter of the sources of one object, valid in the batch that made it.
#[derive(Clone, Copy, Debug)]
pub struct Counter(u32);

/// The scope of a text that comes without a value. Digits of a large integer come with one.
const TEXT_ALONE: u32 = 1;

#[derive(Clone, Copy, Default)]
struct Field {
    counter: u32,
    text: u32,
    value: f64,
}

/// The source and moment of the fields `start..end`.
#[derive(Clone, Copy, Default)]
struct Point {
    source: u32,
    start: u32,
    end: u32,
    time: i64,
    tie: i64,
}

/// A field while it is sorted, with the place of its point among the sorted ones.
#[derive(Clone, Copy, Default)]
struct Row {
    point: u32,
    field: Field,
}

#[derive(Default)]
pub struct Batch {
    names: Interner,
    /// Object, host, instance, measurement and tags, as numbers in `names`.
    sources: IndexSet<[u32; 5], RandomState>,
    /// Scoped by object.
    counters: Interner,
    texts: Interner,
    fields: Vec<Field>,
    points: Vec<Point>,
}

impl Batch {
    pub fn source(&mut self, labels: Labels) -> Source {
        let Labels { host, measurement, object, instance, tags } = labels;
        let names = [object, host, instance, Some(measurement), Some(tags)]
            .map(|name| name.map_or(ABSENT, |name| self.names.intern(0, name.as_bytes())));
        Source { id: self.sources.insert_full(names).0 as u32, object: names[0] }
    }

    pub fn counter(&mut self, source: Source, name: &str) -> Counter {
        Counter(self.counters.intern(source.object, name.as_bytes()))
    }

    /// Adds a field to the point that [`Self::end_point`] will end.
    #[inline]
    pub fn push(&mut self, counter: Counter, value: f64) {
        self.fields.push(Field { counter: counter.0, text: ABSENT, value });
    }

    pub fn push_text(&mut self, counter: Counter, value: Option<f64>, text: &str) {
        let text = self.texts.intern(if value.is_some() { 0 } else { TEXT_ALONE }, text.as_bytes());
        self.fields.push(Field { counter: counter.0, text, value: value.unwrap_or_default() });
    }

    /// Of values with one source, counter, time and tie, the last pushed is written.
    #[inline]
    pub fn end_point(&mut self, source: Source, time: i64, tie: i64) {
        let (start, end) = (self.points.last().map_or(0, |point| point.end), self.len() as u32);
        self.points.push(Point { source: source.id, start, end, time, tie });
    }

    pub fn len(&self) -> usize {
        self.fields.len()
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// Takes back the values pushed after the first `len`, which must be the end of a point.
    /// Sources and counters stay valid.
    pub fn truncate(&mut self, len: usize) {
        self.fields.truncate(len);
        while self.points.pop_if(|point| point.end as usize > len).is_some() {}
        if len == 0 {
            self.texts.clear();
        }
    }

    /// Hands over the values. Sources and counters stay valid, in both.
    pub fn take_values(&mut self) -> Self {
        // The next values are about as many, and growing step by step would copy them several times.
        let (fields, points) = (Vec::with_capacity(self.len()), Vec::with_capacity(self.points.len()));
        Self {
            names: self.names.clone(),
            sources: self.sources.clone(),
            counters: self.counters.clone(),
            texts: std::mem::take(&mut self.texts),
            fields: std::mem::replace(&mut self.fields, fields),
            points: std::mem::replace(&mut self.points, points),
        }
    }

    pub fn points(&self) -> usize {
        self.points.len()
    }

    /// Of its sources and counters.
    pub fn name_bytes(&self) -> usize {
        self.sources.len() * 48 + self.names.memory_bytes() + self.counters.memory_bytes()
    }

    pub fn memory_bytes(&self) -> usize {
        let values = size_of_val(&self.fields[..]) + size_of_val(&self.points[..]);
        values + self.texts.memory_bytes() + self.name_bytes()
    }

    /// The periods of `span` microseconds, counted from 1970, that hold a value; in order.
    pub fn periods(&self, span: i64) -> Vec<i64> {
        let mut periods = BTreeSet::new();
        let mut current = 0..0;
        for point in &self.points {
            if !current.contains(&point.time) {
                let period = point.time.div_euclid(span);
                periods.insert(period);
                current = period.saturating_mul(span)..(period + 1).saturating_mul(span);
            }
        }
        periods.into_iter().collect()
    }

    /// Writes a sorted, synced file without duplicates for each of [`Self::periods`].
    /// After an error none of them is left.
    pub fn write(
        &self,
        out_dir: &Path,
        span: i64,
        origin: &str,
        arrival: i64,
    ) -> io::Result<Vec<WrittenFile>> {
        let names = ranks(self.names.len(), |id| self.names.get(id));
        let name = |id: u32| if id == ABSENT { 0 } else { names[id as usize] + 1 };
        let sources = ranks(self.sources.len(), |id| self.sources[id as usize].map(name));
        let counters =
            ranks(self.counters.len(), |id| (name(self.counters.scope(id)), self.counters.get(id)));

        let mut points = Vec::new();
        counting_sort(&self.points, |point| sources[point.source as usize], &mut points);
        let period_of = |point: &Point| point.time.div_euclid(span);
        let periods = self.periods(span);
        if periods.len() > 1 {
            let place = |point: &Point| periods.partition_point(|&period| period < period_of(point)) as u32;
            counting_sort(&std::mem::take(&mut points), place, &mut points);
        }

        let mut files: Vec<WrittenFile> = Vec::new();
        for points in points.chunk_by(|a, b| period_of(a) == period_of(b)) {
            match self.write_file(points, &counters, out_dir, origin, arrival) {
                Ok(file) => files.push(file),
                Err(error) => {
                    for file in files {
                        let _ = std::fs::remove_file(out_dir.join(file.name));
                    }
                    return Err(error);
                }
            }
        }
        Ok(files)
    }

    /// `points` are in the order of their sources, and those of one source as they were pushed.
    fn write_file(
        &self,
        points: &[Point],
        counter_ranks: &[u32],
        out_dir: &Path,
        origin: &str,
        arrival: i64,
    ) -> io::Result<WrittenFile> {
        let mut writer = FileWriter::create(out_dir)?;
        let object_of = |point: &Point| self.sources[point.source as usize][0];
        let (mut gathered, mut sorted) = (Vec::new(), Vec::new());
        for points in points.chunk_by(|a, b| a.source == b.source || object_of(a) == object_of(b)) {
            gathered.clear();
            for (place, point) in (0..).zip(points) {
                let fields = &self.fields[point.start as usize..point.end as usize];
                gathered.extend(fields.iter().map(|&field| Row { point: place, field }));
            }
            counting_sort(&gathered, |row| counter_ranks[row.field.counter as usize], &mut sorted);

            let point = |row: &Row| &points[row.point as usize];
            let series = |row: &Row| (point(row).source, row.field.counter);
            let details = |row: &Row| (point(row).tie, row.field.text);
            for rows in sorted.chunk_by_mut(|a, b| series(a) == series(b)) {
                writer.start_series(self.sort_labels(series(&rows[0])))?;
                let rows = latest_in_order(rows, |row| (point(row).time, point(row).tie));
                for run in rows.chunk_by(|a, b| details(a) == details(b)) {
                    let (tie, text) = details(&run[0]);
                    let has_value = text == ABSENT || self.texts.scope(text) != TEXT_ALONE;
                    let text = (text != ABSENT).then(|| self.texts.get(text));
                    writer.append(
                        Shared { text, tie, arrival, origin: origin.as_bytes() },
                        run.iter().map(|row| (point(row).time, has_value.then_some(row.field.value))),
                    )?;
                }
            }
        }
        writer.finish()
    }

    fn sort_labels(&self, (source, counter): (u32, u32)) -> [Option<&[u8]>; 6] {
        let [object, host, instance, measurement, tags] =
            self.sources[source as usize].map(|id| (id != ABSENT).then(|| self.names.get(id)));
        [object, Some(self.counters.get(counter)), host, instance, measurement, tags]
    }
}

/// The place of each of `0..count` when sorted by `key`.
fn ranks<K: Ord>(count: usize, key: impl Fn(u32) -> K) -> Vec<u32> {
    let mut sorted: Vec<(K, u32)> = (0..count as u32).map(|id| (key(id), id)).collect();
    sorted.sort_unstable();
    let mut ranks = vec![0; count];
    for (rank, (_, id)) in sorted.into_iter().enumerate() {
        ranks[id as usize] = rank as u32;
    }
    ranks
}

/// Replaces `sorted` with `items` in the order of their keys, keeping the order of equals.
fn counting_sort<T: Copy + Default>(items: &[T], key: impl Fn(&T) -> u32, sorted: &mut Vec<T>) {
    let (least, most) =
        items.iter().map(&key).fold((u32::MAX, 0), |(min, max), key| (min.min(key), max.max(key)));
    let slot = |item: &T| (key(item) - least) as usize;
    let mut next = vec![0u32; most.saturating_sub(least) as usize + 2];
    for item in items {
        next[slot(item) + 1] += 1;
    }
    for slot in 1..next.len() {
        next[slot] += next[slot - 1];
    }
    sorted.resize(items.len(), T::default());
    for item in items {
        let place = &mut next[slot(item)];
        sorted[*place as usize] = *item;
        *place += 1;
    }
}

/// Sorts the rows of one series by their time and tie, and keeps the last of each.
fn latest_in_order(rows: &mut [Row], key: impl Fn(&Row) -> (i64, i64)) -> &[Row] {
    if rows.is_sorted_by(|a, b| key(a) < key(b)) {
        return rows;
    }
    rows.sort_by_key(&key);
    let mut last = 0;
    for next in 1..rows.len() {
        last += usize::from(key(&rows[next]) != key(&rows[last]));
        rows[last] = rows[next];
    }
    &rows[..=last]
}
