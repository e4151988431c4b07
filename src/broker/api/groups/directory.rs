//! ListGroups, DescribeGroups and DeleteGroups. A group that a request names twice is answered once.

use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::ResponseError::GroupIdNotFound;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse, GroupId,
    ListGroupsRequest, ListGroupsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::{Call, Outcome, code, route};
use crate::broker::shard::Shard;
use crate::coordinator::{Description, Listed};
use crate::platform::Platform;
use crate::security::{CLUSTER_NAME, Kind};

const GROUP_TYPE: &str = "classic";

pub async fn list_groups<P: Platform>(call: &Call<P>, request: ListGroupsRequest) -> ListGroupsResponse {
    let lists = call.shard.on_each(|owner| list(owner.clone())).await;
    let lists = match lists.into_iter().collect::<Outcome<Vec<_>>>() {
        Ok(lists) => lists,
        Err(error) => return ListGroupsResponse::default().with_error_code(error.code()),
    };
    let filter =
        |names: &[StrBytes]| names.iter().map(|name| name.trim().to_lowercase()).collect::<BTreeSet<_>>();
    let (states, types) = (filter(&request.states_filter), filter(&request.types_filter));
    let passes =
        |names: &BTreeSet<String>, name: &str| names.is_empty() || names.contains(&name.to_lowercase());
    let wanted =
        lists.into_iter().flatten().filter(|it| passes(&states, it.state) && passes(&types, GROUP_TYPE));
    let sees_all = call.is_permitted(Kind::Cluster, CLUSTER_NAME);
    let groups = wanted.filter(|group| sees_all || call.is_permitted(Kind::Group, &group.id)).map(|group| {
        ListedGroup::default()
            .with_group_id(GroupId(group.id.into()))
            .with_protocol_type(group.protocol_type.into())
            .with_group_state(if call.version >= 4 { group.state } else { "" }.into())
            .with_group_type(if call.version >= 5 { GROUP_TYPE } else { "" }.into())
    });
    ListGroupsResponse::default().with_groups(groups.collect())
}

async fn list<P: Platform>(owner: Rc<Shard<P>>) -> Outcome<Vec<Listed>> {
    owner.groups.gather(|groups, listed| listed.extend(groups.list())).await
}

fn distinct(ids: Vec<GroupId>) -> impl Iterator<Item = GroupId> {
    let mut seen = BTreeSet::new();
    ids.into_iter().filter(move |id| seen.insert(id.clone()))
}

pub async fn describe_groups<P: Platform>(
    call: &Call<P>,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let mut answers = Vec::new();
    for id in distinct(request.groups) {
        let dead = DescribedGroup::default().with_group_state("Dead".into());
        let found = async {
            call.permit(Kind::Group, &id)?;
            route::ask(&call.shard, &id, |_, groups, id, _| Ok(groups.describe(id))).await
        };
        let mut answer = match found.await {
            Ok(Some(group)) => described(group, call.version),
            Ok(None) if call.version < 6 => dead,
            Ok(None) => {
                let message = format!("Group {} not found.", &id[..id.floor_char_boundary(255)]);
                dead.with_error_code(GroupIdNotFound.code()).with_error_message(Some(message.into()))
            }
            Err(error) => DescribedGroup::default().with_error_code(error.code()),
        };
        if request.include_authorized_operations && answer.error_code == 0 {
            answer.authorized_operations = call.operations(Kind::Group, &id);
        }
        answers.push(answer.with_group_id(id));
        P::share_core().await;
    }
    DescribeGroupsResponse::default().with_groups(answers)
}

fn described(group: Description, version: i16) -> DescribedGroup {
    let members = group.members.into_iter().map(|member| {
        DescribedGroupMember::default()
            .with_member_id(member.caller.member_id.into())
            .with_group_instance_id(member.caller.instance_id.filter(|_| version >= 4).map(Into::into))
            .with_client_id(member.client_id.into())
            .with_client_host(member.client_host.into())
            .with_member_metadata(member.metadata)
            .with_member_assignment(member.assignment)
    });
    DescribedGroup::default()
        .with_group_state(group.state.into())
        .with_protocol_type(group.protocol_type.into())
        .with_protocol_data(group.protocol.into())
        .with_members(members.collect())
}

pub async fn delete_groups<P: Platform>(
    call: &Call<P>,
    request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    let mut results = Vec::new();
    for id in distinct(request.groups_names) {
        let deleted = async {
            call.permit(Kind::Group, &id)?;
            route::ask(&call.shard, &id, |_, groups, id, step| groups.delete(id, step)).await
        };
        let outcome = deleted.await;
        results.push(DeletableGroupResult::default().with_group_id(id).with_error_code(code(&outcome)));
        P::share_core().await;
    }
    DeleteGroupsResponse::default().with_results(results)
}
