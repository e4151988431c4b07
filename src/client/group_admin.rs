//! Listing, describing and deleting groups.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest,
};

use super::assignment::{Assignment, PROTOCOL_TYPE, decode_assignment};
use super::group_offsets::group_id;
use super::{Cluster, Connection, Error, REQUEST_LIMIT, Refusal};
use crate::config::Endpoint;
use crate::platform::Network;

pub struct Group {
    pub state: String,
    /// `consumer` for consumers. Empty for a group that only keeps offsets.
    pub protocol_type: String,
    pub assignor: String,
    pub coordinator: Endpoint,
    pub members: Vec<GroupMember>,
}

#[derive(serde::Serialize)]
pub struct GroupMember {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    /// Empty unless the group is one of consumers.
    pub assignment: Assignment,
}

impl<P: Network> Cluster<P> {
    /// Every group's id. Each broker knows only those that it coordinates.
    pub async fn groups(&mut self) -> Result<BTreeSet<String>, Error> {
        self.retry(async |cluster| {
            cluster.metadata(Some(Vec::new()), false).await?;
            let mut groups = BTreeSet::new();
            for address in cluster.brokers().clone().values() {
                let response = cluster.call(address, &ListGroupsRequest::default()).await?;
                Refusal::check(response.error_code, None)
                    .map_err(|refusal| refusal.about(address, "list", "its groups".into()))?;
                groups.extend(response.groups.iter().map(|listed| listed.group_id.to_string()));
            }
            Ok(groups)
        })
        .await
    }

    /// `None` if there is no such group.
    pub async fn group(&mut self, group: &str) -> Result<Option<Group>, Error> {
        self.with_coordinator(group, async |coordinator| match coordinator.classic_group(group).await? {
            None if coordinator.version::<ConsumerGroupDescribeRequest>().is_ok() => {
                coordinator.broker_assigned_group(group).await
            }
            found => Ok(found),
        })
        .await
    }

    pub async fn delete_group(&mut self, group: &str) -> Result<(), Error> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![group_id(group)]);
        self.with_coordinator(group, async |coordinator| {
            let result = coordinator.call(&request, REQUEST_LIMIT).await?.results.pop();
            let result =
                result.ok_or_else(|| Error::omission(coordinator.address(), ApiKey::DeleteGroups))?;
            Refusal::check(result.error_code, None).map_err(|refusal| match refusal.code {
                ResponseError::GroupIdNotFound => Error::NoGroup(group.to_owned()),
                ResponseError::NonEmptyGroup => Error::ActiveGroup(group.to_owned()),
                _ => refusal.of_group(coordinator.address(), "delete", group),
            })
        })
        .await
    }
}

impl<P: Network> Connection<P> {
    async fn classic_group(&mut self, group: &str) -> Result<Option<Group>, Error> {
        let request = DescribeGroupsRequest::default().with_groups(vec![group_id(group)]);
        let found = self.call(&request, REQUEST_LIMIT).await?.groups.pop();
        let found = found.ok_or_else(|| Error::omission(self.address(), ApiKey::DescribeGroups))?;
        // Before version 6, an unknown group is described as a dead one.
        if !self.knows_group(group, found.error_code)? || found.group_state.as_str() == "Dead" {
            return Ok(None);
        }
        let of_consumers = found.protocol_type.as_str() == PROTOCOL_TYPE;
        let members = found.members.iter().map(|member| GroupMember {
            id: member.member_id.to_string(),
            instance_id: member.group_instance_id.as_ref().map(ToString::to_string),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            assignment: decode_assignment(&member.member_assignment)
                .filter(|_| of_consumers)
                .unwrap_or_default(),
        });
        Ok(Some(Group {
            state: found.group_state.to_string(),
            protocol_type: found.protocol_type.to_string(),
            assignor: found.protocol_data.to_string(),
            coordinator: self.address().clone(),
            members: members.collect(),
        }))
    }

    /// A group on Kafka 4's `consumer` protocol, which DescribeGroups does not show.
    async fn broker_assigned_group(&mut self, group: &str) -> Result<Option<Group>, Error> {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group_id(group)]);
        let found = self.call(&request, REQUEST_LIMIT).await?.groups.pop();
        let found = found.ok_or_else(|| Error::omission(self.address(), ApiKey::ConsumerGroupDescribe))?;
        let is_turned_off = found.error_code == ResponseError::UnsupportedVersion.code();
        if is_turned_off || !self.knows_group(group, found.error_code)? {
            return Ok(None);
        }
        let members = found.members.iter().map(|member| {
            let topics = member.assignment.topic_partitions.iter();
            GroupMember {
                id: member.member_id.to_string(),
                instance_id: member.instance_id.as_ref().map(ToString::to_string),
                client_id: member.client_id.to_string(),
                host: member.client_host.to_string(),
                assignment: topics
                    .map(|topic| (topic.topic_name.to_string(), topic.partitions.clone()))
                    .collect(),
            }
        });
        Ok(Some(Group {
            state: found.group_state.to_string(),
            protocol_type: PROTOCOL_TYPE.to_owned(),
            assignor: found.assignor_name.to_string(),
            coordinator: self.address().clone(),
            members: members.collect(),
        }))
    }

    fn knows_group(&self, group: &str, code: i16) -> Result<bool, Error> {
        match Refusal::check(code, None) {
            Ok(()) => Ok(true),
            Err(refusal) if refusal.code == ResponseError::GroupIdNotFound => Ok(false),
            Err(refusal) => Err(refusal.of_group(self.address(), "describe", group)),
        }
    }
}
