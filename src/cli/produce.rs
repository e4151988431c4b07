//! `weirlog produce`: each line of stdin becomes a record. A thread reads, so that input gathers while a round of
//! requests is under way.

use std::io::{self, IsTerminal, Read};
use std::pin::pin;
use std::process::ExitCode;
use std::thread;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures_channel::mpsc;
use futures_lite::future::{block_on, or, poll_fn};
use futures_util::{FutureExt, StreamExt};
use serde_json::json;

use super::lines::{Line, Lines};
use super::output::{counted, note, print_json};
use super::remote::{Cluster, Remote};
use super::signals::interruption;
use super::values::{separator, topic_name};
use crate::client::{Outgoing, Producer};
use crate::platform::uring::Uring;
use crate::record::Codec;

const LINE_MAX_BYTES: usize = 32 << 20;
const READ_BYTES: usize = 128 << 10;
/// How many reads may wait for the producer.
const READS_MAX: usize = 8;

const EXAMPLES: &str = "\
Examples:
  weirlog produce cities                            type lines, and end with Ctrl-D
  weirlog produce cities --partition 0 < cities.txt
  echo 'pt:Lisbon' | weirlog produce capitals --key-separator :
  echo 'pt:NULL' | weirlog produce capitals --key-separator : --null-marker NULL

The exit status is 0 only if every line was acknowledged by all in-sync replicas.";

/// Send each line of stdin to a topic
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    #[command(flatten)]
    job: Job,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
struct Job {
    /// The topic's name
    #[arg(value_parser = topic_name)]
    topic: String,
    /// What precedes its first occurrence in a line is the key. A line without it has no key
    #[arg(long, short, value_name = "TEXT", value_parser = separator)]
    key_separator: Option<String>,
    /// Send everything here [default: by the key's hash, or in turn without a key]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// A value equal to this is sent as null, which deletes its key from a compacted topic
    #[arg(long, value_name = "TEXT")]
    null_marker: Option<String>,
    /// The codec of each batch
    #[arg(long, value_name = "CODEC", default_value = "none")]
    compression: Codec,
    /// At the end, print how many lines were read and acknowledged
    #[arg(long)]
    json: bool,
}

type Input = mpsc::Receiver<io::Result<Vec<Line>>>;

struct Run {
    job: Job,
    producer: Producer<Uring>,
    lines: u64,
}

pub fn run(Args { job, remote }: Args) -> Result<ExitCode> {
    remote.run(async |cluster| produce(cluster, job).await)
}

async fn produce(cluster: Cluster, job: Job) -> Result<ExitCode> {
    let producer = Producer::open(cluster, &job.topic, job.partition, job.compression).await?;
    let (interruption, is_typed) = (interruption()?, io::stdin().is_terminal());
    if is_typed {
        note(&format!("Each line goes to {}. End with Ctrl-D.", job.topic));
    }
    let mut run = Run { job, producer, lines: 0 };
    let outcome = run.send_all(read_stdin(is_typed)?, interruption).await;

    run.report_too_large();
    let Run { job, producer, lines } = run;
    if job.json {
        print_json(&json!({ "topic": job.topic, "lines": lines, "acknowledged": producer.acknowledged() }))?;
    }
    let tally = format!("{} of {} acknowledged", producer.acknowledged(), counted(lines as usize, "line"));
    match (outcome, producer.oldest_waiting()) {
        (Err(error), Some(line)) => bail!("{error:#}. Stopped at line {line}, with {tally}"),
        (Err(error), None) => bail!("{error:#}. Stopped with {tally}"),
        (Ok(_), _) if producer.acknowledged() < lines => bail!("only {tally}"),
        // Ctrl-C is a usual way to stop typing, but it cuts a file short.
        (Ok(Some(status)), _) if !is_typed => {
            note(&format!("Interrupted with {tally}."));
            Ok(status)
        }
        (Ok(_), _) => Ok(ExitCode::SUCCESS),
    }
}

impl Run {
    /// Returns the signal's exit status if one came before the input's end.
    async fn send_all(
        &mut self,
        mut input: Input,
        interruption: impl Future<Output = ExitCode>,
    ) -> Result<Option<ExitCode>> {
        let (mut interruption, mut status) = (pin!(interruption.fuse()), None);
        loop {
            let mut next = match or(interruption.as_mut().map(Err), input.next().map(Ok)).await {
                Ok(None) => return Ok(status),
                Ok(next) => next,
                // What is queued is still sent.
                Err(signalled) => {
                    status = Some(signalled);
                    input.close();
                    continue;
                }
            };
            let mut unreadable = None;
            while let Some(read) = next.take() {
                match read {
                    Ok(lines) => self.push(lines).await?,
                    Err(error) => unreadable = Some(error),
                }
                if !self.producer.is_full() {
                    next = input.next().now_or_never().flatten();
                }
            }
            self.producer.flush().await?;
            self.report_too_large();
            unreadable.map_or(Ok(()), Err).context("cannot read stdin")?;
        }
    }

    async fn push(&mut self, lines: Vec<Line>) -> Result<()> {
        let mut records = Vec::with_capacity(lines.len());
        for line in lines {
            self.lines += 1;
            match line {
                Line::Whole(line) => records.push(self.job.record(self.lines, line)),
                Line::TooLong => note(&format!(
                    "error: line {} was left out: it is longer than {} MiB",
                    self.lines,
                    LINE_MAX_BYTES >> 20
                )),
            }
        }
        Ok(self.producer.push(records).await?)
    }

    fn report_too_large(&mut self) {
        for line in self.producer.take_too_large() {
            note(&format!(
                "error: line {line} was left out: it is larger than the topic's max.message.bytes"
            ));
        }
    }
}

impl Job {
    fn record(&self, number: u64, mut line: Bytes) -> Outgoing {
        let key = self.key_separator.as_ref().and_then(|separator| {
            let length = line.windows(separator.len()).position(|window| window == separator.as_bytes())?;
            Some(line.split_to(length + separator.len()).slice(..length))
        });
        let is_null = self.null_marker.as_ref().is_some_and(|marker| line == marker.as_bytes());
        Outgoing { number, key, value: (!is_null).then_some(line) }
    }
}

fn read_stdin(is_typed: bool) -> io::Result<Input> {
    let (mut sender, input) = mpsc::channel(READS_MAX);
    let mut send =
        move |read| block_on(poll_fn(|cx| sender.poll_ready(cx))).and_then(|()| sender.start_send(read));
    thread::Builder::new().name("stdin".into()).spawn(move || {
        let (mut lines, mut buffer) = (Lines::new(LINE_MAX_BYTES), vec![0; READ_BYTES]);
        loop {
            match io::stdin().read(&mut buffer) {
                Ok(0) => return send(Ok(Vec::from_iter(lines.finish()))),
                Ok(bytes) => send(Ok(lines.feed(&buffer[..bytes])))?,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // The terminal has closed.
                Err(error) if is_typed && error.raw_os_error() == Some(libc::EIO) => return Ok(()),
                Err(error) => return send(Err(error)),
            }
        }
    })?;
    Ok(input)
}
