//! `weirlog consume`: the flags, what stops it, and its exit status.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_lite::future::or;

use super::output::reader_has_gone;
use super::printer::{Field, Format, Printer};
use super::remote::{Cluster, Remote};
use super::signals::interruption;
use super::values::{name, separator, topic_name};
use crate::client::{self, Edge, Ending, Reading, Source};
use crate::platform::Platform;
use crate::platform::uring::Uring;
use crate::platform::uring::process;
use crate::types::Offset;

/// How often an idle consumer looks whether anything still reads its output.
const PIPE_POLL: Duration = Duration::from_millis(250);

const EXAMPLES: &str = "\
Examples:
  weirlog consume cities                            what arrives from now on, until Ctrl-C
  weirlog consume cities --from-beginning --exit-at-end
  weirlog consume cities --group billing            share the partitions, and resume next time
  weirlog consume cities --partition 2 --offset 40 --max-messages 10 --print offset,key
  weirlog consume cities --from-beginning --json | jq .value";

/// Print a topic's messages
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
    /// Start at the oldest message, unless the group has an offset [default: at the next to arrive]
    #[arg(long)]
    from_beginning: bool,
    /// Join this group and commit what is printed [default: a new group that commits nothing]
    #[arg(long, short, value_name = "ID", value_parser = name)]
    group: Option<String>,
    /// Read this partition alone, without a group
    #[arg(long, short, value_name = "N", conflicts_with = "group")]
    #[arg(value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Where to start in the partition: a number, earliest or latest
    #[arg(long, short, requires = "partition", conflicts_with_all = ["from_beginning", "group"])]
    #[arg(value_parser = start)]
    offset: Option<Start>,
    /// Stop after this many
    #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    max_messages: Option<i64>,
    /// Stop where the partitions end now
    #[arg(long, short)]
    exit_at_end: bool,
    /// Leave out aborted transactions, and end or wait at the first open one
    #[arg(long)]
    read_committed: bool,
    /// What to print before each value, separated by commas
    #[arg(long, value_name = "FIELDS", value_delimiter = ',')]
    print: Vec<Field>,
    /// What goes between the printed fields
    #[arg(long, value_name = "TEXT", default_value = r"\t", value_parser = separator)]
    separator: String,
    /// Print each message as one line of JSON, with all its fields
    #[arg(long, conflicts_with_all = ["print", "separator"])]
    json: bool,
}

#[derive(Clone, Copy)]
enum Start {
    Edge(Edge),
    Offset(Offset),
}

fn start(text: &str) -> Result<Start, &'static str> {
    match (text, text.parse()) {
        ("earliest", _) => Ok(Start::Edge(Edge::Earliest)),
        ("latest", _) => Ok(Start::Edge(Edge::Latest)),
        (_, Ok(offset @ 0..)) => Ok(Start::Offset(Offset(offset))),
        _ => Err("expected earliest, latest, or a number from 0"),
    }
}

pub fn run(Args { job, remote }: Args) -> Result<ExitCode> {
    remote.run(async |cluster| consume(cluster, job).await)
}

async fn consume(cluster: Cluster, job: Job) -> Result<ExitCode> {
    let generated = format!("weirlog-consume-{:012x}", Uring::random() >> 16);
    let reading = job.reading(&generated);
    let has_goal = reading.until_end || reading.messages_max.is_some();
    let mut printer = Printer::start(job.format()).context("cannot write to stdout")?;
    let (interruption, mut signalled) = (interruption()?, None);
    let stop = or(async { signalled = Some(interruption.await) }, async {
        while !process::stdout_is_closed() {
            Uring::sleep(PIPE_POLL).await;
        }
    });
    let ending = client::consume(cluster, reading, &mut printer, stop).await?;
    match (printer.failure, signalled) {
        (Some(error), _) if !reader_has_gone(&error) => Err(error).context("cannot write to stdout"),
        // A signal is the usual way to stop following a topic, but it cuts short a reading that had an end.
        (_, Some(status)) if has_goal && ending == Ending::Stopped => Ok(status),
        _ => Ok(ExitCode::SUCCESS),
    }
}

impl Job {
    fn reading<'a>(&'a self, generated_group: &'a str) -> Reading<'a> {
        let (start, offset) = match self.offset {
            Some(Start::Edge(edge)) => (edge, None),
            Some(Start::Offset(offset)) => (Edge::Earliest, Some(offset)),
            None => (if self.from_beginning { Edge::Earliest } else { Edge::Latest }, None),
        };
        let source = match (self.partition, &self.group) {
            (Some(index), _) => Source::Partition { index, offset },
            (None, Some(id)) => Source::Group { id, commits: true },
            (None, None) => Source::Group { id: generated_group, commits: false },
        };
        let messages_max = self.max_messages.map(i64::unsigned_abs);
        Reading {
            topic: &self.topic,
            source,
            start,
            messages_max,
            until_end: self.exit_at_end,
            reads_committed: self.read_committed,
        }
    }

    fn format(&self) -> Format {
        if self.json {
            Format::Json { topic: self.topic.clone() }
        } else {
            Format::Text { fields: self.print.clone(), separator: self.separator.clone() }
        }
    }
}
