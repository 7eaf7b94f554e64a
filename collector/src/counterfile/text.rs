//! Bytes to lines: gzip, text encodings and the three kinds of line end.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Cursor, ErrorKind, Read};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::error::{Error, Remarks, quoted};

pub const MAX_LINE_BYTES: usize = 64 << 20;
pub const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(Debug, Default)]
pub struct Line {
    pub number: u64,
    pub text: Vec<u8>,
    /// As the file has it, and empty for a last line that has none.
    pub ending: &'static [u8],
}

/// Reads no further than it is asked to, so that a row from a pipe is seen as soon as it ends.
pub struct Lines<'a> {
    source: BufReader<Box<dyn Read + 'a>>,
    gzipped: bool,
    ahead: VecDeque<Line>,
    count: u64,
    cut_short: bool,
    code_page: Option<&'static Encoding>,
}

impl<'a> Lines<'a> {
    /// A byte order mark wins over `encoding`. With neither, bytes pass unchanged until `decode`.
    pub fn new(mut source: impl Read + 'a, encoding: Option<&str>) -> Result<Self, Error> {
        let encoding = encoding.map(encoding_named).transpose()?;
        let mut magic = Vec::new();
        source.by_ref().take(2).read_to_end(&mut magic)?;
        let gzipped = magic == GZIP_MAGIC;
        let mut source: Box<dyn Read + 'a> = Box::new(Cursor::new(magic).chain(source));
        if gzipped {
            source = Box::new(MultiGzDecoder::new(source));
        }
        let text = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .bom_override(true)
            .strip_bom(true)
            .build(source);
        Ok(Self {
            source: BufReader::with_capacity(1 << 18, Box::new(text)),
            gzipped,
            ahead: VecDeque::new(),
            count: 0,
            cut_short: false,
            code_page: None,
        })
    }

    pub fn next_line(&mut self) -> Result<Option<Line>, Error> {
        match self.ahead.pop_front() {
            Some(line) => Ok(Some(line)),
            None => self.read_line(),
        }
    }

    /// The line that `next_line` will give after `skip` others.
    pub fn peek(&mut self, skip: usize) -> Result<Option<&Line>, Error> {
        while self.ahead.len() <= skip {
            match self.read_line()? {
                Some(line) => self.ahead.push_back(line),
                None => break,
            }
        }
        Ok(self.ahead.get(skip))
    }

    /// Text that is not UTF-8 is in an ANSI code page, which the first such text decides for the file.
    pub fn decode<'t>(&mut self, bytes: &'t [u8]) -> Cow<'t, str> {
        if let Ok(text) = str::from_utf8(bytes) {
            return Cow::Borrowed(text);
        }
        let code_page = self.code_page.get_or_insert_with(|| {
            let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
            detector.feed(bytes, true);
            detector.guess(None, Utf8Detection::Deny)
        });
        code_page.decode_without_bom_handling(bytes).0
    }

    /// Tells of a guessed code page, and of a gzip stream that broke off. No part of its last line was given out.
    pub fn add_remarks(&self, remarks: &mut Remarks) {
        if let Some(name) = self.code_page.map(Encoding::name) {
            let note =
                format!("the text is not UTF-8 and was read as {name}; if names look wrong, give --encoding");
            remarks.notes.push(note);
        }
        if self.cut_short {
            let line = self.count + 1;
            // Named however many problems came before it, because an unknown number of rows is missing.
            remarks.bad_rows += 1;
            remarks
                .problems
                .push(format!("line {line}: the gzip file is cut short here, and the rest is missing"));
        }
    }

    fn read_line(&mut self) -> Result<Option<Line>, Error> {
        let mut line = Line { number: self.count + 1, ..Line::default() };
        while line.ending.is_empty() && self.fill()? {
            let buffer = self.source.buffer();
            let length = memchr::memchr2(b'\n', b'\r', buffer).unwrap_or(buffer.len());
            if line.text.len() + length > MAX_LINE_BYTES {
                let limit = MAX_LINE_BYTES >> 20;
                return Err(Error::at(
                    line.number,
                    format!("the line is longer than the limit of {limit} MiB"),
                ));
            }
            line.text.extend_from_slice(&buffer[..length]);
            line.ending = match buffer.get(length) {
                None => b"",
                Some(b'\r') => b"\r",
                Some(_) => b"\n",
            };
            self.source.consume(length + line.ending.len());
        }
        if line.ending == b"\r" && self.fill()? && self.source.buffer()[0] == b'\n' {
            self.source.consume(1);
            line.ending = b"\r\n";
        }
        if line.ending.is_empty() && (line.text.is_empty() || self.cut_short) {
            return Ok(None);
        }
        self.count += 1;
        Ok(Some(line))
    }

    /// Tells whether there is more to read, and if so leaves some of it in the buffer.
    fn fill(&mut self) -> Result<bool, Error> {
        while !self.cut_short {
            let error = match self.source.fill_buf() {
                Ok(buffer) => return Ok(!buffer.is_empty()),
                Err(error) => error,
            };
            match error.kind() {
                ErrorKind::Interrupted => {}
                ErrorKind::UnexpectedEof if self.gzipped => self.cut_short = true,
                // The checksum comes last, so there is no telling which of the earlier lines are sound.
                ErrorKind::InvalidInput | ErrorKind::InvalidData if self.gzipped => {
                    return Err(Error::Input(format!("the gzip file is damaged ({error}); copy it again")));
                }
                _ => return Err(error.into()),
            }
        }
        Ok(false)
    }
}

fn encoding_named(label: &str) -> Result<&'static Encoding, Error> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        Error::Input(format!(
            "--encoding {} is not known; use a name such as windows-1252, shift_jis, gbk or utf-16le",
            quoted(label)
        ))
    })
}
