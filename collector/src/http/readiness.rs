//! What `/ready` answers, and whether writes are turned away before they reach the log.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::locking::lock;
use crate::wal::{Backlog, WriteError};

/// A load balancer sends no more writes to a server that is not ready, so a failed one cannot count for ever.
const FAILURE_COUNTS_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Readiness {
    /// Why the owner of the collector wants writes refused.
    pub refusal: Mutex<Option<String>>,
    /// What the owner finds wrong with the rest of the server.
    pub faults: Mutex<Vec<String>>,
    last_failure: Mutex<Option<(Instant, String)>>,
}

impl Readiness {
    pub fn note_write<T>(&self, outcome: &Result<T, WriteError>) {
        match outcome {
            Ok(_) => *lock(&self.last_failure) = None,
            Err(error @ WriteError::Disk(_)) => {
                *lock(&self.last_failure) = Some((Instant::now(), error.to_string()));
            }
            Err(_) => {}
        }
    }

    /// Why a good write would get 503 now.
    pub fn write_fault(&self, backlog: &Backlog) -> Option<String> {
        let refusal = lock(&self.refusal).clone();
        refusal.or_else(|| backlog.is_full().then(|| WriteError::Backlog.to_string())).or_else(|| {
            let (at, error) = lock(&self.last_failure).clone()?;
            (at.elapsed() < FAILURE_COUNTS_FOR).then_some(error)
        })
    }

    pub fn all_faults(&self, backlog: &Backlog) -> Vec<String> {
        self.write_fault(backlog).into_iter().chain(lock(&self.faults).clone()).collect()
    }
}
