//! DescribeUserScramCredentials and AlterUserScramCredentials.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::{
    DuplicateResource, ResourceNotFound, UnacceptableCredential, UnsupportedSaslMechanism,
};
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse, DescribeUserScramCredentialsRequest,
    DescribeUserScramCredentialsResponse,
};

use crate::broker::api::Call;
use crate::broker::api::decisions::{code_and_message, decide_admitted, once_each};
use crate::cluster::{AlterUsers, Refusal, check_user_name, refuse, repeated};
use crate::platform::Platform;
use crate::protocol::text;
use crate::security::{Credential, Hash, ITERATIONS, Salted};

const SALT_MAX_BYTES: usize = 256;

pub async fn describe<P: Platform>(
    call: &Call<P>,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let (view, permitted) = (call.shard.view(), call.permit_cluster());
    let mut names: Vec<_> = request.users.iter().flatten().map(|user| user.name.as_str()).collect();
    if names.is_empty() && permitted.is_ok() {
        names.extend(view.image.users.keys().map(String::as_str));
    }
    let (twice, mut seen) = (repeated(names.iter().copied()), BTreeSet::new());
    let results = names.into_iter().filter(|name| seen.insert(*name)).map(|name| {
        let found = permitted.clone().and_then(|()| match view.image.users.get(name) {
            _ if twice.contains(name) => refuse(DuplicateResource, "A request may name a user only once"),
            None => refuse(ResourceNotFound, "Attempt to describe a user credential that does not exist"),
            Some(credentials) => Ok(credentials),
        });
        let infos = found.iter().copied().flatten().map(|(hash, credential)| {
            CredentialInfo::default()
                .with_mechanism(*hash as i8)
                .with_iterations(credential.iterations as i32)
        });
        let result = DescribeUserScramCredentialsResult::default()
            .with_user(text(name))
            .with_credential_infos(infos.collect());
        let (code, message) = code_and_message(found);
        result.with_error_code(code).with_error_message(message)
    });
    let response = DescribeUserScramCredentialsResponse::default().with_results(results.collect());
    let (code, message) = code_and_message(permitted);
    response.with_error_code(code).with_error_message(message)
}

pub async fn alter<P: Platform>(
    call: &Call<P>,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let deletions = request.deletions.iter().map(|asked| (&asked.name, asked.mechanism, None));
    let upsertions = request.upsertions.iter().map(|asked| (&asked.name, asked.mechanism, Some(asked)));
    let asked: Vec<_> = deletions.chain(upsertions).collect();
    let (permitted, twice) = (call.permit_cluster(), repeated(asked.iter().map(|asked| asked.0)));
    let read = asked.iter().map(|&(name, mechanism, upsertion)| {
        permitted.clone()?;
        if twice.contains(name) {
            return refuse(
                DuplicateResource,
                "A user credential cannot be altered twice in the same request",
            );
        }
        check_user_name(name)?;
        let Some(hash) = Hash::from_code(mechanism) else {
            return refuse(UnsupportedSaslMechanism, "Unknown SCRAM mechanism");
        };
        Ok((name.to_string(), hash, upsertion.map(|it| credential(hash, it)).transpose()?))
    });
    let outcomes = decide_admitted(call, read, |wanted| AlterUsers { wanted }).await;
    let results = once_each(asked.iter().map(|asked| asked.0), outcomes).map(|(name, outcome)| {
        let (code, message) = code_and_message(outcome);
        AlterUserScramCredentialsResult::default()
            .with_user(name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}

/// The salted password goes no further than this.
fn credential(hash: Hash, asked: &ScramCredentialUpsertion) -> Result<Credential, Refusal> {
    let iterations = u32::try_from(asked.iterations).unwrap_or(0);
    let problem = if iterations < *ITERATIONS.start() {
        "Too few iterations"
    } else if iterations > *ITERATIONS.end() {
        "Too many iterations"
    } else if !(1..=SALT_MAX_BYTES).contains(&asked.salt.len()) || asked.salted_password.is_empty() {
        "A credential needs a salted password, and a salt of 1 to 256 bytes"
    } else {
        return Ok(Salted {
            hash,
            iterations,
            salt: asked.salt.to_vec(),
            password: asked.salted_password.to_vec(),
        }
        .credential());
    };
    refuse(UnacceptableCredential, problem)
}
