//! Stops an executor that goes to sleep from interrupting all the others.
//!
//! Before each sleep glommio calls `membarrier`, which takes a lock in the kernel, interrupts every CPU that runs one of
//! our threads, and waits for them. So each shard costs more the more there are. glommio has no switch for it.
//!
//! The call keeps a wake from another thread from being lost, and x86-64 does that unaided. The waker queues its wake
//! and then reads the sleeper's flag with a compare-and-swap, which is a full fence there even if it fails. The sleeper sets
//! the flag and then looks at a crossbeam channel, which fences before it reports itself empty. One sees the other.
//! The helper thread's replies are looked for after that fence, so they are safe too. glommio's shared channels are
//! looked at before it, and must not be used. A lost wake would show only as a stall, until the executor's next timer.

use std::io;

/// Has the kernel answer that call at once, for this thread and for the threads and processes that it starts.
///
/// This takes a seccomp filter, which adds a little to every system call, so it is worth it only on several CPUs.
#[cfg(target_arch = "x86_64")]
pub fn skip_sleep_barriers() -> io::Result<()> {
    // Such a kernel, as is usual before 5.16, slows a filtered thread with mitigations meant for sandboxes.
    let mitigation = std::fs::read_to_string("/sys/devices/system/cpu/vulnerabilities/spec_store_bypass");
    if mitigation.is_ok_and(|text| text.contains("seccomp")) {
        return Ok(());
    }
    install_filter()
}

#[cfg(target_arch = "x86_64")]
fn install_filter() -> io::Result<()> {
    use std::mem::offset_of;

    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, c_ulong, seccomp_data};

    use super::host::checked;

    const AUDIT_ARCH_X86_64: u32 = 0xC000_003E;
    let step = |code: u32, k, skip| libc::sock_filter { code: code as u16, jt: 0, jf: skip, k };
    let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0);
    let unless_equal_skip = |value, steps| step(BPF_JMP | BPF_JEQ, value, steps);
    let mut filter = [
        load(offset_of!(seccomp_data, arch)),
        unless_equal_skip(AUDIT_ARCH_X86_64, 5),
        load(offset_of!(seccomp_data, nr)),
        unless_equal_skip(libc::SYS_membarrier as u32, 3),
        // Only this command. If glommio found the call unsupported, it would use a slower way.
        load(offset_of!(seccomp_data, args)),
        unless_equal_skip(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED as u32, 1),
        // With error number 0 the call succeeds.
        step(BPF_RET, libc::SECCOMP_RET_ERRNO, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // Not by the `seccomp` call, for which systemd's usual filter kills a service.
    let mode = c_ulong::from(libc::SECCOMP_MODE_FILTER);
    let [on, unused]: [c_ulong; 2] = [1, 0];
    // SAFETY: the only pointer is to `program`, which the kernel copies with its filter during the call.
    unsafe {
        checked(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, unused, unused, unused))?;
        checked(libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program))
    }
}

/// Other processors need the barrier.
#[cfg(not(target_arch = "x86_64"))]
pub fn skip_sleep_barriers() -> io::Result<()> {
    Ok(())
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use std::thread;

    use super::*;

    /// The kernel itself refuses these flags, whatever the command.
    fn reaches_the_kernel(command: libc::c_int) -> bool {
        // SAFETY: the call takes no pointer.
        unsafe { libc::syscall(libc::SYS_membarrier, command, 0xFF00, 0) < 0 }
    }

    #[test]
    fn only_the_barrier_is_skipped_and_only_from_this_thread_on() {
        let commands = [
            libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED,
            libc::MEMBARRIER_CMD_QUERY,
            libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED,
        ];
        let filtered = thread::spawn(move || {
            install_filter().unwrap();
            thread::spawn(move || commands.map(reaches_the_kernel)).join().unwrap()
        });
        assert_eq!(filtered.join().unwrap(), [false, true, true]);
        assert_eq!(commands.map(reaches_the_kernel), [true; 3]);
    }
}
