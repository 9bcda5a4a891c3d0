//! The calls on join tokens, and the answers that berth acts on.

use chrono::{SubsecRound, Utc};
use rcgen::KeyPair;
use tokio::time::timeout;

use super::{Doubt, LIFETIME, Trial, Tried, expect};
use crate::{
    cli::check::teleport::unused_name,
    credential::{AgentRoles, Jwks, Registration, Roles, Token, Trust},
    random,
    teleport::{self, Change, Watch},
};

pub async fn run(trial: &Trial<'_>) -> Vec<(&'static str, Tried)> {
    let token = Token::from_entropy(random::bytes());
    let registration = registration();
    let watch = trial.teleport.watch().await;
    vec![
        ("token-read", read(trial, &token, &registration).await),
        ("token-unique", unique(trial, &token, &registration).await),
        ("token-list", list(trial, &token).await),
        ("token-watch", deletion(trial, &token, watch).await),
        ("token-absent", absent(trial, &token).await),
        ("token-kubernetes", by_key(trial).await),
    ]
}

/// With no management cluster, so that no `berth gc` takes it for its own.
fn registration() -> Registration {
    Registration {
        installation: None,
        roles: Some(Roles::Agent(AgentRoles::KUBE)),
        cluster: Some(unused_name()),
        management_cluster: None,
        expires_at: Some((Utc::now() + LIFETIME).trunc_subsecs(0)),
        trust: None,
    }
}

async fn read(trial: &Trial<'_>, token: &Token, registration: &Registration) -> Tried {
    trial.teleport.create_token(token, registration).await?;
    let found = trial.teleport.get_token(token).await?;
    expect(
        found.as_ref() == Some(registration),
        "a new token can be read at once, with its roles, labels and expiry",
        "a new token reads back changed, or not at all",
    )
}

async fn unique(trial: &Trial<'_>, token: &Token, first: &Registration) -> Tried {
    trial.teleport.create_token(token, &registration()).await?;
    let found = trial.teleport.get_token(token).await?;
    expect(
        found.is_some_and(|found| found.cluster == first.cluster),
        "creating a token again changes nothing",
        "creating a token again overwrote it",
    )
}

async fn list(trial: &Trial<'_>, token: &Token) -> Tried {
    let is_listed = async || {
        let tokens = trial.teleport.list_tokens().await?;
        Ok(tokens.iter().any(|(listed, _)| listed == token))
    };
    expect(
        trial.comes_to(is_listed).await?,
        "a new token comes to be listed",
        "a new token is not listed",
    )
}

async fn deletion(
    trial: &Trial<'_>,
    token: &Token,
    watch: Result<Watch, teleport::Error>,
) -> Tried {
    trial.teleport.delete_token(token).await?;
    let mut watch = watch?;
    let reported = async {
        while watch.next().await? != Change::TokenDeleted(token.clone()) {}
        Ok::<_, Doubt>(true)
    };
    let is_reported = timeout(trial.settings().timeout, reported)
        .await
        .unwrap_or(Ok(false))?;
    expect(
        is_reported,
        "the watch reports a token's deletion",
        "the watch did not report a token's deletion",
    )
}

async fn absent(trial: &Trial<'_>, token: &Token) -> Tried {
    trial.teleport.delete_token(token).await?;
    let found = trial.teleport.get_token(token).await?;
    expect(
        found.is_none(),
        "a token that is gone cannot be read, and can be deleted again",
        "a deleted token can still be read",
    )
}

/// It trusts a key whose private half is dropped at once, so nobody can join with it.
async fn by_key(trial: &Trial<'_>) -> Tried {
    let jwks = KeyPair::generate()
        .ok()
        .and_then(|key| Jwks::from_pem(key.public_key_pem().as_bytes()).ok());
    let jwks = jwks.ok_or(Doubt::Untried(
        "run it again, since no key could be generated",
    ))?;
    let teleport = &trial.teleport;
    let token = Token::of_cluster(&unused_name());
    let trusting = |account: &str| Registration {
        trust: Some(Trust {
            jwks: jwks.clone(),
            account: account.into(),
        }),
        ..registration()
    };
    let second = trusting("berth-check:second");
    let replaced = async {
        teleport
            .create_token(&token, &trusting("berth-check:first"))
            .await?;
        teleport.create_token(&token, &second).await?;
        teleport.get_token(&token).await
    };
    let found = replaced.await;
    teleport.delete_token(&token).await?;
    expect(
        found? == Some(second),
        "a token of the join method kubernetes can be made and replaced",
        "a token of the join method kubernetes reads back changed",
    )
}
