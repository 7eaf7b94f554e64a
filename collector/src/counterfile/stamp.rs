//! The time cell, as perfmon writes it and as spreadsheets write it again.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::Offset;

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
/// The store counts from 1970, and its readers' nanoseconds end in 2262.
pub const YEARS: std::ops::RangeInclusive<i16> = 1970..=2261;
const MAX_LENGTH: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum DateOrder {
    MonthFirst,
    DayFirst,
}

/// A time with both readings of its date. At least one exists, and they are equal if the spelling leaves no doubt.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Stamp {
    pub month_first: Option<Date>,
    pub day_first: Option<Date>,
    pub time: Time,
    pub offset: Option<Offset>,
}

impl Stamp {
    pub fn parse(cell: &[u8]) -> Option<Self> {
        let text = str::from_utf8(cell).ok().filter(|text| text.len() <= MAX_LENGTH)?.to_ascii_lowercase();
        let date = text[..text.find(':')?].trim_end_matches(|c: char| c.is_ascii_digit());
        let (time, offset) = time_of_day(&text[date.len()..])?;
        let (month_first, day_first) = dates(date.strip_suffix('t').unwrap_or(date))?;
        month_first.or(day_first).map(|_| Self { month_first, day_first, time, offset })
    }

    pub fn read(&self, order: DateOrder) -> Option<DateTime> {
        let date = match order {
            DateOrder::MonthFirst => self.month_first,
            DateOrder::DayFirst => self.day_first,
        };
        date.map(|date| date.to_datetime(self.time))
    }

    /// The order that this date can only have, or any if both give the same day.
    pub fn evident_order(&self) -> Option<DateOrder> {
        match (self.month_first, self.day_first) {
            (None, _) => Some(DateOrder::DayFirst),
            (one, other) if other.is_none() || one == other => Some(DateOrder::MonthFirst),
            _ => None,
        }
    }
}

/// `MM/DD/YYYY HH:MM:SS` with milliseconds or in quotes. A spreadsheet drops both.
pub fn is_unedited(cell: &[u8], in_quotes: bool) -> bool {
    let shape: Vec<u8> = cell.iter().map(|&byte| if byte.is_ascii_digit() { b'0' } else { byte }).collect();
    match shape.strip_prefix(b"00/00/0000 00:00:00") {
        Some(b"") => in_quotes,
        Some(b".000" | b",000") => true,
        _ => false,
    }
}

/// The month-first and the day-first reading.
fn dates(text: &str) -> Option<(Option<Date>, Option<Date>)> {
    let parts: Vec<&str> =
        text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|part| !part.is_empty()).collect();
    let [first, second, third] = parts[..] else { return None };
    let certain = if first.len() == 4 && first.parse::<u16>().is_ok() {
        date(first, second, third)
    } else if month_named(first).is_some() {
        date(third, first, second)
    } else if month_named(second).is_some() {
        date(third, second, first)
    } else {
        return Some((date(third, first, second), date(third, second, first)));
    };
    Some((certain, certain))
}

fn month_named(text: &str) -> Option<i8> {
    (1..).zip(MONTHS).find_map(|(number, name)| text.starts_with(name).then_some(number))
}

fn date(year: &str, month: &str, day: &str) -> Option<Date> {
    let century = if year.len() == 2 { 2000 } else { 0 };
    let year = year.parse::<i16>().ok().map(|year| century + year).filter(|year| YEARS.contains(year))?;
    Date::new(year, month_named(month).or(month.parse().ok())?, day.parse().ok()?).ok()
}

fn time_of_day(text: &str) -> Option<(Time, Option<Offset>)> {
    let clock_length = text.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(text.len());
    let (clock, suffix) = text.split_at(clock_length);
    // ISO 8601 wants two digits for the hour.
    let padding = if clock.find(':') == Some(1) { "0" } else { "" };
    let time: Time = format!("{padding}{clock}").parse().ok()?;
    let on_twelve_hour_clock = |start: i8| {
        let hour = (time.hour() <= 12).then(|| start + time.hour() % 12)?;
        time.with().hour(hour).build().ok()
    };
    Some(match suffix.replace(|c: char| c == '.' || c.is_whitespace(), "").as_str() {
        "" => (time, None),
        "am" => (on_twelve_hour_clock(0)?, None),
        "pm" => (on_twelve_hour_clock(12)?, None),
        "z" | "utc" => (time, Some(Offset::UTC)),
        offset => (time, Some(DateTimeParser::new().parse_time_zone(offset).ok()?.to_fixed_offset().ok()?)),
    })
}
