//! Listing users, and changing their credentials.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::ResourceNotFound;
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, ApiKey, DescribeUserScramCredentialsRequest,
};

use super::change::Change;
use super::{Cluster, Error, REQUEST_LIMIT, Refusal};
use crate::config::Secret;
use crate::platform::Network;
use crate::protocol::text;
use crate::security::{Hash, Salted};

impl<P: Network> Cluster<P> {
    /// By name, the hashes that each has a credential for.
    pub async fn users(&mut self) -> Result<BTreeMap<String, Vec<Hash>>, Error> {
        let request = DescribeUserScramCredentialsRequest::default().with_users(None);
        let ask = async |cluster: &mut Self| {
            let address = cluster.any_broker().await?;
            let response = cluster.call(&address, &request).await?;
            let verdict = Refusal::check(response.error_code, response.error_message.as_ref());
            verdict.map_err(|refusal| refusal.about(&address, "list", "the users".into()))?;
            Ok(response.results)
        };
        let users = self.retry(ask).await?.into_iter().map(|found| {
            let hashes = found.credential_infos.iter().filter_map(|info| Hash::from_code(info.mechanism));
            (found.user.to_string(), hashes.collect())
        });
        Ok(users.collect())
    }

    /// For every hash, one after the other, since a request may name a user only once.
    pub async fn set_password(&mut self, user: &str, password: &Secret) -> Result<(), Error> {
        for hash in Hash::ALL {
            let salted = Salted::new::<P>(hash, password).await;
            let upsertion = ScramCredentialUpsertion::default()
                .with_name(text(user))
                .with_mechanism(hash as i8)
                .with_iterations(salted.iterations as i32)
                .with_salt(salted.salt.into())
                .with_salted_password(salted.password.into());
            let request = AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion]);
            self.alter_user("set the password of", user, request).await?;
        }
        Ok(())
    }

    pub async fn delete_user(&mut self, user: &str) -> Result<(), Error> {
        for hash in self.users().await?.remove(user).ok_or_else(|| Error::NoUser(user.to_owned()))? {
            let deletion =
                ScramCredentialDeletion::default().with_name(text(user)).with_mechanism(hash as i8);
            let request = AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]);
            self.alter_user("delete", user, request).await?;
        }
        Ok(())
    }

    async fn alter_user(
        &mut self,
        action: &'static str,
        user: &str,
        request: AlterUserScramCredentialsRequest,
    ) -> Result<(), Error> {
        let (api, subject) = (ApiKey::AlterUserScramCredentials, format!("user {user}"));
        self.change(Change { api, action, subject, repeat: Some(ResourceNotFound) }, async |controller| {
            let result = controller.call(&request, REQUEST_LIMIT).await?.results.pop();
            Ok(result.map(|result| (result.error_code, result.error_message)))
        })
        .await
    }
}
