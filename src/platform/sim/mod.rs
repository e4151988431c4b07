//! A seeded platform for tests: any number of machines on one executor, joined by a network that can be cut.
//! A disk reorders completions, enforces the rules of direct I/O, can fail an operation or ignore chosen
//! syncs, and can be crashed at any step.

mod disk;
mod executor;
mod machine;
mod network;
mod pipe;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fastrand::Rng;

pub use disk::Disk;
use disk::{Change, Inode};
use executor::Executor;
use machine::Hardware;
pub use machine::{Faults, Machine};
use network::Wires;
pub use network::{Listener, SimStream};

use super::{BLOCK_BYTES, DirectFile, Network, Platform, Priority, Writes, block_start};
use crate::types::Position;

/// The wall clock at the start of every run.
pub const START_MS: i64 = 1_800_000_000_000;
/// A run that takes longer than this on the simulated clock is stuck.
const TIME_LIMIT: Duration = Duration::from_secs(3600);

pub struct Sim;

struct World {
    executor: Executor,
    network: Wires,
    machines: RefCell<Vec<Rc<Hardware>>>,
    started: Instant,
    random: RefCell<Rng>,
    trace: Cell<u64>,
    after_each_poll: RefCell<Option<Box<dyn FnMut()>>>,
    /// Whether disk operations take time. Without our executor nothing would advance it.
    delays: bool,
}

thread_local! {
    static WORLD: RefCell<Option<Rc<World>>> = const { RefCell::new(None) };
}

fn world() -> Rc<World> {
    WORLD.with_borrow(Option::clone).expect("inside Sim::run")
}

/// Ends every task while their world is still in place, after a panic too.
struct Teardown(Rc<World>);

impl Drop for Teardown {
    fn drop(&mut self) {
        let world = &self.0;
        world.after_each_poll.take();
        let machines = world.machines.borrow().clone();
        for (index, hardware) in machines.iter().enumerate() {
            world.executor.end_tasks(Machine(index));
            hardware.observer.take();
        }
        machines.iter().for_each(|hardware| drop(hardware.disk.take()));
    }
}

impl Sim {
    /// Runs `main` to its end, then drops every other task. Returns its result and its machine's disk.
    pub fn run<T: 'static>(seed: u64, disk: Disk, main: impl Future<Output = T> + 'static) -> (T, Disk) {
        let Teardown(world) = &Teardown(World::install(seed, disk, true));
        let result = Rc::new(Cell::new(None));
        let slot = result.clone();
        Machine::default().spawn(async move { slot.set(Some(main.await)) });
        loop {
            let Some(task) = world.executor.step(&world.random) else {
                assert!(world.executor.elapsed.get() < TIME_LIMIT, "seed {seed} is stuck");
                world.note(world.executor.elapsed.get().as_micros() as u64);
                continue;
            };
            world.note(task);
            if let Some(value) = result.take() {
                return (value, Machine::default().with_disk(|disk| disk.clone()));
            }
            world.after_each_poll.borrow_mut().iter_mut().for_each(|check| check());
        }
    }

    /// Gives this thread an empty disk that answers at once, for futures that another executor drives.
    pub fn install_instant_disk() {
        World::install(0, Disk::default(), false);
    }

    pub fn set_faults(faults: Faults) {
        Machine::current().set_faults(faults);
    }

    /// Shows `observer` this machine's disk during every later operation.
    pub fn observe(observer: impl FnMut(&Disk) + 'static) {
        Machine::current().hardware().observer.replace(Some(Box::new(observer)));
    }

    pub fn with_disk<T>(look: impl FnOnce(&mut Disk) -> T) -> T {
        Machine::current().with_disk(look)
    }

    /// Calls `check` whenever a task has run. It must not set another.
    pub fn after_each_poll(check: impl FnMut() + 'static) {
        world().after_each_poll.replace(Some(Box::new(check)));
    }

    /// Holds up one in `odds` of the tasks that become ready, for some milliseconds.
    pub fn set_hiccups(odds: Option<u32>) {
        world().executor.hiccup_odds.set(odds);
    }

    pub fn elapsed() -> Duration {
        world().executor.elapsed.get()
    }

    /// A hash of the run so far: which task ran when, and every byte sent.
    pub fn trace() -> u64 {
        world().trace.get()
    }
}

impl World {
    fn install(seed: u64, disk: Disk, delays: bool) -> Rc<World> {
        let first = Hardware { name: "main".into(), disk: RefCell::new(disk), ..Hardware::default() };
        let world = Rc::new(World {
            executor: Executor::default(),
            network: Wires::default(),
            machines: RefCell::new(vec![Rc::new(first)]),
            started: Instant::now(),
            random: RefCell::new(Rng::with_seed(seed)),
            trace: Cell::new(0),
            after_each_poll: RefCell::new(None),
            delays,
        });
        WORLD.set(Some(world.clone()));
        world
    }

    fn note(&self, event: u64) {
        self.trace.update(|trace| (trace.rotate_left(5) ^ event).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    }
}

fn faults() -> Faults {
    Machine::current().hardware().faults.get()
}

fn skips_sync(path: &Path) -> bool {
    faults().skip_sync.is_some_and(|skips| skips(path))
}

/// The time that a disk operation takes. It may fail instead.
async fn step(path: &Path) -> io::Result<()> {
    let (world, hardware) = (world(), Machine::current().hardware());
    if world.delays {
        let micros = {
            let mut random = world.random.borrow_mut();
            let lag = random.u64(..=hardware.disk_lag.get().as_micros() as u64);
            lag + if random.u8(..20) == 0 { random.u64(1..50_000) } else { random.u64(1..500) }
        };
        world.executor.sleep(Duration::from_micros(micros)).await;
    }
    if let Some(observer) = hardware.observer.borrow_mut().as_mut() {
        observer(&hardware.disk.borrow());
    }
    let number = hardware.steps.replace(hardware.steps.get() + 1);
    if hardware.faults.get().fail_step == Some(number) {
        return Err(io::Error::other(format!("injected failure on {}", path.display())));
    }
    Ok(())
}

async fn on_disk<T>(path: &Path, operation: impl FnOnce(&mut Disk) -> io::Result<T>) -> io::Result<T> {
    step(path).await?;
    Sim::with_disk(operation)
}

async fn sync_inode(path: &Path, inode: Inode) -> io::Result<()> {
    let covered = Sim::with_disk(|disk| disk.completed(inode));
    step(path).await?;
    if !skips_sync(path) {
        Sim::with_disk(|disk| disk.make_durable(inode, &covered));
    }
    Ok(())
}

fn part(bytes: &[u8], at: Position, most: usize) -> Vec<u8> {
    let rest = bytes.get(at.0 as usize..).unwrap_or_default();
    rest[..most.min(rest.len())].to_vec()
}

impl Platform for Sim {
    type Buffer = Vec<u8>;
    type File = SimFile;

    fn now() -> Instant {
        let world = world();
        world.started + world.executor.elapsed.get()
    }

    fn wall_ms() -> i64 {
        START_MS + world().executor.elapsed.get().as_millis() as i64
    }

    fn random() -> u64 {
        world().random.borrow_mut().u64(..)
    }

    fn spawn(_: Priority, task: impl Future<Output = ()> + 'static) {
        world().executor.spawn(Machine::current(), Box::pin(task));
    }

    async fn sleep(time: Duration) {
        world().executor.sleep(time).await;
    }

    async fn share_core() {
        futures_lite::future::yield_now().await;
    }

    fn buffer(bytes: usize) -> Vec<u8> {
        assert!(bytes > 0 && bytes.is_multiple_of(BLOCK_BYTES));
        vec![0xAA; bytes]
    }

    async fn open(path: &Path, writes: Writes) -> io::Result<SimFile> {
        on_disk(path, |disk| Ok(SimFile { inode: disk.find(path)?, path: path.to_owned(), writes })).await
    }

    async fn read(path: &Path, at: Position, bytes: usize) -> io::Result<Vec<u8>> {
        on_disk(path, |disk| Ok(part(disk.bytes(disk.find(path)?), at, bytes))).await
    }

    async fn write(path: &Path, at: Position, contents: Vec<u8>) -> io::Result<()> {
        on_disk(path, |disk| {
            let inode = disk.find_or_create(path, false)?;
            let end = at.0 as usize + contents.len();
            if !contents.is_empty() {
                disk.change(inode, Change::Write(at.0 as usize, contents.into()));
            }
            if disk.bytes(inode).len() != end {
                disk.change(inode, Change::Resize(end));
            }
            Ok(())
        })
        .await
    }

    async fn sync(path: &Path) -> io::Result<()> {
        sync_inode(path, Sim::with_disk(|disk| disk.find(path))?).await
    }

    async fn length(path: &Path) -> io::Result<Position> {
        on_disk(path, |disk| Ok(Position(disk.bytes(disk.find(path)?).len() as u64))).await
    }

    async fn list(path: &Path) -> io::Result<Vec<String>> {
        on_disk(path, |disk| Ok(disk.entries(disk.find(path)?).keys().cloned().collect())).await
    }

    async fn create_dir(path: &Path) -> io::Result<()> {
        on_disk(path, |disk| disk.find_or_create(path, true).map(drop)).await
    }

    async fn rename(from: &Path, to: &Path) -> io::Result<()> {
        on_disk(from, |disk| disk.set_names(&[(from, None), (to, Some(disk.find(from)?))])).await
    }

    async fn remove(path: &Path) -> io::Result<()> {
        on_disk(path, |disk| if disk.find(path).is_ok() { disk.set_names(&[(path, None)]) } else { Ok(()) })
            .await
    }

    async fn total_bytes(_: &Path) -> io::Result<u64> {
        Ok(u64::MAX)
    }

    async fn free_bytes(_: &Path) -> io::Result<u64> {
        Ok(faults().free_bytes.unwrap_or(u64::MAX))
    }
}

impl Network for Sim {
    type Stream = SimStream;

    async fn connect(host: &str, port: u16) -> io::Result<SimStream> {
        world().network.connect(host, port).await
    }
}

pub struct SimFile {
    inode: Inode,
    path: PathBuf,
    writes: Writes,
}

impl SimFile {
    async fn change(&self, change: Change, synced: bool) -> io::Result<()> {
        let id = Sim::with_disk(|disk| disk.begin(self.inode, change));
        step(&self.path).await?;
        let durable = synced && !skips_sync(&self.path);
        Sim::with_disk(|disk| disk.complete(self.inode, id, durable));
        Ok(())
    }
}

impl DirectFile for SimFile {
    type Buffer = Vec<u8>;

    async fn write(&self, at: Position, buffer: Vec<u8>) -> io::Result<Vec<u8>> {
        assert!(at == block_start(at) && buffer.len().is_multiple_of(BLOCK_BYTES));
        self.change(Change::Write(at.0 as usize, buffer[..].into()), self.writes == Writes::Synced).await?;
        Ok(buffer)
    }

    async fn read(&self, at: Position, bytes: usize) -> io::Result<Bytes> {
        on_disk(&self.path, |disk| Ok(part(disk.bytes(self.inode), at, bytes).into())).await
    }

    async fn sync(&self) -> io::Result<()> {
        sync_inode(&self.path, self.inode).await
    }

    async fn truncate(&self, length: Position) -> io::Result<()> {
        self.change(Change::Resize(length.0 as usize), false).await
    }

    async fn reserve(&self, _: Position) -> io::Result<()> {
        step(&self.path).await
    }
}
