//! From raw readings to the value that Performance Monitor shows, by the counter types of `winperf.h`.

/// Subtracted as integers, since a time in ticks is beyond 2^53.
#[derive(Debug, Clone, Copy)]
pub struct Raw {
    pub count: i128,
    /// What the count is measured against: a time, or the counter's base.
    pub base: i128,
    pub ticks_per_second: i64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Formula {
    Count,
    Fraction,
    Elapsed,
    Difference,
    Rate,
    Timer,
    InverseTimer,
    QueueLength,
    Average,
    AverageSeconds,
}

/// The base of the counter before it, a text, or a counter without data. None of them is a column.
pub fn has_no_value(counter_type: u32) -> bool {
    counter_type & 0x7_0C00 == 0x3_0400 || matches!(counter_type, 0xB00 | 0x4000_0200)
}

/// Fractions, averages and precision timers are measured against the counter that follows them.
pub fn has_base(counter_type: u32) -> bool {
    matches!(counter_type & 0x7_0C00, 0x2_0400 | 0x7_0400)
}

/// Timers that run on the system's clock, so that their `base` is the time in UTC.
pub fn counts_in_utc(counter_type: u32) -> bool {
    matches!(counter_type, 0x2051_0500 | 0x2151_0500)
}

impl Formula {
    pub fn of(counter_type: u32) -> Option<Self> {
        Some(match counter_type {
            0 | 0x100 | 0x1_0000 | 0x1_0100 => Self::Count,
            0x2002_0400 | 0x2002_0500 => Self::Fraction,
            0x3024_0500 => Self::Elapsed,
            0x40_0400 | 0x40_0500 => Self::Difference,
            0x41_0400 | 0x1041_0400 | 0x1041_0500 => Self::Rate,
            0x2041_0500 | 0x2051_0500 | 0x2061_0500 => Self::Timer,
            0x2047_0500 | 0x2057_0500 | 0x2067_0500 | 0x20C2_0400 => Self::Timer,
            0x2141_0500 | 0x2151_0500 => Self::InverseTimer,
            0x45_0400 | 0x45_0500 | 0x55_0500 | 0x65_0500 => Self::QueueLength,
            0x4002_0500 => Self::Average,
            0x3002_0400 => Self::AverageSeconds,
            _ => return None,
        })
    }

    /// The order of operations is Windows' own, so that every digit agrees with a text log.
    pub fn value(self, now: Raw, before: Option<Raw>) -> Option<f64> {
        let frequency = (now.ticks_per_second > 0).then_some(now.ticks_per_second as f64);
        // A count that went down was reset, or has wrapped an unknown number of times.
        let steps = before.map(|before| (now.count - before.count, now.base - before.base));
        let steps = steps.filter(|&(count, base)| count >= 0 && base >= 0);
        let steps = || steps.map(|(count, base)| (count as f64, base as f64));
        let share = || steps().map(|(count, base)| count / base);
        let value = match self {
            Self::Count => now.count as f64,
            Self::Fraction => now.count as f64 / now.base as f64 * 100.0,
            // A start of 0 is none, as that of the process `_Total`.
            Self::Elapsed if now.count == 0 => return None,
            Self::Elapsed => (now.base - now.count) as f64 / frequency?,
            Self::Difference => steps()?.0,
            Self::Rate => steps()?.0 / (steps()?.1 / frequency?),
            Self::Timer => 100.0 * share()?,
            // Idle time is counted in whole clock ticks, and can come to a little more than the interval.
            Self::InverseTimer => (100.0 * (1.0 - share().filter(|share| share.is_finite())?)).max(0.0),
            Self::QueueLength => share()?,
            // Text logs and agents give 0 for an interval with no operations.
            Self::Average | Self::AverageSeconds if steps()? == (0.0, 0.0) => 0.0,
            Self::Average => share()?,
            Self::AverageSeconds => steps()?.0 / frequency? / steps()?.1,
        };
        value.is_finite().then_some(value)
    }
}
