use super::*;
use crate::types::TopicId;

#[test]
fn groups_hash_to_partitions_as_in_java() {
    // The hashes are 0, 99162322, 1772899 (two UTF-16 units), -109829509 and Integer.MIN_VALUE.
    let groups = ["", "hello", "😀", "billing", "polygenelubricants"];
    assert_eq!(groups.map(|group| partition_for(group, 50)), [0, 22, 49, 9, 0]);
}

#[test]
fn an_offset_is_laid_out_as_kafkas_version_4() {
    let topic = TopicId(uuid::Uuid::from_bytes([7; 16]));
    let committed = Committed {
        offset: 5,
        leader_epoch: 2,
        metadata: "m".into(),
        topic,
        committed_ms: 9,
        expires_ms: None,
    };
    let (key, value) = Entry::Offset("g".into(), ("t".into(), 3), Some(committed)).encode();
    assert_eq!(key, b"\0\x01\0\x01g\0\x01t\0\0\0\x03");
    let fields: [&[u8]; 7] = [
        &[0, 4],
        &5_i64.to_be_bytes(),
        &2_i32.to_be_bytes(),
        b"\x02m",
        &9_i64.to_be_bytes(),
        &[1, 0, 16],
        &[7; 16],
    ];
    assert_eq!(value.unwrap(), fields.concat());
}

#[test]
fn a_record_is_read_back_whole_or_not_at_all() {
    let (mut bench, _) = Bench::stable([fixed("a"), dynamic("")]);
    let committed =
        Committed { metadata: "é".repeat(200).into(), expires_ms: Some(8), ..Committed::default() };
    bench.log.push(Entry::Offset("g".into(), ("t".into(), 0), Some(committed)).encode());
    assert_eq!(bench.log.len(), 2);
    for (key, value) in &bench.log {
        let value = value.as_ref().unwrap();
        assert_eq!(Entry::decode(key, Some(value)).unwrap().encode(), (key.clone(), Some(value.clone())));
        assert!((0..value.len()).all(|length| Entry::decode(key, Some(&value[..length])).is_none()));
        assert_eq!(Entry::decode(key, Some(&[&[0, 9], &value[2..]].concat())), None);
    }
}
