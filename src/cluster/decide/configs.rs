//! Decides changes to the settings of topics, brokers and the cluster.

use kafka_protocol::ResponseError::{InvalidConfig, UnknownTopicOrPartition};
use serde::{Deserialize, Serialize};

use super::names::{check_topic_name, keep_compacted};
use super::{Decision, Draft, Outcomes, Refusal, refuse};
use crate::cluster::image::{Record, Scope, text_bytes_of};
use crate::config::{Edit, Overrides};
use crate::types::NodeId;

/// Set for one broker, these would count only while that one is the controller.
const CONTROLLER_KEYS: [&str; 2] = ["min.insync.replicas", "unclean.leader.election.enable"];

/// What a request about settings names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Resource {
    Topic(String),
    Broker(NodeId),
    /// The defaults of every broker.
    Cluster,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alteration {
    pub resource: Resource,
    /// Whether the edits start from no overrides, and so replace them all.
    pub replace: bool,
    pub edits: Vec<(String, Edit)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlterConfigs {
    pub wanted: Vec<Alteration>,
    pub validate_only: bool,
}

impl Decision for AlterConfigs {
    type Outcome = Outcomes<()>;

    fn decide(&self, draft: &mut Draft<'_>) -> Outcomes<()> {
        draft.rehearse_if(self.validate_only, |draft| {
            self.wanted.iter().map(|alteration| alter(draft, alteration)).collect()
        })
    }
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
    if let (Scope::Broker(_), Some(key)) =
        (scope, CONTROLLER_KEYS.iter().find(|key| values.contains_key(**key)))
    {
        return refuse(InvalidConfig, format!("Set {key} for a topic or for all brokers, not for one."));
    }
    if values != *present {
        draft.admit_text(text_bytes_of(present), text_bytes_of(&values))?;
        draft.add(Record::Configs { scope, values });
        let topics = draft.image().topics.clone();
        match scope {
            Scope::Topic(id) => draft.enforce_policy(&topics[&id]),
            _ => topics.values().for_each(|topic| draft.enforce_policy(topic)),
        }
    }
    Ok(())
}
