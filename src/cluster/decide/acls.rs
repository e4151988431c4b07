//! Decides changes to the access rules.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::{InvalidRequest, PolicyViolation};
use serde::{Deserialize, Serialize};

use super::{Decision, Draft, Outcomes, Refusal, refuse};
use crate::cluster::image::{Record, text_bytes_in};
use crate::security::{Acl, CLUSTER_NAME, Filter, Kind};

const ACLS_MAX: usize = 100_000;
/// For a name, a principal and a host together.
const TEXT_MAX_BYTES: usize = 2048;
/// How many rules one deletion may look at and list, so that it does not hold up the controller's heartbeats.
const DELETION_WORK_MAX: usize = 4 * ACLS_MAX;
/// Once its filters have picked this much text, the rest are refused.
const DELETION_TEXT_MAX_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreateAcls {
    pub wanted: Vec<Acl>,
}

impl Decision for CreateAcls {
    type Outcome = Outcomes<()>;

    fn decide(&self, draft: &mut Draft<'_>) -> Outcomes<()> {
        let (present, mut added) = (draft.image().acls.clone(), BTreeSet::new());
        let create = |acl: &Acl| {
            check(acl)?;
            if !present.contains(acl) && !added.contains(acl) {
                if present.count() + added.len() >= ACLS_MAX {
                    return refuse(PolicyViolation, format!("A cluster has at most {ACLS_MAX} ACLs"));
                }
                draft.admit_text(0, text_bytes_in(acl))?;
                added.insert(acl.clone());
            }
            Ok(())
        };
        let outcomes = self.wanted.iter().map(create).collect();
        if !added.is_empty() {
            draft.add(Record::AclsAdded(added.into_iter().collect()));
        }
        outcomes
    }
}

fn check(Acl { kind, name, rule, .. }: &Acl) -> Result<(), Refusal> {
    let problem = if *kind == Kind::Cluster && name != CLUSTER_NAME {
        format!("The only valid name for the CLUSTER resource is {CLUSTER_NAME}")
    } else if name.is_empty() {
        "Invalid empty resource name".into()
    } else if name.len() + rule.principal.len() + rule.host.len() > TEXT_MAX_BYTES {
        format!("An ACL's name, principal and host have at most {TEXT_MAX_BYTES} bytes in all")
    } else if !rule.principal.contains(':') {
        format!("The principal `{}` has no type; write it as User:NAME", rule.principal)
    } else {
        return Ok(());
    };
    refuse(InvalidRequest, problem)
}

/// Its outcome has the rules that each filter picked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeleteAcls {
    pub filters: Vec<Filter>,
}

impl Decision for DeleteAcls {
    type Outcome = Outcomes<Vec<Acl>>;

    fn decide(&self, draft: &mut Draft<'_>) -> Self::Outcome {
        let (present, mut work, mut listed_bytes) = (&draft.image().acls, 0, 0);
        let pick = |filter: &Filter| {
            if work > DELETION_WORK_MAX || listed_bytes > DELETION_TEXT_MAX_BYTES {
                return refuse(
                    PolicyViolation,
                    "The request's filters are too broad together; send fewer at once",
                );
            }
            let picked = present.matching(filter);
            work += if filter.name.is_some() { picked.len() } else { present.count() };
            listed_bytes += picked.iter().map(text_bytes_in).sum::<usize>();
            Ok(picked)
        };
        let outcomes: Self::Outcome = self.filters.iter().map(pick).collect();
        let removed: BTreeSet<_> = outcomes.iter().flatten().flatten().cloned().collect();
        if !removed.is_empty() {
            draft.add(Record::AclsRemoved(removed.into_iter().collect()));
        }
        outcomes
    }
}
