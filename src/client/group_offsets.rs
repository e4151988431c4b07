//! A group's coordinator, and the offsets that it keeps.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{
    ApiKey, FindCoordinatorRequest, GroupId, OffsetCommitRequest, OffsetFetchRequest, TopicName,
};

use super::offsets::Positions;
use super::topic::topic_name;
use super::{Cluster, Connection, Error, REQUEST_LIMIT, Refusal};
use crate::config::Endpoint;
use crate::platform::Network;
use crate::protocol::text;
use crate::types::Offset;

/// By topic, then partition.
pub type GroupOffsets = BTreeMap<String, Positions>;

pub(super) fn group_id(group: &str) -> GroupId {
    GroupId(text(group))
}

impl<P: Network> Cluster<P> {
    /// Does `work` on the group's coordinator, and again wherever that moves to.
    pub(super) async fn with_coordinator<T>(
        &mut self,
        group: &str,
        mut work: impl AsyncFnMut(&mut Connection<P>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.retry(async |cluster| {
            let address = match &cluster.coordinator {
                Some((known, address)) if known == group => address.clone(),
                _ => {
                    let broker = cluster.any_broker().await?;
                    cluster.using(&broker, async |broker| broker.find_coordinator(group).await).await?
                }
            };
            cluster.coordinator = Some((group.to_owned(), address.clone()));
            cluster.using(&address, &mut work).await
        })
        .await
    }

    /// All that the group has committed.
    pub async fn committed(&mut self, group: &str) -> Result<GroupOffsets, Error> {
        self.with_coordinator(group, async |coordinator| coordinator.committed(group, false).await).await
    }

    /// As `committed`, once no open transaction is about to replace any of it.
    pub(super) async fn stable_offsets(&mut self, group: &str) -> Result<GroupOffsets, Error> {
        self.with_coordinator(group, async |coordinator| coordinator.committed(group, true).await).await
    }

    /// Sets offsets from outside the group, which its coordinator allows only while it has no members.
    pub async fn set_offsets(&mut self, group: &str, offsets: &GroupOffsets) -> Result<(), Error> {
        self.commit(group, "", -1, offsets).await.map_err(|error| match error.code() {
            Some(ResponseError::UnknownMemberId | ResponseError::RebalanceInProgress) => {
                Error::ActiveGroup(group.to_owned())
            }
            _ => error,
        })
    }

    pub(super) async fn commit(
        &mut self,
        group: &str,
        member_id: &str,
        generation: i32,
        offsets: &GroupOffsets,
    ) -> Result<(), Error> {
        let topics = offsets.iter().map(|(topic, positions)| {
            let partitions = positions.iter().map(|(&index, offset)| {
                OffsetCommitRequestPartition::default()
                    .with_partition_index(index)
                    .with_committed_offset(offset.0)
            });
            OffsetCommitRequestTopic::default()
                .with_name(topic_name(topic))
                .with_partitions(partitions.collect())
        });
        let request = OffsetCommitRequest::default()
            .with_group_id(group_id(group))
            .with_member_id(text(member_id))
            .with_generation_id_or_member_epoch(generation)
            .with_topics(topics.collect());
        self.with_coordinator(group, async |coordinator| {
            for topic in coordinator.call(&request, REQUEST_LIMIT).await?.topics {
                match topic.partitions.iter().try_for_each(|answer| Refusal::check(answer.error_code, None)) {
                    Ok(()) => {}
                    Err(refusal) if refusal.code == ResponseError::UnknownTopicOrPartition => {
                        return Err(Error::NoTopic(topic.name.to_string()));
                    }
                    Err(refusal) => {
                        return Err(refusal.of_group(coordinator.address(), "commit the offsets of", group));
                    }
                }
            }
            Ok(())
        })
        .await
    }
}

impl<P: Network> Connection<P> {
    async fn find_coordinator(&mut self, group: &str) -> Result<Endpoint, Error> {
        let request = FindCoordinatorRequest::default();
        let found = if self.version::<FindCoordinatorRequest>()? >= 4 {
            let mut response =
                self.call(&request.with_coordinator_keys(vec![text(group)]), REQUEST_LIMIT).await?;
            response.coordinators.pop().map(|found| (found.error_code, found.host, found.port))
        } else {
            let found = self.call(&request.with_key(text(group)), REQUEST_LIMIT).await?;
            Some((found.error_code, found.host, found.port))
        };
        let omission = || Error::omission(self.address(), ApiKey::FindCoordinator);
        let (code, host, port) = found.ok_or_else(omission)?;
        Refusal::check(code, None)
            .map_err(|refusal| refusal.of_group(self.address(), "find the coordinator of", group))?;
        Ok(Endpoint { host: host.to_string(), port: port.try_into().map_err(|_| omission())? })
    }

    async fn committed(&mut self, group: &str, stable: bool) -> Result<GroupOffsets, Error> {
        let address = self.address().clone();
        let check = |code| {
            Refusal::check(code, None)
                .map_err(|refusal| refusal.of_group(&address, "list the offsets of", group))
        };
        let mut offsets = GroupOffsets::new();
        let mut note = |topic: &TopicName, partition, offset, code| {
            if offset >= 0 {
                offsets.entry(topic.to_string()).or_default().insert(partition, Offset(offset));
            }
            check(code)
        };
        let version = self.version::<OffsetFetchRequest>()?;
        let request = OffsetFetchRequest::default().with_require_stable(stable && version >= 7);
        if version >= 8 {
            let wanted = OffsetFetchRequestGroup::default().with_group_id(group_id(group)).with_topics(None);
            let found = self.call(&request.with_groups(vec![wanted]), REQUEST_LIMIT).await?.groups.pop();
            let found = found.ok_or_else(|| Error::omission(&address, ApiKey::OffsetFetch))?;
            check(found.error_code)?;
            for topic in &found.topics {
                for entry in &topic.partitions {
                    note(&topic.name, entry.partition_index, entry.committed_offset, entry.error_code)?;
                }
            }
        } else {
            let found =
                self.call(&request.with_group_id(group_id(group)).with_topics(None), REQUEST_LIMIT).await?;
            check(found.error_code)?;
            for topic in &found.topics {
                for entry in &topic.partitions {
                    note(&topic.name, entry.partition_index, entry.committed_offset, entry.error_code)?;
                }
            }
        }
        Ok(offsets)
    }
}
