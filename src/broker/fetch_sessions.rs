//! Fetch sessions: a shard remembers what each consumer fetches, so requests and answers name only changes.
//!
//! A session lives on the shard of the connection that opened it. A client that comes back on another shard
//! is told that its session is gone, and opens a new one.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, TopicName};
use uuid::Uuid;

use crate::protocol::text;

/// The partitions of all of a shard's sessions together.
const PARTITIONS_MAX: usize = 100_000;
/// Longer than any topic's name, so that a session never holds more than this of one.
const NAME_MAX_BYTES: usize = 255;
/// A session that has been unused for this long gives way to a new one.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
const OPENING_EPOCH: i32 = 0;
const CLOSING_EPOCH: i32 = -1;

/// A request names a topic by one of the two, and leaves the other empty.
type Key = (Uuid, TopicName, i32);

struct Entry {
    wanted: FetchPartition,
    /// Those that got records longest ago are read first, so that none starves.
    turn: u64,
    /// The high watermark, last stable offset and log start that the client knows.
    told: Option<[i64; 3]>,
}

struct Session {
    next_epoch: i32,
    uses_ids: bool,
    used: Instant,
    turns: u64,
    partitions: BTreeMap<Key, Entry>,
}

pub struct FetchSessions {
    slots: usize,
    sessions: BTreeMap<i32, Session>,
    partitions: usize,
}

/// A fetch's part in a session. The id is 0 if it has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticket {
    pub id: i32,
    pub is_incremental: bool,
}

impl FetchSessions {
    pub fn new(slots: usize) -> Self {
        Self { slots, sessions: BTreeMap::new(), partitions: 0 }
    }

    /// Applies a request to its session, and makes an incremental one list all of the session's partitions.
    pub fn begin(
        &mut self,
        request: &mut FetchRequest,
        uses_ids: bool,
        now: Instant,
        random: impl FnMut() -> u64,
    ) -> Result<Ticket, ResponseError> {
        let id = request.session_id;
        if matches!(request.session_epoch, OPENING_EPOCH | CLOSING_EPOCH) {
            self.take(id);
            let opens = request.session_epoch == OPENING_EPOCH;
            let id = if opens { self.open(request, uses_ids, now, random) } else { None };
            return Ok(Ticket { id: id.unwrap_or(0), is_incremental: false });
        }
        match self.sessions.get(&id) {
            None => return Err(ResponseError::FetchSessionIdNotFound),
            Some(session) if session.next_epoch != request.session_epoch => {
                return Err(ResponseError::InvalidFetchSessionEpoch);
            }
            Some(session) if session.uses_ids != uses_ids => {
                return Err(ResponseError::FetchSessionTopicIdError);
            }
            Some(_) => {}
        }
        let mut session = self.take(id).expect("it was just found");
        if !self.make_room(request, session.partitions.len(), now) {
            return Err(ResponseError::FetchSessionIdNotFound);
        }
        session.update(request, now);
        request.topics = session.topics();
        if session.partitions.is_empty() {
            return Ok(Ticket::default());
        }
        self.put(id, session);
        Ok(Ticket { id, is_incremental: true })
    }

    /// Notes what the client is about to learn of a partition. Returns whether the answer must list it.
    pub fn must_tell(
        &mut self,
        ticket: Ticket,
        topic: &FetchTopic,
        data: &PartitionData,
        has_news: bool,
    ) -> bool {
        let Some(session) = self.sessions.get_mut(&ticket.id) else { return true };
        let key = (topic.topic_id, topic.topic.clone(), data.partition_index);
        let Some(entry) = session.partitions.get_mut(&key) else { return true };
        let state = [data.high_watermark, data.last_stable_offset, data.log_start_offset];
        let known = std::mem::replace(&mut entry.told, (data.error_code == 0).then_some(state));
        if has_news {
            session.turns += 1;
            entry.turn = session.turns;
        }
        !ticket.is_incremental || has_news || data.error_code != 0 || known != Some(state)
    }

    fn open(
        &mut self,
        request: &FetchRequest,
        uses_ids: bool,
        now: Instant,
        mut random: impl FnMut() -> u64,
    ) -> Option<i32> {
        if !self.make_room(request, 0, now) {
            return None;
        }
        let mut session =
            Session { next_epoch: OPENING_EPOCH, uses_ids, used: now, turns: 0, partitions: BTreeMap::new() };
        session.update(request, now);
        let mut ids = std::iter::repeat_with(|| random() as i32 & i32::MAX);
        let id = ids.find(|id| *id != 0 && !self.sessions.contains_key(id))?;
        self.put(id, session);
        Some(id)
    }

    /// Whether one more session fits, which has `held` partitions and may gain all of the request's.
    fn make_room(&mut self, request: &FetchRequest, held: usize, now: Instant) -> bool {
        let named: usize = request.topics.iter().map(|topic| topic.partitions.len()).sum();
        let fits = |cache: &Self| {
            cache.sessions.len() < cache.slots && cache.partitions + held + named <= PARTITIONS_MAX
        };
        if !fits(self) {
            self.sessions.retain(|_, session| now - session.used < IDLE_LIMIT);
            self.partitions = self.sessions.values().map(|session| session.partitions.len()).sum();
        }
        fits(self) && request.topics.iter().all(|topic| topic.topic.len() <= NAME_MAX_BYTES)
    }

    fn take(&mut self, id: i32) -> Option<Session> {
        self.sessions.remove(&id).inspect(|session| self.partitions -= session.partitions.len())
    }

    fn put(&mut self, id: i32, session: Session) {
        self.partitions += session.partitions.len();
        self.sessions.insert(id, session);
    }
}

impl Session {
    fn update(&mut self, request: &FetchRequest, now: Instant) {
        (self.next_epoch, self.used) = (self.next_epoch.checked_add(1).unwrap_or(1), now);
        for topic in &request.topics {
            // Copies, because slices of the request would keep its memory charged.
            let name = TopicName(text(&topic.topic));
            for asked in &topic.partitions {
                let wanted = asked.clone().with_unknown_tagged_fields(BTreeMap::new());
                self.turns += 1;
                let new = || Entry { wanted: FetchPartition::default(), turn: self.turns, told: None };
                self.partitions
                    .entry((topic.topic_id, name.clone(), asked.partition))
                    .or_insert_with(new)
                    .wanted = wanted;
            }
        }
        for topic in &request.forgotten_topics_data {
            for &index in &topic.partitions {
                self.partitions.remove(&(topic.topic_id, topic.topic.clone(), index));
            }
        }
    }

    fn topics(&self) -> Vec<FetchTopic> {
        let mut entries: Vec<_> = self.partitions.iter().collect();
        entries.sort_unstable_by_key(|(_, entry)| entry.turn);
        let runs = entries.chunk_by(|(a, _), (b, _)| (a.0, &a.1) == (b.0, &b.1));
        runs.map(|run| {
            let (id, name, _) = run[0].0;
            let partitions = run.iter().map(|(_, entry)| entry.wanted.clone()).collect();
            FetchTopic::default().with_topic_id(*id).with_topic(name.clone()).with_partitions(partitions)
        })
        .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(cache: &mut FetchSessions, partitions: usize, now: Instant) -> i32 {
        let partitions = (0..partitions as i32).map(|index| FetchPartition::default().with_partition(index));
        let topic = FetchTopic::default().with_partitions(partitions.collect());
        let mut request = FetchRequest::default().with_session_epoch(0).with_topics(vec![topic]);
        let mut ids = 0..;
        cache.begin(&mut request, true, now, || ids.next().unwrap()).unwrap().id
    }

    #[test]
    fn a_full_cache_opens_no_session_until_one_has_been_idle() {
        let start = Instant::now();
        for (slots, partitions) in [(2, 1), (10, PARTITIONS_MAX / 2)] {
            let mut cache = FetchSessions::new(slots);
            assert_eq!([start; 3].map(|now| open(&mut cache, partitions, now)), [1, 2, 0]);
            assert_eq!(open(&mut cache, partitions, start + IDLE_LIMIT), 1);
        }
    }
}
