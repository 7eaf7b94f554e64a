//! A sample's blocks, one for each entry of the counter list, as raw readings.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::bytes::{Bytes, Damage};
use super::counter_list::{Entry, Names};
use super::formula::{Formula, Raw, counts_in_utc, has_no_value};
use super::whole_object;
use crate::counterfile::quoted;

const MARK: [u8; 3] = *b"BL\x03";
const HEADER: usize = 8;
const ONE_COUNTER: u8 = 1;
const ALL_INSTANCES: u8 = 2;
const WHOLE_OBJECT: u8 = 5;
const MAX_READINGS: usize = 500_000;
const MAX_NAMED: usize = 20;

#[derive(Default)]
pub struct Block {
    pub counters: Vec<Counter>,
    /// `None` for an object that has no instances. Names may repeat.
    pub instances: Vec<Option<Rc<str>>>,
    /// Each counter of the first instance, then of the second, and so on.
    pub readings: Vec<Raw>,
    /// The time of the readings as a FILETIME in UTC, where the block shows it.
    pub utc: Option<i64>,
}

#[derive(PartialEq)]
pub struct Counter {
    pub name: Rc<str>,
    pub formula: Formula,
}

/// What the log holds that this reader does not know, and how often it came.
#[derive(Default)]
pub struct Unknown {
    pub total: u64,
    pub named: BTreeMap<String, u64>,
}

impl Unknown {
    pub fn add(&mut self, what: String, count: usize) {
        self.total += count as u64;
        if count > 0 && (self.named.len() < MAX_NAMED || self.named.contains_key(&what)) {
            *self.named.entry(what).or_default() += count as u64;
        }
    }

    /// The formula of a counter type, if it has one. `count` readings are left out if not.
    pub fn formula(&mut self, counter_type: u32, object: &str, name: &str, count: usize) -> Option<Formula> {
        let formula = Formula::of(counter_type);
        if formula.is_none() && !has_no_value(counter_type) {
            let path = quoted(format!(r"{object}\{name}"));
            self.add(format!("{path} has the unknown counter type {counter_type:#010x}"), count);
        }
        formula
    }
}

/// Counts the readings of one sample down, so that a small record cannot claim a great many.
pub struct Allowance(usize);

impl Allowance {
    pub fn take(&mut self, readings: usize) -> Result<(), Damage> {
        let left = self.0.checked_sub(readings);
        self.0 = left.ok_or(Damage("a sample has more than the limit of 500,000 readings"))?;
        Ok(())
    }
}

pub fn read(
    sample: Bytes,
    entries: &[Entry],
    names: &Names,
    unknown: &mut Unknown,
) -> Result<Vec<Block>, Damage> {
    const MISMATCH: Damage = Damage("a sample does not fit the counter list");
    let (mut blocks, mut at, mut allowance) = (Vec::new(), HEADER, Allowance(MAX_READINGS));
    if sample.array(0)? != MARK || sample.size(4)? > sample.len() {
        return Err(MISMATCH);
    }
    let sample = sample.part(0, sample.size(4)?)?;
    for entry in entries {
        let block = sample.from(at)?;
        if block.array(0).ok() != Some(MARK) {
            return Err(MISMATCH);
        }
        let body = block.part(0, block.size(4)?)?.from(HEADER)?;
        at += HEADER + body.len();
        blocks.push(match block.0[3] {
            _ if body.len() == 0 => Block::default(),
            ONE_COUNTER | ALL_INSTANCES if &*entry.counter == "*" => return Err(MISMATCH),
            ONE_COUNTER => of_one_counter(entry, one_reading(body, entry)?, unknown),
            ALL_INSTANCES => of_one_counter(entry, all_instances(body, entry, &mut allowance)?, unknown),
            WHOLE_OBJECT => {
                whole_object::read(body, entry, names.of(entry.host.as_deref()), &mut allowance, unknown)?
            }
            kind => {
                let path = quoted(format!(r"{}\{}", entry.object, entry.counter));
                unknown.add(format!("{path} is in a block of the unknown kind {kind}"), 1);
                Block::default()
            }
        });
    }
    if at == sample.len() { Ok(blocks) } else { Err(MISMATCH) }
}

type Readings = Vec<(Option<Rc<str>>, Raw)>;

fn of_one_counter(entry: &Entry, readings: Readings, unknown: &mut Unknown) -> Block {
    let Some(formula) = unknown.formula(entry.counter_type, &entry.object, &entry.counter, readings.len())
    else {
        return Block::default();
    };
    let utc = readings.first().filter(|_| counts_in_utc(entry.counter_type)).map(|(_, raw)| raw.base as i64);
    let (instances, readings) = readings.into_iter().unzip();
    Block { counters: vec![Counter { name: entry.counter.clone(), formula }], instances, readings, utc }
}

/// A PDH_RAW_COUNTER.
fn one_reading(body: Bytes, entry: &Entry) -> Result<Readings, Damage> {
    Ok(if is_valid(body.u32(0)?) {
        vec![(entry.instance.clone(), raw(body, 16, entry)?)]
    } else {
        Vec::new()
    })
}

fn all_instances(body: Bytes, entry: &Entry, allowance: &mut Allowance) -> Result<Readings, Damage> {
    const HEADER: usize = 24;
    const ITEM: usize = 24;
    if !is_valid(body.u32(12)?) {
        return Ok(Vec::new());
    }
    let count = body.size(4)?;
    allowance.take(count)?;
    let item = |index| {
        let item = body.part(HEADER + index * ITEM, ITEM)?;
        let name = Some(body.name(item.size(0)?)?).filter(|name| !name.is_empty());
        Ok((name, raw(item, 8, entry)?))
    };
    (0..count).map(item).collect()
}

fn raw(bytes: Bytes, at: usize, entry: &Entry) -> Result<Raw, Damage> {
    let (count, base) = (bytes.i64(at)?.into(), bytes.i64(at + 8)?.into());
    Ok(Raw { count, base, ticks_per_second: entry.ticks_per_second })
}

/// PDH_CSTATUS_VALID_DATA and PDH_CSTATUS_NEW_DATA. Any other status is a reading that was not had.
fn is_valid(status: u32) -> bool {
    status <= 1
}
