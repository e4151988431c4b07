use std::process::ExitCode;

// Keeps freed buffers for reuse. The system allocator maps and unmaps large ones, and faults each page in anew.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    weirlog::main()
}
