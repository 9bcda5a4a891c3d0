//! berth's own join: its routes, its bot instances, what each bot may do, and locks on instances.

use std::sync::Arc;

use chrono::Utc;

use super::{Doubt, LIFETIME, Trial, Tried, expect};
use crate::{
    api::Level,
    cli::check::teleport::unused_name,
    controller::IdentitySource,
    credential::Token,
    random,
    teleport::{self, Bot, ErrorKind, JoinRequest, Route},
};

const NEEDS_JOIN: Doubt = Doubt::Untried("it needs --join-token");

pub async fn run(trial: &Trial<'_>) -> Vec<(&'static str, Tried)> {
    vec![
        ("join-service", route(trial, Route::Service).await),
        ("join-https", route(trial, Route::Https).await),
        ("join-instances", instances(trial).await),
        ("join-refusal", refusal(trial).await),
        ("bot-rights", rights(trial).await),
        ("viewer", viewer(trial).await),
        ("lock-one", lock(trial).await),
    ]
}

fn own_token<'a>(trial: &Trial<'a>) -> Result<&'a str, Doubt> {
    match &trial.installation.options.identity {
        IdentitySource::Join { token, .. } => Ok(token),
        _ => Err(NEEDS_JOIN),
    }
}

/// One route is enough, and the join that led here has shown that one works.
async fn route(trial: &Trial<'_>, route: Route) -> Tried {
    let (holds, fix) = match route {
        Route::Service => (
            "berth can join through the JoinService",
            "berth joins over HTTPS instead, which is slower and is to go in Teleport 20; the \
             JoinService needs 18.5.0 or later",
        ),
        Route::Https => (
            "berth can join over HTTPS",
            "none, while the JoinService works",
        ),
    };
    let request = JoinRequest {
        token: own_token(trial)?,
        jwt: &trial.installation.jwt(trial.kubernetes).await?,
        lifetime: LIFETIME,
    };
    match Bot::join_by(route, trial.settings(), Arc::new(|_, _, _| ()), request).await {
        Ok(_) => Ok(holds.into()),
        Err(error) => Err(Doubt::Harmless {
            seen: error.to_string(),
            fix,
        }),
    }
}

async fn instances(trial: &Trial<'_>) -> Tried {
    let again = trial.join(own_token(trial)?).await?;
    expect(
        trial.teleport.identity().bot_instance() != Some(again.instance()),
        "each join is a bot instance of its own",
        "two joins gave one bot instance, so a lock would stop both",
    )
}

async fn refusal(trial: &Trial<'_>) -> Tried {
    own_token(trial)?;
    let jwt = trial.installation.jwt(trial.kubernetes).await?;
    match trial.installation.join(&unused_name(), &jwt).await {
        Err(error) if error.kind() != ErrorKind::JoinRefused => Err(error.into()),
        joined => expect(
            joined.is_err(),
            "a join with an unknown token is refused",
            "a join with an unknown token succeeded",
        ),
    }
}

async fn rights(trial: &Trial<'_>) -> Tried {
    let own = trial.join(own_token(trial)?).await?;
    for (level, token) in &trial.installation.options.settings.levels {
        let identity = trial.join(token).await?.identity(LIFETIME).await?;
        let read = trial
            .installation
            .teleport(identity)?
            .get_token(&Token::from_entropy(random::bytes()))
            .await;
        if !read.is_err_and(|error| error.lacks_right()) {
            return Err(Doubt::Broken(format!(
                "the bot of the level {level} is not refused reading tokens"
            )));
        }
    }
    let kubeconfig = trial.mint(Some(own), &trial.cluster(0).await?).await?;
    match trial.probe(&kubeconfig).await {
        Err(error) if error.kind() != ErrorKind::Denied => Err(error.into()),
        opened => expect(
            opened.is_err(),
            "no level's bot can read tokens, and berth's own cannot enter a cluster",
            "berth's own bot can enter a cluster",
        ),
    }
}

async fn viewer(trial: &Trial<'_>) -> Tried {
    let token = trial
        .installation
        .options
        .settings
        .levels
        .get(&Level::viewer());
    let bot = trial
        .join(token.ok_or(Doubt::Untried("it needs --access-level=viewer=TOKEN"))?)
        .await?;
    let kubeconfig = trial.mint(Some(bot), &trial.cluster(0).await?).await?;
    let settings = trial.settings();
    let may =
        |verb| teleport::may_on_pods(verb, &kubeconfig, &settings.environment, settings.timeout);
    match (may("list").await?, may("delete").await?) {
        (false, false) => Err(Doubt::Untried(
            "bind the viewers' group in the fleet's clusters",
        )),
        (_, may_delete) => expect(
            !may_delete,
            "the level viewer may list pods, and may not delete them",
            "the level viewer may delete pods",
        ),
    }
}

async fn lock(trial: &Trial<'_>) -> Tried {
    let token = trial
        .installation
        .options
        .settings
        .levels
        .values()
        .next()
        .ok_or(NEEDS_JOIN)?;
    let cluster = trial.cluster(0).await?;
    let first = trial.join(token).await?;
    let second = trial.join(token).await?;
    let instance = first.instance().clone();
    // Locking an instance that others share would stop the fleet's kubeconfigs.
    if instance == *second.instance() {
        return Err(Doubt::Untried("it needs a bot instance for each join"));
    }
    let locked = trial.mint(Some(first), &cluster).await?;
    let neighbour = trial.mint(Some(second), &cluster).await?;
    trial.probe(&locked).await?;
    trial
        .teleport
        .lock(
            &instance,
            Utc::now() + LIFETIME,
            "a test by `berth check --deep`",
        )
        .await?;
    let is_refused = async || {
        Ok(trial
            .probe(&locked)
            .await
            .is_err_and(|error| error.is_forbidden()))
    };
    if !trial.comes_to(is_refused).await? {
        return Err(Doubt::Broken("a locked kubeconfig still works".into()));
    }
    expect(
        trial.probe(&neighbour).await.is_ok(),
        "a lock stops one kubeconfig, and not its neighbour",
        "a lock on one kubeconfig stopped its neighbour",
    )
}
