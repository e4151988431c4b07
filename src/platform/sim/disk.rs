//! A file system that knows what is durable, file by file and name by name, and forgets the rest in a crash.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::rc::Rc;

use fastrand::Rng;

/// The unit that lands wholly old or wholly new.
const SECTOR_BYTES: usize = 512;

pub type Inode = usize;

/// Cloning is cheap, so a test can keep the disk as it was at every step.
#[derive(Clone)]
pub struct Disk {
    nodes: Vec<Rc<Node>>,
    next_change: u64,
}

#[derive(Clone)]
struct Node {
    visible: Contents,
    durable: Contents,
    unsynced: Vec<Unsynced>,
}

#[derive(Clone)]
enum Contents {
    File(Vec<u8>),
    Directory(BTreeMap<String, Inode>),
}

#[derive(Clone)]
struct Unsynced {
    id: u64,
    change: Change,
    in_flight: bool,
}

#[derive(Clone)]
pub enum Change {
    Write(usize, Rc<[u8]>),
    Resize(usize),
    /// Sets and removes names in one atomic step.
    Names(Vec<(String, Option<Inode>)>),
}

impl Contents {
    fn apply(&mut self, change: &Change) {
        match (self, change) {
            (Contents::File(file), Change::Write(at, bytes)) => {
                file.resize(file.len().max(at + bytes.len()), 0);
                file[*at..at + bytes.len()].copy_from_slice(bytes);
            }
            (Contents::File(file), Change::Resize(length)) => file.resize(*length, 0),
            (Contents::Directory(entries), Change::Names(names)) => {
                for (name, inode) in names {
                    match inode {
                        Some(inode) => entries.insert(name.clone(), *inode),
                        None => entries.remove(name),
                    };
                }
            }
            _ => panic!("a file was used as a directory, or the reverse"),
        }
    }

    /// Keeps, drops or tears a change.
    fn apply_by_chance(&mut self, change: &Change, random: &mut Rng) {
        match (random.u8(..3), change) {
            (0, _) => {}
            (1, Change::Write(at, bytes)) => {
                let mut done = 0;
                while done < bytes.len() {
                    let end = ((at + done + 1).next_multiple_of(SECTOR_BYTES) - at).min(bytes.len());
                    if random.bool() {
                        self.apply(&Change::Write(at + done, bytes[done..end].into()));
                    }
                    done = end;
                }
            }
            _ => self.apply(change),
        }
    }
}

impl Default for Disk {
    /// A disk that holds only `/`.
    fn default() -> Self {
        let mut disk = Self { nodes: Vec::new(), next_change: 0 };
        disk.add_node(Contents::Directory(BTreeMap::new()));
        disk
    }
}

impl Disk {
    /// The disk after a power cut.
    pub fn after_power_cut(&self, random: &mut Rng) -> Disk {
        let mut after = self.clone();
        for node in after.nodes.iter_mut().filter(|node| !node.unsynced.is_empty()).map(Rc::make_mut) {
            for unsynced in node.unsynced.drain(..) {
                node.durable.apply_by_chance(&unsynced.change, random);
            }
            node.visible = node.durable.clone();
        }
        after
    }

    /// The disk after `kill -9`: what was written is visible, and no more durable than it was.
    pub fn after_kill(&self, random: &mut Rng) -> Disk {
        let mut after = self.clone();
        for node in after.nodes.iter_mut().filter(|node| !node.unsynced.is_empty()).map(Rc::make_mut) {
            node.unsynced.retain(|unsynced| !unsynced.in_flight || random.bool());
            for unsynced in node.unsynced.iter_mut().filter(|unsynced| unsynced.in_flight) {
                unsynced.in_flight = false;
                node.visible.apply(&unsynced.change);
            }
        }
        after
    }

    /// Damages a file where it lies, as a failing drive would.
    pub fn tamper(&mut self, path: &str, edit: impl FnOnce(&mut Vec<u8>)) {
        let inode = self.find(Path::new(path)).expect("the file to damage exists");
        let mut bytes = self.bytes(inode).to_vec();
        edit(&mut bytes);
        let file = Contents::File(bytes);
        self.nodes[inode] = Rc::new(Node { visible: file.clone(), durable: file, unsynced: Vec::new() });
    }

    /// Flips bits of one byte. Changes that are under way go on, and may mend it.
    pub fn flip(&mut self, path: &str, at: usize, mask: u8) {
        let inode = self.find(Path::new(path)).expect("the file to damage exists");
        let Node { visible, durable, .. } = Rc::make_mut(&mut self.nodes[inode]);
        for contents in [visible, durable] {
            if let Contents::File(bytes) = contents {
                bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= mask);
            }
        }
    }

    /// Removes a file or a directory for good, as an operator's slip would.
    pub fn delete(&mut self, path: &str) {
        let path = Path::new(path);
        self.set_names(&[(path, None)]).expect("its directory exists");
        let parent = self.find(path.parent().expect("the root stays")).expect("it was just changed");
        self.make_durable(parent, &self.completed(parent));
    }

    pub fn file(&self, path: &str) -> Option<&[u8]> {
        self.find(Path::new(path)).ok().map(|inode| self.bytes(inode))
    }

    /// The names in a directory, sorted. One that is missing has none.
    pub fn names(&self, path: &str) -> Vec<String> {
        self.find(Path::new(path)).map_or(Vec::new(), |inode| self.entries(inode).keys().cloned().collect())
    }

    pub(super) fn find(&self, path: &Path) -> io::Result<Inode> {
        path.iter().skip(1).try_fold(0, |directory, name| {
            let found = self.entries(directory).get(name.to_str().expect("test paths are text")).copied();
            found.ok_or_else(|| io::Error::new(ErrorKind::NotFound, format!("no {}", path.display())))
        })
    }

    pub(super) fn bytes(&self, inode: Inode) -> &[u8] {
        match &self.nodes[inode].visible {
            Contents::File(bytes) => bytes,
            Contents::Directory(_) => panic!("a directory was read as a file"),
        }
    }

    pub(super) fn entries(&self, inode: Inode) -> &BTreeMap<String, Inode> {
        match &self.nodes[inode].visible {
            Contents::Directory(entries) => entries,
            Contents::File(_) => panic!("a file was used as a directory"),
        }
    }

    fn add_node(&mut self, contents: Contents) -> Inode {
        self.nodes.push(Rc::new(Node { visible: contents.clone(), durable: contents, unsynced: Vec::new() }));
        self.nodes.len() - 1
    }

    pub(super) fn find_or_create(&mut self, path: &Path, directory: bool) -> io::Result<Inode> {
        self.find(path).or_else(|_| {
            let empty =
                if directory { Contents::Directory(BTreeMap::new()) } else { Contents::File(Vec::new()) };
            let inode = self.add_node(empty);
            self.set_names(&[(path, Some(inode))]).map(|()| inode)
        })
    }

    pub(super) fn set_names(&mut self, names: &[(&Path, Option<Inode>)]) -> io::Result<()> {
        let parent = names[0].0.parent().expect("the root is never renamed");
        assert!(names.iter().all(|(path, _)| path.parent() == Some(parent)));
        let name = |path: &Path| path.file_name().unwrap().to_str().unwrap().to_owned();
        let change = Change::Names(names.iter().map(|(path, inode)| (name(path), *inode)).collect());
        self.change(self.find(parent)?, change);
        Ok(())
    }

    /// Makes a change that is visible at once.
    pub(super) fn change(&mut self, inode: Inode, change: Change) {
        let id = self.begin(inode, change);
        self.complete(inode, id, false);
    }

    /// From here on a crash may keep the change.
    pub(super) fn begin(&mut self, inode: Inode, change: Change) -> u64 {
        let node = Rc::make_mut(&mut self.nodes[inode]);
        for other in node.unsynced.iter().filter(|other| other.in_flight) {
            let apart = match (&other.change, &change) {
                (Change::Write(a, first), Change::Write(b, second)) => {
                    a + first.len() <= *b || b + second.len() <= *a
                }
                _ => false,
            };
            assert!(apart, "two changes to one block are in flight");
        }
        self.next_change += 1;
        node.unsynced.push(Unsynced { id: self.next_change, change, in_flight: true });
        self.next_change
    }

    pub(super) fn complete(&mut self, inode: Inode, id: u64, durable: bool) {
        let node = Rc::make_mut(&mut self.nodes[inode]);
        let index = node.unsynced.iter().position(|unsynced| unsynced.id == id).expect("the change began");
        node.unsynced[index].in_flight = false;
        node.visible.apply(&node.unsynced[index].change);
        if durable {
            // It flushes the drive's cache, so no older write to the file can land on top of it.
            self.make_durable(inode, &self.completed(inode));
        }
    }

    /// The changes that a sync starting now would cover: those that have completed.
    pub(super) fn completed(&self, inode: Inode) -> Vec<u64> {
        self.nodes[inode].unsynced.iter().filter(|change| !change.in_flight).map(|change| change.id).collect()
    }

    pub(super) fn make_durable(&mut self, inode: Inode, ids: &[u64]) {
        if !ids.is_empty() {
            let Node { durable, unsynced, .. } = Rc::make_mut(&mut self.nodes[inode]);
            unsynced
                .extract_if(.., |change| ids.contains(&change.id))
                .for_each(|synced| durable.apply(&synced.change));
        }
    }
}
