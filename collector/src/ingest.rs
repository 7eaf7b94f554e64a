//! Group commit: the queue from the HTTP thread, and the thread that owns the log.
//!
//! A sync costs more than reading a small write, so small writes wait a moment for each other. They do
//! not wait when no other can come, so that a lone client is never slowed.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::line_protocol::{Precision, Report};
use crate::locking::{lock, wait_while};
use crate::wal::{Log, Write, WriteError, nanoseconds_now};

/// Many connections are a fleet of agents, which send seldom and lose nothing by a longer wait.
const GATHER_TIME_A_CONNECTION: Duration = Duration::from_micros(100);
const GATHER_TIMES: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(100)];
/// With this much to read, the sync is a small part of the cost.
const GATHER_BYTES: usize = 64 << 10;
/// How long the first write of a group can wait for later ones to be read.
const MAX_GROUP_TIME: Duration = Duration::from_millis(50);

pub struct Job {
    pub body: crate::http::Body,
    pub gzip: bool,
    pub precision: Precision,
    pub accept_partial: bool,
    /// Gets `Ok` only once the good lines are durable.
    pub answer: oneshot::Sender<Result<Report, WriteError>>,
}

#[derive(Default)]
struct Waiting {
    jobs: VecDeque<Job>,
    bytes: usize,
    connections: usize,
    /// Nothing is gained by waiting for more.
    gathered: bool,
    closed: bool,
    /// When the log's thread took the jobs that it is still working on.
    taken_at: Option<Instant>,
}

#[derive(Default)]
pub struct Queue {
    waiting: Mutex<Waiting>,
    changed: Condvar,
}

impl Queue {
    /// Each of the open `connections` can have one write under way.
    pub fn submit(&self, job: Job, connections: usize) {
        let mut waiting = lock(&self.waiting);
        waiting.bytes += job.body.bytes().len();
        waiting.jobs.push_back(job);
        waiting.connections = connections;
        waiting.gathered |= waiting.jobs.len() >= connections || waiting.bytes >= GATHER_BYTES;
        let wake = waiting.gathered || waiting.jobs.len() == 1;
        drop(waiting);
        if wake {
            self.changed.notify_one();
        }
    }

    pub fn close(&self) {
        lock(&self.waiting).closed = true;
        self.changed.notify_one();
    }

    /// How long the log's thread has been away from the queue. It grows while the disk does not answer.
    pub fn busy_for(&self) -> Duration {
        lock(&self.waiting).taken_at.map_or(Duration::ZERO, |at| at.elapsed())
    }

    /// No jobs if none came within `timeout`, and `None` once the queue is closed and empty.
    fn take(&self, timeout: Duration) -> Option<VecDeque<Job>> {
        let is_idle = |waiting: &mut Waiting| waiting.jobs.is_empty() && !waiting.closed;
        let is_gathering = |waiting: &mut Waiting| !waiting.jobs.is_empty() && !waiting.gathered;
        let mut waiting = lock(&self.waiting);
        waiting.taken_at = None;
        let waiting = wait_while(&self.changed, waiting, timeout, is_idle);
        let [least, most] = GATHER_TIMES;
        let patience = (GATHER_TIME_A_CONNECTION * waiting.connections as u32).clamp(least, most);
        let mut waiting = wait_while(&self.changed, waiting, patience, is_gathering);
        (waiting.bytes, waiting.gathered, waiting.taken_at) = (0, false, Some(Instant::now()));
        let jobs = std::mem::take(&mut waiting.jobs);
        (!jobs.is_empty() || !waiting.closed).then_some(jobs)
    }
}

/// Runs until the queue is closed, and then seals what is left.
pub fn run(mut log: Log, queue: &Queue) {
    let until_due =
        |log: &Log| log.deadline().map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
    while let Some(mut jobs) = queue.take(until_due(&log)) {
        if log.is_due() {
            log.seal();
        }
        while !jobs.is_empty() {
            store_group(&mut log, &mut jobs);
        }
    }
    log.seal();
}

/// Stores some of the first jobs with one sync.
fn store_group(log: &mut Log, jobs: &mut VecDeque<Job>) {
    let started = Instant::now();
    let mut group = Vec::new();
    while let Some(Job { body, gzip, precision, accept_partial, answer }) = jobs.pop_front() {
        let write = Write { body: body.bytes(), gzip, precision, received: nanoseconds_now() };
        group.push((answer, log.buffer(write, accept_partial)));
        if log.is_due() || started.elapsed() > MAX_GROUP_TIME {
            break;
        }
    }
    let synced = log.sync();
    for (answer, buffered) in group {
        // A client that has gone will send the write again.
        let _ = answer.send(buffered.and_then(|report| synced.clone().map(|()| report)));
    }
}
