//! The lines of a line protocol file into batches.

use std::borrow::Cow;

use jiff::Timestamp;

use super::spill::Spill;
use super::wrapping::Wrapping;
use crate::batch::Batch;
use crate::counterfile::{Error, HostRule, Lines, Remarks};
use crate::line_protocol::{Clock, Decoder, FileUnit, Precision, Stream};

/// One batch is filled while another is sorted, which takes half as much again.
const BATCH_BYTES: usize = 128 << 20;
/// The first lines tell the unit of the file.
const SURVEY_LINES: usize = 10_000;
const SURVEY_BYTES: usize = 8 << 20;

/// A line without a timestamp counts, so that such a file is told what it lacks.
pub fn has_point(text: &str) -> bool {
    let clock = Clock { precision: Precision::Auto, received: Some(0) };
    let mut wrapping = Wrapping::default();
    let lines: Vec<_> = text.lines().map(|line| wrapping.unwrap(line.as_bytes())).collect();
    Decoder::default().read(&lines.join(&b'\n'), clock, 0).values > 0
}

pub fn read(mut lines: Lines, host: Option<&str>, spill: &Spill<Batch>) -> Result<Remarks, Error> {
    let unit = unit_of(&mut lines)?;
    let mut stream = Stream::new(Clock { precision: unit.precision, received: None });
    let mut decoder = Decoder::new(host.map(str::to_owned)).holding_to(unit);
    let (mut hosts, mut wrapping) = (HostRule::new(host), Wrapping::default());
    // Elsewhere a lone CR is part of a string.
    let ends_lines_in_cr = lines.peek(0)?.is_some_and(|line| line.ending == b"\r");
    let mut usual_digits = 0;
    let mut cut_line = None;
    while let Some(line) = lines.next_line()? {
        let digits = timestamp_digits(&line.text);
        // What is left of a cut timestamp would pass for an earlier time.
        if line.ending.is_empty() && (1..usual_digits).contains(&digits) {
            cut_line = Some(line.number);
            break;
        }
        usual_digits = if digits > 0 { digits } else { usual_digits };
        let mut text = lines.decode(wrapping.unwrap(&line.text));
        if host.is_some() {
            text = with_host_replaced(text, &mut hosts).map_err(|cause| Error::at(line.number, cause))?;
        }
        stream.feed(text.as_bytes(), &mut decoder);
        stream.feed(if ends_lines_in_cr { b"\n" } else { line.ending }, &mut decoder);
        if decoder.memory_bytes() > BATCH_BYTES {
            spill.write(decoder.take_batch())?;
        }
    }
    let report = stream.finish(&mut decoder);
    spill.write(decoder.take_batch())?;

    let problems = report.problems.iter().map(ToString::to_string).collect();
    let mut remarks = Remarks { bad_rows: report.bad_lines, problems, ..Remarks::default() };
    if let Some(line) = cut_line {
        remarks.bad_row(line, "the line is cut off inside its timestamp");
    }
    lines.add_remarks(&mut remarks);
    Ok(remarks)
}

fn unit_of(lines: &mut Lines) -> Result<FileUnit, Error> {
    let (mut timestamps, mut bytes) = (Vec::new(), 0);
    for index in 0..SURVEY_LINES {
        let Some(line) = lines.peek(index)?.filter(|_| bytes < SURVEY_BYTES) else { break };
        bytes += line.text.len();
        let text = line.text.trim_ascii();
        // A last line without its end may be cut off.
        if !text.starts_with(b"#") && (!line.ending.is_empty() || timestamps.is_empty()) {
            let last_word = text.rsplit(|&byte| byte == b' ').next().unwrap_or_default();
            timestamps.extend(str::from_utf8(last_word).ok().and_then(|word| word.parse::<i64>().ok()));
        }
    }
    Ok(FileUnit::of(&timestamps, Timestamp::now().as_second()))
}

fn timestamp_digits(line: &[u8]) -> usize {
    let digits = line.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    if line[..line.len() - digits].ends_with(b" ") { digits } else { 0 }
}

/// Renames the machine measured: the `source` tag, else `host`. The decoder fills in lines with neither.
fn with_host_replaced<'a>(line: Cow<'a, str>, hosts: &mut HostRule) -> Result<Cow<'a, str>, String> {
    let key = split_unescaped(line.trim_start(), ' ').next().unwrap_or_default();
    let parts: Vec<&str> = split_unescaped(key, ',').collect();
    let tag = |name: &str| parts.iter().skip(1).find_map(|part| part.strip_prefix(name));
    let Some(old) = tag("source=").or(tag("host=")).filter(|_| !key.starts_with('#')) else {
        return Ok(line);
    };
    let new =
        hosts.host(Some(old))?.unwrap_or(old).replace(',', r"\,").replace(' ', r"\ ").replace('=', r"\=");
    let renamed = parts.iter().map(|&part| match part.split_once('=') {
        Some((name @ ("source" | "host"), value)) if value == old => format!("{name}={new}"),
        _ => part.to_owned(),
    });
    Ok(line.replacen(key, &renamed.collect::<Vec<_>>().join(","), 1).into())
}

fn split_unescaped(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut previous = ' ';
    text.split(move |c| std::mem::replace(&mut previous, c) != '\\' && c == separator)
}
