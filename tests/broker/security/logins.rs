use std::thread;
use std::time::Duration;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::*;
use serde_json::{Value, json};

use super::*;
use crate::wire::{Client, metadata_request};

/// With PLAIN. Returns the error code.
fn log_in(client: &mut Client, user: &str) -> i16 {
    assert_eq!(client.call(1, &SaslHandshakeRequest::default().with_mechanism("PLAIN".into())).error_code, 0);
    let token = format!("\0{user}\0{PASSWORD}");
    client.call(2, &SaslAuthenticateRequest::default().with_auth_bytes(token.into())).error_code
}

#[test]
fn users_and_acls_are_managed_and_outlast_a_kill() {
    let files = Files::new();
    let mut broker = files.broker("SASL_SSL", &[AUTHORIZER, "super.users=User:admin"]);
    let admin =
        |broker: &Broker, line: &str| files.ok(broker, &format!("{line} --tls-ca ca.pem --user admin"));
    let shop =
        |broker: &Broker, line: &str| files.run(broker, &format!("{line} --tls-ca ca.pem --user shop"));
    admin(&broker, "user set shop --new-password-file password");
    assert!(shop(&broker, "produce shop.a").unwrap_err().contains("TopicAuthorizationFailed"));
    admin(&broker, "acl allow shop --producer --consumer --prefix --topic shop. --group shop.");
    admin(&broker, "acl deny * --operation write --topic shop.closed");
    files.fails(
        &broker,
        "acl deny shop --consumer --prefix --topic * --tls-ca ca.pem --user admin",
        "without --prefix",
    );
    // The first user's file is not needed again.
    fs::remove_file(files.path("password")).unwrap();
    broker.kill_and_restart(1);

    shop(&broker, "produce shop.a").unwrap();
    let consume = "consume shop.a --from-beginning --exit-at-end --group";
    assert_eq!(shop(&broker, &format!("{consume} shop.g")).unwrap(), "Lisbon\n");
    for (line, error) in [
        (&*format!("{consume} g"), "GroupAuthorizationFailed"),
        ("produce shop.closed", "TopicAuthorizationFailed"),
        ("acl list", "ClusterAuthorizationFailed"),
        ("user delete admin", "ClusterAuthorizationFailed"),
    ] {
        let stderr = shop(&broker, line).unwrap_err();
        assert!(stderr.contains(error), "{line}: {stderr}");
    }
    let listed =
        |line: &str| serde_json::from_str::<Vec<Value>>(&admin(&broker, &format!("{line} --json"))).unwrap();
    assert_eq!([listed("acl list").len(), listed("acl list --topic shop.a").len()], [6, 4]);
    assert_eq!(
        listed("acl remove shop --operation write"),
        [json!({ "permission": "allow", "principal": "User:shop", "host": "*", "operation": "write",
                 "resource": "topic", "pattern": "prefixed", "name": "shop." })]
    );
    assert!(shop(&broker, "produce shop.a").is_err());
    admin(&broker, "user delete shop");
    assert_eq!(
        listed("user list"),
        [json!({ "name": "admin", "mechanisms": ["SCRAM-SHA-256", "SCRAM-SHA-512"] })]
    );
    assert!(shop(&broker, "topic list").unwrap_err().contains("cannot log in"));
}

#[test]
fn each_mechanism_works_from_flags_and_from_a_file_and_says_why_not() {
    let files = Files::new();
    let broker = files.broker("SASL_PLAINTEXT", &["sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256"]);
    for (mechanism, module) in [("PLAIN", "plain.Plain"), ("SCRAM-SHA-256", "scram.Scram")] {
        let start = format!("security.protocol=SASL_PLAINTEXT\r\nsasl.mechanism={mechanism}\r\n");
        let module = format!("org.apache.kafka.common.security.{module}LoginModule required");
        files.write(
            "java",
            &format!("{start}sasl.jaas.config={module} \\\r\n username=\"admin\" password=\"{PASSWORD}\";"),
        );
        files.write("rdkafka", &format!("{start}sasl.username=admin\nsasl.password={PASSWORD}"));
        files.write("no-user", &start);
        for way in [
            "--command-config no-user --user admin",
            "--command-config java",
            "--command-config rdkafka",
            &format!("--user admin --mechanism {mechanism}"),
        ] {
            files.ok(&broker, &format!("topic list {way}"));
            files.fails(&broker, &format!("topic list {way} --password-file wrong"), "Authentication failed");
        }
    }
    files.fails(&broker, "topic list --user admin", "it offers only PLAIN, SCRAM-SHA-256");
    files.fails(&broker, "topic list", "wants a login, with PLAIN, SCRAM-SHA-256");
    files.fails(&broker, "acl list --command-config java", "No Authorizer is configured");
    files.fails(&Broker::start(), "topic list --user admin", "takes no logins");
}

#[test]
fn before_a_login_a_connection_gets_small_frames_and_little_time() {
    let files = Files::new();
    let broker = files.broker("SASL_PLAINTEXT", &["weirlog.authentication.timeout.ms=3600000"]);
    let mut early = broker.client();
    assert_eq!(early.call(0, &ApiVersionsRequest::default()).error_code, 0);
    assert!(early.try_call(12, &metadata_request(&["t"])).is_err());
    let mut large = broker.client();
    large.stream.write_all(&16385_u32.to_be_bytes()).unwrap();
    assert!(large.is_closed());

    for protocol in ["SASL_PLAINTEXT", "SSL"] {
        let broker = files.broker(protocol, &["weirlog.authentication.timeout.ms=50"]);
        assert!(broker.client().is_closed());
    }
}

#[test]
fn a_session_ends_unless_the_same_user_logs_in_again() {
    let files = Files::new();
    let jaas = format!(
        "listener.name.sasl_plaintext.plain.sasl.jaas.config=PlainLoginModule required user_bo=\"{PASSWORD}\";"
    );
    let broker = files.broker("SASL_PLAINTEXT", &["connections.max.reauth.ms=1000", &jaas]);
    let mut clients = [(); 3].map(|()| broker.client());
    clients.iter_mut().for_each(|client| assert_eq!(log_in(client, "bo"), 0));
    thread::sleep(Duration::from_millis(1100));
    let [lapsed, renewed, changed] = &mut clients;
    assert!(lapsed.try_call(12, &metadata_request(&[])).is_err());
    assert_eq!(log_in(renewed, "bo"), 0);
    assert_eq!(renewed.call(12, &metadata_request(&[])).brokers.len(), 1);
    assert_eq!(log_in(changed, "admin"), 58);

    files.ok(&broker, "load --user admin --rate 2k --duration 2500ms --warmup 0 --json load.json");
    let report: Value = serde_json::from_slice(&fs::read(files.path("load.json")).unwrap()).unwrap();
    assert_eq!(report["errors"], 0);
}

#[test]
fn no_secret_is_logged_described_or_stored() {
    let files = Files::new();
    let jaas =
        "listener.name.sasl_plaintext.plain.sasl.jaas.config=PlainLoginModule required user_bo=hunter4;";
    let mut broker =
        files.broker("SASL_PLAINTEXT", &[jaas, "ssl.key.password=hunter5", "sasl.jaas.config=hunter6"]);
    // People type their password where the name belongs.
    assert_eq!(log_in(&mut broker.client(), "hunter7"), 58);
    let mut client = broker.client();
    assert_eq!(log_in(&mut client, "admin"), 0);
    let resource = DescribeConfigsResource::default().with_resource_type(4).with_resource_name("0".into());
    let request =
        DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(None)]);
    let described = format!("{:?}", client.call(4, &request.with_include_synonyms(true)));
    broker.wait_for_log("its user is unknown");
    broker.end("TERM");
    let stored = String::from_utf8_lossy(&fs::read(broker.path("metadata/log")).unwrap()).into_owned();
    assert!(described.contains("sasl.jaas.config") && stored.contains("stored_key"));
    for text in [described, stored, broker.log()] {
        assert!(!text.contains("hunter"), "{text}");
    }
}
