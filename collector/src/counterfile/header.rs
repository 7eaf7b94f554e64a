//! The header line: the separator, the time zone and what each column holds.

use std::collections::{HashMap, HashSet};
use std::iter;

use jiff::tz::Offset;

use super::cells::{Cell, Cells, Quotes};
use super::error::{Error, Remarks, quoted};
use super::path::CounterPath;

pub const MAX_COLUMNS: usize = 500_000;
pub const TIME_MUST_BE_FIRST: &str = "the time column, headed (PDH-CSV 4.0), must be the first";
const TIME_WORDS: [&str; 4] = ["time", "timestamp", "date", "datetime"];
const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];

#[derive(Debug)]
pub struct Header {
    /// All different, and all with a host.
    pub counters: Vec<CounterPath>,
    pub(super) separator: u8,
    pub(super) zone: HeaderZone,
    /// The columns after the time, up to the last counter.
    pub(super) columns: Vec<Column>,
    /// How many columns follow the last counter, such as the collector set's description.
    pub(super) trailing_columns: usize,
    /// How many columns with no heading end the line.
    pub(super) blank_columns: usize,
    /// The line ends inside the quotes of a description.
    pub(super) description_continues: bool,
    /// Pairs of indexes into `counters`: the second was spelled like the first, and was renamed.
    pub(super) repeats: Vec<(usize, usize)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Column {
    Counter,
    Ignored,
}

/// From `(PDH-CSV 4.0) (Tokyo Standard Time)(-540)`.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct HeaderZone {
    pub offset: Option<Offset>,
    pub named_utc: bool,
}

/// Gives every row one host: that of `--host` if there is one, else its own.
#[derive(Debug)]
pub struct HostRule {
    given: Option<String>,
    replaced: Option<String>,
}

impl HostRule {
    pub fn new(given: Option<&str>) -> Self {
        Self { given: given.map(str::to_owned), replaced: None }
    }

    /// Refuses to merge two machines under one name.
    pub fn host<'a>(&'a mut self, own: Option<&'a str>) -> Result<Option<&'a str>, String> {
        let Some(given) = &self.given else { return Ok(own) };
        if let Some(own) = own {
            let first = self.replaced.get_or_insert_with(|| own.to_owned());
            if !first.eq_ignore_ascii_case(own) {
                return Err(format!(
                    "the file names several hosts ({} and {}), which --host would merge into one; leave --host out",
                    quoted(first),
                    quoted(own)
                ));
            }
        }
        Ok(Some(given))
    }
}

/// True for perfmon's own first cell, and for any other that a counter path follows.
pub fn is_header(line: &str) -> bool {
    let line = without_warning(line);
    let mut cells = Cells::new(line.as_bytes(), separator_of(line));
    let first =
        cells.next().map(|cell| String::from_utf8_lossy(cell.text).to_lowercase()).unwrap_or_default();
    // Without its backslashes a path looks like much else, so the time must be headed as such.
    let heads_times = first.split(|c: char| !c.is_alphabetic()).any(|word| TIME_WORDS.contains(&word));
    let is_path = |cell| path_in(cell).is_some() || (heads_times && bare_path_in(cell).is_some());
    first.starts_with("(pdh-") || cells.next().is_some_and(is_path)
}

/// In a terminal that it does not know, esxtop prints a warning with no line end before its header.
fn without_warning(line: &str) -> &str {
    let before_paths = line.split('\\').next().unwrap_or(line);
    let Some(signature) = before_paths.to_ascii_uppercase().find("(PDH-") else { return line };
    let warning = line[..signature].strip_suffix('"').unwrap_or(&line[..signature]);
    let header = &line[warning.len()..];
    // After a separator it is a column that was moved, and with no path next it is prose that speaks of one.
    let is_moved = warning.trim_end_matches(' ').ends_with(SEPARATORS);
    let has_path = Cells::new(header.as_bytes(), separator_of(header)).nth(1).and_then(path_in).is_some();
    if has_path && !is_moved { header } else { line }
}

impl Header {
    pub(super) fn parse(
        text: &str,
        line: u64,
        hosts: &mut HostRule,
        remarks: &mut Remarks,
    ) -> Result<Self, Error> {
        let text = without_warning(text);
        let separator = separator_of(text);
        let mut cells: Vec<Cell> = Cells::new(text.as_bytes(), separator).take(MAX_COLUMNS + 1).collect();
        if cells.len() > MAX_COLUMNS {
            let cause = format!(
                "the header has more than the limit of {MAX_COLUMNS} columns; capture fewer counters"
            );
            return Err(Error::at(line, cause));
        }
        if path_in(cells[0]).is_some() {
            return Err(Error::at(line, TIME_MUST_BE_FIRST));
        }
        let zone = HeaderZone::parse(&String::from_utf8_lossy(cells.remove(0).text));
        let description_continues = cells.last().is_some_and(|cell| cell.quotes == Quotes::Unclosed);
        let blank_columns = iter::from_fn(|| cells.pop_if(|cell| cell.text.is_empty())).count();

        let (mut counters, mut columns) = (Vec::new(), Vec::new());
        // What follows the last full path is a description, whatever backslashes it holds.
        let bare_until = cells.iter().rposition(|&cell| path_in(cell).is_some()).unwrap_or(cells.len());
        for (index, &cell) in cells.iter().enumerate() {
            let Some(mut path) = path_in(cell).or_else(|| bare_path_in(cell).filter(|_| index < bare_until))
            else {
                columns.push(Column::Ignored);
                continue;
            };
            let host = hosts.host(path.host.as_deref()).map_err(|cause| Error::at(line, cause))?;
            let no_host =
                || Error::at(line, format!("the path {} names no host; give --host", quoted(cell.text)));
            path.host = Some(host.ok_or_else(no_host)?.to_owned());
            columns.push(Column::Counter);
            counters.push(path);
        }
        if counters.is_empty() {
            let cause = "the header has no counter paths on its line. If the file has one heading on each line, \
                         join them with commas into one line, and put each sample's values on one line below it";
            return Err(Error::at(line, cause));
        }
        note_ignored_columns(&cells, &columns, line, remarks);
        while columns.pop_if(|column| *column == Column::Ignored).is_some() {}

        let repeats = rename_repeats(&mut counters);
        if let Some(&(first, _)) = repeats.first() {
            let note = format!(
                "{} column(s) repeat an earlier path, the first being {}; where a value differs from the earlier \
                 column's, it is stored under an instance that ends in #1, #2 and so on",
                repeats.len(),
                quoted(format!(r"{}\{}", counters[first].object, counters[first].counter))
            );
            remarks.note(line, note);
        }
        let trailing_columns = cells.len() - columns.len();
        Ok(Self {
            counters,
            separator,
            zone,
            columns,
            trailing_columns,
            blank_columns,
            description_continues,
            repeats,
        })
    }
}

impl HeaderZone {
    fn parse(cell: &str) -> Self {
        // A spreadsheet saves a warning and the quoted heading after it as one cell.
        let cell = cell.trim_end_matches('"');
        let Some((before, bias)) = cell.strip_suffix(')').and_then(|cell| cell.rsplit_once('(')) else {
            return Self::default();
        };
        // The bias is UTC minus local time in minutes, daylight saving included.
        let minutes = bias.parse::<i16>().ok();
        let offset = minutes.and_then(|minutes| Offset::from_seconds(-60 * i32::from(minutes)).ok());
        let named_utc = minutes == Some(0) && before.trim_end().to_ascii_uppercase().ends_with("(UTC)");
        Self { offset, named_utc }
    }
}

/// The one before the first path, since a zone's name may hold a comma.
fn separator_of(line: &str) -> u8 {
    let before_paths = line.split('\\').next().unwrap_or(line);
    // So may the instance of a path with no leading backslash.
    let instance = before_paths.strip_suffix(')').and_then(|before| before.rsplit_once('('));
    let before_paths = instance.filter(|_| line.contains('\\')).map_or(before_paths, |(before, _)| before);
    before_paths.rfind(SEPARATORS).map_or(b',', |at| line.as_bytes()[at])
}

fn path_in(cell: Cell) -> Option<CounterPath> {
    CounterPath::parse(&text_of(cell)?)
}

fn bare_path_in(cell: Cell) -> Option<CounterPath> {
    CounterPath::parse_bare(&text_of(cell).filter(|text| !text.starts_with('\\'))?)
}

fn text_of(cell: Cell) -> Option<String> {
    let text = str::from_utf8(cell.text).ok()?;
    match cell.quotes {
        Quotes::None => Some(text.to_owned()),
        Quotes::Closed => Some(text.replace("\"\"", "\"")),
        Quotes::Unclosed => None,
    }
}

/// Says nothing of esxtop's dashes, or of a description at the end.
fn note_ignored_columns(cells: &[Cell], columns: &[Column], line: u64, remarks: &mut Remarks) {
    let last_counter = columns.iter().rposition(|&column| column != Column::Ignored).unwrap_or(0);
    let mut ignored = cells.iter().enumerate().filter(|&(index, cell)| {
        let is_description = index > last_counter && !cell.text.starts_with(br"\");
        columns[index] == Column::Ignored && !is_description && !matches!(cell.text, b"" | b"-")
    });
    if let Some((index, cell)) = ignored.next() {
        let note = format!(
            "{} column(s) with no counter path were left out, the first being column {}, {}",
            1 + ignored.count(),
            index + 2,
            quoted(cell.text)
        );
        remarks.note(line, note);
    }
}

/// Gives each repeated path the next free `#n`, as perfmon does for instances of one name.
fn rename_repeats(counters: &mut [CounterPath]) -> Vec<(usize, usize)> {
    let mut first_index = HashMap::with_capacity(counters.len());
    let repeats: Vec<(usize, usize)> = (counters.iter().enumerate())
        .map(|(index, path)| (*first_index.entry(path).or_insert(index), index))
        .filter(|(first, index)| first != index)
        .collect();
    if repeats.is_empty() {
        return repeats;
    }
    let mut taken: HashSet<CounterPath> = counters.iter().cloned().collect();
    let mut last_suffix = vec![0; counters.len()];
    for &(first, index) in &repeats {
        let name = counters[index].instance.take().unwrap_or_default();
        loop {
            last_suffix[first] += 1;
            counters[index].instance = Some(format!("{name}#{}", last_suffix[first]));
            if taken.insert(counters[index].clone()) {
                break;
            }
        }
    }
    repeats
}
