//! From a request to its reply.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONTENT_ENCODING, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};
use serde_json::json;
use tokio::sync::{Semaphore, oneshot};

use super::reply::{self, Reply};
use super::{Counters, Options, auth, body};
use crate::ingest::{Job, Queue};
use crate::line_protocol::{Precision, Report};
use crate::locking::lock;
use crate::wal::Backlog;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const NO_QUERIES: &str = "this port only takes writes, and vdiscope has no Flux or InfluxQL. Query it in SQL: \
                          with `vdiscope sql`, or through Flight SQL on the query port";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Api {
    V1,
    V2,
    V3,
}

pub struct Routes {
    pub options: Options,
    pub queue: Arc<Queue>,
    pub backlog: Arc<Backlog>,
    pub counters: Arc<Counters>,
    /// A permit for each byte of bodies.
    pub budget: Arc<Semaphore>,
    /// A permit for each connection.
    pub places: Arc<Semaphore>,
}

fn form_value<'a>(form: &'a [u8], wanted: &str) -> Option<Cow<'a, str>> {
    form_urlencoded::parse(form).find(|(name, value)| name == wanted && !value.is_empty()).map(|pair| pair.1)
}

fn parameter<'a>(head: &'a Parts, name: &str) -> Option<Cow<'a, str>> {
    form_value(head.uri.query()?.as_bytes(), name)
}

impl Routes {
    pub async fn answer(&self, request: Request<Incoming>) -> Reply {
        let (head, mut incoming) = request.into_parts();
        let reply = self.route(&head, &mut incoming).await;
        body::discard(incoming, self.options.body_timeout);
        reply
    }

    /// Paths are known by their ends: Telegraf puts them after any path in its URL, and drops its batch on 404.
    async fn route(&self, head: &Parts, incoming: &mut Incoming) -> Reply {
        let is = |end: &str| head.uri.path().trim_end_matches('/').ends_with(end);
        let writes = [("/api/v2/write", Api::V2), ("/api/v3/write_lp", Api::V3), ("/write", Api::V1)];
        if let Some((_, api)) = writes.into_iter().find(|(path, _)| is(path)) {
            self.count(self.write(api, head, incoming).await)
        } else if is("/api/v2/query") || is("/api/v3/query_sql") || is("/api/v3/query_influxql") {
            reply::invalid(NO_QUERIES)
        } else if is("/query") {
            self.query(head, incoming).await
        } else if is("/ping") {
            let mut reply = reply::no_content();
            reply.headers_mut().insert("x-influxdb-version", HeaderValue::from_static(VERSION));
            reply.headers_mut().insert("x-influxdb-build", HeaderValue::from_static("vdiscope"));
            reply
        } else if is("/metrics") {
            reply::metrics(lock(&self.counters.page).clone())
        } else if is("/health") {
            reply::json(StatusCode::OK, json!({"name": "vdiscope", "status": "pass", "version": VERSION}))
        } else if is("/ready") {
            match self.counters.readiness.all_faults(&self.backlog).as_slice() {
                [] => reply::json(StatusCode::OK, json!({"status": "ready"})),
                faults => reply::unavailable(faults.join("; ")),
            }
        } else {
            let message = "no such path; write to /api/v2/write, /write or /api/v3/write_lp";
            reply::error(StatusCode::NOT_FOUND, "not found", message)
        }
    }

    fn is_allowed(&self, head: &Parts) -> bool {
        let header = head.headers.get(AUTHORIZATION).and_then(|value| str::from_utf8(value.as_bytes()).ok());
        let password = parameter(head, "p");
        let has_one_of = |tokens| auth::is_allowed(tokens, header, password.as_deref());
        let (current, old) = self.options.tokens.split_at(1);
        if has_one_of(current) {
            return true;
        }
        let has_old = has_one_of(old);
        self.counters.old_token_requests.fetch_add(has_old.into(), Relaxed);
        has_old
    }

    fn count(&self, outcome: Result<Report, Reply>) -> Reply {
        self.counters.requests.fetch_add(1, Relaxed);
        match outcome {
            Ok(report) => {
                self.counters.values.fetch_add(report.values, Relaxed);
                self.counters.refused_lines.fetch_add(report.bad_lines, Relaxed);
                if report.bad_lines == 0 {
                    reply::no_content()
                } else {
                    reply::bad_lines(&report, "partial write")
                }
            }
            Err(refusal) => {
                self.counters.refused_requests.fetch_add(1, Relaxed);
                refusal
            }
        }
    }

    async fn write(&self, api: Api, head: &Parts, incoming: &mut Incoming) -> Result<Report, Reply> {
        if head.method != Method::POST {
            return Err(reply::error(
                StatusCode::METHOD_NOT_ALLOWED,
                "method not allowed",
                "write with POST",
            ));
        }
        if !self.is_allowed(head) {
            return Err(if api == Api::V1 {
                reply::unauthorized_in_plain_text()
            } else {
                reply::unauthorized()
            });
        }
        let precision = match parameter(head, "precision").as_deref().map(Precision::from_name) {
            Some(Some(precision)) => precision,
            Some(None) => return Err(reply::invalid("precision must be ns, us, ms, s, m, h or auto")),
            None if api == Api::V3 => Precision::Auto,
            None => Precision::Nanoseconds,
        };
        let encoding = head.headers.get(CONTENT_ENCODING).map(|value| value.as_bytes().to_ascii_lowercase());
        let gzip = match encoding.as_deref() {
            Some(b"gzip") => true,
            None | Some(b"identity" | b"") => false,
            _ => {
                let message = "Content-Encoding must be gzip or identity";
                return Err(reply::error(
                    StatusCode::UNSUPPORTED_MEDIA_TYPE,
                    "unsupported media type",
                    message,
                ));
            }
        };
        let accept_partial = api != Api::V3 || parameter(head, "accept_partial").as_deref() != Some("false");
        if let Some(reason) = lock(&self.counters.readiness.refusal).as_deref() {
            return Err(reply::unavailable(reason));
        }

        let body = body::receive(incoming, &self.budget, self.options.body_timeout).await?;
        let (answer, answered) = oneshot::channel();
        let connections = self.options.connections - self.places.available_permits();
        self.queue.submit(Job { body, gzip, precision, accept_partial, answer }, connections);
        let outcome = answered.await.map_err(|_| reply::unavailable("the collector is restarting"))?;
        self.counters.readiness.note_write(&outcome);
        Ok(outcome?)
    }

    /// Telegraf's `outputs.influxdb` creates its database at start. There is only one, so nothing is done.
    async fn query(&self, head: &Parts, incoming: &mut Incoming) -> Reply {
        if !self.is_allowed(head) {
            return reply::unauthorized_in_plain_text();
        }
        let form = match body::receive(incoming, &self.budget, self.options.body_timeout).await {
            Ok(form) => form,
            Err(error) => return error.into(),
        };
        let query = form_value(form.bytes(), "q").or(parameter(head, "q")).unwrap_or_default();
        if query.split_whitespace().take(2).map(str::to_ascii_uppercase).eq(["CREATE", "DATABASE"]) {
            reply::json(StatusCode::OK, json!({"results": [{"statement_id": 0}]}))
        } else {
            reply::invalid(NO_QUERIES)
        }
    }
}
