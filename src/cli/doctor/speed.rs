//! Times durable direct writes, within bounds of time and space.
//!
//! It uses plain system calls, so a disk can be measured where io_uring is denied.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::{Duration, Instant};
use std::{io, thread};

use serde::Serialize;

use super::finding::Finding;
use crate::load::units::{megabytes, time};
use crate::platform::BLOCK_BYTES;

const PHASE: Duration = Duration::from_secs(1);
const FILE_MAX_BYTES: u64 = 512 << 20;
const WRITE_BYTES: usize = 1 << 20;
/// One write at a time would leave a fast drive idle in between.
const WRITERS: u64 = 4;
const SYNCS_MAX: usize = 10_000;
/// Flash without power-loss protection stays below this, and a spinning disk does not.
const SYNC_SLOW_MICROS: u64 = 5_000;
/// Less than a gigabit network brings in.
const BANDWIDTH_LOW: u64 = 100_000_000;

#[derive(Debug, Serialize)]
pub struct Speed {
    sync_p50_micros: u64,
    sync_p99_micros: u64,
    syncs: usize,
    write_bytes_per_second: u64,
    written_bytes: u64,
}

/// Opens a file that has no name once more, for direct I/O. The broker goes through /proc too.
pub fn reopen_direct(file: &File) -> io::Result<File> {
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    File::options().write(true).custom_flags(libc::O_DIRECT).open(path)
}

/// How large the file may grow: a small part of what a broker on the same disk could still use.
pub fn room_bytes(spare_bytes: u64) -> Option<u64> {
    Some((spare_bytes / 10).min(FILE_MAX_BYTES)).filter(|&room| room >= WRITERS * WRITE_BYTES as u64)
}

impl Speed {
    pub fn measure(file: &File, room_bytes: u64) -> io::Result<Self> {
        // Random, because some drives and file systems compress.
        let mut memory = vec![0; WRITE_BYTES + BLOCK_BYTES];
        fastrand::fill(&mut memory);
        let data = &memory[memory.as_ptr().align_offset(BLOCK_BYTES)..][..WRITE_BYTES];

        // Writes that lengthen a file would wait for each other.
        file.set_len(room_bytes)?;
        let began = Instant::now();
        let written_bytes = fill(file, data, room_bytes)?;
        file.sync_data()?;
        let write_bytes_per_second = (written_bytes as f64 / began.elapsed().as_secs_f64()) as u64;

        let mut micros = time_syncs(file, &data[..BLOCK_BYTES])?;
        micros.sort_unstable();
        let percentile = |percent| micros[micros.len() * percent / 100];
        let (sync_p50_micros, sync_p99_micros) = (percentile(50), percentile(99));
        Ok(Self {
            sync_p50_micros,
            sync_p99_micros,
            syncs: micros.len(),
            write_bytes_per_second,
            written_bytes,
        })
    }

    pub fn findings(&self) -> [Finding; 2] {
        let judge = |check, is_good, found: String, fix| {
            if is_good { Finding::ok(check, found) } else { Finding::warning(check, found, fix) }
        };
        let (p50, p99) = (time(self.sync_p50_micros), time(self.sync_p99_micros));
        [
            judge(
                "sync latency",
                self.sync_p50_micros < SYNC_SLOW_MICROS,
                format!("{p50} median, {p99} p99, for a durable write of 4 KiB"),
                "every acknowledgement waits this long: use an NVMe drive with power-loss protection",
            ),
            judge(
                "bandwidth",
                self.write_bytes_per_second >= BANDWIDTH_LOW,
                format!("{} in a short burst of 1 MiB writes", megabytes(self.write_bytes_per_second)),
                "measure again while the disk is idle; then use a faster drive, or several in log.dirs",
            ),
        ]
    }
}

/// Returns how much was written. The start of the file always is.
fn fill(file: &File, data: &[u8], room_bytes: u64) -> io::Result<u64> {
    let (deadline, step) = (Instant::now() + PHASE, data.len() as u64);
    let write = |first| -> io::Result<u64> {
        let mut written = 0;
        for index in (first..room_bytes / step).step_by(WRITERS as usize) {
            file.write_all_at(data, index * step)?;
            written += step;
            if Instant::now() >= deadline {
                break;
            }
        }
        Ok(written)
    };
    thread::scope(|scope| {
        let writers: Vec<_> = (0..WRITERS).map(|first| scope.spawn(move || write(first))).collect();
        writers.into_iter().map(|writer| writer.join().expect("a panic aborts the process")).sum()
    })
}

/// Overwrites, as the journal does, so that no sync has the file system's metadata to write.
fn time_syncs(file: &File, block: &[u8]) -> io::Result<Vec<u64>> {
    let (deadline, mut micros) = (Instant::now() + PHASE, Vec::new());
    for at in (0..WRITE_BYTES as u64).step_by(block.len()).cycle().take(SYNCS_MAX) {
        let began = Instant::now();
        file.write_all_at(block, at)?;
        file.sync_data()?;
        micros.push(began.elapsed().as_micros() as u64);
        if Instant::now() >= deadline {
            break;
        }
    }
    Ok(micros)
}

#[cfg(test)]
mod tests {
    use super::super::finding::Level;
    use super::*;

    #[test]
    fn the_file_takes_a_tenth_of_the_spare_space_at_most() {
        let rooms = [0, 39 << 20, 100 << 20, 1 << 40].map(room_bytes);
        assert_eq!(rooms, [None, None, Some(10 << 20), Some(FILE_MAX_BYTES)]);
    }

    #[test]
    fn a_measurement_stays_within_its_room() {
        let (file, room) = (tempfile::tempfile().unwrap(), (5 << 20) + 100);
        let speed = Speed::measure(&file, room).unwrap();
        assert_eq!(file.metadata().unwrap().len(), room);
        assert!((4 << 20..=room).contains(&speed.written_bytes) && speed.syncs > 0, "{speed:?}");
    }

    #[test]
    fn a_slow_disk_is_a_warning_and_no_problem() {
        let speed = Speed {
            sync_p50_micros: 8_000,
            sync_p99_micros: 30_000,
            syncs: 100,
            write_bytes_per_second: 50_000_000,
            written_bytes: 50_000_000,
        };
        assert_eq!(speed.findings().map(|finding| finding.level), [Level::Warning; 2]);
    }
}
