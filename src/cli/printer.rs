//! Puts consumed messages on stdout. A thread does the writing, so that a slow reader blocks nothing else.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::mpsc;
use std::thread;

use futures_channel::oneshot;
use serde::Serialize;

use super::output::{JsonBytes, printable_bytes, printable_json, utc};
use crate::client::{Message, Sink};

/// Output is written, and may then be committed, in pieces of about this size.
const PIECE_BYTES: usize = 32 << 10;

/// What may be printed before a value, in the order in which it is.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Field {
    Time,
    Partition,
    Offset,
    Headers,
    Key,
    All,
}

pub enum Format {
    Text { fields: Vec<Field>, separator: String },
    Json { topic: String },
}

#[derive(Serialize)]
struct JsonMessage<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    timestamp: i64,
    key: Option<JsonBytes<'a>>,
    value: Option<JsonBytes<'a>>,
    headers: Vec<JsonHeader<'a>>,
}

#[derive(Serialize)]
struct JsonHeader<'a> {
    key: JsonBytes<'a>,
    value: Option<JsonBytes<'a>>,
}

pub struct Printer {
    format: Format,
    /// A terminal gets escapes. Anything else gets the bytes as they are.
    is_terminal: bool,
    piece: Vec<u8>,
    /// Holds one piece at most, since each is awaited.
    writer: mpsc::Sender<(Vec<u8>, oneshot::Sender<io::Result<()>>)>,
    pub failure: Option<io::Error>,
}

impl Printer {
    pub fn start(format: Format) -> io::Result<Self> {
        // Unbuffered, so that a write that has returned has left the process.
        let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let (writer, pieces) = mpsc::channel();
        let printer =
            Self { format, is_terminal: stdout.is_terminal(), piece: Vec::new(), writer, failure: None };
        thread::Builder::new().name("stdout".into()).spawn(move || {
            for (piece, done) in pieces {
                done.send(stdout.write_all(&piece)).ok();
            }
        })?;
        Ok(printer)
    }
}

impl Sink for Printer {
    fn push(&mut self, message: &Message<'_>) {
        match &self.format {
            Format::Text { fields, separator } => {
                write_text(&mut self.piece, message, fields, separator, self.is_terminal);
            }
            Format::Json { topic } => self.piece.extend(json(topic, message).as_bytes()),
        }
        self.piece.push(b'\n');
    }

    fn is_full(&self) -> bool {
        self.piece.len() >= PIECE_BYTES
    }

    async fn flush(&mut self) -> bool {
        if !self.piece.is_empty() {
            let (done, written) = oneshot::channel();
            self.writer.send((std::mem::take(&mut self.piece), done)).expect("the writer outlives us");
            self.failure = written.await.expect("the writer always answers").err();
        }
        self.failure.is_none()
    }
}

fn write_text(out: &mut Vec<u8>, message: &Message<'_>, fields: &[Field], separator: &str, escapes: bool) {
    let Message { partition, offset, timestamp, record } = message;
    let put = |out: &mut Vec<u8>, bytes: Option<&[u8]>| match bytes {
        None => out.extend(b"null"),
        Some(bytes) if escapes => out.extend(printable_bytes(bytes).as_bytes()),
        Some(bytes) => out.extend(bytes),
    };
    let mut field = |field, write: &dyn Fn(&mut Vec<u8>)| {
        if fields.contains(&field) || fields.contains(&Field::All) {
            write(out);
            out.extend(separator.as_bytes());
        }
    };
    field(Field::Time, &|out| out.extend(utc(*timestamp).as_bytes()));
    field(Field::Partition, &|out| out.extend(format!("partition:{partition}").as_bytes()));
    field(Field::Offset, &|out| out.extend(format!("offset:{offset}").as_bytes()));
    field(Field::Headers, &|out| {
        out.extend(b"headers:");
        for (index, (key, value)) in record.headers().enumerate() {
            out.extend((index > 0).then_some(b','));
            put(out, Some(key));
            out.push(b'=');
            put(out, value);
        }
    });
    field(Field::Key, &|out| put(out, record.key));
    put(out, record.value);
}

fn json(topic: &str, Message { partition, offset, timestamp, record }: &Message<'_>) -> String {
    let headers =
        record.headers().map(|(key, value)| JsonHeader { key: JsonBytes(key), value: value.map(JsonBytes) });
    let message = JsonMessage {
        topic,
        partition: *partition,
        offset: offset.0,
        timestamp: *timestamp,
        key: record.key.map(JsonBytes),
        value: record.value.map(JsonBytes),
        headers: headers.collect(),
    };
    printable_json(serde_json::to_string(&message).expect("it is only numbers and strings"))
}
