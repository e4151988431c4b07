//! What a follower asks of its leader, and the answer. One partition has one ask under way at a time, and
//! an ask waits at the leader until there is something to say, so an idle partition costs no traffic.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::protocol::Gathered;
use crate::types::{LeaderEpoch, Offset, PartitionId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ask {
    pub id: PartitionId,
    pub leader_epoch: LeaderEpoch,
    /// Of the follower's last batch.
    pub last_epoch: Option<LeaderEpoch>,
    /// The follower's log start, high watermark and log end. It has synced everything below `next`.
    pub start: Offset,
    pub high: Offset,
    pub next: Offset,
    pub max_bytes: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Delivery {
    Batches {
        start: Offset,
        high: Offset,
        /// The leader's log goes on after these.
        more: bool,
        /// How long a throttled follower is to wait before it asks again.
        pause: Duration,
        slices: Vec<Bytes>,
    },
    /// The leader's latest epoch that is not above the follower's last, and where that ended.
    Diverged { epoch: LeaderEpoch, end: Offset },
    /// The follower's log ends before the leader's starts.
    StartOver { start: Offset },
    /// It does not lead in that epoch, or cannot read its log.
    Refused,
}

impl Ask {
    pub fn encode(&self) -> Bytes {
        let mut out = BytesMut::with_capacity(64);
        self.id.put(&mut out);
        out.put_i32(self.leader_epoch.0);
        out.put_i32(self.last_epoch.map_or(-1, |epoch| epoch.0));
        [self.start, self.high, self.next].into_iter().for_each(|offset| out.put_i64(offset.0));
        out.put_u32(self.max_bytes as u32);
        out.freeze()
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        Some(Self {
            id: PartitionId::take(&mut bytes).ok()?,
            leader_epoch: LeaderEpoch(bytes.try_get_i32().ok()?),
            last_epoch: Some(LeaderEpoch(bytes.try_get_i32().ok()?)).filter(|epoch| epoch.0 >= 0),
            start: take_offset(&mut bytes)?,
            high: take_offset(&mut bytes)?,
            next: take_offset(&mut bytes)?,
            max_bytes: bytes.try_get_u32().ok()? as usize,
        })
    }
}

fn take_offset(bytes: &mut impl Buf) -> Option<Offset> {
    bytes.try_get_i64().ok().filter(|offset| *offset >= 0).map(Offset)
}

const BATCHES: u8 = 0;
const DIVERGED: u8 = 1;
const START_OVER: u8 = 2;
const REFUSED: u8 = 3;

impl Delivery {
    /// Batches are not copied.
    pub fn encode(self) -> Gathered {
        let (mut head, mut rest) = (BytesMut::with_capacity(24), Vec::new());
        match self {
            Self::Batches { start, high, more, pause, slices } => {
                head.put_u8(BATCHES);
                head.put_i64(start.0);
                head.put_i64(high.0);
                head.put_u8(more.into());
                head.put_u32(pause.as_millis().try_into().unwrap_or(u32::MAX));
                rest = slices;
            }
            Self::Diverged { epoch, end } => {
                head.put_u8(DIVERGED);
                head.put_i32(epoch.0);
                head.put_i64(end.0);
            }
            Self::StartOver { start } => {
                head.put_u8(START_OVER);
                head.put_i64(start.0);
            }
            Self::Refused => head.put_u8(REFUSED),
        }
        let mut out = Gathered::from(head.freeze());
        rest.into_iter().for_each(|slice| out.push(slice));
        out
    }

    pub fn decode(mut bytes: Bytes) -> Option<Self> {
        Some(match bytes.try_get_u8().ok()? {
            BATCHES => Self::Batches {
                start: take_offset(&mut bytes)?,
                high: take_offset(&mut bytes)?,
                more: bytes.try_get_u8().ok()? != 0,
                pause: Duration::from_millis(bytes.try_get_u32().ok()?.into()),
                slices: vec![bytes],
            },
            DIVERGED => Self::Diverged {
                epoch: LeaderEpoch(bytes.try_get_i32().ok()?),
                end: take_offset(&mut bytes)?,
            },
            START_OVER => Self::StartOver { start: take_offset(&mut bytes)? },
            REFUSED => Self::Refused,
            _ => return None,
        })
    }

    pub fn record_bytes(&self) -> usize {
        match self {
            Self::Batches { slices, .. } => slices.iter().map(Bytes::len).sum(),
            _ => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::types::TopicId;

    #[test]
    fn messages_read_back_as_written_and_a_cut_one_is_refused() {
        let (start, high, next) = (Offset(1), Offset(2), Offset(3));
        let id = PartitionId { topic: TopicId(Uuid::from_u128(9)), index: 4 };
        for last_epoch in [None, Some(LeaderEpoch(0))] {
            let ask = Ask { id, leader_epoch: LeaderEpoch(5), last_epoch, start, high, next, max_bytes: 6 };
            let bytes = ask.encode();
            assert_eq!(Ask::decode(&bytes), Some(ask));
            assert!((0..bytes.len()).all(|length| Ask::decode(&bytes[..length]).is_none()));
        }
        let (pause, slices) = (Duration::from_millis(7), vec![Bytes::from_static(b"batch")]);
        for delivery in [
            Delivery::Batches { start, high, more: true, pause, slices },
            Delivery::Diverged { epoch: LeaderEpoch(0), end: next },
            Delivery::StartOver { start },
            Delivery::Refused,
        ] {
            assert_eq!(Delivery::decode(delivery.clone().encode().take_copy().into()), Some(delivery));
        }
    }
}
