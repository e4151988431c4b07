//! As much HTTP as probes and scrapers need: one GET or HEAD on each connection, answered in plain text.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

/// A status, and the body.
pub type Answer = (&'static str, String);

pub const OK: &str = "200 OK";
pub const NOT_FOUND: &str = "404 Not Found";
pub const UNAVAILABLE: &str = "503 Service Unavailable";

const CONNECTIONS_MAX: usize = 16;
const REQUEST_MAX_BYTES: usize = 8192;
const HEADERS_MAX: usize = 100;
const REQUEST_LIMIT: Duration = Duration::from_secs(2);
const ANSWER_LIMIT: Duration = Duration::from_secs(30);
const RETRY_DELAY: Duration = Duration::from_millis(20);

/// Serves until the process ends. Connections beyond the limit wait to be accepted.
pub fn serve(
    listener: TcpListener,
    answer: impl Fn(&str) -> Answer + Send + Sync + 'static,
) -> io::Result<()> {
    let answer = Arc::new(answer);
    let named = || thread::Builder::new().name("admin".into());
    let keep_accepting = move || loop {
        let has_room = Arc::strong_count(&answer) <= CONNECTIONS_MAX;
        match has_room.then(|| listener.accept()) {
            Some(Ok((socket, _))) => {
                let answer = answer.clone();
                named().spawn(move || exchange(socket, &*answer)).ok();
            }
            _ => thread::sleep(RETRY_DELAY),
        }
    };
    named().spawn(keep_accepting).map(drop)
}

fn left_until(deadline: Instant) -> io::Result<Option<Duration>> {
    deadline.checked_duration_since(Instant::now()).map(Some).ok_or_else(|| io::ErrorKind::TimedOut.into())
}

fn exchange(mut socket: TcpStream, answer: &impl Fn(&str) -> Answer) -> io::Result<()> {
    let (mut received, mut filled, deadline) = ([0; REQUEST_MAX_BYTES], 0, Instant::now() + REQUEST_LIMIT);
    let ((status, body), wants_body) = loop {
        socket.set_read_timeout(left_until(deadline)?)?;
        let count = socket.read(&mut received[filled..])?;
        filled += count;
        let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
        let mut request = httparse::Request::new(&mut headers);
        break match (request.parse(&received[..filled]), request.method, request.path) {
            (Ok(httparse::Status::Partial), ..) if count > 0 && filled < REQUEST_MAX_BYTES => continue,
            (Ok(httparse::Status::Complete(_)), Some(method @ ("GET" | "HEAD")), Some(target)) => {
                (answer(target.split_once('?').map_or(target, |(path, _)| path)), method == "GET")
            }
            (Ok(httparse::Status::Complete(_)), ..) => (("405 Method Not Allowed", "use GET\n".into()), true),
            _ => (
                ("400 Bad Request", "this is an HTTP listener for /metrics, /health and /ready\n".into()),
                true,
            ),
        };
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\n\
         Allow: GET, HEAD\r\nX-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
        body.len()
    );
    let deadline = Instant::now() + ANSWER_LIMIT;
    for mut rest in [head.as_bytes(), if wants_body { body.as_bytes() } else { &[] }] {
        while !rest.is_empty() {
            socket.set_write_timeout(left_until(deadline)?)?;
            rest = &rest[socket.write(rest)?..];
        }
    }
    Ok(())
}
