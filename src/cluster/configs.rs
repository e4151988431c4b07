//! Decides changes to the settings of topics, brokers and the cluster.

use kafka_protocol::ResponseError::UnknownTopicOrPartition;

use super::draft::{Draft, Outcomes, Refusal, refuse};
use super::image::{Record, Scope};
use super::topics::{check_topic_name, keep_compacted};
use crate::config::{Edit, Overrides};
use crate::types::NodeId;

/// What a request about settings names.
#[derive(Clone, Debug)]
pub enum Resource {
    Topic(String),
    Broker(NodeId),
    /// The defaults of every broker.
    Cluster,
}

#[derive(Clone, Debug)]
pub struct Alteration {
    pub resource: Resource,
    /// Whether the edits start from no overrides, and so replace them all.
    pub replace: bool,
    pub edits: Vec<(String, Edit)>,
}

pub fn alter_configs(draft: &mut Draft<'_>, wanted: &[Alteration]) -> Outcomes<()> {
    wanted.iter().map(|alteration| alter(draft, alteration)).collect()
}

fn alter(draft: &mut Draft<'_>, alteration: &Alteration) -> Result<(), Refusal> {
    let scope = match &alteration.resource {
        Resource::Topic(name) => {
            check_topic_name(name)?;
            let Some(topic) = draft.image().topic_named(name) else {
                return refuse(UnknownTopicOrPartition, format!("The topic '{name}' does not exist."));
            };
            Scope::Topic(topic.id)
        }
        Resource::Broker(id) => Scope::Broker(*id),
        Resource::Cluster => Scope::Cluster,
    };
    let present = draft.image().overrides(scope);
    let start = if alteration.replace { Overrides::new() } else { present.clone() };
    let mut values = draft.settings().edit(scope.level(), start, &alteration.edits)?;
    if let Resource::Topic(name) = &alteration.resource {
        keep_compacted(name, &mut values)?;
    }
    if values != *present {
        draft.add(Record::Configs { scope, values });
    }
    Ok(())
}
