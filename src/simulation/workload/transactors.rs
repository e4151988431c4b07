//! Transactional producers of both protocols. They commit, abort, give up, outstay their timeout, and are fenced
//! by rivals in the middle of it all. Each commits offsets for a group of its own name.

use std::cell::RefMut;
use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, ApiKey, EndTxnRequest, InitProducerIdRequest,
    TxnOffsetCommitRequest,
};
use kafka_protocol::protocol::Request;

use super::client::{GROUP_KEY, LeaderClient, TRANSACTION_KEY, patience};
use super::producers::Batch;
use super::{Target, commits};
use crate::client::Connection;
use crate::platform::Platform;
use crate::platform::sim::Sim;
use crate::protocol::text;
use crate::simulation::dice::{one_in, pause, pick, within};
use crate::simulation::history::{Outcome, Transaction, TransactorHistory};
use crate::types::{Author, PartitionId};

/// The newest versions in which a client adds its partitions itself, and keeps its epoch.
const OLDER: [(ApiKey, i16); 4] = [
    (ApiKey::Produce, 11),
    (ApiKey::EndTxn, 4),
    (ApiKey::TxnOffsetCommit, 4),
    (ApiKey::AddPartitionsToTxn, 3),
];

struct Transactor {
    /// What its offsets are for.
    home: Target,
    name: String,
    is_older: bool,
    author: Author,
    /// Some request may have taken effect unanswered, or may yet.
    has_doubt: bool,
    coordinators: [Option<Connection<Sim>>; 2],
    leaders: BTreeMap<PartitionId, LeaderClient>,
    sequences: BTreeMap<PartitionId, i32>,
}

pub async fn keep_transacting(home: Target, name: String) {
    while home.wants_more() {
        let mut instance = Transactor::new(&home, &name);
        let mut is_ready = instance.initialize(None).await.is_some();
        while is_ready && home.wants_more() {
            // A late request of an older client could reach into its next transaction, so it takes a new epoch.
            if instance.transact().await.is_none() || (instance.is_older && instance.has_doubt) {
                is_ready = one_in(2) && instance.initialize(Some(instance.author)).await.is_some();
            }
            Sim::sleep(home.rest()).await;
            if one_in(6) {
                let offset = instance.fetch_offset().await;
                instance.history().fetched.extend(offset);
            }
        }
    }
}

/// Reads the offset that has survived, and then sees that the id is not stuck.
pub async fn read_last(home: Target, name: String) {
    let mut instance = Transactor::new(&home, &name);
    while instance.history().last.is_none() {
        let last = instance.fetch_offset().await;
        instance.history().last = last;
    }
    instance.initialize(None).await.expect("nothing can fence it");
}

/// `None` if the request is to be sent again, and else whether it succeeded.
fn judge(code: i16) -> Option<bool> {
    match ResponseError::try_from_code(code) {
        None => Some(true),
        Some(ProducerFenced | InvalidProducerEpoch | InvalidTxnState | TransactionAbortable) => Some(false),
        // A replica that began after the transaction's first batches does not know their sequence.
        Some(OutOfOrderSequenceNumber) => Some(false),
        Some(error) if error.is_retriable() || error == ConcurrentTransactions => None,
        Some(error) => panic!("a sound request of a transaction was refused with {error:?}"),
    }
}

impl Transactor {
    fn new(home: &Target, name: &str) -> Self {
        Self {
            home: home.clone(),
            name: name.into(),
            is_older: one_in(2),
            author: Author::default(),
            has_doubt: false,
            coordinators: [None, None],
            leaders: BTreeMap::new(),
            sequences: BTreeMap::new(),
        }
    }

    fn history(&self) -> RefMut<'_, TransactorHistory> {
        let history = self.home.workload.history.borrow_mut();
        RefMut::map(history, |history| history.transactors.get_mut(&self.name).expect("it was started"))
    }

    fn current(&self) -> RefMut<'_, Transaction> {
        RefMut::map(self.history(), |history| history.transactions.last_mut().expect("one has begun"))
    }

    fn age(is_older: bool, connection: &mut Connection<Sim>) -> &mut Connection<Sim> {
        OLDER.iter().filter(|_| is_older).for_each(|(key, newest)| connection.limit_version(*key, *newest));
        connection
    }

    /// Sends a request to a coordinator until it is accepted or refused for good.
    async fn ask<R: Request>(
        &mut self,
        key_type: i8,
        request: &R,
        code: fn(&R::Response) -> i16,
    ) -> Option<R::Response> {
        loop {
            let slot = &mut self.coordinators[key_type as usize];
            if slot.is_none() {
                pause(5..100).await;
                *slot = self.home.workload.find_coordinator(key_type, &self.name).await;
            }
            let Some(connection) = slot else { continue };
            let response = Self::age(self.is_older, connection).call(request, patience()).await.ok();
            match response.as_ref().and_then(|response| judge(code(response))) {
                Some(is_accepted) => return response.filter(|_| is_accepted),
                None => (*slot, self.has_doubt) = (None, true),
            }
        }
    }

    async fn initialize(&mut self, claims: Option<Author>) -> Option<()> {
        let claims = claims.unwrap_or(Author { id: -1, epoch: -1 });
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(text(&self.name).into()))
            .with_transaction_timeout_ms(pick(&[400, 2000, 5000]))
            .with_producer_id(claims.id.into())
            .with_producer_epoch(claims.epoch);
        let answer = self.ask(TRANSACTION_KEY, &request, |it| it.error_code).await?;
        self.take_on(Author { id: answer.producer_id.0, epoch: answer.producer_epoch });
        self.has_doubt = false;
        Some(())
    }

    fn take_on(&mut self, author: Author) {
        self.author = author;
        self.sequences.clear();
    }

    /// `None` if it cannot go on as it is.
    async fn transact(&mut self) -> Option<()> {
        let begun = Transaction { writes: Vec::new(), has_offset: false, commit: Outcome::Failed };
        self.history().transactions.push(begun);
        if one_in(25) {
            let mut rival = Self::new(&self.home, &self.name);
            self.home.workload.start(format!("a rival of {}", self.name), async move {
                pause(0..100).await;
                rival.initialize(None).await;
            });
        }
        let is_whole = self.work().await.is_some();
        match within(0..25) {
            // An older client could not be sure of its sequences.
            _ if self.is_older && !is_whole => return None,
            0 => return None,
            1 => pause(300..600).await,
            _ => {}
        }
        self.end(is_whole && !one_in(4)).await
    }

    async fn work(&mut self) -> Option<()> {
        for _ in 0..within(1..5) {
            let (id, topic) = pick(&self.home.workload.transacted.borrow());
            self.write(self.home.workload.target(id, &topic)).await?;
            pause(0..20).await;
        }
        if one_in(2) { self.send_offset().await } else { Some(()) }
    }

    async fn write(&mut self, target: Target) -> Option<()> {
        if self.is_older && self.current().writes.iter().all(|(id, _)| *id != target.id) {
            let topic = AddPartitionsToTxnTopic::default().with_name(target.topic.clone());
            let request = AddPartitionsToTxnRequest::default()
                .with_v3_and_below_transactional_id(text(&self.name).into())
                .with_v3_and_below_producer_id(self.author.id.into())
                .with_v3_and_below_producer_epoch(self.author.epoch)
                .with_v3_and_below_topics(vec![topic.with_partitions(vec![target.id.index])]);
            self.ask(TRANSACTION_KEY, &request, |it| {
                it.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
            })
            .await?;
        }
        let sequence = self.sequences.entry(target.id).or_default();
        let mut batch = Batch::new(&target, Some((self.author, *sequence)), true);
        *sequence += batch.values.len() as i32;
        batch.request.transactional_id = Some(text(&self.name).into());
        self.current().writes.extend(batch.values.clone().map(|value| (target.id, value)));
        let leader = self.leaders.entry(target.id).or_insert_with(|| LeaderClient::new(target.clone()));
        loop {
            let Some(connection) = leader.connection().await else { continue };
            let response = Self::age(self.is_older, connection).call(&batch.request, patience()).await;
            let code = response.map_or(NetworkException.code(), |response| batch.note(&target, &response));
            leader.accepts(code);
            self.has_doubt |= code != 0;
            match judge(code) {
                Some(is_accepted) => return is_accepted.then_some(()),
                // The batch may then arrive after the abort.
                None if one_in(3) => return None,
                None => {}
            }
        }
    }

    async fn send_offset(&mut self) -> Option<()> {
        let (name, Author { id, epoch }) = (text(&self.name), self.author);
        if self.is_older {
            let request = AddOffsetsToTxnRequest::default()
                .with_transactional_id(name.clone().into())
                .with_group_id(name.clone().into())
                .with_producer_id(id.into())
                .with_producer_epoch(epoch);
            self.ask(TRANSACTION_KEY, &request, |it| it.error_code).await?;
        }
        self.current().has_offset = true;
        let partition = TxnOffsetCommitRequestPartition::default()
            .with_partition_index(self.home.id.index)
            .with_committed_offset(self.history().transactions.len() as i64 - 1);
        let topic = TxnOffsetCommitRequestTopic::default().with_name(self.home.topic.clone());
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(name.clone().into())
            .with_group_id(name.into())
            .with_producer_id(id.into())
            .with_producer_epoch(epoch)
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        self.ask(GROUP_KEY, &request, |it| it.topics[0].partitions[0].error_code).await.map(drop)
    }

    async fn end(&mut self, commits: bool) -> Option<()> {
        let request = EndTxnRequest::default()
            .with_transactional_id(text(&self.name).into())
            .with_producer_id(self.author.id.into())
            .with_producer_epoch(self.author.epoch)
            .with_committed(commits);
        let writes = self.current().writes.clone();
        for (id, value) in writes.into_iter().filter(|_| commits) {
            self.home.workload.target(id, "").log().sends[value].is_open = false;
        }
        let had_doubt = std::mem::take(&mut self.has_doubt);
        let answer = self.ask(TRANSACTION_KEY, &request, |it| it.error_code).await;
        self.current().commit = match answer {
            Some(_) if commits => Outcome::Ok(()),
            None if commits && self.has_doubt => Outcome::Unknown,
            _ => Outcome::Failed,
        };
        self.has_doubt |= had_doubt;
        let answer = answer?;
        if !self.is_older {
            self.take_on(Author { id: answer.producer_id.0, epoch: answer.producer_epoch });
        }
        Some(())
    }

    async fn fetch_offset(&self) -> Option<i64> {
        pause(5..100).await;
        let mut coordinator = self.home.workload.find_coordinator(GROUP_KEY, &self.name).await?;
        commits::fetch(&self.home, &self.name, &mut coordinator).await
    }
}
