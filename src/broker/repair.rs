//! Repairs a stopped broker's directories: first the metadata, which says what they should hold, then the logs.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use uuid::Uuid;

use super::drives::{self, Drives};
use super::plan::{Host, Plan};
use super::view::View;
use super::{data_dir, metadata_floor};
use crate::cluster::{Identity, Image, Rebuilt, Remains, rebuild};
use crate::config::BrokerConfig;
use crate::partition::Producers;
use crate::platform::uring::Uring;
use crate::platform::{Platform, random_uuid};
use crate::storage::inspect::is_data_dir;
use crate::storage::repair::{self as logs, Trace};
use crate::storage::{Damage, StorageError};
use crate::types::NodeId;

pub enum Finding {
    Logs(logs::Finding),
    /// This file was made again, and nothing is lost.
    Restored(&'static str),
    /// The metadata was built anew. These topics lost their settings, and those are gone.
    Rebuilt {
        without_settings: Vec<Arc<str>>,
        dropped: Vec<Arc<str>>,
    },
}

pub async fn repair(mut config: BrokerConfig, report: &dyn Fn(Finding)) -> Result<()> {
    drives::put_home_first(&mut config.data_dir, &mut config.more_dirs, |path| {
        path.join("metadata").exists()
    })?;
    let mut traces = Vec::new();
    for dir in config.data_dirs() {
        check_owner(dir)?;
        traces.push(logs::traces::<Uring>(dir).await?);
    }
    let home = &config.data_dir;
    ensure!(is_data_dir(&Uring::list(home).await?), "{} is not a broker's data directory", home.display());
    data_dir::claim_all(config.data_dirs())?;
    let limits = Plan::new(&config, &Host::measure())?.storage;

    let (identity, image, mut drives) = repair_metadata(&config, traces, report).await?;
    let mut view = View::new(identity.node_id, Uuid::nil(), 1);
    let specs: Vec<_> = view.advance(image, &config).opened.into_iter().map(|(_, spec)| spec).collect();
    drives.settle::<Uring>(&specs.iter().map(|spec| spec.id).collect()).await?;
    let has_peers = |id| view.image.partition(id).is_some_and(|state| state.replicas.len() > 1);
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

/// `traces` has the folders of each directory.
async fn repair_metadata(
    config: &BrokerConfig,
    traces: Vec<Vec<Trace>>,
    report: &dyn Fn(Finding),
) -> Result<(Identity, Image, Drives)> {
    let (home, mut damage) = (&config.data_dir, Vec::new());
    let mut remains = Remains::read::<Uring>(home).await?;
    let stored = StorageError::noting(Identity::load::<Uring>(home).await, &mut damage)?;
    let floor = StorageError::noting(metadata_floor::load::<Uring>(home).await, &mut damage)?;
    if remains.damage.is_empty() && Some(remains.image.version) < floor {
        remains.damage.push(Damage::whole(&home.join("metadata"), "its newest entries are missing"));
    }
    let name_damage = |text| report(Finding::Logs(logs::Finding::Damage(text)));
    damage.iter().chain(&remains.damage).map(Damage::to_string).for_each(name_damage);

    let node = config.node_id.map(NodeId).unwrap_or_default();
    let identity =
        stored.clone().unwrap_or_else(|| remains.identity(node, random_uuid::<Uring>(), Uring::random()));
    let cluster = &config.cluster;
    let names_peers =
        !cluster.bootstrap_servers.is_empty() || cluster.voters.iter().any(|(id, _)| *id != identity.node_id);
    ensure!(
        (stored.is_some() && remains.damage.is_empty())
            || !(names_peers || remains.shows_peers(stored.as_ref())),
        "this node is part of a cluster, whose other nodes have the metadata: move its directories away, and start it \
         on empty ones"
    );
    let drives = match Drives::open::<Uring>(home, identity.directory, &config.more_dirs).await {
        Err(error) if remains.damage.is_empty() => {
            let states = remains.image.topics.values().flat_map(|topic| topic.states());
            let own =
                states.filter(|(_, state)| state.replicas.contains(&identity.node_id)).map(|(id, _)| id);
            let relisted =
                Drives::relist::<Uring>(config, identity.directory, own.collect(), &traces).await?;
            let text = format!("{error:#}");
            let drives = relisted.ok_or(error)?;
            name_damage(text);
            report(Finding::Restored("the lists of drives"));
            drives
        }
        opened => opened?,
    };

    if stored.is_none() {
        identity.save::<Uring>(home).await?;
        report(Finding::Restored("the identity"));
    }
    let mut image = remains.image.clone();
    if !remains.damage.is_empty() {
        let traces: Vec<_> = traces.into_iter().flatten().collect();
        let Rebuilt { image: rebuilt, without_settings, dropped } =
            rebuild(&remains, &traces, identity.node_id, floor.unwrap_or(0), Uring::wall_ms());
        remains.start_over::<Uring>(home, &identity, &rebuilt).await?;
        report(Finding::Rebuilt { without_settings, dropped });
        image = rebuilt;
    }
    metadata_floor::raise::<Uring>(home, &image).await?;
    if floor.is_none() {
        report(Finding::Restored("the metadata's floor"));
    }
    Ok((identity, image, drives))
}
