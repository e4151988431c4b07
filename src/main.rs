use std::process::ExitCode;

// Keeps freed buffers for reuse. The system allocator maps and unmaps large ones, and faults each page in anew.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // Taking a huge page back from the kernel stalls a shard for milliseconds, so memory outlasts a lull.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 600_000);
    weirlog::main()
}
