//! `weirlog repair`: salvages a stopped broker's damaged directories, and says what is gone.

use std::cell::Cell;
use std::ops::Range;
use std::process::ExitCode;

use anyhow::Result;

use super::output::{note, print, printable};
use super::settings::SettingsArgs;
use crate::broker::repair::{Finding, repair};
use crate::config;
use crate::platform::uring;
use crate::storage::repair::Finding as Logs;
use crate::types::Offset;

const EXAMPLES: &str = "\
Examples:
  weirlog inspect data                       first see what is damaged; this changes nothing
  weirlog repair --data-dir data
  weirlog repair /etc/weirlog/server.properties

Give it the settings that the broker starts with. Restoring a damaged file from a backup loses less.
Bytes that it takes out of a segment are kept beside it, in a .lost file.";

/// Salvage a stopped broker's damaged data, and say what is gone
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    settings: SettingsArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let config = config::load(&args.settings.into())?.config;
    uring::start("repair", None, async move || {
        let (found, lost) = (Cell::new(false), Cell::new(false));
        let report = |finding| {
            let (label, text) = describe(finding);
            found.set(true);
            lost.update(|lost| lost || label == LOST);
            print(format_args!("{label}: {}\n", printable(&text))).unwrap_or_else(|_| note(&text));
        };
        repair(config, &report).await?;
        note(match (found.get(), lost.get()) {
            (false, _) => "no damage",
            (true, false) => "the broker can start, and nothing is lost",
            (true, true) => "the broker can start, without what is listed as lost",
        });
        Ok(ExitCode::SUCCESS)
    })?
    .join()
}

const LOST: &str = "lost";

fn describe(finding: Finding) -> (&'static str, String) {
    let span = |offsets: Range<Offset>| match offsets.end - offsets.start {
        1 => format!("offset {}", offsets.start),
        _ => format!("offsets {} to {}", offsets.start, offsets.end.0 - 1),
    };
    match finding {
        Finding::Logs(Logs::Damage(text)) => ("found", text),
        Finding::Logs(Logs::Lost(log, offsets)) => (LOST, format!("{log}, {}", span(offsets))),
        Finding::Logs(Logs::Withdrawn(log, producer, offsets)) => (
            LOST,
            format!(
                "{log}, what producer {producer} wrote within {}, since its transaction may have been aborted",
                span(offsets)
            ),
        ),
        Finding::Logs(Logs::Cut(log, end)) => {
            (LOST, format!("{log}, any records from offset {end} on; new records get those offsets"))
        }
        Finding::Logs(Logs::JournalLost) => (
            LOST,
            "any partition's records since the last checkpoint may be gone, and new records may get their offsets".into(),
        ),
        Finding::Logs(Logs::Mended(log)) => ("mended", log),
        Finding::Logs(Logs::LeftToHeal(log)) => {
            ("left", format!("{log}, which is copied from another replica when the broker meets the damage"))
        }
        Finding::Restored(what) => ("mended", what.into()),
        Finding::Rebuilt { without_settings, dropped } => {
            let mut text = "some of the metadata; check settings, users and ACLs".to_owned();
            for (what, topics) in [
                ("Without their settings, and keeping every record", without_settings),
                ("Without a folder, and taken as deleted", dropped),
            ] {
                text.extend((!topics.is_empty()).then(|| format!(". {what}: {}", topics.join(", "))));
            }
            (LOST, text)
        }
    }
}
