//! What keeps the metadata within the size of a call, and a folder's name within a file system's.

use super::*;
use crate::security::{Acl, Filter, Kind, Operation, Pattern, Permission, Rule};

#[test]
fn settings_and_acls_share_a_limit_on_their_text_as_json_has_it() {
    let mut cluster = Cluster::with(1, &[0]);
    let acl = |number| Acl {
        kind: Kind::Topic,
        pattern: Pattern::Literal,
        name: format!("{number:04}{}", "\u{1}".repeat(2000)),
        rule: Rule {
            principal: "User:ada".into(),
            host: "*".into(),
            operation: Operation::Read,
            permission: Permission::Allow,
        },
    };
    let outcomes = cluster.decide(CreateAcls { wanted: (0..3000).map(acl).collect() });
    assert_eq!(outcomes.iter().flatten().count(), draft::TEXT_MAX_BYTES / 12_013);

    let key = "leader.replication.throttled.replicas".to_owned();
    let list = (0..2000).map(|partition| format!("{partition}:0")).collect::<Vec<_>>().join(",");
    let topic = NewTopic {
        name: "u".into(),
        configs: vec![(key.clone(), Some(list.clone()))],
        ..NewTopic::default()
    };
    let edits = vec![(key, Edit::Set(list))];
    let wanted = vec![Alteration { resource: Resource::Topic("t".into()), replace: false, edits }];
    let attempt = |cluster: &mut Cluster| {
        let altered = cluster.decide(AlterConfigs { wanted: wanted.clone(), validate_only: false }).remove(0);
        [error(altered), error(cluster.create(topic.clone()))]
    };
    assert_eq!(attempt(&mut cluster), [Some(ResponseError::PolicyViolation); 2]);
    let internal = NewTopic { name: OFFSETS_TOPIC.into(), ..topic.clone() };
    assert_eq!(error(cluster.create(internal)), None);
    let deletions = cluster.decide(DeleteAcls { filters: vec![Filter::default(); 2] });
    assert!(deletions.into_iter().map(error).eq([None, Some(ResponseError::PolicyViolation)]));
    assert_eq!(attempt(&mut cluster), [None; 2]);
    assert_eq!(Image::from(StoredImage::from(&cluster.image)), cluster.image);
}

#[test]
fn a_partitions_index_has_five_digits_at_most() {
    let wanted = vec![Growth { name: "t".into(), count: 100_001, assignments: None }];
    let refusal =
        Cluster::with(1, &[0]).decide(GrowTopics { wanted, validate_only: false }).remove(0).unwrap_err();
    assert_eq!(refusal.message, "A topic may have at most 100000 partitions.");
}
