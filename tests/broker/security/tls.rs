use super::*;
use crate::harness::eventually;

#[test]
fn a_load_passes_through_tls_whole() {
    let files = Files::new();
    let broker = files.broker("SSL", &[]);
    for shape in ["--record-size 300k --batch-size 3 --limit 30MB", "--batch-size 1 --limit 100kB"] {
        files.ok(&broker, &format!("load --tls-ca ca.pem {shape}"));
    }
}

#[test]
fn a_client_says_why_it_will_not_have_a_broker() {
    let (files, others) = (Files::new(), Files::new());
    let broker = files.broker("SSL", &[]);
    others.fails(&broker, "topic list --tls-ca ca.pem", "no trusted authority has signed it");
    files.fails(&broker, "topic list", "both sides have TLS or neither");
    files.fails(&Broker::start(), "topic list --tls-ca ca.pem", "both sides have TLS or neither");
    files.fails(&broker, "topic list --tls-ca password", "password holds no whole PEM certificate");

    files.write("node.pem", &files.issue("node", "elsewhere.example"));
    broker.wait_for_log("has new certificates");
    files.fails(&broker, "topic list --tls-ca ca.pem", "not valid for name");
    files.write(
        "any",
        "security.protocol=SSL\nssl.truststore.location=ca.pem\nssl.endpoint.identification.algorithm=",
    );
    files.ok(&broker, "topic list --command-config any");
    others.fails(
        &broker,
        &format!("topic list --command-config {}", files.path("any")),
        "no trusted authority",
    );
}

#[test]
fn a_certificate_is_a_principal_and_only_a_known_one_gets_in() {
    let (files, others) = (Files::new(), Files::new());
    let rules = "ssl.principal.mapping.rules=RULE:CN=(.*)/$1/L";
    let broker =
        files.broker("SSL", &["ssl.client.auth=required", AUTHORIZER, "super.users=User:ann", rules]);
    files.write("ann.pem", &files.issue("Ann", "ann"));
    files.write("bo.pem", &files.issue("bo", "bo"));
    files.write("forged.pem", &others.issue("Ann", "ann"));
    files.ok(&broker, "topic create t --tls-ca ca.pem --tls-cert ann.pem");
    files.fails(&broker, "topic delete t --tls-ca ca.pem --tls-cert bo.pem", "TopicAuthorizationFailed");
    files.fails(&broker, "topic list --tls-ca ca.pem --tls-cert forged.pem", "UnknownCA");
    files.fails(&broker, "topic list --tls-ca ca.pem", "CertificateRequired");
}

#[test]
fn new_files_take_effect_and_broken_ones_leave_the_old_in_use() {
    let (files, others) = (Files::new(), Files::new());
    let broker = files.broker("SSL", &[]);
    files.write("node.pem", "half a file");
    broker.wait_for_log("keeps its certificates");
    files.ok(&broker, "topic list --tls-ca ca.pem");
    files.write("node.pem", &others.issue("node", "127.0.0.1"));
    eventually("the new certificate is shown", || others.run(&broker, "topic list --tls-ca ca.pem").ok());
    files.fails(&broker, "topic list --tls-ca ca.pem", "no trusted authority");
}
