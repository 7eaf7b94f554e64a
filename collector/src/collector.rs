//! The running collector: one thread for HTTP and one for the log. Whoever asks for a flush writes it.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use tokio::sync::watch;

use crate::locking::lock;
use crate::wal::{Backlog, Flush, Log};
use crate::{http, ingest};

pub struct Collector {
    address: SocketAddr,
    backlog: Arc<Backlog>,
    queue: Arc<ingest::Queue>,
    counters: Arc<http::Counters>,
    stopping: watch::Sender<bool>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Collector {
    pub fn start(options: http::Options, open_log: impl FnOnce() -> io::Result<Log>) -> io::Result<Self> {
        // The port comes first: a second server that cannot have it must not touch the log.
        let listener = TcpListener::bind(&options.listen).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen on {}: {error}", options.listen))
        })?;
        let address = listener.local_addr()?;
        let log = open_log()?;
        let backlog = log.backlog().clone();
        let queue = Arc::new(ingest::Queue::default());
        let counters = Arc::new(http::Counters::default());
        let server = http::Server::new(listener, options, queue.clone(), backlog.clone(), counters.clone())?;
        let (stopping, stop) = watch::channel(false);
        let jobs = queue.clone();
        let threads = vec![
            Builder::new().name("collector-http".into()).spawn(|| server.run(stop))?,
            Builder::new().name("collector-log".into()).spawn(move || ingest::run(log, &jobs))?,
        ];
        Ok(Self { address, backlog, queue, counters, stopping, threads: Mutex::new(threads) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The oldest segment that is due and not released.
    pub fn next_flush(&self, timeout: Duration) -> io::Result<Option<Flush>> {
        if lock(&self.threads).iter().any(JoinHandle::is_finished) {
            // Of this kind, so that it is not taken for a failing disk and tried again for ever.
            let message = "a thread of the collector has died; restart it to replay the log";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        self.backlog.next_flush(timeout)
    }

    pub fn release(&self, segment: i64) -> io::Result<()> {
        self.backlog.release(segment)
    }

    /// Answers the requests in flight and closes the port. All that is left is then due at once.
    pub fn stop(&self) {
        let mut threads = lock(&self.threads);
        self.stopping.send_replace(true);
        for thread in threads.drain(..) {
            // A panic has been printed already, and what was acknowledged is in the log.
            let _ = thread.join();
        }
        self.backlog.close();
    }

    pub fn counters(&self) -> [(&'static str, u64); 6] {
        [
            ("requests", self.counters.requests.load(Relaxed)),
            ("values", self.counters.values.load(Relaxed)),
            ("refused_lines", self.counters.refused_lines.load(Relaxed)),
            ("refused_requests", self.counters.refused_requests.load(Relaxed)),
            ("pending_values", self.backlog.pending_values()),
            ("old_token_requests", self.counters.old_token_requests.load(Relaxed)),
        ]
    }

    pub fn set_metrics(&self, page: String) {
        *lock(&self.counters.page) = page;
    }

    /// Writes get 503 with this reason, until it is `None` again.
    pub fn refuse_writes(&self, reason: Option<String>) {
        *lock(&self.counters.readiness.refusal) = reason;
    }

    /// `/ready` fails with these, beside any fault of the writes.
    pub fn set_faults(&self, faults: Vec<String>) {
        *lock(&self.counters.readiness.faults) = faults;
    }

    pub fn write_fault(&self) -> Option<String> {
        self.counters.readiness.write_fault(&self.backlog)
    }

    pub fn log_busy_for(&self) -> Duration {
        self.queue.busy_for()
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.stop();
    }
}
