//! Which of a request's batches its answer acknowledges.

use std::ops::Range;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceResponse;
use smallvec::SmallVec;

use crate::client::Refusal;

/// Each batch's partition and sequences, ordered by partition.
pub type Batches = SmallVec<[(i32, Range<u64>); 1]>;

/// Keeps the batches that the response acknowledges, and says why if any other was sent.
pub fn drop_refused(batches: &mut Batches, response: &ProduceResponse) -> Option<Refusal> {
    let mut accepted = SmallVec::<[bool; 128]>::from_elem(false, batches.len());
    let mut refusal = None;
    for answer in response.responses.iter().flat_map(|topic| &topic.partition_responses) {
        let Ok(place) = batches.binary_search_by_key(&answer.index, |(partition, _)| *partition) else {
            continue;
        };
        match Refusal::check(answer.error_code, answer.error_message.as_ref()) {
            Ok(()) => accepted[place] = true,
            Err(cause) => refusal = Some(cause),
        }
    }
    if !accepted.contains(&false) {
        return None;
    }
    let mut accepted = accepted.into_iter();
    batches.retain(|_| accepted.next() == Some(true));
    let omitted = "the response leaves out a partition".into();
    refusal.or_else(|| Refusal::check(ResponseError::UnknownServerError.code(), Some(&omitted)).err())
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};

    use super::*;

    fn acknowledged(answers: &[(i32, i16)]) -> (Vec<i32>, Option<ResponseError>) {
        let answers = answers.iter().map(|&(index, code)| {
            PartitionProduceResponse::default().with_index(index).with_error_code(code)
        });
        let topic = TopicProduceResponse::default().with_partition_responses(answers.collect());
        let mut batches = [1, 2, 5].map(|partition| (partition, 0..10)).into_iter().collect();
        let refusal = drop_refused(&mut batches, &ProduceResponse::default().with_responses(vec![topic]));
        (batches.iter().map(|batch| batch.0).collect(), refusal.map(|refusal| refusal.code))
    }

    #[test]
    fn only_batches_answered_without_error_are_acknowledged() {
        assert_eq!(acknowledged(&[(5, 0), (1, 0), (2, 0)]), (vec![1, 2, 5], None));
        assert_eq!(
            acknowledged(&[(5, 0), (1, 6), (2, 0)]),
            (vec![2, 5], Some(ResponseError::NotLeaderOrFollower))
        );
        assert_eq!(
            acknowledged(&[(1, 0), (1, 0), (7, 0)]),
            (vec![1], Some(ResponseError::UnknownServerError))
        );
    }
}
