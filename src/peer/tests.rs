use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future::zip;

use super::*;
use crate::platform::sim::{Disk, Machine, Sim};
use crate::platform::{Platform, Priority, timeout};
use crate::protocol::FrameReader;
use crate::types::NodeId;

fn me(node: i32, cluster: Option<&str>) -> Arc<Me> {
    let cluster_id = cluster.map_or_else(OnceLock::new, |id| OnceLock::from(id.to_owned()));
    Arc::new(Me { node: NodeId(node), cluster_id, security: Arc::default() })
}

/// Node 1 of cluster A. It echoes a call after as many seconds as the call's first byte says.
fn start_server(machine: Machine) {
    machine.spawn(async {
        let mut listener = Sim::listen(1);
        loop {
            let stream = listener.accept().await;
            Sim::spawn(Priority::Foreground, async move {
                let (mut frames, offers) = (FrameReader::default(), |purpose| purpose != Purpose::Controller);
                let Ok(hello) = welcome::<Sim>(
                    &me(1, Some("A")),
                    Arrival::UNPROTECTED,
                    &Default::default(),
                    &stream,
                    &mut frames,
                    offers,
                )
                .await
                else {
                    return;
                };
                let echo = async |call: Bytes| {
                    Sim::sleep(Duration::from_secs((*call.first()?).into())).await;
                    Some(call.into())
                };
                serve::<Sim>(&stream, frames, hello.purpose, || (), echo).await;
            });
        }
    });
}

fn dial(cluster: Option<&str>, to: i32, purpose: Purpose) -> Dialer {
    Dialer::new(me(2, cluster), Some(NodeId(to)), "server:1".parse().unwrap(), purpose)
}

fn with_server(test: impl AsyncFnOnce(Machine, Dialer) + 'static) {
    Sim::run(1, Disk::default(), async {
        let machine = Machine::add("server");
        start_server(machine);
        test(machine, dial(Some("A"), 1, Purpose::Heartbeats { broker_epoch: 1 })).await;
    });
}

async fn call(dialer: &Dialer, payload: &[u8]) -> Result<Vec<u8>, LinkError> {
    Ok(dialer.call::<Sim>(Bytes::copy_from_slice(payload)).await?.into())
}

#[test]
fn a_slow_call_outlasts_the_silence_limit_and_holds_up_no_other() {
    with_server(async |_, dialer| {
        let quick = timeout::<Sim, _>(Duration::from_secs(1), call(&dialer, &[0, 2]));
        assert_eq!(zip(call(&dialer, &[60, 1]), quick).await, (Ok(vec![60, 1]), Some(Ok(vec![0, 2]))));
    });
}

#[test]
fn the_answer_to_a_dropped_call_goes_to_no_other() {
    with_server(async |_, dialer| {
        assert_eq!(timeout::<Sim, _>(Duration::from_secs(1), call(&dialer, &[2, 1])).await, None);
        assert_eq!(call(&dialer, &[3, 2]).await, Ok(vec![3, 2]));
    });
}

#[test]
fn a_frozen_or_killed_node_fails_its_calls_and_is_dialled_again() {
    with_server(async |machine, dialer| {
        call(&dialer, &[0]).await.unwrap();
        machine.freeze();
        assert_eq!(call(&dialer, &[0]).await, Err(LinkError::Broken(wire::silence().to_string())));
        machine.thaw();
        call(&dialer, &[0]).await.unwrap();
        machine.kill();
        dialer.link::<Sim>().await.unwrap().closed().await;
        assert!(matches!(call(&dialer, &[0]).await, Err(LinkError::Unreachable(_))) && !dialer.is_open());
        start_server(machine);
        Sim::sleep(Duration::from_secs(1)).await;
        assert_eq!(call(&dialer, &[0]).await, Ok(vec![0]));
    });
}

#[test]
fn a_malformed_or_oversized_call_ends_the_connection() {
    with_server(async |_, dialer| {
        for payload in [&[][..], &[0; 2000]] {
            assert!(matches!(call(&dialer, payload).await, Err(LinkError::Broken(_))));
        }
    });
}

#[test]
fn the_handshake_refuses_by_name() {
    with_server(async |_, _| {
        let beats = Purpose::Heartbeats { broker_epoch: 1 };
        for (cluster, to, purpose, why) in [
            (Some("B"), 1, Purpose::Quorum, "node 1 belongs to cluster A, and node 2 to cluster B"),
            (Some("\n"), 1, Purpose::Quorum, "node 2 gave a malformed cluster id"),
            (Some("A"), 3, beats, "node 2 expects node 3 at this address, which is node 1's"),
            (None, 1, beats, "node 2 has not joined a cluster yet"),
            (
                Some("A"),
                1,
                Purpose::Controller,
                "node 2 has called a listener of node 1 that is not for that: check controller.quorum.* and inter.broker.listener.name",
            ),
        ] {
            assert_eq!(call(&dial(cluster, to, purpose), &[0]).await, Err(LinkError::Refused(why.into())));
        }
        assert_eq!(call(&dial(None, 1, Purpose::Quorum), &[0]).await, Ok(vec![0]));
    });
}
