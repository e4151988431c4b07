//! Child processes, and this one's standard output.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use super::host::checked;

/// Whether stdout is a pipe or terminal whose reader has gone, which a program learns otherwise only by writing.
pub fn stdout_is_closed() -> bool {
    let mut stdout = libc::pollfd { fd: libc::STDOUT_FILENO, events: 0, revents: 0 };
    // SAFETY: the pointer is to one live `pollfd`.
    unsafe { libc::poll(&raw mut stdout, 1, 0) };
    stdout.revents & (libc::POLLERR | libc::POLLHUP) != 0
}

/// Starts a process that is killed when the calling thread ends, and that the terminal's Ctrl-C misses.
pub fn spawn_dependent(command: &mut Command) -> io::Result<Child> {
    // SAFETY: `prctl` is async-signal-safe, as anything between fork and exec must be.
    unsafe { command.pre_exec(|| checked(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL))) };
    command.process_group(0).spawn()
}

/// Asks a child that still runs to stop, with SIGTERM.
pub fn terminate(child: &mut Child) -> io::Result<()> {
    if child.try_wait()?.is_some() {
        return Ok(());
    }
    // SAFETY: `kill` takes no pointer, and the id is the child's until it has been waited for.
    checked(unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGTERM) })
}
