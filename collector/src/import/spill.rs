//! Writes one part of a file on a second thread while the next part is read.

use std::io;
use std::path::Path;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::{fs, panic, thread};

use crate::batch::{Batch, DAY};
use crate::counterfile::Error;
use crate::samples::WrittenFile;

#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub out_dir: &'a Path,
    pub origin: &'a str,
    /// Of the first part. Each later one has the next number, so that a file's last word on a value wins.
    pub arrival: i64,
}

pub struct Spill<Part>(SyncSender<Part>);

impl<Part> Spill<Part> {
    /// Waits until the part before this one is written.
    pub fn write(&self, part: Part) -> Result<(), Error> {
        // The writer stops only on an error of its own, and that is the one reported.
        self.0.send(part).map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe).into())
    }
}

pub fn write_batch(batch: Batch, destination: Destination, files: &mut Vec<WrittenFile>) -> io::Result<()> {
    files.extend(batch.write(destination.out_dir, DAY, destination.origin, destination.arrival)?);
    Ok(())
}

/// Gives the result of `read`, with the files that `write` made of its parts. After an error none is left.
pub fn in_parts<Part: Send, T>(
    destination: Destination,
    read: impl FnOnce(&Spill<Part>) -> Result<T, Error>,
    write: fn(Part, Destination, &mut Vec<WrittenFile>) -> io::Result<()>,
) -> Result<(T, Vec<WrittenFile>), Error> {
    let mut files = Vec::new();
    let (sender, parts) = sync_channel(0);
    let outcome = thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut numbered = parts.into_iter().zip(destination.arrival..);
            numbered.try_for_each(|(part, arrival)| {
                write(part, Destination { arrival, ..destination }, &mut files)
            })
        });
        let outcome = read(&Spill(sender));
        writer.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?;
        outcome
    });
    if outcome.is_err() {
        for file in &files {
            let _ = fs::remove_file(destination.out_dir.join(&file.name));
        }
    }
    Ok((outcome?, files))
}
