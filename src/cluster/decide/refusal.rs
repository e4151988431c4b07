//! Why the controller says no, under Kafka's codes.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use crate::config::BadEdit;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(i16, String)", into = "(i16, String)")]
pub struct Refusal {
    pub error: ResponseError,
    pub message: String,
}

impl From<(i16, String)> for Refusal {
    fn from((code, message): (i16, String)) -> Self {
        Self {
            error: ResponseError::try_from_code(code).unwrap_or(ResponseError::UnknownServerError),
            message,
        }
    }
}

impl From<Refusal> for (i16, String) {
    fn from(refusal: Refusal) -> Self {
        (refusal.error.code(), refusal.message)
    }
}

/// One outcome for each item of a request, in order.
pub type Outcomes<T> = Vec<Result<T, Refusal>>;

pub fn refuse<T>(error: ResponseError, message: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal { error, message: message.into() })
}

impl From<BadEdit> for Refusal {
    fn from(bad: BadEdit) -> Self {
        match bad {
            BadEdit::InvalidConfig(message) => Self { error: ResponseError::InvalidConfig, message },
            BadEdit::InvalidRequest(message) => Self { error: ResponseError::InvalidRequest, message },
        }
    }
}

/// The items that occur more than once.
pub fn repeated<T: Ord + Clone>(items: impl IntoIterator<Item = T>) -> BTreeSet<T> {
    let mut seen = BTreeSet::new();
    items.into_iter().filter(|item| !seen.insert(item.clone())).collect()
}
