//! Reads arbitrary files as a broker's settings, and as a client's.

use std::io::Write;

use crate::broker::plan::{Host, Plan};
use crate::config::{ClientConfig, Replaced, Sources, load};

pub fn samples() -> Vec<Vec<u8>> {
    let cluster = "node.id=1\nprocess.roles=broker,controller\nlisteners=PLAINTEXT://:9092,CONTROLLER://[::1]:9093\n\
                   controller.listener.names=CONTROLLER\ncontroller.quorum.voters=1@localhost:9093,\\\n  2@b:9093\n";
    let client = "security.protocol=SASL_SSL\r\nsasl.mechanism:PLAIN\r\nssl.ca.location \\u0061.pem\r\n\
                  sasl.jaas.config=a.PlainLoginModule required username=\"a\" password='b';";
    let files = [cluster, client, include_str!("../../packaging/secured.properties")].map(Vec::from);
    let utf16 = format!("\u{feff}{cluster}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    // Each documented setting, with its default.
    let rows = include_str!("../../docs/configuration.md").lines().filter(|line| line.starts_with("| `"));
    let settings =
        rows.map(|row| row.split('`').skip(1).step_by(2).take(2).collect::<Vec<_>>().join("=").into());
    files.into_iter().chain([utf16]).chain(settings).collect()
}

pub fn run(bytes: &[u8]) {
    let mut file = tempfile::NamedTempFile::new().expect("a scratch file");
    file.write_all(bytes).expect("a scratch file");
    let is_text = |text: String| assert!(!text.contains(['\0', '\x1b']), "{text:?}");
    match load(&Sources { file: Some(file.path().into()), ..Sources::default() }) {
        Ok(loaded) => {
            loaded.notices.into_iter().chain(loaded.warnings).for_each(is_text);
            let host = Host {
                allowed_cpus: vec![0, 1],
                usable_cpus: vec![0],
                memory_bytes: 1 << 30,
                descriptors: 1024,
            };
            Plan::new(&loaded.config, &host).ok();
        }
        Err(error) => is_text(error.to_string()),
    }
    match ClientConfig::from_file(file.path(), Replaced::default()) {
        Ok((_, unused)) => unused.into_iter().for_each(is_text),
        Err(error) => is_text(error.to_string()),
    }
}
