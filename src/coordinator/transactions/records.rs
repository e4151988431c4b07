//! The records of `__transaction_state`, in Kafka's format: TransactionLogValue 1.

use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::{Status, Transaction};
use crate::coordinator::fields::{Reader, put_compact_text, put_tagged, put_text, put_varint};
use crate::coordinator::machine::Record;
use crate::types::Author;

const KEY: i16 = 0;
const VERSION: i16 = 1;
/// Our own tag, which Kafka's readers skip. Kafka forgets this at a failover, and then fences a retry.
const PREVIOUS_TAG: usize = 10_000;

/// A transactional id and its state. `None` is a tombstone.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry(pub Arc<str>, pub Option<Transaction>);

impl Record for Entry {
    fn encode(&self) -> (Vec<u8>, Option<Vec<u8>>) {
        let mut key = KEY.to_be_bytes().to_vec();
        put_text(&mut key, Some(&self.0));
        (key, self.1.as_ref().map(encode))
    }

    fn decode(key: &[u8], value: Option<&[u8]>) -> Option<Self> {
        let id = Reader(key.strip_prefix(&KEY.to_be_bytes())?).text()?.into();
        match value {
            Some(value) => Some(Self(id, Some(decode(Reader(value))?))),
            None => Some(Self(id, None)),
        }
    }
}

fn encode_author(author: Author) -> Vec<u8> {
    [&author.id.to_be_bytes()[..], &author.epoch.to_be_bytes()].concat()
}

fn take_author(bytes: &mut &[u8]) -> Option<Author> {
    Some(Author { id: bytes.try_get_i64().ok()?, epoch: bytes.try_get_i16().ok()? })
}

fn encode(transaction: &Transaction) -> Vec<u8> {
    let mut out = VERSION.to_be_bytes().to_vec();
    out.extend(encode_author(transaction.author));
    out.put_i32(transaction.timeout_ms);
    out.put_u8(transaction.status.number() as u8);
    let topics = transaction.by_topic();
    put_varint(&mut out, topics.len() + 1);
    for (topic, indexes) in topics {
        put_compact_text(&mut out, topic);
        put_varint(&mut out, indexes.len() + 1);
        indexes.into_iter().for_each(|index| out.put_i32(index));
        put_tagged(&mut out, &[]);
    }
    out.put_i64(transaction.updated_ms);
    out.put_i64(transaction.started_ms);
    put_tagged(&mut out, &[(PREVIOUS_TAG, transaction.previous.map(encode_author).as_deref())]);
    out
}

fn decode(mut value: Reader<'_>) -> Option<Transaction> {
    value.0.try_get_i16().ok().filter(|version| *version == VERSION)?;
    let mut transaction = Transaction {
        author: take_author(&mut value.0)?,
        timeout_ms: value.0.try_get_i32().ok()?,
        status: Status::ALL.get(usize::from(value.0.try_get_u8().ok()?))?.0,
        ..Transaction::default()
    };
    for _ in 0..value.compact_count()? {
        let topic: Arc<str> = value.compact_text()?.into();
        for _ in 0..value.compact_count()? {
            transaction.partitions.insert((topic.clone(), value.0.try_get_i32().ok()?));
        }
        value.tagged(|_, _| Some(()))?;
    }
    (transaction.updated_ms, transaction.started_ms) =
        (value.0.try_get_i64().ok()?, value.0.try_get_i64().ok()?);
    value.tagged(|tag, mut field| {
        if tag == PREVIOUS_TAG {
            transaction.previous = Some(take_author(&mut field)?);
        }
        Some(())
    })?;
    Some(transaction)
}
