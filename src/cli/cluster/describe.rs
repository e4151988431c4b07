//! `weirlog cluster describe`. It shows what it can of a cluster without a controller, which is when it is needed most.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::survey::Survey;
use crate::cli::output::{Table, listed, print, print_json, warn};
use crate::cli::remote::Cluster;
use crate::client::{BrokerState, Error, Move, PartitionName, Quorum};
use crate::platform::timeout;
use crate::platform::uring::Uring;
use crate::types::NodeId;

/// Enough for an election, and over before the client warns that it is retrying.
const CONTROLLER_LIMIT: Duration = Duration::from_millis(1900);

#[derive(Serialize)]
struct Description {
    cluster_id: String,
    controller: Option<NodeId>,
    voters: Option<BTreeSet<NodeId>>,
    partitions: usize,
    brokers: Vec<NodeRow>,
    /// The members of the quorum that are no brokers.
    controllers: Vec<NodeRow>,
    under_replicated: Vec<PartitionRow>,
    leaderless: Vec<PartitionRow>,
    moves: Option<Vec<Move>>,
}

#[derive(Serialize)]
struct NodeRow {
    id: NodeId,
    address: Option<String>,
    rack: Option<String>,
    state: &'static str,
    voter: Option<bool>,
    leaders: usize,
    replicas: usize,
}

#[derive(Clone, Serialize)]
struct PartitionRow {
    #[serde(flatten)]
    name: PartitionName,
    leader: Option<NodeId>,
    replicas: Vec<NodeId>,
    in_sync: Vec<NodeId>,
}

pub async fn run(cluster: &mut Cluster, json: bool) -> Result<()> {
    let survey = Survey::with(cluster.glance_at_brokers().await?, cluster).await?;
    let quorum = if_answered("the quorum", cluster.describe_quorum()).await;
    let moves = if_answered("the moves under way", cluster.moves()).await;
    let description = Description::new(&survey, quorum, moves);
    if json { print_json(&description) } else { print(description) }
}

async fn if_answered<T>(what: &str, answer: impl Future<Output = Result<T, Error>>) -> Option<T> {
    match timeout::<Uring, _>(CONTROLLER_LIMIT, answer).await {
        Some(Ok(answer)) => return Some(answer),
        Some(Err(error)) => warn(&format!("cannot show {what}: {error}")),
        None => warn(&format!("cannot show {what}: no controller answers. Are most of the voters running?")),
    }
    None
}

impl Description {
    fn new(survey: &Survey, quorum: Option<Quorum>, moves: Option<Vec<Move>>) -> Self {
        let voter = |id| quorum.as_ref().map(|quorum| quorum.voters.contains(&id));
        let brokers = survey.brokers.iter().map(|(&id, broker)| NodeRow {
            id,
            address: Some(broker.address.to_string()),
            rack: broker.rack.clone(),
            state: match broker.state {
                BrokerState::Active => "active",
                BrokerState::Cordoned => "cordoned",
                BrokerState::Silent => "silent",
                BrokerState::Down => "down",
            },
            voter: voter(id),
            leaders: survey.count(|partition| partition.leader_id == Some(id)),
            replicas: survey.count(|partition| partition.replicas.contains(&id)),
        });
        let controllers = quorum.iter().flat_map(|quorum| {
            quorum.members().filter(|id| !survey.brokers.contains_key(id)).map(|id| {
                let address = quorum.address(id).map(|address| address.to_string());
                NodeRow {
                    id,
                    address,
                    rack: None,
                    state: "no-broker",
                    voter: voter(id),
                    leaders: 0,
                    replicas: 0,
                }
            })
        });
        // A replica that a move is still filling is not one that the partition has lost.
        let added: BTreeMap<_, _> = moves.iter().flatten().map(|it| (&it.name, it.added().count())).collect();
        let troubled = survey.partitions().filter(|(name, partition)| {
            let wanted = partition.replicas.len().saturating_sub(added.get(name).copied().unwrap_or(0));
            partition.leader_id.is_none() || partition.in_sync.len() < wanted
        });
        let troubled = troubled.map(|(name, partition)| PartitionRow {
            name,
            leader: partition.leader_id,
            replicas: partition.replicas.clone(),
            in_sync: partition.in_sync.clone(),
        });
        let (under_replicated, leaderless) = troubled.partition(|row| row.leader.is_some());
        Self {
            cluster_id: survey.cluster_id.clone(),
            controller: quorum.as_ref().and_then(|quorum| quorum.leader),
            partitions: survey.count(|_| true),
            brokers: brokers.collect(),
            controllers: controllers.collect(),
            voters: quorum.as_ref().map(|quorum| quorum.voters.clone()),
            under_replicated,
            leaderless,
            moves,
        }
    }
}

impl fmt::Display for Description {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut summary =
            Table::new(&["CLUSTER", "CONTROLLER", "PARTITIONS", "UNDER-REPLICATED", "LEADERLESS", "MOVING"]);
        summary.row(&[
            &self.cluster_id,
            &listed(self.controller),
            &self.partitions,
            &self.under_replicated.len(),
            &self.leaderless.len(),
            &listed(self.moves.as_ref().map(Vec::len)),
        ]);
        let mut nodes = Table::new(&["NODE", "ADDRESS", "RACK", "STATE", "VOTER", "LEADERS", "REPLICAS"]);
        for row in self.brokers.iter().chain(&self.controllers) {
            let voter = listed(row.voter.map(|votes| if votes { "yes" } else { "no" }));
            nodes.row(&[
                &row.id,
                &listed(&row.address),
                &listed(&row.rack),
                &row.state,
                &voter,
                &row.leaders,
                &row.replicas,
            ]);
        }
        write!(out, "{summary}\n{nodes}")?;
        for (heading, rows) in
            [("LEADERLESS", &self.leaderless), ("UNDER-REPLICATED", &self.under_replicated)]
        {
            let mut table = Table::new(&[heading, "LEADER", "REPLICAS", "IN-SYNC"]);
            for row in rows {
                table.row(&[&row.name, &listed(row.leader), &listed(&row.replicas), &listed(&row.in_sync)]);
            }
            if !rows.is_empty() {
                write!(out, "\n{table}")?;
            }
        }
        match self.moves.as_deref() {
            None | Some([]) => Ok(()),
            Some(moves) => write!(out, "\n{}", moves_table("MOVING", moves)),
        }
    }
}

pub fn moves_table(heading: &str, moves: &[Move]) -> Table {
    let mut table = Table::new(&[heading, "FROM", "TO"]);
    moves.iter().for_each(|found| table.row(&[&found.name, &listed(&found.from), &listed(&found.to)]));
    table
}
