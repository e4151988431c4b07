//! What `tools/fuzz` feeds with arbitrary bytes. Each target panics if the code under it does wrong.
//!
//! The tests run every target on seeded input, and on each input that once made it fail.

mod batches;
mod broker;
mod input;
mod properties;
mod recovery;
mod requests;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    /// Inputs to start from.
    pub samples: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 5] = [
    Target { name: "decoder", run: requests::run, samples: requests::samples },
    Target { name: "batches", run: batches::run, samples: batches::samples },
    Target { name: "recovery", run: recovery::run, samples: || input::noise(400, 16) },
    Target { name: "properties", run: properties::run, samples: properties::samples },
    Target { name: "broker", run: broker::run, samples: || input::noise(100, 600) },
];

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::TARGETS;

    fn try_target(name: &str, mutations: usize) {
        let target = TARGETS.iter().find(|target| target.name == name).unwrap();
        let kept = Path::new("tests/fixtures/fuzz");
        for folder in kept.read_dir().unwrap().map(|folder| folder.unwrap().file_name()) {
            assert!(TARGETS.iter().any(|target| folder == target.name), "no target reads {folder:?}");
        }
        let finds = kept.join(name).read_dir().into_iter().flatten();
        let finds = finds.map(|file| fs::read(file.unwrap().path()).unwrap());
        let mut random = fastrand::Rng::with_seed(1);
        for mut input in (target.samples)().into_iter().chain(finds) {
            for _ in 0..=mutations {
                let passed = std::panic::catch_unwind(|| (target.run)(&input)).is_ok();
                assert!(passed, "on {input:?}");
                let at = random.usize(..input.len());
                input[at] = random.u8(..);
            }
        }
    }

    #[test]
    fn no_frame_upsets_the_decoder() {
        try_target("decoder", 10);
    }

    #[test]
    fn no_batch_upsets_validation() {
        try_target("batches", 100);
    }

    #[test]
    fn damage_is_never_served_and_a_repair_accounts_for_it() {
        try_target("recovery", 0);
    }

    #[test]
    fn no_file_upsets_the_settings() {
        try_target("properties", 50);
    }

    #[test]
    fn no_requests_upset_the_broker() {
        try_target("broker", 0);
    }
}
