//! The writing end: the open segment, on disk and in memory.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use super::format::{HEADER, put_record, segment_path};
use super::{
    Backlog, Disk, LogFile, MAX_REQUEST_VALUES, MAX_TEXT_BYTES, Options, Write, WriteError, nanoseconds_now,
};
use crate::line_protocol::{Decoder, Report};

struct OpenSegment {
    id: i64,
    opened: Instant,
    /// Made by the first sync.
    file: Option<Box<dyn LogFile>>,
    synced_bytes: usize,
    synced_values: usize,
}

/// Writes are first buffered, then made durable together by [`Log::sync`].
pub struct Log {
    options: Options,
    disk: Box<dyn Disk>,
    backlog: Arc<Backlog>,
    last_id: i64,
    segment: Option<OpenSegment>,
    decoder: Decoder,
    unsynced: Vec<u8>,
    /// For gunzip. The system lends its pages only as they are used.
    room: Vec<u8>,
}

impl Log {
    /// Segments that an earlier run left uncommitted are due at once.
    pub fn open(options: Options, disk: Box<dyn Disk>) -> io::Result<Self> {
        let (backlog, last_id) = Backlog::recover(options.clone())?;
        Ok(Self {
            options,
            disk,
            backlog: Arc::new(backlog),
            last_id,
            segment: None,
            decoder: Decoder::default(),
            unsynced: Vec::new(),
            room: vec![0; MAX_TEXT_BYTES],
        })
    }

    pub fn backlog(&self) -> &Arc<Backlog> {
        &self.backlog
    }

    /// Reads a write. Its good lines are not stored, and must not be acknowledged, before [`Log::sync`].
    pub fn buffer(&mut self, write: Write, accept_partial: bool) -> Result<Report, WriteError> {
        if self.backlog.is_full() {
            return Err(WriteError::Backlog);
        }
        let values_before = self.decoder.batch().len();
        let report = write.decode(&mut self.decoder, &mut self.room)?;
        if report.values > MAX_REQUEST_VALUES {
            self.decoder.truncate(values_before);
            return Err(WriteError::TooManyValues);
        }
        if report.bad_lines > 0 && !accept_partial {
            self.decoder.truncate(values_before);
            return Err(WriteError::BadLines(report));
        }
        if report.values > 0 {
            let segment = self.segment.get_or_insert_with(|| {
                self.last_id = (self.last_id + 1).max(nanoseconds_now() / 1000);
                self.unsynced.extend_from_slice(HEADER);
                OpenSegment {
                    id: self.last_id,
                    opened: Instant::now(),
                    file: None,
                    synced_bytes: 0,
                    synced_values: 0,
                }
            });
            put_record(&mut self.unsynced, segment.id, write, report.values as u32);
        }
        Ok(report)
    }

    /// Makes all buffered writes durable, or else takes them all back.
    pub fn sync(&mut self) -> Result<(), WriteError> {
        let result = self.append_durably();
        self.unsynced.clear();
        if let (Err(_), Some(segment)) = (&result, &mut self.segment) {
            self.decoder.truncate(segment.synced_values);
            // Should this fail too, a replay may store values that were refused. Their retry replaces them.
            let _ = segment.file.as_mut().map(|file| file.truncate(segment.synced_bytes as u64));
        }
        // Without a segment this forgets the names that refused lines left behind.
        if result.is_err() || self.segment.is_none() || self.is_due() {
            self.seal();
        }
        result.map_err(|error| WriteError::Disk(error.to_string()))
    }

    fn append_durably(&mut self) -> io::Result<()> {
        let Some(segment) = self.segment.as_mut().filter(|_| !self.unsynced.is_empty()) else {
            return Ok(());
        };
        let file = match &mut segment.file {
            Some(file) => file,
            None => segment.file.insert(self.disk.create(&segment_path(&self.options.wal_dir, segment.id))?),
        };
        file.append(&self.unsynced)?;
        file.sync()?;
        let values = self.decoder.batch().len();
        self.backlog.add_pending((values - segment.synced_values) as u64);
        segment.synced_bytes += self.unsynced.len();
        segment.synced_values = values;
        Ok(())
    }

    fn bytes(&self) -> usize {
        let synced = self.segment.as_ref().map_or(0, |segment| segment.synced_bytes);
        synced + self.unsynced.len() + self.decoder.memory_bytes()
    }

    /// When the open segment, if there is one, is due by age.
    pub fn deadline(&self) -> Option<Instant> {
        self.segment.as_ref()?.opened.checked_add(self.options.flush_after)
    }

    pub fn is_due(&self) -> bool {
        self.bytes() >= self.options.segment_bytes || self.deadline().is_some_and(|due| due <= Instant::now())
    }

    /// Hands the open segment to the backlog. Nothing may be buffered.
    pub fn seal(&mut self) {
        assert!(self.unsynced.is_empty(), "buffered writes must be synced first");
        let counted = self.bytes();
        let batch = self.decoder.take_values();
        let Some(OpenSegment { id, file, synced_bytes, .. }) = self.segment.take() else { return };
        // The batch has its own copy of the names that earlier segments left.
        let bytes = counted.max(synced_bytes + batch.memory_bytes());
        drop(file);
        if batch.is_empty() {
            // The next start removes what cannot be removed now.
            let _ = std::fs::remove_file(segment_path(&self.options.wal_dir, id));
        } else {
            self.backlog.push(id, batch, bytes);
        }
    }
}
