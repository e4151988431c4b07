use std::process::ExitCode;

// Keeps freed buffers for reuse. The system allocator maps and unmaps large ones, and faults each page in anew.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // A checkpoint frees the journal's buffers all at once, and they are needed again within seconds.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 15_000);
    weirlog::main()
}
