//! The event trace that a log is kept in: buffers of events, whose fragments join into records.

use std::io::{Read, Seek, SeekFrom};

use jiff::tz::TimeZone;

use super::bytes::{Bytes, Damage};
use super::zone::time_zone;
use crate::counterfile::Error;

/// The first buffer's header, and the trace's own up to the end of its time zone.
pub const START_BYTES: usize = 0xB0 + 172;
const BUFFER_HEADER: usize = 0x48;
const EVENT_HEADER: usize = 72;
const MAX_RECORD_BYTES: usize = 64 << 20;
pub const INCOMPLETE: Damage = Damage("a part of a record is missing");
const CIRCULAR: u32 = 2;
const COMPRESSED: u16 = 0x40;
/// 933f3bb3-943e-490d-9ced-3cbb14c14479, which marks the events of a counter log.
const COUNTER_EVENTS: [u8; 16] = *b"\xB3\x3B\x3F\x93\x3E\x94\x0D\x49\x9C\xED\x3C\xBB\x14\xC1\x44\x79";

/// A trace has no signature. It opens with its buffers' size, and its first event describes it.
pub fn is_trace(start: &[u8]) -> bool {
    let Ok(start) = Bytes(start).part(0, START_BYTES) else { return false };
    let size = start.size(0).unwrap_or(0);
    (1024..=16 << 20).contains(&size)
        && size % 1024 == 0
        && matches!(start.0[BUFFER_HEADER + 2..], [1 | 2, 0xC0, ..])
        && matches!(start.u32(0x94), Ok(4 | 8))
}

pub struct Record {
    pub kind: u8,
    /// A FILETIME on the local clock.
    pub time: i64,
    /// Tells apart the logs that were joined into one file.
    pub log: [u8; 16],
    pub payload: Vec<u8>,
    /// Where it begins in the file.
    pub offset: u64,
}

pub enum Item {
    Record(Record),
    /// Something is missing at this offset of the file.
    Lost(u64, Damage),
}

pub struct Trace<R> {
    pub zone: Option<TimeZone>,
    pub events_lost: u32,
    /// New buffers overwrite old ones, so the start of the log may be gone.
    pub circular: bool,
    source: R,
    buffer_size: usize,
    /// The offsets of the buffers, oldest first.
    order: Vec<u64>,
    buffers_read: usize,
    buffer: Vec<u8>,
    /// More than its length where the file is cut short.
    used: usize,
    next_event: usize,
    /// With the number of its last fragment so far.
    unfinished: Option<(Record, u32)>,
    /// Until one is seen, this may be any other trace.
    seen_counter_event: bool,
}

impl<R: Read + Seek> Trace<R> {
    pub fn open(mut source: R) -> Result<Self, Error> {
        let start = read_at(&mut source, 0, START_BYTES)?;
        let broken = |_: Damage| Error::Unsupported("the header of the binary log is damaged".into());
        if !is_trace(&start) {
            return Err(broken(Damage("")));
        }
        let start = Bytes(&start);
        let buffer_size = start.size(0).map_err(broken)?;
        let circular = start.u32(0x88).map_err(broken)? & CIRCULAR != 0;
        let zone_at = if start.u32(0x94).map_err(broken)? == 4 { 0xA8 } else { 0xB0 };
        let mut order: Vec<u64> = (0..source.seek(SeekFrom::End(0))?).step_by(buffer_size).collect();
        if circular {
            let mut written = Vec::new();
            for &offset in &order[1..] {
                written.push((Bytes(&read_at(&mut source, offset, 24)?).i64(16).unwrap_or(i64::MAX), offset));
            }
            written.sort_unstable();
            order.splice(1.., written.into_iter().map(|(_, offset)| offset));
        }
        Ok(Self {
            zone: start.from(zone_at).ok().and_then(time_zone),
            events_lost: start.u32(0x98).map_err(broken)?,
            circular,
            source,
            buffer_size,
            order,
            buffers_read: 0,
            buffer: Vec::new(),
            used: 0,
            next_event: 0,
            unfinished: None,
            seen_counter_event: false,
        })
    }

    pub fn rewind(&mut self) {
        (self.buffers_read, self.used, self.unfinished) = (0, 0, None);
    }

    /// How much of the file has been passed.
    pub fn bytes_read(&self) -> u64 {
        (self.buffers_read * self.buffer_size) as u64
    }

    pub fn next_item(&mut self) -> Result<Option<Item>, Error> {
        loop {
            let item = if self.next_event < self.used {
                self.read_event()?
            } else if self.buffers_read < self.order.len() {
                self.read_buffer()?
            } else {
                let cut = Damage("the log ends inside a record");
                return Ok(self.unfinished.take().map(|(record, _)| Item::Lost(record.offset, cut)));
            };
            if item.is_some() {
                return Ok(item);
            }
        }
    }

    fn read_buffer(&mut self) -> Result<Option<Item>, Error> {
        let offset = self.order[self.buffers_read];
        self.buffers_read += 1;
        self.buffer = read_at(&mut self.source, offset, self.buffer_size)?;
        self.next_event = BUFFER_HEADER;
        let header = Bytes(&self.buffer);
        let damage = match (header.size(0), header.size(0x30), header.u16(0x34)) {
            // Room that a log set aside and never used.
            _ if self.buffer.iter().all(|&byte| byte == 0) => None,
            (Ok(size), _, Ok(flags)) if flags & COMPRESSED != 0 && size <= self.buffer_size => {
                let cause = format!("byte {offset}: the binary log has compressed buffers");
                return Err(Error::Unsupported(cause));
            }
            (Ok(size), Ok(used), _) if size == self.buffer_size && (BUFFER_HEADER..=size).contains(&used) => {
                self.used = used;
                self.buffer.truncate(used);
                return Ok(None);
            }
            _ => Some(Damage("a buffer is damaged, and its samples are missing")),
        };
        self.used = 0;
        Ok(damage.map(|damage| Item::Lost(offset, damage)))
    }

    fn read_event(&mut self) -> Result<Option<Item>, Error> {
        let offset = self.order[self.buffers_read - 1] + self.next_event as u64;
        let rest = Bytes(self.buffer.get(self.next_event..).unwrap_or_default());
        let (size, is_system) = match rest.0 {
            [_, _, 1 | 2, 0xC0, low, high, ..] => (u16::from_le_bytes([*low, *high]), true),
            [low, high, 0x0A | 0x14, 0xC0, ..] => (u16::from_le_bytes([*low, *high]), false),
            _ => (0, false),
        };
        let event = rest.part(0, size.into()).ok().filter(|event| event.len() >= 8);
        let is_counter_event = !is_system && rest.array(24).is_ok_and(|guid| guid == COUNTER_EVENTS);
        self.seen_counter_event |= is_counter_event;
        if !is_system && !self.seen_counter_event && rest.len() >= EVENT_HEADER {
            let cause = "it is an event trace, and not a log of counters";
            return Err(Error::Unrecognised(cause.into()));
        }
        let Some(event) = event else {
            self.used = 0;
            self.unfinished = None;
            let damage = Damage("an event is damaged or cut off, and the rest of its buffer is missing");
            return Ok(Some(Item::Lost(offset, damage)));
        };
        let broken_off = |(record, last): &mut (Record, u32)| !is_system && !continues(record, *last, event);
        if let Some((record, _)) = self.unfinished.take_if(broken_off) {
            // This event is read by the next call.
            return Ok(Some(Item::Lost(record.offset, INCOMPLETE)));
        }
        self.next_event += event.len().next_multiple_of(8);
        let joined = match (is_system, is_counter_event) {
            (true, _) => Ok(None),
            (_, true) => join(&mut self.unfinished, event, offset),
            _ => Err(Damage("an event is not a counter event")),
        };
        Ok(joined.map_or_else(|damage| Some(Item::Lost(offset, damage)), |record| record.map(Item::Record)))
    }
}

fn continues(record: &Record, last_fragment: u32, event: Bytes) -> bool {
    event.0[4] == record.kind
        && event.i64(16).is_ok_and(|time| time == record.time)
        && event.u32(64).is_ok_and(|number| number == last_fragment + 1)
}

/// Adds a fragment to `unfinished`, and gives the record if that was its last.
fn join(unfinished: &mut Option<(Record, u32)>, event: Bytes, offset: u64) -> Result<Option<Record>, Damage> {
    let payload = event.from(EVENT_HEADER)?.0;
    let (kind, time, number, count) = (event.0[4], event.i64(16)?, event.u32(64)?, event.u32(68)?);
    let mut record = match unfinished.take() {
        Some((record, _)) => record,
        None if number == 1 => Record { kind, time, log: event.array(48)?, payload: Vec::new(), offset },
        // A record whose start is gone counts once, at its end.
        None if number < count => return Ok(None),
        None => return Err(INCOMPLETE),
    };
    if record.payload.len() + payload.len() > MAX_RECORD_BYTES {
        return Err(Damage("a record is larger than the limit of 64 MiB"));
    }
    record.payload.extend_from_slice(payload);
    if number >= count {
        return Ok(Some(record));
    }
    *unfinished = Some((record, number));
    Ok(None)
}

/// Less than `length` only at the end of the file.
fn read_at(source: &mut (impl Read + Seek), offset: u64, length: usize) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::with_capacity(length);
    source.seek(SeekFrom::Start(offset))?;
    source.take(length as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
