//! Creates the user through whom an operator creates the others.

use std::time::Duration;

use anyhow::{Context, anyhow};

use super::node::Node;
use crate::cluster::{FirstUser, Image, check_user_name};
use crate::config::Listener;
use crate::platform::Platform;
use crate::security::{Credentials, Hash, Salted, read_password};

const RETRY_DELAY: Duration = Duration::from_millis(50);

/// Returns once the cluster has a user, or at once if none is configured.
pub async fn create<P: Platform>(node: &Node<P>, image: &Image) -> anyhow::Result<()> {
    if !image.users.is_empty() {
        return Ok(());
    }
    let Some((name, file)) = &node.config.security.first_user else {
        for Listener { name, .. } in &node.config.listeners {
            if node.me.security.sasl(name).is_some_and(|sasl| sasl.users.is_empty()) {
                tracing::warn!(
                    "listener {name} wants a login, and there is no user yet; see weirlog.first.user"
                );
            }
        }
        return Ok(());
    };
    check_user_name(name).map_err(|refusal| anyhow!("weirlog.first.user: {}", refusal.message))?;
    let password = read_password(file).context("cannot create weirlog.first.user")?;
    let mut credentials = Credentials::new();
    for hash in Hash::ALL {
        credentials.insert(hash, Salted::new::<P>(hash, &password).await.credential());
    }
    let decision = FirstUser { name: name.clone(), credentials };
    while node.controller.decide(decision.clone()).await.is_none() {
        P::sleep(RETRY_DELAY).await;
    }
    Ok(())
}
