use super::*;
use crate::cluster::Addresses;
use crate::harness::eventually;

const ADMIN: &str = "--tls-ca ca.pem --user admin";

/// Clients and replication use SASL_SSL, and the quorum certificates.
fn node(files: &Files, addresses: &Addresses, id: usize, more: &[String]) -> Broker {
    let mut settings = addresses.settings(id, 0..3);
    settings.extend(files.settings(addresses.host()));
    settings.extend([
        "listener.security.protocol.map=PLAINTEXT:SASL_SSL,CONTROLLER:SSL".into(),
        "listener.name.controller.ssl.client.auth=required".into(),
        login("hunter8"),
        AUTHORIZER.into(),
        "super.users=User:admin;User:peer;User:CN=node".into(),
    ]);
    if id == 3 {
        settings.push(format!("listeners=PLAINTEXT://{0}:0,CONTROLLER://{0}:0", addresses.host()));
    }
    Broker::launch([&settings, more].concat())
}

fn login(password: &str) -> String {
    format!(
        "listener.name.plaintext.scram-sha-512.sasl.jaas.config=ScramLoginModule required username=peer password={password};"
    )
}

#[test]
fn nodes_replicate_and_fail_over_behind_tls_and_logins() {
    let (files, addresses) = (Files::new(), Addresses::new());
    let mut nodes = [0, 1, 2].map(|id| node(&files, &addresses, id, &[]));
    nodes.iter_mut().for_each(Broker::until_ready);
    files.ok(&nodes[0], &format!("topic create t -p 3 -r 3 -c min.insync.replicas=3 {ADMIN}"));
    files.ok(&nodes[0], &format!("load --topic t --limit 5MB {ADMIN}"));
    files.ok(&nodes[0], &format!("topic create one -r 3 {ADMIN}"));
    files.ok(&nodes[0], &format!("produce one {ADMIN}"));
    for victim in [0, 1] {
        nodes[victim].end("KILL");
        assert_eq!(
            files.ok(&nodes[2], &format!("consume one --from-beginning --exit-at-end {ADMIN}")),
            "Lisbon\n"
        );
        nodes[victim].restart();
    }
    assert!(nodes.iter().all(|node| !node.log().contains("hunter")));
}

#[test]
fn a_node_with_another_certificate_or_password_is_kept_out() {
    let (files, others, addresses) = (Files::new(), Files::new(), Addresses::new());
    let mut nodes = [0, 1, 2].map(|id| node(&files, &addresses, id, &[]));
    nodes.iter_mut().for_each(Broker::until_ready);
    let keystore = |name: &str, pem: String| [format!("ssl.keystore.location={}", files.write(name, &pem))];
    let client = node(&files, &addresses, 3, &keystore("app.pem", files.issue("app", addresses.host())));
    client.wait_for_log(r#""User:CN=app", which is not in the super.users"#);
    drop(client);
    let forger = node(&files, &addresses, 3, &keystore("forged.pem", others.issue("node", addresses.host())));
    forger.wait_for_log("UnknownCA");
    drop(forger);
    let mut mistaken = node(&files, &addresses, 3, &[login("hunter9")]);
    mistaken.until_ready();
    files.ok(&nodes[0], &format!("topic create t -r 4 {ADMIN}"));
    eventually("a node says why it cannot follow", || {
        let mut logs = nodes.iter().chain([&mistaken]).map(Broker::log);
        logs.find(|log| log.contains("do not have this node's username and password"))
    });
}

#[test]
fn clients_that_take_every_connection_leave_room_for_followers() {
    let addresses = Addresses::new();
    let mut nodes = [0, 1].map(|id| {
        let mut settings = addresses.settings(id, 0..1);
        let listeners = settings.iter_mut().find(|it| it.starts_with("listeners=")).unwrap();
        *listeners += &format!(",PEER://{}:0", addresses.host());
        settings.extend(
            [
                "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,PEER:PLAINTEXT",
                "inter.broker.listener.name=PEER",
                "max.connections=20",
            ]
            .map(String::from),
        );
        Broker::launch(settings)
    });
    nodes.iter_mut().for_each(Broker::until_ready);
    let files = Files::new();
    files.ok(&nodes[0], "topic create t -p 2 -r 2");
    nodes[1].end("KILL");
    addresses.until("the other broker leads alone", "t", |it| it.isr_nodes.len() == 1);
    let _idle = [(); 40].map(|()| std::net::TcpStream::connect(&nodes[0].address).unwrap());
    nodes[0].wait_for_log("refusing connections");
    nodes[1].restart();
    addresses.until("the follower is in sync again", "t", |it| it.isr_nodes.len() == 2);
}
