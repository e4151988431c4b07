//! Sends well-formed requests with arbitrary values to a whole broker on the simulated platform. Every answer must
//! be readable, and the broker must go on serving and then stop cleanly.

use std::cell::RefCell;
use std::future::pending;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Request};
use uuid::Uuid;

use super::input::Input;
use super::requests::{Names, SUBSCRIPTION, request};
use crate::broker::drives::Drives;
use crate::broker::life::{self, Runner};
use crate::broker::plan::{Host, Plan};
use crate::broker::{Node, serve_connection};
use crate::cluster::log::{MetadataLog, NotLeading, QuorumReport, Roster, Seat, SeatChange};
use crate::cluster::{Change, Control, Image, Refusal};
use crate::config::{Sources, load};
use crate::peer::{Hello, Me};
use crate::platform::sim::{Disk, Sim};
use crate::platform::{BLOCK_BYTES, Network, Platform, Priority, Signal, timeout};
use crate::protocol::{FrameReader, Gathered, apis, text};
use crate::types::NodeId;

const PORT: u16 = 9092;
const REQUESTS_MAX: usize = 24;
const SETTINGS: [&str; 7] = [
    "offsets.topic.num.partitions=1",
    "transaction.state.log.num.partitions=1",
    "group.initial.rebalance.delay.ms=0",
    "group.min.session.timeout.ms=1",
    "log.cleaner.backoff.ms=500",
    "log.retention.check.interval.ms=500",
    "weirlog.max.partitions=32",
];

pub fn run(input: &[u8]) {
    let (input, log) = (input.to_vec(), Alone::default());
    Sim::run(0, Disk::default(), async move {
        let (mut input, apis) = (Input(&input), apis().collect::<Vec<_>>());
        let send_all = async {
            let names = prepare().await;
            for _ in 0..REQUESTS_MAX {
                if input.0.is_empty() {
                    break;
                }
                let api = input.pick(&apis);
                let version = input.pick(&api.versions.clone().rev().collect::<Vec<_>>());
                let frame = request(api, version, &mut input, &names);
                if let Some(Some(mut body)) =
                    timeout::<Sim, _>(Duration::from_millis(300), exchange(api.key, version, frame)).await
                {
                    ResponseKind::decode(api.key, &mut body, version).expect("an answer can be read");
                }
            }
            Sim::sleep(Duration::from_secs(1)).await;
            assert_eq!(call(12, MetadataRequest::default()).await.brokers.len(), 1);
        };
        serve(log, send_all).await.expect("the broker stops only when told to");
    });
}

/// Runs a broker of two shards while `work` lasts.
async fn serve(log: Alone, work: impl Future<Output = ()>) -> anyhow::Result<()> {
    let sources = Sources {
        overrides: SETTINGS.map(Into::into).into(),
        data_dir: Some("/".into()),
        ..Sources::default()
    };
    let config = Arc::new(load(&sources)?.config);
    let host =
        Host { allowed_cpus: vec![0, 1], usable_cpus: vec![0, 1], memory_bytes: 1 << 30, descriptors: 1024 };
    let mut plan = Plan::new(&config, &host)?;
    (plan.storage.journal_file_bytes, plan.compaction_bytes) = (16 * BLOCK_BYTES, 4 << 10);
    let me = Me { node: NodeId(0), cluster_id: "fuzzed".to_owned().into(), security: Arc::default() };
    let listeners = config.listeners.iter().map(|it| (it.name.clone(), it.bind.clone())).collect();
    let (control, drives) =
        (Control::new(log, config, Arc::new(me)), Drives::single("/".into(), Uuid::nil()));
    let ready = Ready::default();
    let stop = async {
        ready.0.next().await;
        work.await;
    };
    life::run::<Sim, _>(control, Uuid::nil(), drives, plan, listeners, &ready, Box::pin(stop)).await
}

/// Makes topics `t` and `c`, a member of group `g`, and a producer with the transactional id `x`.
async fn prepare() -> Names {
    let topic = |name| {
        CreatableTopic::default()
            .with_name(text(name).into())
            .with_num_partitions(2)
            .with_replication_factor(1)
    };
    let config =
        |(name, value)| CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)));
    let compacted =
        topic("c").with_configs([("cleanup.policy", "compact"), ("segment.ms", "1")].map(config).into());
    let created = call(7, CreateTopicsRequest::default().with_topics(vec![topic("t"), compacted])).await;
    for kind in [0, 1] {
        call(3, FindCoordinatorRequest::default().with_key(text("x")).with_key_type(kind)).await;
    }
    let initialize = InitProducerIdRequest::default().with_transactional_id(Some(text("x").into()));
    assert_eq!(call(4, initialize.with_transaction_timeout_ms(1000)).await.producer_id.0, 0);
    let protocol =
        JoinGroupRequestProtocol::default().with_name(text("range")).with_metadata(SUBSCRIPTION.into());
    let join =
        JoinGroupRequest::default().with_group_id(text("g").into()).with_protocol_type(text("consumer"));
    let joined = call(
        3,
        join.with_session_timeout_ms(2000).with_rebalance_timeout_ms(2000).with_protocols(vec![protocol]),
    )
    .await;
    assert_eq!((created.topics[1].error_code, joined.error_code), (0, 0));
    Names { member: joined.member_id.to_string(), topic: created.topics[0].topic_id }
}

async fn call<R: Request>(version: i16, request: R) -> R::Response {
    let (key, mut frame) = (ApiKey::try_from(R::KEY).expect("a known key"), BytesMut::new());
    frame.put_slice([R::KEY, version, 0, 0, 0].map(i16::to_be_bytes).as_flattened());
    frame.extend((key.request_header_version(version) >= 2).then_some(0_u8));
    request.encode(&mut frame, version).expect("the request fits its version");
    let mut body = exchange(key, version, frame.into()).await.expect("the broker answers");
    R::Response::decode(&mut body, version).expect("an answer can be read")
}

/// The answer's body, unless the broker closes the connection.
async fn exchange(key: ApiKey, version: i16, frame: Vec<u8>) -> Option<Bytes> {
    let stream = Sim::connect("main", PORT + frame.len() as u16 % 2).await.expect("the broker listens");
    let frame = [&(frame.len() as u32).to_be_bytes()[..], &frame].concat();
    Gathered::from(Bytes::from(frame)).send(&stream).await.ok()?;
    let mut answer = FrameReader::default().frame(&stream, 1 << 20).await.ok()?;
    ResponseHeader::decode(&mut answer, key.response_header_version(version))
        .expect("an answer has a header");
    Some(answer)
}

#[derive(Default)]
struct Ready(Signal);

impl Runner<Sim> for Ready {
    fn start_shard(&self, _: usize, main: impl AsyncFnOnce() + Send + 'static) -> io::Result<()> {
        Sim::spawn(Priority::Foreground, async { main().await });
        Ok(())
    }

    /// Each shard has a port of its own.
    fn accept_clients(&self, node: &Arc<Node<Sim>>) -> io::Result<()> {
        for mailbox in &node.mailboxes {
            mailbox.post(|shard| {
                let (shard, mut listener) = (shard.clone(), Sim::listen(PORT + shard.id as u16));
                Sim::spawn(Priority::Foreground, async move {
                    loop {
                        let (stream, peer) =
                            (listener.accept().await, SocketAddr::from((Ipv4Addr::LOCALHOST, 0)));
                        Sim::spawn(
                            Priority::Foreground,
                            serve_connection(shard.clone(), stream, "PLAINTEXT".into(), peer),
                        );
                    }
                });
            });
        }
        Ok(())
    }

    fn ready(&self) {
        self.0.raise();
    }
}

/// The metadata log of a quorum of one, in memory.
#[derive(Clone, Default)]
struct Alone(Rc<(RefCell<Image>, Signal)>);

impl MetadataLog for Alone {
    fn image(&self) -> Image {
        self.0.0.borrow().clone()
    }

    fn roster(&self) -> Roster {
        let seat = Seat { node: NodeId(0), directory: Uuid::nil(), address: None, voter: true };
        Roster { leader: Some(seat.node), members: vec![seat] }
    }

    fn changed(&self) -> &Signal {
        &self.0.1
    }

    async fn run(&self) -> anyhow::Error {
        pending().await
    }

    async fn answer(&self, _: &Hello, _: Bytes) -> Option<Bytes> {
        None
    }

    async fn close(&self) {}

    async fn propose(&self, change: Change) -> Result<bool, NotLeading> {
        let index = self.image().version + 1;
        let took_effect = self.0.0.borrow_mut().apply(index, change);
        self.changed().raise();
        Ok(took_effect)
    }

    async fn change_seat(&self, _: SeatChange) -> Result<Result<(), Refusal>, NotLeading> {
        Ok(Ok(()))
    }

    fn report(&self) -> Result<QuorumReport, NotLeading> {
        Ok(QuorumReport::default())
    }
}
