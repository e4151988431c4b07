//! A seeded platform for tests. Its disk reorders completions, enforces the rules of direct I/O, can
//! fail an operation or ignore chosen syncs, and can be crashed at any step.

mod disk;
mod executor;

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

use super::{BLOCK_BYTES, DirectFile, Platform, Priority, Writes, block_start};
use crate::types::Position;

/// The wall clock at the start of every run.
pub const START_MS: i64 = 1_800_000_000_000;
/// A run that takes longer than this on the simulated clock is stuck.
const TIME_LIMIT: Duration = Duration::from_secs(3600);

pub struct Sim;

/// What goes wrong in a run, besides any crash.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    /// The disk operation with this number fails.
    pub fail_step: Option<u64>,
    /// Syncs of the paths that this selects do nothing, as if the code had left them out.
    pub skip_sync: Option<fn(&Path) -> bool>,
    pub free_bytes: Option<u64>,
}

type Observer = Box<dyn FnMut(&Disk)>;

struct World {
    executor: Executor,
    started: Instant,
    random: RefCell<Rng>,
    disk: RefCell<Disk>,
    faults: Cell<Faults>,
    steps: Cell<u64>,
    observer: RefCell<Option<Observer>>,
    /// Whether disk operations take time. Without our executor nothing would advance it.
    delays: bool,
}

thread_local! {
    static WORLD: RefCell<Option<Rc<World>>> = const { RefCell::new(None) };
}

fn world() -> Rc<World> {
    WORLD.with_borrow(Option::clone).expect("inside Sim::run")
}

impl Sim {
    /// Runs `main` to its end, then drops every other task. Returns its result and the disk.
    pub fn run<T: 'static>(seed: u64, disk: Disk, main: impl Future<Output = T> + 'static) -> (T, Disk) {
        let world = World::install(seed, disk, true);
        let result = Rc::new(Cell::new(None));
        let slot = result.clone();
        world.executor.spawn(Box::pin(async move { slot.set(Some(main.await)) }));
        loop {
            world.executor.step(|count| world.random.borrow_mut().usize(..count));
            assert!(world.executor.elapsed.get() < TIME_LIMIT, "seed {seed} is stuck");
            if let Some(value) = result.take() {
                world.executor.clear();
                world.observer.take();
                return (value, world.disk.take());
            }
        }
    }

    /// Gives this thread an empty disk that answers at once, for futures that another executor drives.
    pub fn install_instant_disk() {
        World::install(0, Disk::default(), false);
    }

    pub fn set_faults(faults: Faults) {
        world().faults.set(faults);
    }

    /// Shows `observer` the disk during every later operation.
    pub fn observe(observer: impl FnMut(&Disk) + 'static) {
        world().observer.replace(Some(Box::new(observer)));
    }

    pub fn with_disk<T>(look: impl FnOnce(&mut Disk) -> T) -> T {
        look(&mut world().disk.borrow_mut())
    }
}

impl World {
    fn install(seed: u64, disk: Disk, delays: bool) -> Rc<World> {
        let world = Rc::new(World {
            executor: Executor::default(),
            started: Instant::now(),
            random: RefCell::new(Rng::with_seed(seed)),
            disk: RefCell::new(disk),
            faults: Cell::default(),
            steps: Cell::new(0),
            observer: RefCell::new(None),
            delays,
        });
        WORLD.set(Some(world.clone()));
        world
    }

    fn skips_sync(&self, path: &Path) -> bool {
        self.faults.get().skip_sync.is_some_and(|skips| skips(path))
    }
}

/// The time that a disk operation takes. It may fail instead.
async fn step(path: &Path) -> io::Result<()> {
    let world = world();
    if world.delays {
        let micros = {
            let mut random = world.random.borrow_mut();
            if random.u8(..20) == 0 { random.u64(1..50_000) } else { random.u64(1..500) }
        };
        world.executor.sleep(Duration::from_micros(micros)).await;
    }
    if let Some(observer) = world.observer.borrow_mut().as_mut() {
        observer(&world.disk.borrow());
    }
    let number = world.steps.replace(world.steps.get() + 1);
    if world.faults.get().fail_step == Some(number) {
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
    if !world().skips_sync(path) {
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
        world().started + world().executor.elapsed.get()
    }

    fn wall_ms() -> i64 {
        START_MS + world().executor.elapsed.get().as_millis() as i64
    }

    fn random() -> u64 {
        world().random.borrow_mut().u64(..)
    }

    fn spawn(_: Priority, task: impl Future<Output = ()> + 'static) {
        world().executor.spawn(Box::pin(task));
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
        Ok(world().faults.get().free_bytes.unwrap_or(u64::MAX))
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
        let durable = synced && !world().skips_sync(&self.path);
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
