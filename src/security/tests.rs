use std::collections::BTreeMap;
use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::sasl::{Applicant, Failure, Server};
use super::*;
use crate::config::{AclPolicy, Login, Mechanism, Secret};
use crate::platform::sim::{Disk, Sim};

fn applicant(mechanism: Mechanism, user: &str, password: &str) -> Applicant {
    Applicant::new(Login { mechanism, user: user.into(), password: Secret(password.into()) })
}

/// The example in RFC 7677.
#[test]
fn scram_gives_the_published_proof_and_checks_the_servers() {
    const NONCES: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    Sim::run(1, Disk::default(), async {
        for (last, is_trusted) in
            [("v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=", true), ("v=AAAA", false), ("", false)]
        {
            let challenge = format!("r={NONCES},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096");
            let (mut answers, mut sent) = (vec![last.to_owned(), challenge], Vec::new());
            let send = async |token| {
                sent.push(token);
                Ok(answers.pop().unwrap().into_bytes())
            };
            let user = applicant(Mechanism::ScramSha256, "user", "pencil");
            let outcome = user.log_in_with::<Sim, _>(&NONCES[..20], send, |why| why).await;
            assert_eq!(outcome.is_ok(), is_trusted);
            assert_eq!(sent[1], format!("c=biws,r={NONCES},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
        }
    });
}

async fn users(name: &str, password: &str) -> Users {
    let mut credentials = Credentials::new();
    for hash in Hash::ALL {
        credentials.insert(hash, Salted::new::<Sim>(hash, &Secret(password.into())).await.credential());
    }
    Users::unit(name.to_owned(), credentials)
}

#[test]
fn each_mechanism_lets_in_only_the_right_password() {
    const NAME: &str = "a,b=2Cé";
    Sim::run(1, Disk::default(), async {
        let users = users(NAME, "pé").await;
        for mechanism in [Mechanism::Plain, Mechanism::ScramSha256, Mechanism::ScramSha512] {
            for (name, password, expected) in [
                (NAME, "pé", Ok(Some(NAME.to_owned()))),
                (NAME, "pe", Err(Failure::WrongPassword(NAME.into()))),
                ("a", "pé", Err(Failure::UnknownUser)),
            ] {
                let (mut server, mut user) = (Server::new(mechanism), None);
                let send = async |token: String| {
                    let answer = server.answer::<Sim>(token.as_bytes(), &BTreeMap::new(), &users).await?;
                    user = answer.user;
                    Ok(answer.token.into_bytes())
                };
                let outcome =
                    applicant(mechanism, name, password).log_in::<Sim, _>(send, |why| panic!("{why}")).await;
                assert_eq!(outcome.map(|()| user), expected, "{mechanism:?}");
            }
        }
    });
}

#[test]
fn a_malformed_token_or_an_empty_proof_lets_nobody_in() {
    Sim::run(1, Disk::default(), async {
        let (users, none) = (users("ann", "p").await, BTreeMap::new());
        for (mechanism, token, failure) in [
            (Mechanism::Plain, "", Failure::Malformed),
            (Mechanism::Plain, "\0ann\0", Failure::Malformed),
            (Mechanism::Plain, "\0ann\0p\0", Failure::Malformed),
            (Mechanism::Plain, "admin\0ann\0p", Failure::Impersonation),
            (Mechanism::ScramSha256, "n,,n=ann", Failure::Malformed),
            (Mechanism::ScramSha256, "n,a=admin,n=ann,r=x", Failure::Impersonation),
        ] {
            let answer = Server::new(mechanism).answer::<Sim>(token.as_bytes(), &none, &users).await;
            assert_eq!(answer.err(), Some(failure), "{token:?}");
        }
        for proof in [String::new(), STANDARD.encode([0; 32])] {
            let mut server = Server::new(Mechanism::ScramSha256);
            let challenge = server.answer::<Sim>(b"n,,n=ann,r=x", &none, &users).await.unwrap().token;
            let last = format!("c=biws,{},p={proof}", challenge.split(',').next().unwrap());
            let answer = server.answer::<Sim>(last.as_bytes(), &none, &users).await;
            assert_eq!(answer.err(), Some(Failure::WrongPassword("ann".into())));
        }
    });
}

/// The rules of `docs/security.md`, applied to every ACL in turn.
fn plainly_allows(
    all: &[Acl],
    policy: &AclPolicy,
    caller: Caller<'_>,
    wanted: Operation,
    name: &str,
) -> bool {
    let applies = |acl: &&Acl| match acl.pattern {
        Pattern::Literal => acl.name == name || acl.name == "*",
        Pattern::Prefixed => name.starts_with(&acl.name),
    };
    let has = |permission, operations: &[Operation]| {
        all.iter().filter(applies).map(|acl| &acl.rule).any(|rule| {
            [caller.principal, "User:*"].contains(&&*rule.principal)
                && ["*", &caller.host.to_string()].contains(&&*rule.host)
                && rule.permission == permission
                && (rule.operation == Operation::All || operations.contains(&rule.operation))
        })
    };
    let implying = [wanted, Operation::Read, Operation::Write];
    let is_allowed = has(Permission::Allow, &implying[..if wanted == Operation::Describe { 3 } else { 1 }]);
    !has(Permission::Deny, &[wanted])
        && (is_allowed || policy.allows_unnamed && !all.iter().any(|it| applies(&it)))
}

#[test]
fn the_index_of_acls_gives_the_verdict_of_reading_them_all() {
    use Operation::{All, Describe, Read, Write};
    let mut random = fastrand::Rng::with_seed(7);
    let name = |random: &mut fastrand::Rng| {
        (0..random.usize(1..4)).map(|_| ['a', 'é', 'è', '*'][random.usize(..4)]).collect::<String>()
    };
    let mut verdicts = [0; 2];
    for _ in 0..300 {
        let (mut acls, mut all) = (Acls::default(), Vec::new());
        for _ in 0..random.usize(..25) {
            let rule = Rule {
                principal: random.choice(["User:a", "User:ab", "User:*"]).unwrap().into(),
                host: random.choice(["*", "127.0.0.1", "127.0.0.2"]).unwrap().into(),
                operation: random.choice([All, Read, Write, Describe]).unwrap(),
                permission: random.choice([Permission::Allow, Permission::Allow, Permission::Deny]).unwrap(),
            };
            let pattern = *random.choice(Pattern::VARIANTS).unwrap();
            let acl = Acl { kind: Kind::Topic, pattern, name: name(&mut random), rule };
            acls.add(acl.clone());
            all.push(acl);
        }
        if let Some(removed) = all.first().cloned() {
            acls.remove(&removed);
            all.retain(|acl| *acl != removed);
        }
        let policy = AclPolicy { allows_unnamed: random.bool(), ..AclPolicy::default() };
        let caller = Caller { principal: "User:a", host: IpAddr::from([127, 0, 0, 1]) };
        for _ in 0..30 {
            let (wanted, name) = (random.choice([Read, Write, Describe]).unwrap(), name(&mut random));
            let expected = plainly_allows(&all, &policy, caller, wanted, &name);
            assert_eq!(
                acls.allow(&policy, caller, wanted, Kind::Topic, &name),
                expected,
                "{wanted:?} {name} in {all:?}"
            );
            verdicts[usize::from(expected)] += 1;
        }
    }
    assert!(verdicts.iter().all(|count| *count > 1000), "{verdicts:?}");
}

#[test]
fn a_password_file_may_have_what_editors_add_and_nothing_more() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |text: &str| std::fs::write(&file, text).and_then(|()| read_password(file.path()));
    for text in ["a b ", "a b \n", "\u{feff}a b \r\n"] {
        assert_eq!(read(text).unwrap().0, "a b ");
    }
    for text in ["", "\n", "hunter2\nb", &"x".repeat(1025)] {
        assert!(read(text).unwrap_err().to_string().ends_with("expected one line of 1 to 1024 bytes"));
    }
}
