//! Walks the records of a binary log, and gives its samples.

use std::io::{Read, Seek};
use std::rc::Rc;

use jiff::tz::Offset;

use super::blocks::{self, Unknown};
use super::bytes::{Bytes, Damage};
use super::counter_list::{self, Entry, Names};
use super::history::{History, Instance};
use super::trace::{INCOMPLETE, Item, Record, Trace};
use super::zone::Clock;
use crate::counterfile::{Error, HostRule, Options, Remarks, Ties, quoted};

const COUNTER_LIST: u8 = 0x20;
const SAMPLE: u8 = 0x22;
const SUMMARY: u8 = 0x23;
const NAME_TABLE: u8 = 0x24;
/// Logs that were joined into one file, of which the latest are remembered.
const MAX_LOGS: usize = 256;

pub struct Sample {
    /// Microseconds since 1970 UTC.
    pub time: i64,
    /// How many earlier samples had this time.
    pub tie: u32,
    /// A path that the counter list covers twice comes twice.
    pub instances: Vec<Instance>,
}

pub struct BinaryLog<R> {
    trace: Trace<R>,
    options: Options,
    hosts: HostRule,
    names: Names,
    logs: Vec<Log>,
    clock: Clock,
    /// Of the previous sample.
    offset: Option<Offset>,
    ties: Ties,
    remarks: Remarks,
    unknown: Unknown,
}

/// A counter list, and what holds for the samples under it.
struct Log {
    id: [u8; 16],
    entries: Vec<Entry>,
    hosts: Vec<Rc<str>>,
    history: History,
}

impl<R: Read + Seek> BinaryLog<R> {
    pub fn open(source: R, options: Options) -> Result<Self, Error> {
        let mut trace = Trace::open(source)?;
        let no_zone = || Error::Unsupported("the time zone in the binary log's header cannot be read".into());
        let mut log = Self {
            clock: Clock::new(trace.zone.take().ok_or_else(no_zone)?),
            hosts: HostRule::new(options.host.as_deref()),
            trace,
            options,
            names: Names::default(),
            logs: Vec::new(),
            offset: None,
            ties: Ties::default(),
            remarks: Remarks::default(),
            unknown: Unknown::default(),
        };
        if log.trace.circular {
            log.find_descriptions()?;
        }
        Ok(log)
    }

    /// Once a circular log has wrapped, its counter list may come after the samples that are left.
    fn find_descriptions(&mut self) -> Result<(), Error> {
        while let Some(item) = self.trace.next_item()? {
            if let Item::Record(record) = item
                && (record.kind == NAME_TABLE
                    || (record.kind == COUNTER_LIST && self.logs.iter().all(|log| log.id != record.log)))
            {
                // Damage is told when the record is met again.
                let _ = self.read_record(&record)?;
            }
        }
        self.trace.rewind();
        Ok(())
    }

    pub fn next_sample(&mut self) -> Result<Option<Sample>, Error> {
        while let Some(item) = self.trace.next_item()? {
            let (offset, Damage(cause)) = match item {
                // The oldest record of a circular log has lost its start as a matter of course.
                Item::Lost(_, INCOMPLETE) if self.trace.circular && self.offset.is_none() => continue,
                Item::Lost(offset, damage) => (offset, damage),
                Item::Record(record) => match self.read_record(&record)? {
                    Ok(None) => continue,
                    Ok(sample) => return Ok(sample),
                    Err(damage) => (record.offset, damage),
                },
            };
            self.remarks.bad_row_at(format_args!("byte {offset}"), cause);
            self.logs.iter_mut().for_each(|log| log.history = History::default());
        }
        Ok(None)
    }

    pub fn bytes_read(&self) -> u64 {
        self.trace.bytes_read()
    }

    pub fn finish(mut self) -> Remarks {
        if let lost @ 1.. = self.trace.events_lost {
            self.remarks.notes.push(format!("Windows lost {lost} event(s) while it wrote this log"));
        }
        self.remarks.unread = self.unknown.total;
        let others = self.unknown.total - self.unknown.named.values().sum::<u64>();
        for (what, count) in self.unknown.named {
            self.remarks.notes.push(format!("{what}, and was left out {count} time(s)"));
        }
        if others > 0 {
            self.remarks.notes.push(format!("other unknown parts were left out {others} time(s)"));
        }
        self.remarks
    }

    /// The outer error stops the reading, and the inner one costs only this record.
    fn read_record(&mut self, record: &Record) -> Result<Result<Option<Sample>, Damage>, Error> {
        let payload = Bytes(&record.payload);
        Ok(match record.kind {
            SAMPLE => self.read_sample(record).map(Some),
            NAME_TABLE => self.names.add(payload).map(|()| None),
            COUNTER_LIST => {
                // Samples are never read under a list that a damaged one was to replace.
                let place = self.logs.iter().position(|log| log.id == record.log);
                let earlier = place.map(|place| self.logs.remove(place));
                match counter_list::entries(payload) {
                    Ok(entries) => self.start_log(record.log, entries, earlier).map(|()| Ok(None))?,
                    Err(damage) => Err(damage),
                }
            }
            SUMMARY => Ok(None),
            kind => {
                self.unknown.add(format!("a record is of the unknown type {kind:#04x}"), 1);
                Ok(None)
            }
        })
    }

    fn start_log(&mut self, id: [u8; 16], entries: Vec<Entry>, earlier: Option<Log>) -> Result<(), Error> {
        let mut host_of = |entry: &Entry| {
            let no_host = || format!("the path of {} names no host; give --host", quoted(&*entry.counter));
            Ok(self.hosts.host(entry.host.as_deref())?.ok_or_else(no_host)?.into())
        };
        let hosts = entries.iter().map(&mut host_of).collect::<Result<_, String>>().map_err(Error::Input)?;
        let history = earlier.filter(|log| log.entries == entries).map(|log| log.history).unwrap_or_default();
        if self.logs.len() == MAX_LOGS {
            self.logs.remove(0);
        }
        self.logs.push(Log { id, entries, hosts, history });
        Ok(())
    }

    fn read_sample(&mut self, record: &Record) -> Result<Sample, Damage> {
        let log = self.logs.iter_mut().find(|log| log.id == record.log);
        let log = log.ok_or(Damage("a sample has no counter list to say what it holds"))?;
        let blocks = blocks::read(Bytes(&record.payload), &log.entries, &self.names, &mut self.unknown)?;
        // With several hosts, the record has the time of the last reading.
        let (instant, offset) =
            self.clock.instant(record.time, blocks.iter().rev().find_map(|block| block.utc))?;
        let time = instant.as_microsecond();
        let tie = self.ties.rank(time).map_err(|_| Damage("the time goes back too far"))?;
        let instances = log.history.advance(&log.entries, &log.hosts, blocks);

        let mut note = |note| self.remarks.note_at(format_args!("byte {}", record.offset), note);
        match self.offset.replace(offset) {
            Some(earlier) if earlier == offset => {}
            Some(earlier) => note(format!("the log's clock went from UTC{earlier} to UTC{offset}")),
            None => {
                if self.clock.is_corrected() {
                    note(format!(
                        "the samples were taken in UTC{offset}, though the header has another zone"
                    ));
                }
                if self.options.timezone.as_ref().is_some_and(|given| given.to_offset(instant) != offset) {
                    note(format!("--timezone was not used, because the log says UTC{offset}"));
                }
            }
        }
        Ok(Sample { time, tie, instances })
    }
}
