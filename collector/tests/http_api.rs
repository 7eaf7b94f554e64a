//! The statuses and limits of `docs/write-api.md`, on a collector that listens on loopback.

mod samples_support;

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use collector::wal::{self, Disk, Log, LogFile, SystemDisk};
use collector::{Collector, http};
use samples_support::{briefs, gzip, read};
use serde_json::{Value, json};
use tokio_rustls::rustls;

const TOKEN: &str = "Authorization: Token secret\r\n";
const GZIP: &str = "Authorization: Token secret\r\nContent-Encoding: gzip\r\n";
const V2: &str = "POST /api/v2/write?org=&bucket=b";
const PATIENCE: Duration = Duration::from_secs(30);

struct Server {
    collector: Collector,
    folder: tempfile::TempDir,
}

struct Answer {
    status: u16,
    headers: HashMap<String, String>,
    body: String,
}

impl Answer {
    fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    fn assert_is(&self, status: u16, phrase: &str) {
        assert_eq!(self.status, status, "{}", self.body);
        assert!(self.json()["message"].as_str().unwrap().contains(phrase), "{}", self.body);
        assert_eq!(self.json()["message"], self.json()["error"]);
        assert_eq!(self.headers.get("retry-after").map(String::as_str), (status == 503).then_some("5"));
    }
}

fn receive(stream: impl Read) -> Answer {
    let mut reader = BufReader::new(stream);
    let mut head = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let status = head.next().unwrap()[9..12].parse().unwrap();
    let header =
        |line: String| line.split_once(": ").map(|(name, value)| (name.to_owned(), value.to_owned()));
    let headers: HashMap<_, _> = head.filter_map(header).collect();
    let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
    Answer { status, headers, body: io::read_to_string(reader.take(length)).unwrap() }
}

/// Chunked, as Telegraf sends it.
fn exchange(mut stream: impl Read + Write, request: &str, headers: &str, body: &[u8]) -> Answer {
    let mut bytes =
        format!("{request} HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n{headers}\r\n").into_bytes();
    for chunk in body.chunks(30_000).chain([&[][..]]) {
        bytes.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    stream.write_all(&bytes).unwrap();
    receive(stream)
}

impl Server {
    fn start() -> Self {
        Self::start_with(SystemDisk, |_, _| {})
    }

    fn start_with(
        disk: impl Disk + 'static,
        adjust: impl FnOnce(&mut http::Options, &mut wal::Options),
    ) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut http = http::Options::new("127.0.0.1:0".into(), vec!["other".into(), "secret".into()], None);
        let mut log =
            wal::Options::new(folder.path().join("wal"), folder.path().join("out"), 0, Duration::MAX);
        adjust(&mut http, &mut log);
        Self { collector: Collector::start(http, || Log::open(log, Box::new(disk))).unwrap(), folder }
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.collector.address()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    fn send(&self, request: &str, headers: &str, body: impl AsRef<[u8]>) -> Answer {
        exchange(self.connect(), request, headers, body.as_ref())
    }

    fn flush(&self) -> Option<Vec<String>> {
        let flush = self.collector.next_flush(PATIENCE).unwrap()?;
        self.collector.release(flush.segment).unwrap();
        Some(briefs(&read(&self.folder.path().join("out"), &flush.files)))
    }

    fn stop(&self) -> Vec<String> {
        self.collector.stop();
        std::iter::from_fn(|| self.flush()).flatten().collect()
    }
}

#[test]
fn every_write_path_stores_and_answers_204() {
    let server = Server::start();
    let two_members = [gzip(b"m f=6 1000\nm g"), gzip(b"=7 1000")].concat();
    let requests = [
        ("POST /write?db=telegraf&rp=&precision=", TOKEN, &b"m a=1 1000"[..]),
        ("POST /write?db=telegraf&precision=u", TOKEN, b"m b=2 1"),
        ("POST /api/v2/write?precision=ms", TOKEN, b"m c=3 1"),
        ("POST /api/v3/write_lp?db=d&no_sync=true", TOKEN, b"m d=4 1"),
        ("POST /behind/a/proxy/api/v2/write", TOKEN, b"m e=5 1000"),
        (V2, GZIP, &two_members),
        (V2, GZIP, b""),
        (V2, TOKEN, b""),
    ];
    for (request, headers, body) in requests {
        assert_eq!(server.send(request, headers, body).status, 204, "{request}");
    }
    let counters = [
        ("requests", 8),
        ("values", 7),
        ("refused_lines", 0),
        ("refused_requests", 0),
        ("pending_values", 7),
        ("old_token_requests", 8),
    ];
    assert_eq!(server.collector.counters(), counters);
    let rows = ["a=1.0 @1", "b=2.0 @1", "c=3.0 @1000", "d=4.0 @1000000", "e=5.0 @1", "f=6.0 @1", "g=7.0 @1"];
    assert_eq!(server.stop(), rows.map(|row| format!("m {row}")));
    assert!(TcpStream::connect(server.collector.address()).is_err());
}

#[test]
fn the_token_is_taken_wherever_clients_put_it() {
    let server = Server::start();
    // The Basic values are "anna:secret" and "secret".
    for value in [
        "Token secret",
        "Bearer other",
        "bearer secret",
        "Basic YW5uYTpzZWNyZXQ=",
        "Basic c2VjcmV0",
        "Token a:secret",
    ] {
        assert_eq!(server.send(V2, &format!("Authorization: {value}\r\n"), "").status, 204, "{value}");
    }
    assert_eq!(server.send("POST /write?u=anna&p=s%65cret", "", "").status, 204);
    for value in ["", "Token", "Token secre", "Token secrets", "secret", "Basic secret", "Token secret:"] {
        server.send(V2, &format!("Authorization: {value}\r\n"), "m v=1").assert_is(401, "token");
    }
    server.send("POST /api/v3/write_lp", "", "m v=1\n".repeat(1 << 20)).assert_is(401, "token");
    let answer = server.send("POST /write?p=wrong", "", "m v=1");
    assert_eq!((answer.status, answer.body.as_str()), (401, "the write token is missing or wrong\n"));
    assert_eq!(server.collector.counters()[3], ("refused_requests", 9));
    assert!(server.stop().is_empty());
}

#[test]
fn good_lines_are_kept_and_bad_ones_named() {
    let server = Server::start();
    let answer = server.send(V2, TOKEN, format!("m a=1 0\nm v=NaN\nm b=2 0\n{}", "m\n".repeat(99)));
    answer.assert_is(400, "partial write: line 2: a field's value is not a number");
    answer.assert_is(400, "dropped=100");
    assert_eq!(answer.json()["data"][0]["original_line"], "m v=NaN");
    assert_eq!(answer.json()["data"].as_array().unwrap().len(), 20);
    server
        .send("POST /api/v3/write_lp?accept_partial=false", TOKEN, "m c=3\nm")
        .assert_is(400, "nothing was stored");
    assert_eq!(server.collector.counters()[2], ("refused_lines", 100));
    assert_eq!(server.stop(), ["m a=1.0", "m b=2.0"]);
}

#[test]
fn requests_that_cannot_be_stored_are_refused_whole() {
    let server = Server::start();
    let packed = gzip(b"m v=1");
    server.send(V2, GZIP, "m v=1").assert_is(400, "gzip");
    server.send(V2, GZIP, &packed[..packed.len() - 1]).assert_is(400, "gzip");
    server.send("POST /write?precision=days", TOKEN, "m v=1").assert_is(400, "precision");
    server.send(V2, &format!("{TOKEN}Content-Encoding: br\r\n"), "m v=1").assert_is(415, "gzip");
    server.send("PUT /write", TOKEN, "m v=1").assert_is(405, "POST");
    server.send("POST /elsewhere", TOKEN, "m v=1").assert_is(404, "/api/v2/write");

    let comments =
        |bytes: usize| format!("#{}\n", "x".repeat(1022)).repeat(bytes >> 10) + &"\n".repeat(bytes % 1024);
    assert_eq!(server.send(V2, TOKEN, comments(32 << 20)).status, 204);
    server.send(V2, TOKEN, comments((32 << 20) + 1)).assert_is(413, "33554432 bytes");
    assert_eq!(server.send(V2, GZIP, gzip(comments(64 << 20).as_bytes())).status, 204);
    server.send(V2, GZIP, gzip(comments((64 << 20) + 1).as_bytes())).assert_is(413, "after gunzip");
    server.send(V2, TOKEN, "m v=1\n".repeat(2_000_001)).assert_is(413, "2000000 values");
    assert!(server.stop().is_empty());
}

#[test]
fn the_other_calls_of_clients_are_answered() {
    let server = Server::start();
    let ping = server.send("GET /ping", "", "");
    assert_eq!((ping.status, ping.headers["x-influxdb-build"].as_str()), (204, "vdiscope"));
    assert_eq!(server.send("GET /health", "", "").json()["status"], "pass");
    assert_eq!(server.send("GET /ready", "", "").json()["status"], "ready");
    for (request, body) in
        [("POST /query", "q=CREATE+DATABASE+%22a%22"), ("GET /query?q=create%20database%20a", "")]
    {
        let answer = server.send(request, TOKEN, body);
        assert_eq!((answer.status, answer.json()), (200, json!({"results": [{"statement_id": 0}]})));
        assert_eq!(server.send(request, "", body).status, 401);
    }
    server.send("POST /query", TOKEN, "q=SELECT+*+FROM+m").assert_is(400, "vdiscope sql");
    server.send("POST /api/v2/query", TOKEN, "from(bucket: \"b\")").assert_is(400, "no Flux");
}

#[test]
fn a_segment_is_due_by_age_without_further_writes() {
    let server = Server::start_with(SystemDisk, |_, log| log.flush_after = Duration::from_millis(20));
    assert_eq!(server.send(V2, TOKEN, "m v=1 0").status, 204);
    assert_eq!(server.flush().unwrap(), ["m v=1.0"]);
}

#[test]
fn a_full_backlog_gives_503_until_it_is_flushed() {
    let server = Server::start_with(SystemDisk, |_, log| (log.segment_bytes, log.backlog_bytes) = (1, 1));
    assert_eq!(server.send(V2, TOKEN, "m v=1 0").status, 204);
    server.send(V2, TOKEN, "m v=2 0").assert_is(503, "again later");
    server.send("GET /ready", "", "").assert_is(503, "again later");
    assert_eq!(server.flush().unwrap(), ["m v=1.0"]);
    assert_eq!(server.send(V2, TOKEN, "m v=2 0").status, 204);
}

struct FullOnce(bool);

impl Disk for FullOnce {
    fn create(&mut self, path: &Path) -> io::Result<Box<dyn LogFile>> {
        if std::mem::take(&mut self.0) {
            Err(io::ErrorKind::StorageFull.into())
        } else {
            SystemDisk.create(path)
        }
    }
}

#[test]
fn a_full_disk_gives_503_even_with_bad_lines_and_then_recovers() {
    let server = Server::start_with(FullOnce(true), |_, _| {});
    server.send(V2, TOKEN, "m a=1 0\nbad").assert_is(503, "the log cannot be written");
    server.send("GET /ready", "", "").assert_is(503, "the log cannot be written");
    assert_eq!(server.send(V2, TOKEN, "m b=2 0").status, 204);
    assert_eq!(server.send("GET /ready", "", "").status, 200);
    assert_eq!(server.stop(), ["m b=2.0"]);
}

#[test]
fn a_fault_fails_ready_and_only_a_refusal_turns_writes_away() {
    let server = Server::start();
    server.collector.set_faults(vec!["findings are stale".into()]);
    assert_eq!(server.send(V2, TOKEN, "m a=1 0").status, 204);
    server.collector.refuse_writes(Some("the disk is full".into()));
    server.send(V2, TOKEN, "m b=2 0").assert_is(503, "the disk is full");
    server.send("GET /ready", "", "").assert_is(503, "the disk is full; findings are stale");
    server.collector.set_faults(Vec::new());
    server.collector.refuse_writes(None);
    assert_eq!(server.send("GET /ready", "", "").status, 200);
    assert_eq!(server.stop(), ["m a=1.0"]);
}

/// Makes no file until the test lets it.
struct Stuck(Arc<Barrier>);

impl Disk for Stuck {
    fn create(&mut self, path: &Path) -> io::Result<Box<dyn LogFile>> {
        self.0.wait();
        SystemDisk.create(path)
    }
}

#[test]
fn the_log_is_busy_for_as_long_as_the_disk_does_not_answer() {
    let disk = Arc::new(Barrier::new(2));
    let server = Server::start_with(Stuck(disk.clone()), |_, _| {});
    let until = |holds: fn(Duration) -> bool| {
        let began = Instant::now();
        while !holds(server.collector.log_busy_for()) && began.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(5));
        }
        began.elapsed() < PATIENCE
    };
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(server.send(V2, TOKEN, "m a=1 0").status, 204));
        let was_busy = until(|busy| busy > Duration::from_millis(100));
        disk.wait();
        assert!(was_busy);
    });
    assert!(until(|busy| busy.is_zero()));
}

#[test]
fn slow_and_idle_connections_are_ended_and_memory_is_given_back() {
    let server = Server::start_with(SystemDisk, |http, _| {
        (http.idle_timeout, http.body_timeout) = (Duration::from_secs(1), Duration::from_secs(1));
        http.buffered_bytes = 10;
    });
    let (mut idle, mut slow) = (server.connect(), server.connect());
    assert_eq!(exchange(&idle, "GET /ping", "", b"").status, 204);
    write!(slow, "{V2} HTTP/1.1\r\n{TOKEN}Content-Length: 99\r\n\r\nm slow=1\n").unwrap();
    receive(&slow).assert_is(503, "in time");
    assert_eq!(idle.read(&mut [0]).unwrap(), 0);
    server.send(V2, TOKEN, "m large=1 0").assert_is(503, "too many writes");
    assert_eq!(server.send(V2, TOKEN, "m v=1 0").status, 204);
    assert_eq!(server.stop(), ["m v=1.0"]);
}

#[test]
fn a_connection_past_the_limit_is_closed() {
    let server = Server::start_with(SystemDisk, |http, _| http.connections = 1);
    let first = server.connect();
    assert_eq!(server.connect().read(&mut [0]).unwrap(), 0);
    assert_eq!(exchange(first, V2, TOKEN, b"m v=1").status, 204);
}

#[test]
fn writes_from_many_connections_are_all_stored() {
    let server = Server::start_with(SystemDisk, |_, log| log.segment_bytes = 20_000);
    std::thread::scope(|scope| {
        for host in 0..16 {
            let stream = server.connect();
            scope.spawn(move || {
                for time in 0..25 {
                    assert_eq!(
                        exchange(&stream, V2, TOKEN, format!("m,host={host} v=1 {time}").as_bytes()).status,
                        204
                    );
                }
            });
        }
    });
    let rows = server.stop();
    assert_eq!((rows.len(), rows.iter().collect::<std::collections::HashSet<_>>().len()), (400, 400));
}

#[test]
fn a_stop_answers_the_request_in_flight() {
    let server = Server::start();
    let mut stream = server.connect();
    write!(stream, "{V2} HTTP/1.1\r\n{TOKEN}Expect: 100-continue\r\nContent-Length: 7\r\n\r\n").unwrap();
    assert_eq!(receive(&stream).status, 100);
    std::thread::scope(|scope| {
        let stopped = scope.spawn(|| server.stop());
        while TcpStream::connect(server.collector.address()).is_ok() {
            std::thread::sleep(Duration::from_millis(5));
        }
        stream.write_all(b"m v=1 0").unwrap();
        assert_eq!(receive(&stream).status, 204);
        assert_eq!(stopped.join().unwrap(), ["m v=1.0"]);
    });
}

#[test]
#[expect(deprecated, reason = "the client uses the server's provider")]
fn writes_are_taken_over_tls() {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let (certificate, key) = (folder.path().join("cert.pem"), folder.path().join("key.pem"));
    std::fs::write(&certificate, identity.cert.pem()).unwrap();
    std::fs::write(&key, identity.signing_key.serialize_pem()).unwrap();
    let server = Server::start_with(SystemDisk, |http, _| http.tls = Some((certificate, key)));

    let mut roots = rustls::RootCertStore::empty();
    roots.add(identity.cert.der().clone()).unwrap();
    let config = rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let client = rustls::ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
    assert_eq!(
        exchange(rustls::StreamOwned::new(client, server.connect()), V2, TOKEN, b"m v=1 0").status,
        204
    );
    assert_eq!(server.stop(), ["m v=1.0"]);
}
