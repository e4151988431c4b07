//! Gives up on a request whose broker has left the cluster. A frozen or cut-off broker closes no connection,
//! so without this a client would wait out the request's limit long after another broker had taken over.

use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::or;
use kafka_protocol::messages::MetadataRequest;

use super::cluster::{first_to_answer, listed_brokers};
use super::{Error, REQUEST_LIMIT};
use crate::config::Endpoint;
use crate::platform::{Network, timeout};
use crate::security::Access;

/// An answer that is this late is a reason to ask the other brokers.
pub const SUSPICION: Duration = Duration::from_millis(250);
const PAUSE_MIN: Duration = Duration::from_millis(100);
const PAUSE_MAX: Duration = Duration::from_secs(2);
const LOOK_LIMIT: Duration = Duration::from_secs(1);

/// The brokers that can be asked about one another.
#[derive(Clone, Default)]
pub struct Lookout {
    brokers: Rc<[Endpoint]>,
    access: Access,
}

impl Lookout {
    pub fn new(brokers: impl Iterator<Item = Endpoint>, access: Access) -> Self {
        Self { brokers: brokers.collect(), access }
    }

    /// Does `work`, which waits for `address` and should take no longer than `usual`, while that broker is listed.
    pub async fn guard<P: Network, T>(
        self,
        address: &Endpoint,
        usual: Duration,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        if self.brokers.len() < 2 {
            return work.await;
        }
        let departure = async {
            P::sleep(usual + SUSPICION).await;
            Box::pin(self.wait_until_unlisted::<P>(address)).await;
            Err(Error::Departed(address.clone()))
        };
        or(work, departure).await
    }

    /// The others take turns, because any one of them may be the broker that is cut off.
    async fn wait_until_unlisted<P: Network>(&self, address: &Endpoint) {
        let mut others: Vec<_> = self.brokers.iter().filter(|other| *other != address).cloned().collect();
        let since = P::now();
        loop {
            let look = async {
                let request = MetadataRequest::default().with_topics(Some(Vec::new()));
                first_to_answer::<P>(&others, &self.access).await?.call(&request, REQUEST_LIMIT).await
            };
            if let Some(Ok(response)) = timeout::<P, _>(LOOK_LIMIT, look).await {
                let listed = listed_brokers(&response);
                if !listed.is_empty() && !listed.values().any(|broker| broker == address) {
                    return;
                }
            }
            let turn = others.len().min(1);
            others.rotate_left(turn);
            P::sleep(((P::now() - since) / 8).clamp(PAUSE_MIN, PAUSE_MAX)).await;
        }
    }
}
