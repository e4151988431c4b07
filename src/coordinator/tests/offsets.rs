use super::*;
use crate::types::TopicId;

/// Retention is 100 s in these tests, and is checked each second.
const RETENTION_S: u64 = 100;

fn topic_id(topic: &str) -> TopicId {
    TopicId(uuid::Uuid::from_u128(topic.as_bytes()[0].into()))
}

impl Bench {
    fn commit(&mut self, member: Option<&Joined>, topic: &str) -> Result<(), ResponseError> {
        let committed =
            Committed { topic: topic_id(topic), committed_ms: self.wall_ms(), ..Committed::default() };
        let commit = Commit {
            caller: caller(member.map_or("", |member| &member.member_id)),
            generation: member.map_or(-1, |member| member.generation),
            offsets: vec![((topic.into(), 0), committed)],
        };
        self.step(|groups, step| groups.commit(GROUP, commit, 1 << 20, step))
    }

    /// The topics that have an offset.
    fn topics(&self) -> Vec<&str> {
        self.groups.offsets(GROUP).iter().map(|((topic, _), _)| &**topic).collect()
    }

    fn shorten_retention(&mut self) {
        self.config.offsets_retention = Duration::from_secs(RETENTION_S);
        self.config.offsets_retention_check_interval = Duration::from_secs(1);
        self.restart(false);
    }
}

#[test]
fn members_commit_while_a_rebalance_opens_and_not_while_the_leader_assigns() {
    let (mut bench, [member]) = Bench::stable([dynamic("")]);
    assert_eq!(bench.commit(None, "t"), Err(UnknownMemberId));
    drop(bench.join(dynamic("")));
    assert_eq!(bench.commit(Some(&member), "t"), Ok(()));
    let next = answered(bench.join(dynamic(&member.member_id)));
    assert_eq!(bench.commit(Some(&next), "u"), Err(RebalanceInProgress));
    assert_eq!((bench.commit(Some(&member), "u"), bench.topics()), (Err(IllegalGeneration), vec!["t"]));
}

#[test]
fn offsets_without_a_member_expire_one_by_one_and_the_group_with_the_last() {
    let mut bench = Bench::new();
    bench.shorten_retention();
    bench.commit(None, "t").unwrap();
    bench.pass(RETENTION_S - 1);
    bench.commit(None, "u").unwrap();
    assert_eq!(bench.topics(), ["t", "u"]);
    bench.pass(1);
    assert_eq!(bench.topics(), ["u"]);
    bench.pass(RETENTION_S);
    assert_eq!((bench.groups.usage(), bench.groups.deadline()), (Usage::default(), None));
    bench.restart(false);
    assert_eq!(bench.state(), ("Dead", 0));
}

#[test]
fn a_subscribed_topics_offsets_expire_only_once_the_group_has_been_empty() {
    let (mut bench, [member]) = Bench::stable([dynamic("")]);
    bench.shorten_retention();
    ["t", "u"].into_iter().for_each(|topic| bench.commit(Some(&member), topic).unwrap());
    bench.pass_beating(2 * RETENTION_S, &member);
    assert_eq!(bench.topics(), ["t"]);
    bench.leave(caller(&member.member_id)).unwrap();
    bench.pass(RETENTION_S - 1);
    bench.restart(true);
    assert_eq!(bench.topics(), ["t"]);
    bench.pass(1);
    assert_eq!(bench.state(), ("Dead", 0));
}

#[test]
fn nothing_expires_during_a_rebalance() {
    let (mut bench, [member]) = Bench::stable([dynamic("")]);
    bench.shorten_retention();
    bench.commit(Some(&member), "u").unwrap();
    bench.pass_beating(RETENTION_S - 1, &member);
    drop(bench.join(dynamic("")));
    bench.pass_beating(REBALANCE_S - 1, &member);
    assert_eq!((bench.state().0, bench.topics()), ("PreparingRebalance", vec!["u"]));
}

#[test]
fn offsets_are_kept_while_the_members_subscriptions_cannot_be_read() {
    let garbled = Protocol { name: "range".into(), metadata: Bytes::from_static(b"\0\0\x7f\xff\xff\xff") };
    let cases = [
        (Join { protocols: vec![garbled], ..dynamic("") }, Ok(vec![Err(GroupSubscribedToTopic)])),
        (Join { protocol_type: "connect".into(), ..dynamic("") }, Err(NonEmptyGroup)),
    ];
    for (join, refusal) in cases {
        let (mut bench, [member]) = Bench::stable([join]);
        bench.shorten_retention();
        bench.commit(Some(&member), "u").unwrap();
        bench.pass_beating(2 * RETENTION_S, &member);
        assert_eq!(
            bench.step(|groups, step| groups.delete_offsets(GROUP, vec![("u".into(), 0)], step)),
            refusal
        );
        assert_eq!(bench.topics(), ["u"]);
    }
}

#[test]
fn a_deleted_topics_offsets_go_by_the_id_that_was_stored_with_them() {
    let mut bench = Bench::new();
    ["t", "u"].into_iter().for_each(|topic| bench.commit(None, topic).unwrap());
    bench.restart(false);
    bench.step(|groups, step| groups.drop_deleted_topics(|id| id == topic_id("u"), step));
    bench.restart(false);
    assert_eq!(bench.topics(), ["u"]);
}

#[test]
fn a_group_that_is_deleted_and_used_again_loads_with_only_what_is_new() {
    let (mut bench, [member]) = Bench::stable([dynamic("")]);
    bench.commit(Some(&member), "t").unwrap();
    bench.leave(caller(&member.member_id)).unwrap();
    bench.step(|groups, step| groups.delete(GROUP, step)).unwrap();
    bench.commit(None, "u").unwrap();
    let usage = bench.groups.usage();
    for compacted in [false, true] {
        bench.restart(compacted);
        assert_eq!((bench.topics(), bench.groups.usage()), (vec!["u"], usage));
    }
}

#[test]
fn without_room_only_what_takes_no_more_is_accepted() {
    let (mut bench, [member]) = Bench::stable([dynamic("")]);
    bench.commit(Some(&member), "t").unwrap();
    bench.room = Usage::default();
    assert_eq!(
        (bench.commit(Some(&member), "t"), bench.commit(Some(&member), "u")),
        (Ok(()), Err(CoordinatorNotAvailable))
    );
    assert_eq!(answered(bench.join(dynamic(""))).error, Some(CoordinatorNotAvailable));
    let member = answered(bench.join(dynamic(&member.member_id)));
    assert!(answered(bench.sync(&member)).is_ok());
}

#[test]
fn the_committed_offset_that_is_last_in_the_log_wins_in_whatever_order_transactions_end() {
    for seed in 0..200 {
        let (mut bench, mut random) = (Bench::new(), fastrand::Rng::with_seed(seed));
        // Each offset is its own index here, with its producer while that is pending, and whether it counts.
        let mut model: Vec<(Option<i64>, bool)> = Vec::new();
        for _ in 0..20 {
            let id = random.i64(0..4);
            let producer = (id > 0).then_some(id);
            if producer.is_some() && random.bool() {
                let commits = random.bool();
                bench.groups.end_transaction(id, commits);
                model
                    .iter_mut()
                    .filter(|(own, _)| *own == producer)
                    .for_each(|entry| *entry = (None, commits));
            } else {
                let offsets =
                    vec![(("t".into(), 0), Committed { offset: model.len() as i64, ..Committed::default() })];
                let stored = bench.step(|groups, step| {
                    step.within = producer.map(|id| (crate::types::Author { id, epoch: 0 }, None));
                    groups.commit(
                        GROUP,
                        Commit { caller: caller(""), generation: -1, offsets },
                        1 << 20,
                        step,
                    )
                });
                model.push((producer, stored.map(|()| producer.is_none()).unwrap()));
            }
            let (offsets, partition) = (bench.groups.offsets(GROUP), ("t".into(), 0));
            let latest = model.iter().rposition(|(_, counts)| *counts);
            let is_pending = model.iter().rposition(|(own, _)| own.is_some()) > latest;
            let found =
                (offsets.get(&partition).map(|it| it.offset as usize), offsets.is_pending(&partition));
            assert_eq!(found, (latest, is_pending), "seed {seed}");
        }
        (1..4).for_each(|id| bench.groups.end_transaction(id, false));
        bench.step(|groups, step| groups.delete(GROUP, step)).ok();
        assert_eq!(bench.groups.usage(), Usage::default(), "seed {seed}");
    }
}

#[test]
fn all_that_a_transaction_leaves_in_memory_is_counted_until_it_ends() {
    let mut bench = Bench::new();
    for offsets in [Vec::new(), vec![(("t".into(), 0), Committed::default())]] {
        let has_offsets = !offsets.is_empty();
        let stored = bench.step(|groups, step| {
            step.within = Some((Default::default(), None));
            groups.commit(GROUP, Commit { caller: caller(""), generation: -1, offsets }, 1 << 20, step)
        });
        bench.step(|groups, step| groups.delete(GROUP, step)).ok();
        assert_eq!((stored, bench.groups.usage().bytes > 0), (Ok(()), has_offsets));
    }
    bench.groups.end_transaction(0, true);
    assert_eq!(bench.groups.usage(), Usage::default());
}
