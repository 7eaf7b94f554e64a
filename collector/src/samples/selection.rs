//! Which rows a reader wants.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

/// Rows with a host, in a period, of the counters named.
pub struct Selection {
    pub period: Range<i64>,
    /// Counters in lower case, by their object or else measurement in lower case. `None` takes all of one.
    pub counters: HashMap<String, Option<HashSet<String>>>,
}

impl Selection {
    pub(super) fn takes(&self, [object, counter, measurement]: [Option<&[u8]>; 3]) -> bool {
        let takes_counter = |wanted: &Option<HashSet<String>>| {
            wanted.as_ref().is_none_or(|wanted| counter.is_some_and(|name| wanted.contains(&lower(name))))
        };
        let group = lower(object.or(measurement).unwrap_or_default());
        endings(&group).filter_map(|name| self.counters.get(name)).any(takes_counter)
    }

    /// The places in `times`, which ascend, that lie in the period.
    pub(super) fn within(&self, times: &[i64]) -> Range<usize> {
        let place = |bound| times.partition_point(|&time| time < bound);
        place(self.period.start)..place(self.period.end)
    }
}

/// The whole name, and then what is left of it after each prefix that Telegraf's `name_prefix` may have added.
fn endings(group: &str) -> impl Iterator<Item = &str> {
    std::iter::once(group).chain(group.match_indices(['_', '.', '-']).map(|(at, _)| &group[at + 1..]))
}

fn lower(name: &[u8]) -> String {
    String::from_utf8_lossy(name).to_lowercase()
}
