//! A partition's folder, with Kafka's file names and its two small text files.

use std::fmt::Write;
use std::io;
use std::path::{Path, PathBuf};

use super::Damage;
use super::layout::Layout;
use crate::platform::{Platform, read_if_present};
use crate::types::{LeaderEpoch, Offset, Position, TopicId};

pub const LOG: &str = "log";
pub const OFFSET_INDEX: &str = "index";
pub const TIME_INDEX: &str = "timeindex";
pub const ABORTED_INDEX: &str = "txnindex";
/// What every segment has.
pub const SEGMENT_FILES: [&str; 3] = [LOG, OFFSET_INDEX, TIME_INDEX];
pub const POSSIBLE_FILES: [&str; 4] = [LOG, OFFSET_INDEX, TIME_INDEX, ABORTED_INDEX];

/// A repair leaves this in a damaged log until it is mended or copied again, since a start reads only its ends.
const CONDEMNED: &str = "damaged";

const IDENTITY: &str = "partition.metadata";
const IDENTITY_PREFIX: &str = "version: 0\ntopic_id: ";
const EPOCHS: &str = "leader-epoch-checkpoint";

pub struct Folder(pub PathBuf);

/// The base offset and the extension in a segment file's name.
pub fn parse_name(name: &str) -> Option<(Offset, &str)> {
    let (digits, extension) = name.split_once('.')?;
    let base = digits.parse().ok().filter(|base| digits.len() == 20 && *base >= 0)?;
    Some((Offset(base), extension))
}

/// As in `cities-0`.
pub fn folder_name(topic: &str, index: i32) -> String {
    format!("{topic}-{index}")
}

/// The partition's index in a folder's name.
pub fn partition_index(name: &str) -> Option<i32> {
    name.rsplit_once('-')?.1.parse().ok()
}

/// The base offsets of the logs among a folder's names.
pub fn segment_bases(names: &[String]) -> impl Iterator<Item = Offset> {
    names.iter().filter_map(|name| parse_name(name)).filter(|(_, kind)| *kind == LOG).map(|(base, _)| base)
}

impl Folder {
    /// `names` are its own.
    pub fn refuse_if_condemned(&self, names: &[String]) -> Result<(), Damage> {
        match names.iter().any(|name| name == CONDEMNED) {
            true => Err(Damage::whole(&self.0, "a repair has found damage in it, and has not mended it")),
            false => Ok(()),
        }
    }

    /// Has every start and every repair take the log for damaged, until `acquit`.
    pub async fn condemn<P: Platform>(&self) -> io::Result<()> {
        P::write(&self.0.join(CONDEMNED), Position(0), Vec::new()).await?;
        P::sync(&self.0).await
    }

    pub async fn acquit<P: Platform>(&self) -> io::Result<()> {
        P::remove(&self.0.join(CONDEMNED)).await?;
        P::sync(&self.0).await
    }

    /// The names in the folder, or `None` if it is missing.
    pub async fn list<P: Platform>(&self) -> io::Result<Option<Vec<String>>> {
        match P::list(&self.0).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            listed => listed.map(Some),
        }
    }

    /// Gives the folder a new name that starts with `prefix`, and returns its path. `None` if it is missing.
    pub async fn rename<P: Platform>(&self, prefix: &str) -> io::Result<Option<PathBuf>> {
        let renamed = self.0.with_file_name(format!("{prefix}{:016x}", P::random()));
        match P::rename(&self.0, &renamed).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            outcome => outcome.map(|()| Some(renamed)),
        }
    }

    /// Removes the files among `names` of every segment that `layout` does not list.
    pub async fn remove_unlisted<P: Platform>(&self, layout: &Layout, names: &[String]) -> io::Result<()> {
        for (base, extension) in names.iter().filter_map(|name| parse_name(name)) {
            if POSSIBLE_FILES.contains(&extension) && layout.segment_at(base).base != base {
                P::remove(&self.file(base, extension)).await?;
            }
        }
        Ok(())
    }

    pub fn file(&self, base: Offset, extension: &str) -> PathBuf {
        self.0.join(format!("{base:020}.{extension}"))
    }

    /// Makes the folder of a new, empty log. Nothing is durable until `settle`.
    pub async fn create<P: Platform>(&self, topic: TopicId, epoch: LeaderEpoch) -> io::Result<()> {
        P::create_dir(&self.0).await?;
        self.write_identity::<P>(topic).await?;
        self.write_epochs::<P>(&[(epoch, Offset(0))]).await?;
        self.create_segment::<P>(Offset(0)).await
    }

    /// Makes the folder and the names in it durable. It waits for the first write, so empty logs cost no sync.
    pub async fn settle<P: Platform>(&self) -> io::Result<()> {
        P::sync(&self.0.join(IDENTITY)).await?;
        P::sync(&self.0).await?;
        P::sync(self.0.parent().unwrap_or(Path::new("."))).await
    }

    pub async fn create_segment<P: Platform>(&self, base: Offset) -> io::Result<()> {
        for extension in SEGMENT_FILES {
            P::write(&self.file(base, extension), Position(0), Vec::new()).await?;
        }
        Ok(())
    }

    pub async fn remove_segment<P: Platform>(&self, base: Offset) -> io::Result<()> {
        for extension in POSSIBLE_FILES {
            P::remove(&self.file(base, extension)).await?;
        }
        Ok(())
    }

    pub async fn write_identity<P: Platform>(&self, topic: TopicId) -> io::Result<()> {
        P::write(&self.0.join(IDENTITY), Position(0), format!("{IDENTITY_PREFIX}{topic}").into()).await
    }

    /// The topic id that the folder names, if it names one whole.
    pub async fn identity<P: Platform>(&self) -> io::Result<Option<String>> {
        let text = String::from_utf8(read_if_present::<P>(&self.0.join(IDENTITY)).await?.unwrap_or_default());
        let id = text.ok().and_then(|text| Some(text.strip_prefix(IDENTITY_PREFIX)?.trim().to_owned()));
        Ok(id.filter(|id| id.len() == 22))
    }

    /// The last epoch in the folder's copy of the table.
    pub async fn latest_epoch<P: Platform>(&self) -> io::Result<Option<LeaderEpoch>> {
        let file = read_if_present::<P>(&self.0.join(EPOCHS)).await?.unwrap_or_default();
        let text = String::from_utf8_lossy(&file);
        Ok(text.lines().rev().find_map(|line| line.split_once(' ')?.0.parse().ok()).map(LeaderEpoch))
    }

    /// A copy for Kafka's tools and for people. The checkpoint holds the table that we rely on.
    pub async fn write_epochs<P: Platform>(&self, epochs: &[(LeaderEpoch, Offset)]) -> io::Result<()> {
        let mut text = format!("0\n{}\n", epochs.len());
        for (epoch, start) in epochs {
            writeln!(text, "{epoch} {start}").expect("a string takes any text");
        }
        P::write(&self.0.join(EPOCHS), Position(0), text.into()).await
    }
}
