//! One of the computers in a run: its disk, its one process, and what can happen to them.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use super::{Disk, world};

/// The default is the machine that runs `main`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Machine(pub(super) usize);

/// What goes wrong with a disk, besides any crash.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    /// The disk operation with this number fails.
    pub fail_step: Option<u64>,
    /// Syncs of the paths that this selects do nothing, as if the code had left them out.
    pub skip_sync: Option<fn(&Path) -> bool>,
    pub free_bytes: Option<u64>,
}

pub(super) type Observer = Box<dyn FnMut(&Disk)>;

#[derive(Default)]
pub(super) struct Hardware {
    pub name: String,
    pub off: Cell<bool>,
    pub disk: RefCell<Disk>,
    pub faults: Cell<Faults>,
    /// Counts disk operations.
    pub steps: Cell<u64>,
    /// Each disk operation takes up to this much longer.
    pub disk_lag: Cell<Duration>,
    pub observer: RefCell<Option<Observer>>,
}

impl Machine {
    /// A new machine with an empty disk, which the others reach under this host name.
    pub fn add(name: &str) -> Self {
        let world = world();
        let mut machines = world.machines.borrow_mut();
        machines.push(Rc::new(Hardware { name: name.to_owned(), ..Hardware::default() }));
        Self(machines.len() - 1)
    }

    /// The machine whose task is running, or ran last.
    pub fn current() -> Self {
        world().executor.current.get()
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        world().machines.borrow().iter().position(|machine| machine.name == name).map(Self)
    }

    pub(super) fn hardware(self) -> Rc<Hardware> {
        world().machines.borrow()[self.0].clone()
    }

    pub fn name(self) -> String {
        self.hardware().name.clone()
    }

    /// Adds a task to the machine's process, turning the machine on if need be. What it spawns runs there too.
    pub fn spawn(self, task: impl Future<Output = ()> + 'static) {
        let world = world();
        if self.hardware().off.replace(false) {
            world.network.power_on(self);
        }
        world.executor.spawn(self, Box::pin(task));
    }

    /// `kill -9`: its connections close, and what it wrote stays visible without being durable.
    pub fn kill(self) {
        let world = world();
        world.network.close_all(self);
        world.executor.end_tasks(self);
        self.with_disk(|disk| *disk = disk.after_kill(&mut world.random.borrow_mut()));
    }

    /// Its connections fall silent, and its disk may lose whatever was not synced.
    pub fn cut_power(self) {
        let world = world();
        self.hardware().off.set(true);
        world.network.power_off(self);
        world.executor.end_tasks(self);
        self.with_disk(|disk| *disk = disk.after_power_cut(&mut world.random.borrow_mut()));
    }

    /// `kill -STOP`: no task runs, while the kernel still accepts connections and bytes.
    pub fn freeze(self) {
        world().executor.freeze(self);
    }

    pub fn thaw(self) {
        world().executor.thaw(self);
    }

    pub fn with_disk<T>(self, look: impl FnOnce(&mut Disk) -> T) -> T {
        look(&mut self.hardware().disk.borrow_mut())
    }

    pub fn set_faults(self, faults: Faults) {
        self.hardware().faults.set(faults);
    }

    /// Makes one disk operation fail, after this many more have succeeded. `None` calls that off.
    pub fn fail_disk_after(self, operations: Option<u64>) {
        let hardware = self.hardware();
        let fail_step = operations.map(|operations| hardware.steps.get() + operations);
        hardware.faults.update(|faults| Faults { fail_step, ..faults });
    }

    /// Whether the failure that was last asked for has happened.
    pub fn disk_has_failed(self) -> bool {
        let hardware = self.hardware();
        hardware.faults.get().fail_step.is_some_and(|step| step < hardware.steps.get())
    }

    /// `None` is no end of room.
    pub fn set_free_bytes(self, free_bytes: Option<u64>) {
        self.hardware().faults.update(|faults| Faults { free_bytes, ..faults });
    }

    pub fn slow_disk(self, lag: Duration) {
        self.hardware().disk_lag.set(lag);
    }
}
