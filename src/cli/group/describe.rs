//! `weirlog group list` and `weirlog group describe`. Lag is a log's end less the committed offset.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use serde::Serialize;

use crate::cli::output::{Table, listed, print, print_json};
use crate::cli::remote::Cluster;
use crate::client::{Edge, Error, GroupMember, GroupOffsets};

#[derive(Serialize)]
struct Description {
    group: String,
    state: String,
    protocol_type: String,
    assignor: String,
    coordinator: String,
    /// The sum of the partitions' lags that are known, if any is.
    lag: Option<i64>,
    members: Vec<GroupMember>,
    partitions: Vec<PartitionRow>,
}

/// A partition that has a committed offset or an owner.
#[derive(Default, Serialize)]
struct PartitionRow {
    topic: String,
    partition: i32,
    committed_offset: Option<i64>,
    end_offset: Option<i64>,
    lag: Option<i64>,
    member: Option<String>,
}

#[derive(Serialize)]
struct Summary {
    group: String,
    state: String,
    members: usize,
    lag: Option<i64>,
}

pub async fn list(cluster: &mut Cluster, json: bool) -> Result<()> {
    let mut groups = Vec::new();
    for id in cluster.groups().await? {
        // One that has gone since it was listed is left out.
        if let Some(Description { group, state, members, lag, .. }) = describe(cluster, &id).await? {
            groups.push(Summary { group, state, members: members.len(), lag });
        }
    }
    if json {
        return print_json(&groups);
    }
    let mut table = Table::new(&["GROUP", "STATE", "MEMBERS", "LAG"]);
    groups.iter().for_each(|row| table.row(&[&row.group, &row.state, &row.members, &listed(row.lag)]));
    print(table)
}

pub async fn run(cluster: &mut Cluster, id: &str, json: bool) -> Result<()> {
    let description = describe(cluster, id).await?.ok_or_else(|| Error::NoGroup(id.to_owned()))?;
    if json { print_json(&description) } else { print(description) }
}

async fn describe(cluster: &mut Cluster, id: &str) -> Result<Option<Description>> {
    let Some(mut group) = cluster.group(id).await? else { return Ok(None) };
    group.members.sort_by(|a, b| a.id.cmp(&b.id));
    let mut partitions = partition_rows(&cluster.committed(id).await?, &group.members);
    // The ends are read after the commits, so that a busy consumer's lag is not negative.
    for rows in partitions.chunk_by_mut(|a, b| a.topic == b.topic) {
        let mut topic = match cluster.find_topic(&rows[0].topic).await {
            Ok(topic) => topic,
            Err(error) if matches!(error, Error::NoTopic(_)) || error.code().is_some() => continue,
            Err(error) => return Err(error.into()),
        };
        let ends = cluster.offsets(&mut topic, None, Edge::Latest).await?;
        for row in rows {
            row.end_offset = ends.get(&row.partition).map(|end| end.0);
            row.lag = row
                .end_offset
                .zip(row.committed_offset)
                .map(|(end, committed)| end.saturating_sub(committed));
        }
    }
    Ok(Some(Description {
        group: id.to_owned(),
        state: group.state,
        protocol_type: group.protocol_type,
        assignor: group.assignor,
        coordinator: group.coordinator.to_string(),
        lag: partitions.iter().filter_map(|row| row.lag).reduce(i64::saturating_add),
        members: group.members,
        partitions,
    }))
}

fn partition_rows(committed: &GroupOffsets, members: &[GroupMember]) -> Vec<PartitionRow> {
    let mut rows = BTreeMap::<_, PartitionRow>::new();
    for (topic, offsets) in committed {
        for (&partition, offset) in offsets {
            rows.entry((topic, partition)).or_default().committed_offset = Some(offset.0);
        }
    }
    for member in members {
        for (topic, partitions) in &member.assignment {
            for &partition in partitions {
                rows.entry((topic, partition)).or_default().member = Some(member.id.clone());
            }
        }
    }
    rows.into_iter()
        .map(|((topic, partition), row)| PartitionRow { topic: topic.clone(), partition, ..row })
        .collect()
}

impl fmt::Display for Description {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut summary = Table::new(&["GROUP", "STATE", "ASSIGNOR", "COORDINATOR", "MEMBERS", "LAG"]);
        let (members, lag) = (self.members.len(), listed(self.lag));
        summary.row(&[&self.group, &self.state, &self.assignor, &self.coordinator, &members, &lag]);
        summary.fmt(out)?;
        if !self.members.is_empty() {
            let mut table = Table::new(&["MEMBER", "CLIENT", "INSTANCE", "HOST", "PARTITIONS"]);
            for member in &self.members {
                let owned: usize = member.assignment.values().map(Vec::len).sum();
                table.row(&[
                    &member.id,
                    &member.client_id,
                    &listed(&member.instance_id),
                    &member.host,
                    &owned,
                ]);
            }
            write!(out, "\n{table}")?;
        }
        if !self.partitions.is_empty() {
            let mut table = Table::new(&["TOPIC", "PARTITION", "COMMITTED", "END-OFFSET", "LAG", "MEMBER"]);
            for row in &self.partitions {
                let [committed, end, lag] = [row.committed_offset, row.end_offset, row.lag].map(listed);
                table.row(&[&row.topic, &row.partition, &committed, &end, &lag, &listed(&row.member)]);
            }
            write!(out, "\n{table}")?;
        }
        Ok(())
    }
}
