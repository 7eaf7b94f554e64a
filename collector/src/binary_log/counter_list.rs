//! The records that say what the samples hold: the counter list, and each host's table of names.

use std::collections::HashMap;
use std::rc::Rc;

use super::bytes::{Bytes, Damage};

const LIST_HEADER: usize = 8;
const ENTRY_HEADER: usize = 52;
const MAX_ENTRIES: usize = 500_000;
/// A machine has some 20,000.
const MAX_NAMES: usize = 2_000_000;

/// One path as it was asked for, wildcards and all. Each sample has a block for it.
#[derive(Debug, PartialEq)]
pub struct Entry {
    pub host: Option<Rc<str>>,
    pub object: Rc<str>,
    pub instance: Option<Rc<str>>,
    pub counter: Rc<str>,
    pub counter_type: u32,
    pub ticks_per_second: i64,
}

pub fn entries(record: Bytes) -> Result<Vec<Entry>, Damage> {
    let (mut entries, mut at) = (Vec::new(), LIST_HEADER);
    while at < record.len() {
        let entry = record.structure(at, ENTRY_HEADER)?;
        at += entry.len();
        let name = |field| match usize::try_from(entry.i32(field)?) {
            Ok(offset) => Ok(Some(entry.name(ENTRY_HEADER + offset)?).filter(|name| !name.is_empty())),
            Err(_) => Ok(None),
        };
        let parent = name(40)?.map(|parent| format!("{parent}/")).unwrap_or_default();
        let number = Some(entry.i32(44)?).filter(|&number| number > 0);
        let number = number.map(|number| format!("#{number}")).unwrap_or_default();
        entries.push(Entry {
            host: name(28)?.map(|host| host.trim_start_matches('\\').into()),
            object: name(32)?.ok_or(Damage("a counter path has no object"))?,
            instance: name(36)?.map(|instance| format!("{parent}{instance}{number}").into()),
            counter: name(48)?.ok_or(Damage("a counter path has no counter"))?,
            counter_type: entry.u32(12)?,
            ticks_per_second: entry.i64(16)?,
        });
        if entries.len() > MAX_ENTRIES {
            return Err(Damage("the counter list has more than the limit of 500,000 paths"));
        }
    }
    Ok(entries)
}

pub type NamesByIndex = HashMap<u32, Rc<str>>;

/// Whole objects give their counters' names as indexes into these.
#[derive(Default)]
pub struct Names {
    /// By host, in lower case.
    tables: HashMap<String, NamesByIndex>,
    count: usize,
}

impl Names {
    /// A record has the host, and then indexes and names in turn.
    pub fn add(&mut self, record: Bytes) -> Result<(), Damage> {
        let texts = record.0.as_chunks::<2>().0.split(|unit| *unit == [0, 0]);
        let mut texts = texts.map(|text| Bytes(text.as_flattened()).name(0));
        let host = texts.next().transpose()?.unwrap_or_default();
        let table = self.tables.entry(host.trim_start_matches('\\').to_lowercase()).or_default();
        while let (Some(index), Some(name)) = (texts.next().transpose()?, texts.next().transpose()?) {
            if index.is_empty() {
                break;
            }
            let index =
                index.parse().map_err(|_| Damage("a table of names has an index that is no number"))?;
            if self.count == MAX_NAMES {
                return Err(Damage("the log has more than the limit of 2,000,000 names"));
            }
            if !name.is_empty() {
                self.count += usize::from(table.insert(index, name).is_none());
            }
        }
        Ok(())
    }

    pub fn of(&self, host: Option<&str>) -> Option<&NamesByIndex> {
        self.tables.get(&host.unwrap_or_default().to_lowercase())
    }
}
