//! The block of a path such as `\Process(*)\*`, which is a PERF_DATA_BLOCK of `winperf.h`.

use std::rc::Rc;

use super::blocks::{Allowance, Block, Counter, Unknown};
use super::bytes::{Bytes, Damage};
use super::counter_list::{Entry, NamesByIndex};
use super::formula::{Raw, has_base, has_no_value};
use super::zone::TICKS_PER_SECOND;
use crate::counterfile::quoted;

const SIGNATURE: [u8; 8] = *b"P\0E\0R\0F\0";
const OBJECT_HEADER: usize = 64;
const DEFINITION: usize = 40;
const INSTANCE_HEADER: usize = 24;
const NO_INSTANCES: i32 = -1;

/// A PERF_COUNTER_DEFINITION.
#[derive(Clone, Copy)]
struct Definition {
    name_index: u32,
    counter_type: u32,
    size: usize,
    offset: usize,
}

/// Where a counter's `Raw::base` comes from.
enum Base {
    Counter(Definition),
    Time(i64),
}

/// A PERF_INSTANCE_DEFINITION, where the object has instances, and the PERF_COUNTER_BLOCK after it.
type Instance<'a> = (Option<Bytes<'a>>, Bytes<'a>);

pub fn read(
    data: Bytes,
    entry: &Entry,
    names: Option<&NamesByIndex>,
    allowance: &mut Allowance,
    unknown: &mut Unknown,
) -> Result<Block, Damage> {
    if data.array(0)? != SIGNATURE {
        return Err(Damage("a whole object's block lacks its signature"));
    }
    let name_of = |index: u32| names.and_then(|names| names.get(&index));
    let objects = structures(data, data.size(24)?, data.size(28)?, OBJECT_HEADER)?;
    // An object whose instances have parents comes with the parents' object.
    let is_wanted = |object: &&Bytes| {
        let name = object.u32(12).ok().and_then(name_of);
        name.map_or(objects.len() == 1, |name| name.to_lowercase() == entry.object.to_lowercase())
    };
    let mut left_out = |what: &str, count| unknown.add(format!("{} {what}", quoted(&*entry.object)), count);
    let Some(&object) = objects.iter().find(is_wanted) else {
        left_out("is in a block that names other objects", objects.len().min(1));
        return Ok(Block::default());
    };
    let definitions = structures(object, object.size(8)?, object.size(32)?, DEFINITION)?;
    let definitions: Vec<_> = definitions.into_iter().map(Definition::read).collect::<Result<_, _>>()?;
    let instances = instances(object)?;
    allowance.take(definitions.len().max(1).saturating_mul(instances.len()))?;
    let Some(instance_names) = instance_names(object, &instances, &objects)? else {
        left_out("has instances whose names cannot be read", instances.len());
        return Ok(Block::default());
    };

    let mut block = Block { instances: instance_names, utc: Some(data.i64(72)?), ..Block::default() };
    let mut columns = Vec::new();
    for (place, &definition) in definitions.iter().enumerate() {
        let Definition { name_index, counter_type, size, .. } = definition;
        let mut left_out = |what| {
            unknown
                .add(format!("counter {name_index} of {} {what}", quoted(&*entry.object)), instances.len());
        };
        let base = definitions.get(place + 1).filter(|next| has_no_value(next.counter_type) && next.size > 0);
        let (base, ticks_per_second) = match (has_base(counter_type), counter_type & 0x30_0000) {
            (true, _) => (base.copied().map(Base::Counter), data.i64(64)?),
            (_, 0) => (Some(Base::Time(data.i64(56)?)), data.i64(64)?),
            (_, 0x10_0000) => (Some(Base::Time(data.i64(72)?)), TICKS_PER_SECOND),
            _ => (Some(Base::Time(object.i64(48)?)), object.i64(56)?),
        };
        match (name_of(name_index), base) {
            _ if has_no_value(counter_type) || size == 0 => {}
            (None, _) => left_out("has no name in the log"),
            (_, None) => left_out("lacks its base"),
            (Some(name), Some(base)) => {
                if let Some(formula) = unknown.formula(counter_type, &entry.object, name, instances.len()) {
                    block.counters.push(Counter { name: name.clone(), formula });
                    columns.push((definition, base, ticks_per_second));
                }
            }
        }
    }
    for &(_, values) in &instances {
        for &(definition, ref base, ticks_per_second) in &columns {
            let base = match base {
                Base::Counter(base) => base.value(values)?,
                Base::Time(time) => (*time).into(),
            };
            block.readings.push(Raw { count: definition.value(values)?, base, ticks_per_second });
        }
    }
    Ok(block)
}

impl Definition {
    fn read(bytes: Bytes) -> Result<Self, Damage> {
        Ok(Self {
            name_index: bytes.u32(4)?,
            counter_type: bytes.u32(28)?,
            size: bytes.size(32)?,
            offset: bytes.size(36)?,
        })
    }

    fn value(self, values: Bytes) -> Result<i128, Damage> {
        match self.size {
            4 => values.u32(self.offset).map(i128::from),
            8 => values.array(self.offset).map(u64::from_le_bytes).map(i128::from),
            _ => Err(Damage("a counter is neither 4 nor 8 bytes long")),
        }
    }
}

fn structures(bytes: Bytes, mut at: usize, count: usize, least: usize) -> Result<Vec<Bytes>, Damage> {
    (0..count).map(|_| bytes.structure(at, least).inspect(|structure| at += structure.len())).collect()
}

fn instances(object: Bytes) -> Result<Vec<Instance>, Damage> {
    let (mut at, count) = (object.size(4)?, object.i32(40)?);
    if count == NO_INSTANCES {
        return Ok(vec![(None, object.structure(at, 4)?)]);
    }
    let next = |_| {
        let instance = object.structure(at, INSTANCE_HEADER)?;
        let values = object.structure(at + instance.len(), 4)?;
        at += instance.len() + values.len();
        Ok((Some(instance), values))
    };
    (0..count).map(next).collect()
}

/// A child, such as a thread, is `parent/child`. `None` if the parents are not among `objects`, or if the
/// names are in a code page.
fn instance_names(
    object: Bytes,
    children: &[Instance],
    objects: &[Bytes],
) -> Result<Option<Vec<Option<Rc<str>>>>, Damage> {
    let own_name = |instance: Bytes| instance.part(instance.size(16)?, instance.size(20)?)?.name(0);
    let (mut names, mut parents) = (Vec::new(), None);
    for &(instance, _) in children {
        let Some(instance) = instance else { return Ok(Some(vec![None])) };
        if object.u32(44)? != 0 {
            return Ok(None);
        }
        let (mut name, parents_index) = (own_name(instance)?, instance.u32(4)?);
        if parents_index != 0 {
            if parents.is_none() {
                let found =
                    objects.iter().find(|each| each.u32(12).is_ok_and(|index| index == parents_index));
                parents = found.map(|&found| instances(found)).transpose()?;
            }
            let place = instance.size(8)?;
            let Some(parent) = parents.as_ref().and_then(|parents| parents.get(place)?.0) else {
                return Ok(None);
            };
            name = format!("{}/{name}", own_name(parent)?).into();
        }
        names.push(Some(name).filter(|name| !name.is_empty()));
    }
    Ok(Some(names))
}
