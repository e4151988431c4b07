//! A client that commits ever higher offsets for a group, and reads them back.

use std::cell::RefMut;

use kafka_protocol::ResponseError::CoordinatorLoadInProgress;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, OffsetFetchRequest};

use super::Target;
use super::client::{GROUP_KEY, patience};
use crate::client::Connection;
use crate::platform::Platform;
use crate::platform::sim::Sim;
use crate::protocol::text;
use crate::simulation::dice::{one_in, pause};
use crate::simulation::history::{GroupHistory, Outcome};

struct Group {
    target: Target,
    name: String,
}

pub async fn keep_committing(target: Target, name: String) {
    let group = Group { target, name };
    while group.target.wants_more() {
        let Some(mut coordinator) = group.find_coordinator().await else { continue };
        while group.target.wants_more() && group.commit(&mut coordinator).await.is_some() {
            Sim::sleep(4 * group.target.rest()).await;
            if one_in(4) {
                let Some(offset) = fetch(&group.target, &group.name, &mut coordinator).await else { break };
                group.history().fetched.push(offset);
            }
        }
    }
}

/// Reads what has survived, and then sees that the group can commit again.
pub async fn read_last(target: Target, name: String) {
    let group = Group { target, name };
    loop {
        let Some(mut coordinator) = group.find_coordinator().await else { continue };
        if group.history().last.is_none() {
            let last = fetch(&group.target, &group.name, &mut coordinator).await;
            group.history().last = last;
        } else if group.request_commit(&mut coordinator, 0).await == Some(0) {
            return;
        }
    }
}

impl Group {
    fn history(&self) -> RefMut<'_, GroupHistory> {
        let history = self.target.workload.history.borrow_mut();
        RefMut::map(history, |history| history.groups.get_mut(&self.name).expect("it was started"))
    }

    async fn find_coordinator(&self) -> Option<Connection<Sim>> {
        pause(10..300).await;
        self.target.workload.find_coordinator(GROUP_KEY, &self.name).await
    }

    async fn commit(&self, coordinator: &mut Connection<Sim>) -> Option<()> {
        let offset = self.history().commits.len();
        self.history().commits.push(Outcome::Unknown);
        let code = self.request_commit(coordinator, offset).await?;
        self.history().commits[offset] = match code {
            0 => Outcome::Ok(()),
            _ if code == CoordinatorLoadInProgress.code() => Outcome::Failed,
            _ => Outcome::Unknown,
        };
        (code == 0).then_some(())
    }

    /// Returns the error code.
    async fn request_commit(&self, coordinator: &mut Connection<Sim>, offset: usize) -> Option<i16> {
        let partition = OffsetCommitRequestPartition::default()
            .with_partition_index(self.target.id.index)
            .with_committed_offset(offset as i64);
        let topic = OffsetCommitRequestTopic::default()
            .with_name(self.target.topic.clone())
            .with_partitions(vec![partition]);
        let request =
            OffsetCommitRequest::default().with_group_id(GroupId(text(&self.name))).with_topics(vec![topic]);
        Some(coordinator.call(&request, patience()).await.ok()?.topics[0].partitions[0].error_code)
    }
}

/// The group's stable offset for the target.
pub async fn fetch(target: &Target, group: &str, coordinator: &mut Connection<Sim>) -> Option<i64> {
    let topic = OffsetFetchRequestTopics::default()
        .with_name(target.topic.clone())
        .with_partition_indexes(vec![target.id.index]);
    let group =
        OffsetFetchRequestGroup::default().with_group_id(GroupId(text(group))).with_topics(Some(vec![topic]));
    let request = OffsetFetchRequest::default().with_groups(vec![group]).with_require_stable(true);
    let group = coordinator.call(&request, patience()).await.ok()?.groups.pop();
    let answer = group.filter(|group| group.error_code == 0)?.topics.pop()?.partitions.pop()?;
    (answer.error_code == 0).then_some(answer.committed_offset)
}
