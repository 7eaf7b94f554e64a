//! InfluxDB's write API, as `docs/write-api.md` describes it.

mod auth;
mod body;
mod readiness;
mod reply;
mod routes;
mod server;

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

pub(crate) use body::Body;
pub(crate) use server::Server;

/// As sent, before gunzip.
pub const MAX_BODY_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub struct Options {
    pub listen: String,
    /// The current one, and then any old ones that are still taken.
    pub tokens: Vec<String>,
    /// PEM files of the certificate chain and of its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// For the next request's headers, and for a TLS handshake.
    pub idle_timeout: Duration,
    pub body_timeout: Duration,
    /// Of all bodies that are being received or wait for the log.
    pub buffered_bytes: usize,
    pub connections: usize,
}

impl Options {
    pub fn new(listen: String, tokens: Vec<String>, tls: Option<(PathBuf, PathBuf)>) -> Self {
        Self {
            listen,
            tokens,
            tls,
            idle_timeout: Duration::from_secs(120),
            body_timeout: Duration::from_secs(60),
            buffered_bytes: 128 << 20,
            connections: 30_000,
        }
    }
}

/// Of write requests, since the start.
#[derive(Default)]
pub(crate) struct Counters {
    pub requests: AtomicU64,
    pub values: AtomicU64,
    pub refused_lines: AtomicU64,
    /// Those turned away whole, for any reason but bad lines.
    pub refused_requests: AtomicU64,
    pub old_token_requests: AtomicU64,
    /// What `/metrics` answers.
    pub page: Mutex<String>,
    pub readiness: readiness::Readiness,
}
