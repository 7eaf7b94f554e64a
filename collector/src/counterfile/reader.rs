//! Walks the lines of a counter file and tells headers, rows, bad rows and prose apart.

use std::sync::Arc;

use jiff::tz::TimeZone;

use super::cells::{Cell, Cells, Quotes};
use super::clock::Clock;
use super::error::{Error, Remarks, quoted};
use super::format::Format;
use super::header::{Header, HostRule, is_header};
use super::number::DecimalMark;
use super::spelling::Spelling;
use super::stamp::{DateOrder, Stamp};
use super::text::{Line, Lines};
use super::ties::Ties;
use super::values::Values;

/// typeperf signs off in a few lines. More text than this after the last row is damage.
const MAX_CLOSING_LINES: usize = 10;

#[derive(Debug, Default, Clone)]
pub struct Options {
    pub timezone: Option<TimeZone>,
    /// For a file that names no zone, if `timezone` is not given.
    pub site_timezone: Option<TimeZone>,
    pub host: Option<String>,
    pub date_order: Option<DateOrder>,
}

pub struct Row<'a> {
    /// Changes where one capture was appended to another.
    pub header: &'a Arc<Header>,
    /// Microseconds since 1970 UTC.
    pub time: i64,
    /// How many earlier rows had this time.
    pub tie: u32,
    pub values: &'a Values,
}

pub struct CounterFile<'a> {
    lines: Lines<'a>,
    options: Options,
    hosts: HostRule,
    capture: Capture,
    format: Format,
    ties: Ties,
    values: Values,
    remarks: Remarks,
    /// Lines of text since the last row. They are bad rows only if another row follows.
    prose: Vec<(u64, String)>,
    in_description: bool,
}

/// A header and what holds for the rows under it.
struct Capture {
    header: Arc<Header>,
    spelling: Spelling,
    clock: Clock,
}

impl Capture {
    fn start(
        line: &Line,
        lines: &mut Lines,
        options: &Options,
        hosts: &mut HostRule,
        remarks: &mut Remarks,
    ) -> Result<Self, Error> {
        let mut header = Header::parse(&lines.decode(&line.text), line.number, hosts, remarks)?;
        let names_no_zone = header.zone.offset.is_none() && options.timezone.is_none();
        let site_zone = options.site_timezone.as_ref().filter(|_| names_no_zone);
        if let Some(name) = site_zone.and_then(TimeZone::iana_name) {
            let note = format!("the header has no time zone, so the site's was used, {name}; see --timezone");
            remarks.note(line.number, note);
        }
        let clock = Clock::new(header.zone, options.timezone.as_ref().or(site_zone), line.number)?;
        let mut spelling = Spelling::survey(lines, &header)?;
        // Rows may have fewer cells under a description than its stray quotes make of it, or none.
        header.trailing_columns = header.trailing_columns.min(spelling.trailing_cells.unwrap_or(usize::MAX));
        if spelling.unedited_times && options.date_order == Some(DateOrder::DayFirst) {
            let note = "the day was read first, as --date-order says, although the times look unedited, \
                        and perfmon and esxtop always write the month first";
            remarks.note(line.number, note);
        }
        spelling.date_order = options.date_order.or(spelling.date_order);
        Ok(Self { header: Arc::new(header), spelling, clock })
    }
}

impl<'a> CounterFile<'a> {
    /// Passes over a title, and reads the header.
    pub fn open(mut lines: Lines<'a>, options: Options) -> Result<Self, Error> {
        let mut hosts = HostRule::new(options.host.as_deref());
        let mut remarks = Remarks::default();
        let header = loop {
            let line =
                lines.next_line()?.ok_or(Error::Input("there is no perfmon or esxtop header".into()))?;
            if is_header(&String::from_utf8_lossy(&line.text)) {
                break line;
            }
        };
        let capture = Capture::start(&header, &mut lines, &options, &mut hosts, &mut remarks)?;
        Ok(Self {
            format: Format::of(&capture.header, capture.spelling.has_milliseconds),
            in_description: capture.header.description_continues,
            lines,
            options,
            hosts,
            capture,
            ties: Ties::default(),
            values: Values::default(),
            remarks,
            prose: Vec::new(),
        })
    }

    pub fn format(&self) -> Format {
        self.format
    }

    pub fn next_row(&mut self) -> Result<Option<Row<'_>>, Error> {
        while let Some(line) = self.lines.next_line()? {
            if let Some((time, tie)) = self.read_line(&line)? {
                return Ok(Some(Row { header: &self.capture.header, time, tie, values: &self.values }));
            }
        }
        Ok(None)
    }

    /// So far. Later ones are only ever added at the end.
    pub fn remarks(&self) -> &Remarks {
        &self.remarks
    }

    pub fn finish(mut self) -> Remarks {
        self.lines.add_remarks(&mut self.remarks);
        self.remarks
    }

    /// The time and tie of a line that is a usable row, whose values are then in `self.values`.
    fn read_line(&mut self, line: &Line) -> Result<Option<(i64, u32)>, Error> {
        let mut cells = Cells::new(&line.text, self.capture.header.separator);
        let Some(time) = cells.next() else { return Ok(None) };
        let Some(stamp) = Stamp::parse(time.text) else {
            self.read_other_line(line, time, cells)?;
            return Ok(None);
        };
        self.blame_prose();
        let order = self.capture.spelling.date_order.or(stamp.evident_order()).ok_or_else(|| {
            let cause = format!(
                "day and month cannot be told apart in {}; give --date-order mdy (month first) or --date-order dmy",
                quoted(time.text)
            );
            Error::at(line.number, cause)
        })?;
        let row = self.read_values(line, time, cells).and_then(|bad_cells| {
            let time = self.instant(stamp, order, time, line.number)?;
            Ok((time, self.ties.rank(time)?, bad_cells))
        });
        match row {
            Ok((time, tie, bad_cells)) => {
                if let Some(cause) = bad_cells {
                    self.remarks.bad_row(line.number, cause);
                }
                Ok(Some((time, tie)))
            }
            Err(cause) => {
                self.remarks.bad_row(line.number, cause);
                Ok(None)
            }
        }
    }

    /// Gives the fault of any cells that are not numbers.
    fn read_values(&mut self, line: &Line, time: Cell, cells: Cells) -> Result<Option<String>, String> {
        let header = &self.capture.header;
        let flaws = self.values.read(cells.clone(), header, self.capture.spelling.decimal_mark)?;
        self.in_description = flaws.description_continues;
        let lacks_last_value =
            || cells.clone().nth(header.columns.len() - 1).is_some_and(|cell| cell.is_padding());
        if line.ending.is_empty() && time.quotes == Quotes::Closed && lacks_last_value() {
            return Err("the row is cut off before its last value".into());
        }
        Ok(flaws.bad_cells)
    }

    fn instant(&mut self, stamp: Stamp, order: DateOrder, cell: Cell, line: u64) -> Result<i64, String> {
        let local = stamp.read(order).ok_or_else(|| {
            let first = if order == DateOrder::MonthFirst { "month" } else { "day" };
            format!("{} with the {first} first; see --date-order", impossible_time(cell))
        })?;
        let instant = match stamp.offset {
            Some(offset) => offset.to_timestamp(local).ok(),
            None => self.capture.clock.instant(local, line, &mut self.remarks),
        };
        let skipped =
            || format!("{} does not exist in --timezone, whose clocks went forward then", quoted(cell.text));
        Ok(instant.ok_or_else(skipped)?.as_microsecond())
    }

    /// A line that does not begin with a time.
    fn read_other_line(&mut self, line: &Line, first: Cell, mut cells: Cells) -> Result<(), Error> {
        if first.text.is_empty() && cells.clone().all(|cell| cell.text.is_empty()) {
            return Ok(());
        }
        let is_number = |cell: Cell| {
            [DecimalMark::Point, DecimalMark::Comma].iter().any(|mark| mark.parse(cell.text).is_some())
        };
        if first.text.first().is_some_and(u8::is_ascii_digit) || cells.any(is_number) {
            self.blame_prose();
            self.remarks.bad_row(line.number, impossible_time(first));
        } else if is_header(&String::from_utf8_lossy(&line.text)) {
            self.prose.clear();
            self.capture =
                Capture::start(line, &mut self.lines, &self.options, &mut self.hosts, &mut self.remarks)?;
            self.in_description = self.capture.header.description_continues;
        } else if !self.in_description {
            self.prose.push((line.number, impossible_time(first)));
            if self.prose.len() > MAX_CLOSING_LINES {
                self.blame_prose();
            }
        }
        Ok(())
    }

    fn blame_prose(&mut self) {
        for (line, cause) in self.prose.drain(..) {
            self.remarks.bad_row(line, cause);
        }
    }
}

fn impossible_time(cell: Cell) -> String {
    let lost_its_date =
        cell.text.contains(&b':') && cell.text.iter().all(|byte| b"0123456789:.,".contains(byte));
    let cause = match lost_its_date {
        true => "has no date, which a spreadsheet drops when it saves; import the original file",
        false => "is not a possible date and time",
    };
    format!("{} {cause}", quoted(cell.text))
}
