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

    let misnamed = files.write("other.pem", &files.issue("node", "elsewhere.example"));
    let broker = files.broker("SSL", &[&format!("ssl.keystore.location={misnamed}")]);
    broker.wait_for_log("its subjectAltName does not have 127.0.0.1");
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
    files.write("ca.pem", &(files.authority.pem() + &others.authority.pem()));
    files.write("node.pem", &others.issue("node", "127.0.0.1"));
    eventually("the new certificate is shown", || others.run(&broker, "topic list --tls-ca ca.pem").ok());
    files.write("old.pem", &files.authority.pem());
    files.fails(&broker, "topic list --tls-ca old.pem", "no trusted authority");
}

#[test]
fn a_renewal_that_callers_would_refuse_is_not_taken() {
    let (all, others) = ([(); 3].map(|()| Files::new()), Files::new());
    let (key, mut expired) = (KeyPair::generate().unwrap(), subject("node", &["127.0.0.1"]));
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let renewals = [
        (
            key.serialize_pem() + &expired.signed_by(&key, &all[0].authority).unwrap().pem(),
            "it expired at 2001",
        ),
        (all[1].issue("node", "elsewhere.example"), "does not have 127.0.0.1"),
        (others.issue("node", "127.0.0.1"), "own trust store does not accept it"),
    ];
    let brokers = all.each_ref().map(|files| files.broker("SSL", &[]));
    all.iter().zip(&renewals).for_each(|(files, (pem, _))| drop(files.write("node.pem", pem)));
    for ((files, broker), (_, complaint)) in all.iter().zip(&brokers).zip(renewals) {
        broker.wait_for_log(complaint);
        files.ok(broker, "topic list --tls-ca ca.pem");
    }
}

#[test]
fn flags_replace_a_java_store_and_a_file_given_by_mistake_is_not_repeated() {
    let files = Files::new();
    let broker = files.broker("SSL", &[]);
    files.write("java", "security.protocol=SSL\nssl.truststore.type=JKS\nssl.truststore.location=ca.jks");
    files.fails(&broker, "topic list --command-config java", "reads only PEM");
    files.ok(&broker, "topic list --command-config java --tls-ca ca.pem");
    files.fails(&broker, "topic list --command-config wrong", "the line at wrong:1");
}
