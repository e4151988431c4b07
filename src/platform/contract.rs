//! One suite that both platforms must pass, so that the simulated one cannot drift from the real one.
//! It also pins the workarounds for glommio's quirks.

use std::io::ErrorKind;
use std::path::PathBuf;

use super::sim::{Disk, Sim};
use super::uring::{self, Uring, UringStream};
use super::*;

async fn write_filled<P: Platform>(file: &P::File, at: u64, blocks: usize, fill: u8) {
    let mut buffer = P::buffer(blocks * BLOCK_BYTES);
    buffer.as_mut().fill(fill);
    file.write(Position(at), buffer).await.unwrap();
}

async fn disk_contract<P: Platform>(root: PathBuf) -> Bytes {
    let (folder, path, moved) = (root.join("a"), root.join("a/file"), root.join("a/moved"));
    P::create_dir(&folder).await.unwrap();
    P::create_dir(&folder).await.unwrap();
    assert_eq!(
        P::open(&path, Writes::Plain).await.err().map(|error| error.kind()),
        Some(ErrorKind::NotFound)
    );
    assert_eq!(read_if_present::<P>(&path).await.unwrap(), None);

    // An empty first file is what would lure glommio into polled I/O, where overwrites and reads fail.
    P::write(&path, Position(0), Vec::new()).await.unwrap();
    let file = P::open(&path, Writes::Plain).await.unwrap();
    file.reserve(Position(1 << 20)).await.unwrap();
    assert_eq!(P::length(&path).await.unwrap(), Position(0));
    write_filled::<P>(&file, 0, 2, 1).await;
    write_filled::<P>(&file, 4096, 1, 2).await;
    file.sync().await.unwrap();
    assert_eq!(file.read(Position(4094), 4).await.unwrap(), [1, 1, 2, 2][..]);

    file.truncate(Position(4100)).await.unwrap();
    assert_eq!(file.read(Position(4097), 1000).await.unwrap(), [2, 2, 2][..]);
    assert!(file.read(Position(5000), 10).await.unwrap().is_empty());
    write_filled::<P>(&P::open(&path, Writes::Synced).await.unwrap(), 4096, 1, 3).await;
    assert_eq!(P::read(&path, Position(8190), 10).await.unwrap(), [3, 3]);

    P::rename(&path, &moved).await.unwrap();
    replace_file::<P>(&path, b"abcdef".to_vec()).await.unwrap();
    P::write(&path, Position(2), b"X".to_vec()).await.unwrap();
    assert_eq!(read_if_present::<P>(&path).await.unwrap().unwrap(), b"abX");
    assert_eq!(P::list(&folder).await.unwrap(), ["file", "moved"]);
    P::remove(&folder).await.unwrap();
    P::remove(&folder).await.unwrap();
    assert!(P::list(&root).await.unwrap().is_empty());
    file.read(Position(0), 3).await.unwrap()
}

#[test]
fn the_simulated_disk_keeps_the_contract() {
    assert_eq!(Sim::run(1, Disk::default(), disk_contract::<Sim>("/".into())).0, [1, 1, 1][..]);
}

#[test]
fn the_real_disk_keeps_the_contract_and_lends_reads_to_other_threads() {
    // Beside the test binary, because the temporary directory may be in memory.
    let scratch = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
    let root = scratch.path().to_owned();
    let executor = uring::start("contract", None, async || disk_contract::<Uring>(root).await);
    assert_eq!(executor.unwrap().join(), [1, 1, 1][..]);
}

#[test]
fn a_power_cut_keeps_what_was_synced_and_may_tear_or_lose_the_rest() {
    let ((), disk) = Sim::run(1, Disk::default(), async {
        replace_file::<Sim>(Path::new("/synced"), vec![1; 4096]).await.unwrap();
        write_filled::<Sim>(&Sim::open(Path::new("/synced"), Writes::Plain).await.unwrap(), 4096, 1, 2).await;
        Sim::write(Path::new("/unnamed"), Position(0), vec![3]).await.unwrap();
        Sim::sync(Path::new("/unnamed")).await.unwrap();
    });
    let mut outcomes = std::collections::BTreeSet::new();
    for seed in 0..100 {
        let after = disk.after_power_cut(&mut fastrand::Rng::with_seed(seed));
        let (synced, rest) = after.file("/synced").unwrap().split_at(4096);
        assert_eq!(synced, [1; 4096]);
        let landed = rest.iter().filter(|&&byte| byte == 2).count();
        outcomes.insert((landed > 0, landed < 4096, after.file("/unnamed").is_some()));
    }
    assert_eq!(outcomes.len(), 6, "lost, torn and kept, each with and without the unsynced name");
}

/// `accept` gives the far end of a connection that has been made to `port`. Nobody listens on `closed_port`.
async fn stream_contract<P: Network>(
    host: &str,
    [port, closed_port]: [u16; 2],
    accept: impl AsyncFnOnce() -> P::Stream,
) {
    let refusal = P::connect(host, closed_port).await.err().map(|error| error.kind());
    assert_eq!(refusal, Some(ErrorKind::ConnectionRefused));
    let near = P::connect(host, port).await.unwrap();
    let far = accept().await;
    assert_eq!(near.write(&[IoSlice::new(b"ab"), IoSlice::new(b"cd")]).await.unwrap(), 4);
    let mut buffer = BytesMut::with_capacity(3);
    assert_eq!((far.read(&mut buffer).await.unwrap(), &buffer[..]), (3, &b"abc"[..]));

    let close = async {
        P::sleep(Duration::from_millis(1)).await;
        near.close();
    };
    let mut nothing = BytesMut::with_capacity(1);
    assert_eq!(futures_lite::future::zip(near.read(&mut nothing), close).await.0.unwrap(), 0);
    assert!(near.write(&[IoSlice::new(b"e")]).await.is_err());
    buffer.reserve(10);
    while far.read(&mut buffer).await.unwrap() > 0 {}
    assert_eq!(buffer, b"abcd"[..]);
    drop(near);
    while far.write(&[IoSlice::new(b"f")]).await.is_ok() {
        P::sleep(Duration::from_millis(1)).await;
    }
}

#[test]
fn the_simulated_network_keeps_the_contract() {
    Sim::run(1, Disk::default(), async {
        let mut listener = Sim::listen(1);
        stream_contract::<Sim>("main", [1, 2], async || listener.accept().await).await;
    });
}

#[test]
fn the_real_network_keeps_the_contract() {
    let listener = uring::listen("127.0.0.1", 0, 8).unwrap();
    // Bound and not listening, so that nobody else can take the port.
    let closed = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    closed.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let ports =
        [listener.local_addr().unwrap().port(), closed.local_addr().unwrap().as_socket().unwrap().port()];
    let executor = uring::start("streams", None, async move || {
        let accept = async || UringStream::adopt(listener.accept().unwrap().0).unwrap();
        stream_contract::<Uring>("127.0.0.1", ports, accept).await;
    });
    executor.unwrap().join();
}

#[test]
fn a_gathered_write_waits_for_room_and_a_port_is_never_shared() {
    let listener = uring::listen("127.0.0.1", 0, 8).unwrap();
    let port = listener.local_addr().unwrap().port();
    assert_eq!(uring::listen("127.0.0.1", port, 8).unwrap_err().kind(), ErrorKind::AddrInUse);
    let executor = uring::start("sockets", None, async move || {
        let sender = Uring::connect("127.0.0.1", port).await.unwrap();
        let receiver = UringStream::adopt(listener.accept().unwrap().0).unwrap();
        let send = async {
            let (half, mut sent) = (vec![7; 16 << 20], 0);
            while sent < 32 << 20 {
                sent += sender.write(&[IoSlice::new(&half), IoSlice::new(&half)]).await.unwrap();
            }
            sender.close();
            sent
        };
        let receive = async {
            let mut buffer = BytesMut::with_capacity(65 << 20);
            while receiver.read(&mut buffer).await.unwrap() > 0 {}
            buffer.iter().filter(|&&byte| byte == 7).count()
        };
        futures_lite::future::zip(send, receive).await
    });
    let (sent, received) = executor.unwrap().join();
    assert_eq!(sent, received);
}

#[test]
fn a_busy_task_that_shares_its_core_lets_in_wakes_from_other_threads() {
    let (wake, woken) = futures_channel::oneshot::channel();
    let executor = uring::start("busy", None, async || {
        let done = std::rc::Rc::new(std::cell::Cell::new(false));
        let seen = done.clone();
        Uring::spawn(Priority::Foreground, async move { seen.set(woken.await.is_ok()) });
        Uring::sleep(Duration::from_millis(1)).await;
        std::thread::spawn(move || wake.send(()));
        let start = Instant::now();
        while !done.get() && start.elapsed() < Duration::from_secs(20) {
            Uring::share_core().await;
        }
        done.get()
    });
    assert!(executor.unwrap().join());
}
