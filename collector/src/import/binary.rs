//! The samples of a binary log into batches. Its columns come and go, so they make no table.

use std::fs::File;
use std::io;

use super::PROGRESS_BYTES;
use super::spill::Spill;
use crate::batch::{Batch, Labels};
use crate::binary_log::{BinaryLog, Sample};
use crate::counterfile::{Error, Format, Options, Remarks};

/// Nearly all may be of one object, such as Process, and sorting that takes three times as much again.
const BATCH_BYTES: usize = 48 << 20;

pub fn read(
    file: File,
    options: Options,
    mut progress: impl FnMut(u64) -> io::Result<()>,
    spill: &Spill<Batch>,
) -> Result<Remarks, Error> {
    let size = file.metadata()?.len();
    let mut log = BinaryLog::open(file, options)?;
    let (mut batch, mut reported) = (Batch::default(), 0);
    while let Some(sample) = log.next_sample()? {
        push(&sample, &mut batch);
        if batch.memory_bytes() > BATCH_BYTES {
            spill.write(std::mem::take(&mut batch))?;
        }
        if log.bytes_read() >= reported + PROGRESS_BYTES {
            reported = log.bytes_read();
            progress(reported.min(size))?;
        }
    }
    progress(size)?;
    spill.write(batch)?;
    Ok(log.finish())
}

fn push(sample: &Sample, batch: &mut Batch) {
    for instance in &sample.instances {
        let source = batch.source(Labels {
            host: Some(&instance.host),
            measurement: Format::Perfmon.name(),
            object: Some(&instance.object),
            instance: instance.name.as_deref(),
            tags: "{}",
        });
        for value in &instance.values {
            let counter = batch.counter(source, &value.counter);
            match &value.digits {
                None => batch.push(counter, value.number),
                Some(digits) => batch.push_text(counter, Some(value.number), digits),
            }
        }
        batch.end_point(source, sample.time, sample.tie.into());
    }
}
