//! Any bytes are read or refused. No two samples share time and tie, and every value is a number.
#![no_main]

use std::collections::HashSet;
use std::io::Cursor;

use collector::binary_log::BinaryLog;
use collector::counterfile::{Error, Options};

fn read(bytes: &[u8]) -> Result<(), Error> {
    let mut log = BinaryLog::open(Cursor::new(bytes), Options::default())?;
    let mut moments = HashSet::new();
    while let Some(sample) = log.next_sample()? {
        assert!(moments.insert((sample.time, sample.tie)));
        for instance in &sample.instances {
            assert!(!instance.values.is_empty());
            assert!(instance.values.iter().all(|value| value.number.is_finite()));
        }
    }
    log.finish();
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = read(bytes);
});
