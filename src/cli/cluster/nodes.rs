//! The subcommands that change one node's standing: `uncordon`, `remove` and `voter`.

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::survey::Survey;
use crate::cli::output::{counted, listed, print, print_json, warn};
use crate::cli::remote::Cluster;
use crate::client::BrokerState;
use crate::types::NodeId;

pub async fn uncordon(cluster: &mut Cluster, id: NodeId, json: bool) -> Result<()> {
    let state = Survey::take(cluster).await?.broker(id)?.state;
    // A broker that is down cannot be asked.
    let may_be_cordoned = state != BrokerState::Active;
    if may_be_cordoned {
        cluster.set_cordon(id, false).await?;
    }
    match state {
        _ if json => print_json(&json!({ "node": id, "changed": may_be_cordoned })),
        BrokerState::Active => print(format!("Broker {id} is not cordoned.\n")),
        BrokerState::Cordoned => print(format!(
            "Broker {id} takes replicas again. `weirlog cluster rebalance` gives it its share.\n"
        )),
        BrokerState::Silent | BrokerState::Down => {
            print(format!("Broker {id} does not answer. Any cordon on it is lifted.\n"))
        }
    }
}

pub async fn remove(cluster: &mut Cluster, id: NodeId, json: bool) -> Result<()> {
    let (survey, quorum) = (Survey::take(cluster).await?, cluster.describe_quorum().await?);
    let held = survey.count(|partition| partition.replicas.contains(&id));
    if held > 0 {
        bail!("broker {id} holds {}. Run `weirlog cluster drain {id}` first", counted(held, "replica"));
    }
    // A node that is only a controller is a member of the quorum, and no broker.
    if survey.brokers.contains_key(&id) || !quorum.members().any(|member| member == id) {
        ensure!(survey.broker(id)?.state == BrokerState::Down, "broker {id} is running. Stop it first");
    }
    ensure!(!quorum.voters.contains(&id), "node {id} votes. Run `weirlog cluster voter remove {id}` first");
    cluster.unregister(id).await?;
    if json {
        print_json(&json!({ "node": id, "removed": true }))
    } else {
        print(format!("Removed node {id}. Its data directory can be deleted.\n"))
    }
}

pub async fn set_vote(cluster: &mut Cluster, id: NodeId, votes: bool, json: bool) -> Result<()> {
    let quorum = cluster.describe_quorum().await?;
    let is_member = quorum.members().any(|member| member == id);
    ensure!(is_member, "there is no node {id}; the nodes are {}", listed(quorum.members()));
    let mut voters = quorum.voters.clone();
    let changed = if votes { voters.insert(id) } else { voters.remove(&id) };
    match (changed, votes) {
        (false, _) => {}
        (true, true) => cluster.add_voter(&quorum, id).await?,
        (true, false) => cluster.remove_voter(&quorum, id).await?,
    }
    if changed && voters.len() == 2 {
        warn("with two voters, the loss of either stops elections and administration; three survive one");
    }
    if json {
        return print_json(&json!({ "node": id, "changed": changed, "voters": voters }));
    }
    let state = match (changed, votes) {
        (true, true) => "now votes",
        (true, false) => "no longer votes",
        (false, true) => "votes already",
        (false, false) => "does not vote",
    };
    print(format!("Node {id} {state}. The voters are {}.\n", listed(voters)))
}
