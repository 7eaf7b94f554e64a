//! Reads a column that changes seldom, at a cost for each run and not for each row.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::RowGroupMetaData;

use super::encoding::take_run;
use super::pages::{Pages, foreign};

/// Walks the runs of one column of a row group.
pub struct Runs {
    dictionary: Bytes,
    entries: Vec<Range<usize>>,
    /// Definition levels and dictionary indexes not yet read.
    levels: Bytes,
    indexes: Bytes,
    index_width: usize,
    /// Where the current stretch of rows that are not NULL ends.
    present_end: usize,
    cell: Option<Range<usize>>,
    pub end: usize,
}

impl Runs {
    pub fn open(file: &Arc<File>, group: &RowGroupMetaData, column: usize) -> Result<Self> {
        let mut pages = Pages::open(file, group, column)?;
        let (
            Some(Page::DictionaryPage { buf: dictionary, .. }),
            Some(Page::DataPage { buf: data, encoding: Encoding::RLE_DICTIONARY, .. }),
        ) = (pages.get_next_page()?, pages.get_next_page()?)
        else {
            return Err(foreign());
        };
        let descriptor = group.column(column).column_descr();
        let mut entries = Vec::new();
        let mut at = 0;
        while at < dictionary.len() {
            let entry = match descriptor.physical_type() {
                Type::BYTE_ARRAY => length_prefixed(&dictionary, at)?,
                _ if at + 8 <= dictionary.len() => at..at + 8,
                _ => return Err(foreign()),
            };
            at = entry.end;
            entries.push(entry);
        }
        let (levels, present_end) =
            if descriptor.max_def_level() > 0 { (length_prefixed(&data, 0)?, 0) } else { (0..0, usize::MAX) };
        let bit_width = data.get(levels.end).filter(|&&bits| bits <= 32).ok_or_else(foreign)?;
        let mut runs = Self {
            dictionary,
            entries,
            index_width: usize::from(bit_width.div_ceil(8)),
            indexes: data.slice(levels.end + 1..),
            levels: data.slice(levels),
            present_end,
            cell: None,
            end: 0,
        };
        runs.next()?;
        Ok(runs)
    }

    #[inline]
    pub fn next(&mut self) -> Result<()> {
        if self.end >= self.present_end {
            let (length, level) = take_run(&mut self.levels, 1).ok_or_else(foreign)?;
            if level == 0 {
                (self.cell, self.end) = (None, self.end + length);
                return Ok(());
            }
            self.present_end = self.end + length;
        }
        let (length, index) = take_run(&mut self.indexes, self.index_width).ok_or_else(foreign)?;
        self.cell = Some(self.entries.get(index).ok_or_else(foreign)?.clone());
        self.end += length;
        Ok(())
    }

    /// Goes on to the run that holds `row`.
    #[inline]
    pub fn reach(&mut self, row: usize) -> Result<()> {
        while self.end <= row {
            self.next()?;
        }
        Ok(())
    }

    #[inline]
    pub fn cell(&self) -> Option<&[u8]> {
        self.cell.clone().map(|range| &self.dictionary[range])
    }

    #[inline]
    pub fn integer(&self) -> i64 {
        self.cell().and_then(|cell| cell.try_into().ok()).map_or(0, i64::from_le_bytes)
    }
}

fn length_prefixed(bytes: &[u8], at: usize) -> Result<Range<usize>> {
    let length = u32::from_le_bytes(*bytes[at..].first_chunk().ok_or_else(foreign)?) as usize;
    Some(at + 4..at + 4 + length).filter(|range| range.end <= bytes.len()).ok_or_else(foreign)
}
