//! Runs the target that FUZZ_TARGET names under libFuzzer, after writing its samples to FUZZ_CORPUS.
#![no_main]

use std::alloc::System;
use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use weirlog::{TARGETS, Target};

/// An allocation that would go beyond this fails, and so ends the run.
#[global_allocator]
static ALLOCATOR: cap::Cap<System> = cap::Cap::new(System, 256 << 20);

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").expect("FUZZ_TARGET is set");
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
});

fn write_samples() {
    let Some(corpus) = env::var_os("FUZZ_CORPUS") else { return };
    for (number, sample) in (TARGET.samples)().iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("sample-{number}")), sample).expect("FUZZ_CORPUS is writable");
    }
}

libfuzzer_sys::fuzz_target!(init: write_samples(), |input: &[u8]| (TARGET.run)(input));
