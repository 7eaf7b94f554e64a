//! The one unit of a saved file's timestamps, which the file does not state.
//!
//! Size alone cannot tell it: 20 minutes after 1970 in nanoseconds is the year 2008 in milliseconds.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{LineError, Precision};

const SECOND: i64 = 1_000_000_000;
const YEAR_2000: i64 = 946_684_800;
const YEAR: i64 = 366 * 86_400;
/// That the first lines of a file are believed to touch.
const MAX_YEARS: usize = 4;
/// Nanoseconds are line protocol's own unit, and so come last, where they win a tie.
const UNITS: [(Precision, i64); 4] = [
    (Precision::Seconds, 1),
    (Precision::Milliseconds, 1_000),
    (Precision::Microseconds, 1_000_000),
    (Precision::Nanoseconds, SECOND),
];

#[derive(Clone, Debug)]
pub struct FileUnit {
    pub precision: Precision,
    /// The seconds since 1970 in which a machine with its clock set could have written the file.
    recent: Range<i64>,
    /// If not, any timestamp may happen to look recent in another unit.
    clock_was_set: bool,
}

impl FileUnit {
    /// The unit that makes most of `timestamps` recent. `now` is in seconds since 1970.
    pub fn of(timestamps: &[i64], now: i64) -> Self {
        let recent = YEAR_2000..now + YEAR;
        let mut unit = Self { precision: Precision::Nanoseconds, recent, clock_was_set: false };
        // Agents round to the second. In another unit these would all be round thousands of seconds.
        let are_whole_seconds = timestamps.iter().all(|timestamp| timestamp % SECOND == 0)
            && timestamps.iter().collect::<BTreeSet<_>>().len() >= 3;
        // A few minutes in nanoseconds are as many years in milliseconds.
        let is_scattered = |per_second: i64| {
            let seconds = timestamps.iter().map(|timestamp| timestamp / per_second);
            let years = seconds.filter(|second| unit.recent.contains(second)).map(|second| second / YEAR);
            years.collect::<BTreeSet<_>>().len() > MAX_YEARS
        };
        let are_nanoseconds = are_whole_seconds || is_scattered(1_000) || is_scattered(1_000_000);
        let vote = |&timestamp: &i64| match unit.recent_in(timestamp) {
            _ if are_nanoseconds => Precision::Nanoseconds,
            Some(precision) => precision,
            // No machine reports in its first seconds.
            None if timestamp.unsigned_abs() < 5_000_000_000 => Precision::Seconds,
            None => Precision::Nanoseconds,
        };
        let votes = |precision: &Precision| timestamps.iter().filter(|each| vote(each) == *precision).count();
        let precision = UNITS.map(|(precision, _)| precision).into_iter().max_by_key(votes);
        unit.clock_was_set = timestamps.iter().any(|&timestamp| unit.recent_in(timestamp) == precision);
        unit.precision = precision.unwrap_or(unit.precision);
        unit
    }

    /// Refuses a line that is plainly in another unit, which would else be stored in 1970.
    pub(super) fn check(&self, text: &[u8]) -> Result<(), LineError> {
        let timestamp = str::from_utf8(text.trim_ascii()).ok().and_then(|text| text.parse::<i64>().ok());
        let from_unset_clock =
            |timestamp: &i64| self.precision == Precision::Nanoseconds && timestamp % SECOND == 0;
        match timestamp.filter(|each| !from_unset_clock(each)).and_then(|each| self.recent_in(each)) {
            Some(own) if own != self.precision && self.clock_was_set => {
                Err(LineError::OtherUnit { own: name(own), file: name(self.precision) })
            }
            _ => Ok(()),
        }
    }

    fn recent_in(&self, timestamp: i64) -> Option<Precision> {
        let found = UNITS.iter().find(|(_, per_second)| self.recent.contains(&(timestamp / per_second)));
        found.map(|&(precision, _)| precision)
    }
}

fn name(precision: Precision) -> &'static str {
    match precision {
        Precision::Seconds => "seconds",
        Precision::Milliseconds => "milliseconds",
        Precision::Microseconds => "microseconds",
        _ => "nanoseconds",
    }
}
