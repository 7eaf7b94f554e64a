//! The loop over lines and fields.
//!
//! Agents repeat their series keys and field names, so each is checked and unescaped once, and is
//! afterwards known by its bytes.

use memchr::memchr_iter;

use super::scan::{bad_line_end, closing_quote, find_unescaped, line_end, number, unescape, utf8};
use super::{Clock, FileUnit, LineError, MAX_FIELDS, MAX_LINE_BYTES, Report, series_key};
use crate::batch::{Batch, Counter, Source};
use crate::interner::Interner;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

const MAX_KEPT_BYTES: usize = 128 << 20;
/// Keys are kept while there are at most this many for each line of a batch.
const MAX_KEYS_A_LINE: usize = 3;
/// So that short-lived series leave nothing behind.
const MAX_KEPT_BATCHES: u32 = 60;

/// A batch and the keys that it knows.
#[derive(Default)]
pub struct Decoder {
    batch: Batch,
    fallback_host: Option<String>,
    file_unit: Option<FileUnit>,
    keys: Interner,
    /// For each of `keys`.
    sources: Vec<Source>,
    /// Scoped by object.
    field_keys: Interner,
    /// For each of `field_keys`.
    counters: Vec<Counter>,
    /// The key after the last one seen. An agent sends its lines in the same order each time.
    next_key: usize,
    /// The memory of the keys that earlier batches left, and how many batches those were.
    kept_bytes: usize,
    kept_batches: u32,
}

impl Decoder {
    /// `fallback_host` is the host of lines with neither a `source` nor a `host` tag.
    pub fn new(fallback_host: Option<String>) -> Self {
        Self { fallback_host, ..Self::default() }
    }

    /// For a saved file, whose lines must all be in its unit.
    pub fn holding_to(self, unit: FileUnit) -> Self {
        Self { file_unit: Some(unit), ..self }
    }

    pub fn batch(&self) -> &Batch {
        &self.batch
    }

    /// Hands over what was read, and starts afresh.
    pub fn take_batch(&mut self) -> Batch {
        let fresh = Self { file_unit: self.file_unit.take(), ..Self::new(self.fallback_host.take()) };
        std::mem::replace(self, fresh).batch
    }

    /// As [`Self::take_batch`], but keeps the keys if that is likely to pay. An agent's key comes once in
    /// a live batch, and reading it anew costs more than its values do.
    pub fn take_values(&mut self) -> Batch {
        let kept_bytes = self.batch.name_bytes() + self.key_bytes();
        let pays = self.keys.len() <= MAX_KEYS_A_LINE * self.batch.points();
        if !pays || kept_bytes > MAX_KEPT_BYTES || self.kept_batches == MAX_KEPT_BATCHES {
            return self.take_batch();
        }
        (self.kept_bytes, self.kept_batches) = (kept_bytes, self.kept_batches + 1);
        self.batch.take_values()
    }

    /// Takes back the values read after the first `len`.
    pub fn truncate(&mut self, len: usize) {
        self.batch.truncate(len);
    }

    /// Without the keys that earlier batches left.
    pub fn memory_bytes(&self) -> usize {
        self.batch.memory_bytes() + self.key_bytes() - self.kept_bytes
    }

    fn key_bytes(&self) -> usize {
        self.keys.memory_bytes() + self.field_keys.memory_bytes()
    }

    /// Reads a whole body. It stops early once it has read more than `max_values`.
    pub fn read(&mut self, body: &[u8], clock: Clock, max_values: u64) -> Report {
        let mut report = Report::default();
        let mut at = 0;
        while at < body.len() && report.values <= max_values {
            at += self.read_line(&body[at..], clock, &mut report);
        }
        report
    }

    /// Reads one line, and returns its length with the line feed. That is one more than `text` has if
    /// no line feed came. No decision depends on more than the first `MAX_LINE_BYTES + 1` bytes.
    pub(super) fn read_line(&mut self, text: &[u8], clock: Clock, report: &mut Report) -> usize {
        let marked = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
        let blanks = marked.iter().take_while(|byte| matches!(byte, b' ' | b'\t' | b'\r')).count();
        let start = text.len() - marked.len() + blanks;
        let window = &text[start.min(MAX_LINE_BYTES + 1)..text.len().min(MAX_LINE_BYTES + 1)];
        let first_end = line_end(window, 0);
        let rows = self.batch.len();
        let outcome = match window.first() {
            Some(b'\n' | b'#') => Ok(first_end),
            _ if start + first_end > MAX_LINE_BYTES => Err(LineError::LineTooLong),
            None => Ok(0),
            _ => self.read_point(window, first_end, clock).and_then(|end| {
                if start + end > MAX_LINE_BYTES { Err(LineError::LineTooLong) } else { Ok(end) }
            }),
        };
        let end = outcome.unwrap_or_else(|error| {
            self.batch.truncate(rows);
            report.refuse(error, &window[..first_end]);
            bad_line_end(window)
        });
        report.values += (self.batch.len() - rows) as u64;
        report.lines += 1;
        if end > first_end {
            report.lines += memchr_iter(b'\n', &window[first_end..end]).count() as u64;
        }
        if end == window.len() { line_end(text, start + end) + 1 } else { start + end + 1 }
    }

    /// Returns where the line ends: at `end`, unless a string runs past it.
    fn read_point(&mut self, text: &[u8], mut end: usize, clock: Clock) -> Result<usize, LineError> {
        let mut at = find_unescaped(b' ', &text[..end]).ok_or(LineError::NoFields)?;
        let source = self.source(&text[..at])?;
        // Windows logs many events in one tick of its clock, and only their record numbers differ.
        let is_event = matches!(text.strip_prefix(b"win_eventlog"), Some([b',' | b' ', ..]));
        let mut record = 0;
        at = end - text[at..end].trim_ascii_start().len();
        if at == end {
            return Err(LineError::NoFields);
        }

        let first_row = self.batch.len();
        loop {
            let key = &text[at..at + find_unescaped(b'=', &text[at..end]).ok_or(LineError::BadField)?];
            let counter = self.counter(source, key)?;
            at += key.len() + 1;
            if text.get(at) == Some(&b'"') {
                let close = closing_quote(text, at).ok_or(LineError::UnclosedString)?;
                self.batch.push_text(counter, None, &unescape(utf8(&text[at + 1..close])?, &['"', '\\']));
                at = close + 1;
                if at > end {
                    end = line_end(text, at);
                }
            } else {
                let number = number(&text[at..end])?;
                match number.exact {
                    None => self.batch.push(counter, number.value),
                    Some(exact) => self.batch.push_text(counter, Some(number.value), &exact.to_string()),
                }
                if is_event && key == b"EventRecordID" {
                    record = number.exact.map_or(number.value as i64, |exact| exact as i64);
                }
                at += number.length;
            }
            if text.get(at) != Some(&b',') {
                break;
            }
            if self.batch.len() - first_row == MAX_FIELDS {
                return Err(LineError::TooManyFields);
            }
            at += 1;
        }

        if let Some(unit) = &self.file_unit {
            unit.check(&text[at..end])?;
        }
        let nanoseconds = clock.nanoseconds(&text[at..end])?;
        let tie = record.wrapping_mul(1000).wrapping_add(nanoseconds.rem_euclid(1000));
        self.batch.end_point(source, nanoseconds.div_euclid(1000), tie);
        Ok(end)
    }

    #[inline]
    fn source(&mut self, key: &[u8]) -> Result<Source, LineError> {
        let expected = self.next_key < self.keys.len() && self.keys.get(self.next_key as u32) == key;
        if let Some(known) = if expected { Some(self.next_key as u32) } else { self.keys.find(0, key) } {
            self.next_key = known as usize + 1;
            return Ok(self.sources[known as usize]);
        }
        let source = series_key::source(key, self.fallback_host.as_deref(), &mut self.batch)?;
        self.keys.add(0, key);
        self.sources.push(source);
        Ok(source)
    }

    #[inline]
    fn counter(&mut self, source: Source, key: &[u8]) -> Result<Counter, LineError> {
        if let Some(known) = self.field_keys.find(source.object, key) {
            return Ok(self.counters[known as usize]);
        }
        let counter = self.batch.counter(source, &series_key::field_name(key)?);
        self.field_keys.add(source.object, key);
        self.counters.push(counter);
        Ok(counter)
    }
}
