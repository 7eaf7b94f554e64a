//! What Telegraf and InfluxDB print around line protocol.

use jiff::Timestamp;

const TEST_PREFIX: &[u8] = b"> ";

/// Is shown the lines of a file in order.
#[derive(Default)]
pub struct Wrapping {
    /// `telegraf --test` puts a prefix before each point. The first decides, since a string may hold one too.
    prefixed: Option<bool>,
    /// `influx_inspect export` begins with statements, between `# DDL` and `# DML`.
    in_statements: bool,
}

impl Wrapping {
    /// The line protocol in `line`, which may be none.
    pub fn unwrap<'a>(&mut self, line: &'a [u8]) -> &'a [u8] {
        let text = line.trim_ascii();
        if text.is_empty() || text.starts_with(b"#") {
            self.in_statements = text == b"# DDL" || (self.in_statements && text != b"# DML");
            return line;
        }
        let is_statement = self.in_statements && text.starts_with(b"CREATE ");
        if is_statement || (self.prefixed != Some(false) && is_log_line(text)) {
            return b"";
        }
        let point = line.trim_ascii_start().strip_prefix(TEST_PREFIX);
        let prefixed = *self.prefixed.get_or_insert(point.is_some());
        point.filter(|_| prefixed).unwrap_or(line)
    }
}

/// Such as `2026-03-01T10:00:00Z I! Starting Telegraf`.
fn is_log_line(text: &[u8]) -> bool {
    let mut words = text.splitn(3, |&byte| byte == b' ');
    let time = words.next().and_then(|word| str::from_utf8(word).ok());
    matches!(words.next(), Some([_, b'!'])) && time.is_some_and(|time| time.parse::<Timestamp>().is_ok())
}
