//! Producers: an idempotent one that pipelines and retries for ever, and a plain one that tries once.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::BytesMut;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest, ProduceResponse};

use super::Target;
use super::client::{LeaderClient, patience};
use crate::client::Ticket;
use crate::platform::sim::Sim;
use crate::platform::{Platform, timeout};
use crate::record::{BatchBuilder, Codec};
use crate::simulation::dice::{one_in, pause, within};
use crate::simulation::history::{Outcome, Value};
use crate::types::{Author, Offset};

/// As many as a broker remembers of a producer.
const IN_FLIGHT_MAX: usize = 5;

pub struct Batch {
    pub values: Range<Value>,
    pub request: ProduceRequest,
    /// If it has been sent on the present connection.
    ticket: Option<Ticket<ProduceRequest>>,
}

impl Batch {
    /// `producer` has the batch's sequence.
    pub fn new(target: &Target, producer: Option<(Author, i32)>, acks_all: bool) -> Self {
        let (mut bytes, first) = (BytesMut::new(), target.log().sends.len());
        let mut builder = BatchBuilder::new(&mut bytes);
        match producer {
            Some((author, sequence)) if target.log().transacted => builder.in_transaction(author, sequence),
            Some((author, sequence)) => builder.producer(author.id, author.epoch, sequence),
            None => {}
        }
        let values = first..first + within(1..4);
        for _ in values.clone() {
            let (value, key) = target.new_value(producer.map(|(author, _)| author.id), acks_all);
            builder.record(Sim::wall_ms(), Some(&[key]), Some(&[&target.payload(value)]));
        }
        builder.finish(Codec::None);
        let data =
            PartitionProduceData::default().with_index(target.id.index).with_records(Some(bytes.freeze()));
        let topic = TopicProduceData::default()
            .with_name(target.topic.clone())
            .with_topic_id(target.id.topic.0)
            .with_partition_data(vec![data]);
        let request = ProduceRequest::default()
            .with_acks(if acks_all { -1 } else { 1 })
            .with_timeout_ms(within(300..3000) as i32)
            .with_topic_data(vec![topic]);
        Self { values, request, ticket: None }
    }

    /// Writes down a success, and returns the error code.
    pub fn note(&self, target: &Target, response: &ProduceResponse) -> i16 {
        let answer = &response.responses[0].partition_responses[0];
        if answer.error_code != 0 {
            assert_eq!(answer.base_offset, -1, "error {} came with an offset", answer.error_code);
            return answer.error_code;
        }
        for (offset, value) in (answer.base_offset..).zip(self.values.clone()) {
            target.log().sends[value].outcome = Outcome::Ok(Offset(offset));
        }
        if self.request.acks == -1 {
            target.confirm(Offset(answer.base_offset) + self.values.len() as i64);
        }
        0
    }
}

/// Whether a write that got this error may be in the log all the same.
fn leaves_doubt(code: i16) -> bool {
    let doubtful = [
        UnknownServerError,
        NotLeaderOrFollower,
        RequestTimedOut,
        NotEnoughReplicasAfterAppend,
        KafkaStorageError,
    ];
    doubtful.iter().any(|error| error.code() == code)
}

/// An error that clients do not retry would fail an application's write, which no failover may do.
fn assert_retriable(code: i16) {
    let error = ResponseError::try_from_code(code);
    assert!(error.is_none_or(|error| error.is_retriable()), "a sound batch was refused with {error:?}");
}

pub async fn plain(target: Target, acks_all: bool) {
    let mut client = LeaderClient::new(target.clone());
    while target.wants_more() {
        if client.connection().await.is_none() {
            continue;
        }
        let batch = Batch::new(&target, None, acks_all);
        if let Some(response) = client.call(|_| batch.request.clone()).await {
            let code = batch.note(&target, &response);
            assert_retriable(code);
            if !client.accepts(code) && !leaves_doubt(code) {
                target.log().sends[batch.values].iter_mut().for_each(|send| send.outcome = Outcome::Failed);
            }
        }
        Sim::sleep(2 * target.rest()).await;
    }
}

/// Now and then it starts again under a new id, since a producer's first batches are a case of their own.
pub async fn idempotent(target: Target) {
    let mut client = LeaderClient::new(target.clone());
    while target.wants_more() {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        match target.workload.ask_anyone(&request).await.filter(|response| response.error_code == 0) {
            Some(response) => run_producer(&mut client, response.producer_id.0).await,
            None => pause(10..200).await,
        }
    }
}

async fn run_producer(client: &mut LeaderClient, id: i64) {
    let (target, mut pending, mut sequence) = (client.target.clone(), VecDeque::new(), 0);
    let mut batches_left = within(1..150);
    while target.exists() {
        let wanted = if one_in(4) { within(1..IN_FLIGHT_MAX + 1) } else { 1 };
        while pending.len() < wanted && batches_left > 0 && target.wants_more() {
            let batch = Batch::new(&target, Some((Author { id, epoch: 0 }, sequence)), true);
            (sequence, batches_left) = (sequence + batch.values.len() as i32, batches_left - 1);
            pending.push_back(batch);
        }
        if pending.is_empty() {
            return;
        }
        let code = exchange(client, &mut pending).await.unwrap_or(NetworkException.code());
        if client.accepts(code) {
            pending.pop_front();
        } else if code == OutOfOrderSequenceNumber.code() {
            return target.log().out_of_sequence.push(pending[0].values.start);
        } else {
            assert_retriable(code);
            pending.iter_mut().for_each(|batch| batch.ticket = None);
        }
        if pending.is_empty() {
            Sim::sleep(target.rest()).await;
        }
    }
}

/// Sends what has not been sent, and returns the error code of the oldest batch.
async fn exchange(client: &mut LeaderClient, pending: &mut VecDeque<Batch>) -> Option<i16> {
    let target = client.target.clone();
    let (sender, receiver) = client.connection().await?.halves();
    let exchange = async {
        for batch in pending.iter_mut().filter(|batch| batch.ticket.is_none()) {
            batch.ticket = Some(sender.queue(&batch.request).expect("the broker speaks Produce"));
            if one_in(2) {
                sender.flush().await.ok()?;
                pause(0..5).await;
            }
        }
        sender.flush().await.ok()?;
        receiver.receive(pending[0].ticket?).await.ok()
    };
    let response = timeout::<Sim, _>(patience(), exchange).await??;
    Some(pending[0].note(&target, &response))
}
