//! The local times of samples to UTC.

use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::bytes::{Bytes, Damage};
use crate::counterfile::YEARS;

/// A FILETIME counts these since 1601.
pub const TICKS_PER_SECOND: i64 = 10_000_000;
const MILLISECONDS_BEFORE_1970: i64 = 11_644_473_600_000;
/// Every zone's offset is a multiple of this.
const QUARTER_HOUR: i64 = 900;
/// How long the readings of one sample may lie apart.
const SLACK_SECONDS: i64 = 180;
const OFFSETS: std::ops::RangeInclusive<i64> = -12 * 3600..=14 * 3600;

/// From a TIME_ZONE_INFORMATION, whose biases are minutes behind UTC, as POSIX's are.
pub fn time_zone(information: Bytes) -> Option<TimeZone> {
    let bias = |at| Some(i64::from(information.i32(0).ok()?) + i64::from(information.i32(at).ok()?));
    let hours = |minutes: i64| {
        format!("{}{}:{:02}", if minutes < 0 { "-" } else { "" }, minutes.abs() / 60, minutes.abs() % 60)
    };
    let change = |at: usize| {
        let fields: Vec<u16> =
            (0..6).map(|field| information.u16(at + 2 * field).ok()).collect::<Option<_>>()?;
        let [_, month @ 1..=12, weekday, week, hour, minute] = fields[..] else { return None };
        Some(format!("M{month}.{week}.{weekday}/{hour}:{minute:02}"))
    };
    let rule = match (change(152), change(68)) {
        (Some(start), Some(end)) => format!("STD{}DST{},{start},{end}", hours(bias(84)?), hours(bias(168)?)),
        _ => format!("STD{}", hours(information.i32(0).ok()?.into())),
    };
    TimeZone::posix(&rule).ok()
}

/// The header's zone is that of the machine that wrote the file, which after `relog` may be another. So
/// where a sample also holds the time in UTC, as most do, that decides.
pub struct Clock {
    zone: TimeZone,
    /// Seconds that the samples' own offset was last found to be ahead of the zone's.
    correction: i64,
    previous: Option<Timestamp>,
}

impl Clock {
    pub fn new(zone: TimeZone) -> Self {
        Self { zone, correction: 0, previous: None }
    }

    pub fn is_corrected(&self) -> bool {
        self.correction != 0
    }

    /// To the millisecond, as in a text log. Both arguments are FILETIMEs.
    pub fn instant(&mut self, local: i64, utc: Option<i64>) -> Result<(Timestamp, Offset), Damage> {
        const IMPOSSIBLE: Damage = Damage("the time of a sample is not between 1970 and 2261");
        let wall = Timestamp::from_millisecond(local / 10_000 - MILLISECONDS_BEFORE_1970).ok();
        let wall = wall.map(|wall| Offset::UTC.to_datetime(wall)).filter(|wall| YEARS.contains(&wall.year()));
        let wall = wall.ok_or(IMPOSSIBLE)?;
        let shown = utc.and_then(|utc| offset_between(local, utc));
        let by_zone = match self.zone.to_ambiguous_timestamp(wall).offset() {
            AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Gap { before: offset, .. } => offset,
            AmbiguousOffset::Fold { before, after } => {
                let first_time =
                    before.to_timestamp(wall).ok().map(|at| at - SignedDuration::from_secs(self.correction));
                let is_second_time =
                    shown.map_or(first_time <= self.previous, |shown| shown == i64::from(after.seconds()));
                if is_second_time { after } else { before }
            }
        };
        let by_zone = i64::from(by_zone.seconds());
        self.correction = shown.map_or(self.correction, |shown| shown - by_zone);
        let offset = Offset::from_seconds((by_zone + self.correction) as i32).map_err(|_| IMPOSSIBLE)?;
        let instant = offset.to_timestamp(wall).map_err(|_| IMPOSSIBLE)?;
        self.previous = Some(instant);
        Ok((instant, offset))
    }
}

/// In seconds. `None` unless it is one that a zone could have.
fn offset_between(local: i64, utc: i64) -> Option<i64> {
    let ahead = local.checked_sub(utc)? / TICKS_PER_SECOND;
    let offset = (ahead + QUARTER_HOUR / 2).div_euclid(QUARTER_HOUR) * QUARTER_HOUR;
    ((ahead - offset).abs() <= SLACK_SECONDS && OFFSETS.contains(&offset)).then_some(offset)
}
