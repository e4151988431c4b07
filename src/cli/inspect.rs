//! `weirlog inspect`: prints and verifies stored files.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Stdout, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::output::{JsonBytes, Table, counted, note, printable_bytes, printable_json, reader_has_gone, utc};
use crate::broker::metadata_floor;
use crate::cluster::{Identity, StoredMetadata};
use crate::platform::Platform;
use crate::platform::uring::{self, Uring};
use crate::record::{Batch, BatchHeader, Marker, Record};
use crate::storage::folder_name;
use crate::storage::inspect::{Contents, Finding, Inspector, is_data_dir};
use crate::types::{PartitionId, Position};

const EXAMPLES: &str = "\
Examples:
  weirlog inspect data                       each partition, the journal and the metadata
  weirlog inspect data/cities-0              each segment
  weirlog inspect data/cities-0 --records    each record
  weirlog inspect data/cities-0/00000000000000000000.log --json

It changes nothing, and exits with 1 if it finds damage. Files that a running broker is changing may look damaged.";

/// Print and verify a segment, a partition or a data directory, without a broker
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A segment or one of its indexes, a partition's folder, or a data directory
    path: PathBuf,
    /// Print every record of a segment or a partition
    #[arg(long)]
    records: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

/// What gets a line of its own.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    Records,
    Batches,
    Segments,
    Partitions,
}

struct Printer {
    level: Level,
    json: bool,
    out: BufWriter<Stdout>,
    /// Segments and partitions wait here to be aligned. Batches and records are too many for that.
    table: Table,
    total: Contents,
    problems: usize,
}

pub fn run(args: Args) -> Result<ExitCode> {
    uring::start("inspect", None, async move || inspect(args).await)?.join()
}

async fn inspect(Args { path, records, json }: Args) -> Result<ExitCode> {
    let mut path = path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(path.is_dir() || path.is_file(), "{} is neither a file nor a directory", path.display());
    let names = if path.is_dir() { Some(Uring::list(&path).await?) } else { None };
    let level = match &names {
        None => Level::Batches,
        Some(names) if is_data_dir(names) => Level::Partitions,
        Some(names) => {
            let has_log = names.iter().any(|name| name.ends_with(".log") || name == "partition.metadata");
            ensure!(has_log, "{} is neither a data directory nor a partition's folder", path.display());
            Level::Segments
        }
    };
    ensure!(!records || level != Level::Partitions, "--records needs a partition's folder or a segment");
    if level == Level::Batches
        && path
            .extension()
            .is_some_and(|kind| ["index", "timeindex", "txnindex"].iter().any(|it| kind == *it))
    {
        path.set_extension("log");
    }

    let mut printer = Printer::new(if records { Level::Records } else { level }, json);
    let mut listed = BTreeMap::new();
    if Identity::path(&path).exists() || metadata_floor::path(&path).exists() {
        match listed_partitions(&path).await {
            Ok(partitions) => listed = partitions,
            Err(error) => printer.show(Finding::Problem(format!("{error:#}"))),
        }
    }
    let mut show = |finding: Finding<'_>| printer.show(finding);
    let mut inspector = Inspector::new(&mut show);
    match level {
        Level::Partitions => inspector.data_dir::<Uring>(&path, &names.unwrap_or_default(), &listed).await,
        Level::Segments => inspector.partition::<Uring>(&path).await,
        _ => inspector.segment::<Uring>(&path).await,
    }
    Ok(printer.finish())
}

/// Verifies the metadata, and names the folders of the partitions that it gives this node.
async fn listed_partitions(data_dir: &Path) -> Result<BTreeMap<PartitionId, String>> {
    let node = Identity::load::<Uring>(data_dir).await?.node_id;
    let StoredMetadata { image, damage, .. } = StoredMetadata::read::<Uring>(data_dir).await?;
    if let Some(damage) = damage.first() {
        bail!("{damage}");
    }
    metadata_floor::load::<Uring>(data_dir).await?;
    Ok(image.replicas_on(node).map(|(id, topic)| (id, folder_name(&topic.name, id.index))).collect())
}

impl Printer {
    fn new(level: Level, json: bool) -> Self {
        let name = if level == Level::Partitions { "PARTITION" } else { "SEGMENT" };
        let headings = [name, "START", "END", "BATCHES", "RECORDS", "BYTES", "SEGMENTS", "JOURNALED"];
        let table = Table::new(&headings[..if level == Level::Partitions { 8 } else { 6 }]);
        let mut printer = Self {
            level,
            json,
            out: BufWriter::new(io::stdout()),
            table,
            total: Contents::default(),
            problems: 0,
        };
        if level == Level::Batches && !json {
            printer.line(&batch_line(
                [
                    "POSITION",
                    "FIRST",
                    "LAST",
                    "RECORDS",
                    "BYTES",
                    "CODEC",
                    "EPOCH",
                    "PRODUCER",
                    "MAX-TIME",
                    "TRANSACTION",
                ]
                .map(String::from),
            ));
        }
        printer
    }

    fn show(&mut self, finding: Finding<'_>) {
        match finding {
            Finding::Record(header, record) if self.level == Level::Records => self.record(header, record),
            Finding::Batch(at, batch) if self.level == Level::Batches => self.batch(at, batch),
            Finding::Segment(name, contents) => {
                self.total.segments += 1;
                self.total.records += contents.records;
                if self.level == Level::Segments {
                    self.row("segment", name, contents);
                }
            }
            Finding::Partition(name, contents) => {
                self.total.journaled += contents.journaled;
                if self.level == Level::Partitions {
                    self.row("partition", name, contents);
                }
            }
            Finding::Problem(text) => {
                self.problems += 1;
                self.remark("problem", &text);
            }
            Finding::Note(text) => self.remark("note", &text),
            Finding::Record(..) | Finding::Batch(..) => {}
        }
    }

    fn record(&mut self, header: &BatchHeader, record: &Record<'_>) {
        let (offset, timestamp) = (record.offset(header).0, record.timestamp(header));
        if self.json {
            let headers = record
                .headers()
                .map(|(key, value)| json!({"key": JsonBytes(key), "value": value.map(JsonBytes)}));
            let (key, value, headers) =
                (record.key.map(JsonBytes), record.value.map(JsonBytes), headers.collect::<Vec<_>>());
            return self.object(&json!({
                "type": "record", "offset": offset, "timestamp": timestamp, "key": key, "value": value, "headers": headers,
            }));
        }
        let text = |bytes: Option<&[u8]>| bytes.map_or_else(|| "null".to_owned(), printable_bytes);
        let headers: Vec<_> =
            record.headers().map(|(key, value)| format!("{}={}", text(Some(key)), text(value))).collect();
        let (time, headers, key, value) =
            (utc(timestamp), headers.join(","), text(record.key), text(record.value));
        self.line(&format!("{time}\toffset:{offset}\theaders:{headers}\t{key}\t{value}"));
    }

    fn batch(&mut self, at: Position, batch: Batch<'_>) {
        let header = batch.header;
        let transaction = match Marker::of(header, batch.body()) {
            Some(marker) => Some(if marker.commits { "commit" } else { "abort" }),
            None => header.is_transactional().then_some("write"),
        };
        let codec =
            header.codec().map_or_else(|| "unknown".to_owned(), |codec| format!("{codec:?}").to_lowercase());
        let (first, last, records) =
            (header.first_offset().0, header.last_offset().0, header.record_count.get());
        let (bytes, epoch, producer, time) =
            (header.size(), header.epoch().0, header.producer_id.get(), header.max_timestamp.get());
        if self.json {
            return self.object(&json!({
                "type": "batch", "position": at.0, "first_offset": first, "last_offset": last, "records": records,
                "bytes": bytes, "codec": codec, "leader_epoch": epoch, "producer_id": producer, "max_timestamp": time,
                "transaction": transaction,
            }));
        }
        let cells: [&dyn ToString; 10] = [
            &at,
            &first,
            &last,
            &records,
            &bytes,
            &codec,
            &epoch,
            &producer,
            &utc(time),
            &transaction.unwrap_or("-"),
        ];
        self.line(&batch_line(cells.map(ToString::to_string)));
    }

    fn row(&mut self, kind: &str, name: &str, contents: Contents) {
        let Contents { first, end, segments, batches, records, bytes, journaled } = contents;
        if self.json {
            return self.object(&json!({
                "type": kind, "name": name, "start_offset": first.0, "end_offset": end.0, "segments": segments,
                "batches": batches, "records": records, "bytes": bytes, "journaled_records": journaled,
            }));
        }
        let cells: [&dyn std::fmt::Display; 8] =
            [&name, &first, &end, &batches, &records, &bytes, &segments, &journaled];
        self.table.row(&cells[..if self.level == Level::Partitions { 8 } else { 6 }]);
    }

    fn remark(&mut self, kind: &str, text: &str) {
        if self.json {
            self.object(&json!({"type": kind, "message": text}));
        } else {
            self.write(Write::flush);
            note(&format!("{kind}: {text}"));
        }
    }

    fn finish(mut self) -> ExitCode {
        let Contents { segments, records, journaled, .. } = self.total;
        if self.json {
            self.object(&json!({
                "type": "summary", "segments": segments, "records": records, "journaled_records": journaled, "problems": self.problems,
            }));
        } else if matches!(self.level, Level::Segments | Level::Partitions) {
            self.line(self.table.to_string().trim_end());
        }
        self.write(Write::flush);
        if !self.json {
            let more = if journaled > 0 {
                format!(", and {journaled} more only in the journal")
            } else {
                String::new()
            };
            let verdict =
                if self.problems == 0 { "no damage".to_owned() } else { counted(self.problems, "problem") };
            note(&format!(
                "{} in {}{more}: {verdict}",
                counted(records as usize, "record"),
                counted(segments as usize, "segment")
            ));
        }
        ExitCode::from(u8::from(self.problems > 0))
    }

    fn object(&mut self, value: &Value) {
        self.line(&printable_json(value.to_string()));
    }

    fn line(&mut self, text: &str) {
        self.write(|out| writeln!(out, "{text}"));
    }

    /// Ends the process if stdout fails, since there may be terabytes left that nobody would see.
    fn write(&mut self, write: impl FnOnce(&mut BufWriter<Stdout>) -> io::Result<()>) {
        match write(&mut self.out) {
            Ok(()) => {}
            Err(error) if reader_has_gone(&error) => std::process::exit((self.problems > 0).into()),
            Err(error) => {
                note(&format!("error: cannot write to stdout: {error}"));
                std::process::exit(1);
            }
        }
    }
}

fn batch_line(
    [position, first, last, records, bytes, codec, epoch, producer, time, transaction]: [String; 10],
) -> String {
    format!(
        "{position:<10}  {first:<12}  {last:<12}  {records:<7}  {bytes:<8}  {codec:<6}  {epoch:<5}  {producer:<8}  {time:<24}  {transaction}"
    )
}
