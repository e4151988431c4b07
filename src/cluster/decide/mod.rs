//! The controller's decisions. Each reads a draft of the image and adds records to it. None waits, and none
//! keeps state, so any node that comes to lead the quorum decides alike.

mod acls;
mod balance;
mod brokers;
mod configs;
mod deletion;
mod draft;
mod elections;
mod growth;
mod names;
mod placement;
mod producer_ids;
mod reassignment;
mod refusal;
mod replicas;
mod report;
mod revision;
#[cfg(test)]
mod tests;
mod topics;
mod users;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use acls::{CreateAcls, DeleteAcls};
pub use balance::Balance;
pub use brokers::{Fence, Leave, Register, Unfence, Unregister};
pub use configs::{AlterConfigs, Alteration, Resource};
pub use deletion::{DeleteTopics, TopicRef};
pub use draft::Draft;
pub use elections::ElectLeaders;
pub use growth::{GrowTopics, Growth};
pub use names::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, check_topic_name, is_internal};
pub use producer_ids::ProducerIds;
pub use reassignment::{Move, Reassign};
pub use refusal::{Outcomes, Refusal, refuse, repeated};
pub use report::Report;
pub use topics::{CreateTopics, NewTopic};
pub use users::{AlterUsers, FirstUser, check_user_name};

pub trait Decision: Serialize + DeserializeOwned + Into<Command> + Send + 'static {
    type Outcome: Serialize + DeserializeOwned + Send;

    fn decide(&self, draft: &mut Draft<'_>) -> Self::Outcome;
}

macro_rules! commands {
    (administration: $($asked:ident),*; upkeep: $($own:ident),*;) => {
        commands!($($asked,)* $($own),*);

        impl Command {
            /// Whether a client asked for it.
            pub fn is_administration(&self) -> bool {
                matches!(self, $(Self::$asked(_))|*)
            }
        }
    };
    ($($name:ident),*) => {
        /// Any decision, as it travels to the controller.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Command {
            $($name($name)),*
        }

        impl Command {
            /// Returns the outcome as JSON.
            pub fn decide(&self, draft: &mut Draft<'_>) -> Bytes {
                let outcome = match self {
                    $(Self::$name(decision) => serde_json::to_vec(&decision.decide(draft))),*
                };
                outcome.expect("an outcome is plain data").into()
            }
        }

        $(impl From<$name> for Command {
            fn from(decision: $name) -> Self {
                Self::$name(decision)
            }
        })*
    };
}

commands! {
    administration: CreateTopics, DeleteTopics, GrowTopics, AlterConfigs, ElectLeaders, Reassign, Unregister,
        AlterUsers, FirstUser, CreateAcls, DeleteAcls;
    upkeep: ProducerIds, Register, Leave, Fence, Unfence, Report, Balance;
}
