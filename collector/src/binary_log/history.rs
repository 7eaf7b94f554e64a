//! Pairs each reading with the one before it, and so gives the values of a sample.
//!
//! Instances of one name are `svchost`, `svchost#1` and so on, in order. When one ends, the later ones move
//! up. So a process is followed by its id where that is logged. Elsewhere a name that lost an instance has
//! no rates for that sample.

use std::rc::Rc;

use foldhash::{HashMap, HashMapExt};

use super::blocks::Block;
use super::counter_list::Entry;
use super::formula::Formula;

const PROCESS_ID: &str = "ID Process";
/// Beyond this, doubles have gaps between whole numbers.
const LAST_EXACT: u128 = 1 << 53;

/// The values of one instance from one entry of the counter list.
#[derive(Debug)]
pub struct Instance {
    pub host: Rc<str>,
    pub object: Rc<str>,
    pub name: Option<Rc<str>>,
    /// At least one.
    pub values: Vec<Value>,
}

#[derive(Debug)]
pub struct Value {
    pub counter: Rc<str>,
    pub number: f64,
    /// Of a whole number beyond 2^53.
    pub digits: Option<String>,
}

type Name = Option<Rc<str>>;

/// What stays the same for an instance from one sample to the next.
#[derive(PartialEq, Eq, Hash)]
struct Identity {
    name: Name,
    process_id: Option<i128>,
    /// Among those of the same name and id.
    rank: u32,
}

/// A block, with the place of each instance in it.
#[derive(Default)]
struct Identified {
    block: Block,
    places: HashMap<Identity, usize>,
}

/// For each entry of the counter list, its block in the previous sample.
#[derive(Default)]
pub struct History(Vec<Identified>);

impl History {
    /// `entries`, `hosts` and `blocks` run in parallel.
    pub fn advance(&mut self, entries: &[Entry], hosts: &[Rc<str>], blocks: Vec<Block>) -> Vec<Instance> {
        self.0.resize_with(entries.len(), Identified::default);
        let mut process_ids: HashMap<_, HashMap<Name, i128>> = HashMap::new();
        let labels: Vec<_> = blocks.iter().map(|block| numbered(&block.instances)).collect();
        for ((entry, block), labels) in entries.iter().zip(&blocks).zip(&labels) {
            let column = block.counters.iter().position(|each| each.name.eq_ignore_ascii_case(PROCESS_ID));
            if let Some(column) = column {
                let ids = block.readings.chunks(block.counters.len()).map(|readings| readings[column].count);
                let known = process_ids.entry((&entry.host, &entry.object)).or_default();
                known.extend(labels.iter().cloned().zip(ids));
            }
        }
        let mut instances = Vec::new();
        for (index, (block, labels)) in blocks.into_iter().zip(labels).enumerate() {
            let entry = &entries[index];
            let ids = process_ids.get(&(&entry.host, &entry.object));
            let places = identities(&block.instances, labels.iter().map(|label| ids?.get(label).copied()));
            let current = Identified { block, places };
            let values = values(&current, &self.0[index]);
            for (name, values) in labels.into_iter().zip(values).filter(|(_, values)| !values.is_empty()) {
                instances.push(Instance {
                    host: hosts[index].clone(),
                    object: entry.object.clone(),
                    name,
                    values,
                });
            }
            self.0[index] = current;
        }
        instances
    }
}

fn numbered(names: &[Name]) -> Vec<Name> {
    let mut seen = HashMap::with_capacity(names.len());
    let label = |name: &Name| match *seen.entry(name.clone()).and_modify(|count| *count += 1).or_insert(0) {
        0 => name.clone(),
        rank => Some(format!("{}#{rank}", name.as_deref().unwrap_or_default()).into()),
    };
    names.iter().map(label).collect()
}

fn identities(names: &[Name], ids: impl Iterator<Item = Option<i128>>) -> HashMap<Identity, usize> {
    let mut seen = HashMap::with_capacity(names.len());
    let identity = |(name, process_id): (&Name, _)| {
        let rank = *seen.entry((name.clone(), process_id)).and_modify(|count| *count += 1).or_insert(0);
        Identity { name: name.clone(), process_id, rank }
    };
    names.iter().zip(ids).map(identity).zip(0..).collect()
}

/// For each instance of the current block.
fn values(current: &Identified, previous: &Identified) -> Vec<Vec<Value>> {
    let (counters, width) = (&current.block.counters, current.block.counters.len());
    let ended = previous.places.keys().filter(|identity| !current.places.contains_key(identity));
    let moved_up: foldhash::HashSet<_> =
        ended.map(|identity| (&identity.name, identity.process_id)).collect();
    let same_counters = previous.block.counters == *counters;
    let mut values: Vec<Vec<Value>> = current.block.instances.iter().map(|_| Vec::new()).collect();
    for (identity, &place) in &current.places {
        let is_followed = same_counters && !moved_up.contains(&(&identity.name, identity.process_id));
        let earlier = previous.places.get(identity).filter(|_| is_followed);
        let value = |column: usize| {
            let (counter, now) = (&counters[column], current.block.readings[place * width + column]);
            let before = earlier.map(|earlier| previous.block.readings[earlier * width + column]);
            let number = counter.formula.value(now, before)?;
            let is_huge = counter.formula == Formula::Count && now.count.unsigned_abs() > LAST_EXACT;
            Some(Value {
                counter: counter.name.clone(),
                number,
                digits: is_huge.then(|| now.count.to_string()),
            })
        };
        values[place] = (0..width).filter_map(value).collect();
    }
    values
}
