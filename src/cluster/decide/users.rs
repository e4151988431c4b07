//! Decides changes to users' credentials.

use kafka_protocol::ResponseError::{PolicyViolation, ResourceNotFound, UnacceptableCredential};
use serde::{Deserialize, Serialize};

use super::{Decision, Draft, Outcomes, Refusal, refuse};
use crate::cluster::image::Record;
use crate::security::{Credential, Credentials, Hash};

const USERS_MAX: usize = 10_000;
const NAME_MAX_BYTES: usize = 1024;

pub fn check_user_name(name: &str) -> Result<(), Refusal> {
    match name.len() {
        0 => refuse(UnacceptableCredential, "Username must not be empty"),
        1..=NAME_MAX_BYTES => Ok(()),
        _ => refuse(UnacceptableCredential, format!("A username has at most {NAME_MAX_BYTES} bytes")),
    }
}

/// Sets credentials, and deletes those given as `None`. A user is gone with their last.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlterUsers {
    pub wanted: Vec<(String, Hash, Option<Credential>)>,
}

impl Decision for AlterUsers {
    type Outcome = Outcomes<()>;

    fn decide(&self, draft: &mut Draft<'_>) -> Outcomes<()> {
        let alter = |(name, hash, credential): &(String, Hash, Option<Credential>)| {
            let users = &draft.image().users;
            let mut credentials = users.get(name).cloned().unwrap_or_default();
            match credential {
                Some(_) if credentials.is_empty() && users.len() >= USERS_MAX => {
                    return refuse(PolicyViolation, format!("A cluster has at most {USERS_MAX} users"));
                }
                Some(credential) => drop(credentials.insert(*hash, credential.clone())),
                None if credentials.remove(hash).is_some() => {}
                None => {
                    return refuse(
                        ResourceNotFound,
                        "Attempt to delete a user credential that does not exist",
                    );
                }
            }
            draft.add(Record::User { name: name.clone(), credentials });
            Ok(())
        };
        self.wanted.iter().map(alter).collect()
    }
}

/// It does nothing in a cluster that has a user.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FirstUser {
    pub name: String,
    pub credentials: Credentials,
}

impl Decision for FirstUser {
    type Outcome = ();

    fn decide(&self, draft: &mut Draft<'_>) {
        if draft.image().users.is_empty() {
            draft.add(Record::User { name: self.name.clone(), credentials: self.credentials.clone() });
        }
    }
}
