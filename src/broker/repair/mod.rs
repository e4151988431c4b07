//! Repairs a stopped broker's directories: first the metadata, which says what they should hold, then the logs.

mod metadata;

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use uuid::Uuid;

use super::data_dir;
use super::drives;
use super::metadata_floor;
use super::plan::{Host, Plan};
use super::view::View;
use crate::cluster::{Identity, TopicFate};
use crate::config::BrokerConfig;
use crate::partition::Producers;
use crate::platform::uring::Uring;
use crate::storage::repair as logs;
use crate::storage::{LogSpec, start_checkpoint_path};

pub enum Finding {
    Logs(logs::Finding),
    /// This file was made again, and nothing is lost.
    Restored(&'static str),
    /// The metadata was built anew.
    Rebuilt,
    Topic(TopicFate),
}

/// The partitions in `last_replicas` are mended here although they have other replicas.
pub async fn repair(
    mut config: BrokerConfig,
    last_replicas: &[String],
    report: &dyn Fn(Finding),
) -> Result<()> {
    let is_home = |path: &Path| Identity::path(path).exists() || metadata_floor::path(path).exists();
    drives::put_home_first(&mut config.data_dir, &mut config.more_dirs, is_home)?;
    config.data_dirs().try_for_each(|dir| check_owner(dir))?;
    let home = &config.data_dir;
    let is_ours = metadata_floor::path(home).is_file() || start_checkpoint_path(home).is_file();
    ensure!(
        is_ours || Identity::load::<Uring>(home).await.is_ok(),
        "{} is not a broker's data directory",
        home.display()
    );
    data_dir::claim_all(config.data_dirs())?;
    let limits = Plan::new(&config, &Host::measure())?.storage;

    let (identity, image, mut drives) = metadata::repair(&config, report).await?;
    let mut view = View::new(identity.node_id, Uuid::nil(), 1);
    let specs: Vec<_> = view.advance(image, &config).opened.into_iter().map(|(_, spec)| spec).collect();
    for name in last_replicas {
        ensure!(specs.iter().any(|spec| spec.name() == *name), "this node has no replica of {name}");
    }
    drives.settle::<Uring>(&specs.iter().map(|spec| spec.id).collect()).await?;
    let has_peers = |spec: &LogSpec| {
        view.image.partition(spec.id).is_some_and(|state| state.replicas.len() > 1)
            && !last_replicas.contains(&spec.name())
    };
    for (drive, dir) in config.data_dirs().enumerate() {
        let own: Vec<_> = specs.iter().filter(|spec| drives.of(spec.id) == Some(drive)).cloned().collect();
        let report = |finding| report(Finding::Logs(finding));
        let repaired = logs::repair::<Uring, Producers>(dir, &own, has_peers, &limits, &report).await;
        repaired.with_context(|| format!("cannot repair {}", dir.display()))?;
    }
    Ok(())
}

/// The broker could not write to files that another user made.
fn check_owner(dir: &Path) -> Result<()> {
    let owner = dir.metadata().with_context(|| format!("cannot read {}", dir.display()))?.uid();
    ensure!(
        owner == Path::new("/proc/self").metadata()?.uid(),
        "{} belongs to user {owner}: run this as that user, with `sudo -u '#{owner}'`",
        dir.display()
    );
    Ok(())
}
