//! TLS, logins and ACLs on the real binary, reached with our own command line.

mod logins;
mod nodes;
mod tls;

use std::fs;
use std::io::Write;
use std::process::Stdio;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::harness::{Broker, scratch, weirlog};

const AUTHORIZER: &str = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
const PASSWORD: &str = "hunter2 pé";

/// An authority as `ca.pem`, the password as `password`, and whatever else a test adds. Commands run there.
struct Files {
    dir: TempDir,
    authority: CertifiedIssuer<'static, KeyPair>,
}

fn subject(name: &str, hosts: &[&str]) -> CertificateParams {
    let mut params =
        CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Files {
    fn new() -> Self {
        let mut params = subject(&format!("authority {}", fastrand::u64(..)), &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let files = Self { dir: scratch(), authority };
        files.write("ca.pem", &files.authority.pem());
        files.write("password", &format!("{PASSWORD}\n"));
        files.write("wrong", "hunter3");
        files
    }

    fn path(&self, name: &str) -> String {
        self.dir.path().join(name).display().to_string()
    }

    /// In one step, and returns the path.
    fn write(&self, name: &str, text: &str) -> String {
        fs::write(self.path("new"), text).unwrap();
        fs::rename(self.path("new"), self.path(name)).unwrap();
        self.path(name)
    }

    /// A key and its certificate.
    fn issue(&self, name: &str, host: &str) -> String {
        let key = KeyPair::generate().unwrap();
        key.serialize_pem() + &subject(name, &[host]).signed_by(&key, &self.authority).unwrap().pem()
    }

    /// For a node at `host`, whose first user is `admin`.
    fn settings(&self, host: &str) -> Vec<String> {
        vec![
            format!("ssl.keystore.location={}", self.write("node.pem", &self.issue("node", host))),
            format!("ssl.truststore.location={}", self.path("ca.pem")),
            "weirlog.first.user=admin".into(),
            format!("weirlog.first.user.password.file={}", self.path("password")),
            "connection.failed.authentication.delay.ms=20".into(),
            "group.initial.rebalance.delay.ms=0".into(),
            "offsets.topic.num.partitions=1".into(),
        ]
    }

    fn broker(&self, protocol: &str, more: &[&str]) -> Broker {
        let mut settings = self.settings("127.0.0.1");
        settings.push(format!("listeners={protocol}://127.0.0.1:0"));
        Broker::with(&settings.iter().map(String::as_str).chain(more.iter().copied()).collect::<Vec<_>>())
    }

    /// Runs `line`, which is split at spaces, with one line as its input. Returns stdout, or else stderr.
    fn run(&self, broker: &Broker, line: &str) -> Result<String, String> {
        let mut command = weirlog();
        command.args(line.split(' ')).args(["--bootstrap", &broker.address]).current_dir(&self.dir);
        command
            .env("WEIRLOG_PASSWORD", PASSWORD)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(b"Lisbon\n").ok();
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!format!("{stdout}{stderr}").contains("hunter"), "{line} shows a password");
        if output.status.success() { Ok(stdout) } else { Err(stderr) }
    }

    #[track_caller]
    fn ok(&self, broker: &Broker, line: &str) -> String {
        self.run(broker, line).unwrap()
    }

    #[track_caller]
    fn fails(&self, broker: &Broker, line: &str, complaint: &str) {
        let stderr = self.run(broker, line).unwrap_err();
        assert!(stderr.contains(complaint), "{line}: {stderr}");
    }
}
