//! What machines and their network do that no real counterpart in a test could show.

use std::io::{ErrorKind, IoSlice};

use bytes::BytesMut;

use super::*;
use crate::platform::{Stream, timeout};

const LONG: Duration = Duration::from_secs(5);

/// Starts a process that sends back what it gets on port 1.
fn start_echo(machine: Machine) {
    machine.spawn(async {
        let mut listener = Sim::listen(1);
        loop {
            let stream = listener.accept().await;
            Sim::spawn(Priority::Foreground, async move {
                let mut buffer = BytesMut::with_capacity(100);
                while stream.read(&mut buffer).await.is_ok_and(|read| read > 0) {
                    stream.write(&[IoSlice::new(&buffer)]).await.unwrap();
                    buffer.clear();
                }
            });
        }
    });
}

/// Runs `test` with an echoing machine and a connection to it.
fn with_echo(test: impl AsyncFnOnce(Machine, SimStream) + 'static) {
    Sim::run(1, Disk::default(), async {
        let machine = Machine::add("echo");
        start_echo(machine);
        test(machine, Sim::connect("echo", 1).await.unwrap()).await;
    });
}

async fn send(stream: &SimStream, bytes: &[u8]) {
    assert_eq!(stream.write(&[IoSlice::new(bytes)]).await.unwrap(), bytes.len());
}

/// What has come after a long wait. `None` is silence.
async fn heard(stream: &SimStream) -> Option<Result<Vec<u8>, ErrorKind>> {
    Sim::sleep(LONG).await;
    let mut buffer = BytesMut::with_capacity(100);
    let read = timeout::<Sim, _>(Duration::ZERO, stream.read(&mut buffer)).await?;
    Some(read.map(|_| buffer.to_vec()).map_err(|error| error.kind()))
}

async fn connecting() -> Option<Result<(), ErrorKind>> {
    Some(timeout::<Sim, _>(LONG, Sim::connect("echo", 1)).await?.map(drop).map_err(|error| error.kind()))
}

#[test]
fn a_killed_process_closes_its_connections_and_refuses_new_ones() {
    with_echo(async |machine, stream| {
        machine.kill();
        assert_eq!(heard(&stream).await, Some(Ok(Vec::new())));
        assert_eq!(connecting().await, Some(Err(ErrorKind::ConnectionRefused)));
        start_echo(machine);
        assert_eq!(connecting().await, Some(Ok(())));
    });
}

#[test]
fn a_machine_without_power_is_silent_and_resets_old_connections_when_it_is_back() {
    with_echo(async |machine, stream| {
        machine.cut_power();
        send(&stream, b"a").await;
        assert_eq!((heard(&stream).await, connecting().await), (None, None));
        start_echo(machine);
        assert_eq!(heard(&stream).await, Some(Err(ErrorKind::ConnectionReset)));
    });
}

#[test]
fn a_frozen_process_takes_connections_and_a_bounded_amount_of_bytes() {
    with_echo(async |machine, stream| {
        machine.freeze();
        send(&stream, b"a").await;
        assert_eq!((heard(&stream).await, connecting().await), (None, Some(Ok(()))));
        let (other, mut sent) = (Sim::connect("echo", 1).await.unwrap(), 0);
        while let Some(written) = timeout::<Sim, _>(LONG, other.write(&[IoSlice::new(&[0; 999])])).await {
            sent += written.unwrap();
        }
        assert!((1..=64 << 10).contains(&sent));
        machine.kill();
        assert_eq!(heard(&other).await, Some(Err(ErrorKind::ConnectionReset)));
    });
    with_echo(async |machine, stream| {
        machine.freeze();
        send(&stream, b"a").await;
        assert_eq!(heard(&stream).await, None);
        machine.thaw();
        assert_eq!(heard(&stream).await, Some(Ok(b"a".to_vec())));
    });
}

#[test]
fn a_route_cut_one_way_holds_bytes_in_order_until_it_heals() {
    with_echo(async |machine, stream| {
        Sim::cut_route(machine, Machine::current());
        for byte in 0..50 {
            send(&stream, &[byte]).await;
        }
        assert_eq!((heard(&stream).await, connecting().await), (None, None));
        Sim::heal_route(machine, Machine::current());
        assert_eq!(heard(&stream).await, Some(Ok((0..50).collect())));
    });
}

#[test]
fn each_machine_has_its_own_disk_and_a_dropped_timer_leaves_nothing() {
    with_echo(async |machine, _| {
        machine.spawn(async { Sim::write(Path::new("/file"), Position(0), vec![1]).await.unwrap() });
        for _ in 0..100 {
            timeout::<Sim, _>(1000 * LONG, Sim::sleep(LONG)).await;
        }
        assert_eq!(world().executor.timer_count(), 0);
        assert_eq!(machine.with_disk(|disk| disk.names("/")), ["file"]);
        assert!(Sim::list(Path::new("/")).await.unwrap().is_empty());
    });
}
