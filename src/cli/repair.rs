//! `weirlog repair`: salvages a stopped broker's damaged directories, and says what is gone.

use std::cell::Cell;
use std::ops::Range;
use std::process::ExitCode;

use anyhow::Result;

use self::Label::*;
use super::output::{listed, note, print, printable, warn};
use super::settings::SettingsArgs;
use crate::broker::repair::{Finding, repair};
use crate::cluster::TopicFate;
use crate::config;
use crate::platform::uring;
use crate::storage::repair::Finding as Logs;
use crate::types::Offset;

const EXAMPLES: &str = "\
Examples:
  weirlog inspect data                       first see what is damaged; this changes nothing
  weirlog repair --data-dir data
  weirlog repair /etc/weirlog/server.properties

Give it the settings that the broker starts with. A backup's copy of a segment that has not changed since loses less.
Never put back single files of the journal folder.
Bytes that it takes out of a segment are kept beside it, in a .lost file.";

/// Salvage a stopped broker's damaged data, and say what is gone
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    settings: SettingsArgs,
    /// Salvages this replica although it has others, for when all are damaged. Use it on one node only
    #[arg(long, value_name = "TOPIC-PARTITION")]
    last_replica: Vec<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let loaded = config::load(&args.settings.into())?;
    loaded.warnings.iter().for_each(|warning| warn(warning));
    uring::start("repair", None, async move || {
        let worst = Cell::new(None);
        let report = |finding| {
            let (label, text) = describe(finding);
            worst.set(worst.get().max(Some(label)));
            let label = format!("{label:?}").to_lowercase();
            print(format_args!("{label}: {}\n", printable(&text))).unwrap_or_else(|_| note(&text));
        };
        repair(loaded.config, &args.last_replica, &report).await?;
        note(match worst.get() {
            None => "no damage",
            Some(Found | Mended) => "the broker can start, and nothing is lost",
            Some(Left | Unsure) => "the broker can start, and nothing is known to be lost",
            Some(Lost) => "the broker can start, without what is listed as lost",
        });
        Ok(ExitCode::SUCCESS)
    })?
    .join()
}

/// What a line starts with, the gravest last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Found,
    Mended,
    Left,
    Unsure,
    Lost,
}

fn describe(finding: Finding) -> (Label, String) {
    let span = |offsets: Range<Offset>| match offsets.end - offsets.start {
        1 => format!("offset {}", offsets.start),
        _ => format!("offsets {} to {}", offsets.start, offsets.end.0 - 1),
    };
    match finding {
        Finding::Logs(Logs::Damage(text)) => (Found, text),
        Finding::Logs(Logs::Lost(log, offsets)) => (Lost, format!("{log}, {}", span(offsets))),
        Finding::Logs(Logs::Withdrawn(log, producer, offsets)) => (
            Lost,
            format!(
                "{log}, what producer {producer} wrote within {}, since its transaction may have been aborted",
                span(offsets)
            ),
        ),
        Finding::Logs(Logs::Cut(log, end)) => {
            (Lost, format!("{log}, any records from offset {end} on; new records get those offsets"))
        }
        Finding::Logs(Logs::JournalLost) => (
            Lost,
            "any partition's records since the last checkpoint may be gone, and new records may get their offsets".into(),
        ),
        Finding::Logs(Logs::Mended(log)) => (Mended, log),
        Finding::Logs(Logs::EndsUnknown) => {
            (Unsure, "where each partition ended, so one that has also been cut short goes unnoticed".into())
        }
        Finding::Logs(Logs::LeftToHeal(log)) => {
            (Left, format!("{log}, to be copied from another replica; if all are damaged, see --last-replica"))
        }
        Finding::Restored(what) => (Mended, what.into()),
        Finding::Rebuilt => (Lost, "some of the metadata; check topics, settings, users and ACLs".into()),
        Finding::Topic(TopicFate::Dropped(topic)) => {
            (Lost, format!("topic {topic}, which the metadata lists and which has no folder"))
        }
        Finding::Topic(TopicFate::Frozen(topic, before)) => {
            let before = match before {
                None => "its settings are gone".into(),
                Some(settings) if settings.is_empty() => "it had the defaults".into(),
                Some(settings) => format!("it had {}", listed(settings.iter().map(|(key, value)| format!("{key}={value}")))),
            };
            (Unsure, format!("topic {topic} keeps every record until you set its retention and cleanup.policy; {before}"))
        }
    }
}
