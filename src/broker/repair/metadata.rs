//! Repairs the files that say what a node is and holds: its identity, its metadata and the lists of its drives.

use anyhow::{Result, bail, ensure};

use super::Finding;
use crate::broker::drives::Drives;
use crate::broker::metadata_floor;
use crate::cluster::{Identity, Image, StoredMetadata, rebuild};
use crate::config::BrokerConfig;
use crate::platform::uring::Uring;
use crate::platform::{Platform, random_uuid};
use crate::storage::repair::{self as logs, Trace};
use crate::storage::{Damage, StorageError};
use crate::types::NodeId;

const REJOIN: &str = "move its directories away, and start it on empty ones. Partitions that have no other replica \
                      then begin again empty, and `weirlog inspect --records` reads their old folders";

pub async fn repair(config: &BrokerConfig, report: &dyn Fn(Finding)) -> Result<(Identity, Image, Drives)> {
    let (home, mut damage) = (&config.data_dir, Vec::new());
    let mut metadata = StoredMetadata::read::<Uring>(home).await?;
    let stored = StorageError::noting(Identity::load::<Uring>(home).await, &mut damage)?;
    let floor = StorageError::noting(metadata_floor::load::<Uring>(home).await, &mut damage)?;
    if metadata.damage.is_empty() && Some(metadata.image.version) < floor {
        metadata.damage.push(Damage::whole(&home.join("metadata"), "its newest entries are missing"));
    }
    damage.iter().chain(&metadata.damage).for_each(|damage| report(found(damage.to_string())));

    let identity = identify(config, &metadata, stored.as_ref())?;
    let mut traces = Vec::new();
    for dir in config.data_dirs() {
        traces.push(logs::traces::<Uring>(dir).await?);
    }
    let drives = open_drives(config, &metadata, &identity, &traces, report).await?;
    if stored.is_none() {
        identity.save::<Uring>(home).await?;
        report(Finding::Restored("the identity"));
    }
    let mut image = metadata.image.clone();
    if !metadata.damage.is_empty() {
        let mut traces: Vec<_> = traces.into_iter().flatten().collect();
        for dir in config.data_dirs() {
            logs::add_folderless::<Uring>(dir, &mut traces).await?;
        }
        report(Finding::Rebuilt);
        let tell = |fate| report(Finding::Topic(fate));
        image = rebuild::<Uring>(&metadata, &traces, identity.node_id, floor.unwrap_or(0), tell);
        metadata.start_over::<Uring>(home, &identity, &image).await?;
    }
    metadata_floor::raise::<Uring>(home, &image).await?;
    if floor.is_none() {
        report(Finding::Restored("the metadata's floor"));
    }
    Ok((identity, image, drives))
}

fn found(damage: String) -> Finding {
    Finding::Logs(logs::Finding::Damage(damage))
}

/// Only a lone broker may have its identity or its metadata made anew. Another would forget votes that it has cast.
fn identify(config: &BrokerConfig, metadata: &StoredMetadata, stored: Option<&Identity>) -> Result<Identity> {
    let identity = match (stored.cloned().or_else(|| metadata.identity()), config.node_id) {
        (Some(identity), _) if stored.is_some() && metadata.damage.is_empty() => return Ok(identity),
        (Some(identity), _) => identity,
        (None, Some(node)) => {
            StoredMetadata::lone_identity(NodeId(node), random_uuid::<Uring>(), Uring::random())
        }
        (None, None) => bail!(
            "nothing says which node this is. If it was a lone broker, say so with --override node.id=0. If it was \
             part of a cluster, {REJOIN}"
        ),
    };
    let cluster = &config.cluster;
    let names_peers =
        !cluster.bootstrap_servers.is_empty() || cluster.voters.iter().any(|(id, _)| *id != identity.node_id);
    ensure!(
        !names_peers && !metadata.shows_peers(stored),
        "this node is part of a cluster, whose other nodes have the metadata: {REJOIN}"
    );
    Ok(identity)
}

/// `traces` has the folders of each directory.
async fn open_drives(
    config: &BrokerConfig,
    metadata: &StoredMetadata,
    identity: &Identity,
    traces: &[Vec<Trace>],
    report: &dyn Fn(Finding),
) -> Result<Drives> {
    let error = match Drives::open::<Uring>(&config.data_dir, identity.directory, &config.more_dirs).await {
        Err(error) if metadata.damage.is_empty() => error,
        opened => return opened,
    };
    let own = metadata.image.replicas_on(identity.node_id).map(|(id, _)| id);
    let Some(drives) = Drives::relist::<Uring>(config, identity.directory, own.collect(), traces).await?
    else {
        return Err(error);
    };
    report(found(format!("{error:#}")));
    report(Finding::Restored("the lists of drives"));
    Ok(drives)
}
