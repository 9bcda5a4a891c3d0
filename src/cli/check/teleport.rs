//! The checks of the identity, and of each right that it needs in Teleport.

use std::time::Duration;

use chrono::{TimeDelta, Utc};

use super::finding::Finding;
use crate::{
    api::{Installer, Source, names},
    cli::{
        error::Error,
        installation::Installation,
        output::{count, span},
    },
    controller::IdentitySource,
    credential::{BotInstance, Identity, Kubeconfig, Registration, Roles, Token},
    kubernetes::Client,
    plan::core::Edition,
    random,
    teleport::{self, Agent, ErrorKind, HostLock, KubeconfigOrder},
};

const BOOTSTRAP: &str = "give the bot the role that `berth bootstrap` prints";
const TBOT_LOGS: &str = "read the log of the tbot that writes it, and see that Teleport has what `berth bootstrap` prints";
const JOIN: &str =
    "see that Teleport has what `berth bootstrap --join-token` prints, for this ServiceAccount";
const JWT: &str =
    "run `berth check` as an administrator of the management cluster, or give --join-jwt-file";
const REACH: &str = "check --proxy-addr, HTTPS_PROXY and the network between here and Teleport";
const PROBE_LIFETIME: Duration = Duration::from_mins(1);

/// Stops at a failure that would only be repeated by the checks after it.
pub async fn check(client: &Client, installation: &Installation) -> Vec<Finding> {
    let joins = matches!(installation.options.identity, IdentitySource::Join { .. });
    let identity = match installation.identity(client).await {
        Ok(identity) => identity,
        Err(Error::Teleport(error)) => return vec![failure("join", &error)],
        Err(error) if joins => return vec![Finding::failed("join", error, JWT)],
        Err(error) => return vec![Finding::failed("identity", error, TBOT_LOGS)],
    };
    let is_direct = installation.options.settings.source == Source::Direct && !joins;
    let mut findings = vec![judge(&identity, is_direct)];
    let connected = async {
        let teleport = installation.teleport(identity)?;
        teleport.ping().await.map(|pong| (teleport, pong))
    };
    let teleport = match connected.await {
        Ok((teleport, pong)) => {
            let detail = format!(
                "{} answers, version {}",
                pong.cluster_name, pong.server_version
            );
            findings.push(Finding::ok("teleport", detail));
            teleport
        }
        Err(error) => {
            findings.push(match error.kind() {
                ErrorKind::Denied => failure("teleport", &error),
                _ => Finding::failed("teleport", error, REACH),
            });
            return findings;
        }
    };
    if installation.options.settings.agent.installer == Installer::None {
        findings.extend(edition(&teleport).await);
    }
    findings.extend(tokens(&teleport).await);
    if joins {
        findings.push(locks(&teleport).await);
    }
    findings.push(eviction(&teleport).await);
    findings.push(called(
        "watch",
        "agents can be watched",
        teleport.watch().await,
    ));

    let layout = &installation.options.settings.layout;
    let agents = teleport.list_agents().await.map(|mut agents| {
        agents.retain(|agent| names::cluster_of(layout, &agent.cluster).is_some());
        agents
    });
    match agents.as_deref() {
        Ok([]) => findings.push(Finding::warning(
            "agents",
            "the bot sees no agent of this fleet, so no kubeconfig could be tried",
            "if one has joined, check the `kubernetes_labels` of the bot's role",
        )),
        Ok(agents) => {
            findings.push(Finding::ok(
                "agents",
                format!("the bot sees {}", count(agents.len(), "agent")),
            ));
            if is_direct && teleport.identity().may_reissue() {
                let issue = async |order: KubeconfigOrder<'_>| {
                    (teleport.issue_kubeconfig(order.cluster, order.endpoint, order.ttl)).await
                };
                findings.push(
                    kubeconfig("kubeconfig", "", &teleport, installation, &agents[0], issue).await,
                );
            }
        }
        Err(error) => findings.push(failure("agents", error)),
    }
    let agent = agents.as_deref().unwrap_or_default().first();
    for (level, token) in &installation.options.settings.levels {
        let joined = async {
            Ok::<_, Error>(
                installation
                    .join(token, &installation.jwt(client).await?)
                    .await?,
            )
        };
        findings.push(match (joined.await, agent) {
            (Ok(bot), Some(agent)) => {
                let issue = async |order: KubeconfigOrder<'_>| bot.kubeconfig(order).await;
                kubeconfig(
                    "level",
                    &format!("{level}: "),
                    &teleport,
                    installation,
                    agent,
                    issue,
                )
                .await
            }
            (Ok(_), None) => Finding::ok("level", format!("{level}: its bot joins")),
            (Err(error), _) => Finding::failed("level", format!("{level}: {error}"), JOIN),
        });
    }
    findings
}

/// The test lock is on an instance that does not exist, and ends within a minute.
async fn locks(teleport: &teleport::Client) -> Finding {
    let nobody = BotInstance(unused_name().into());
    let until = Utc::now() + TimeDelta::minutes(1);
    called(
        "lock",
        "one kubeconfig can be locked",
        teleport
            .lock(&nobody, until, "a test by `berth check`")
            .await,
    )
}

/// A missing right is only a warning, since berth then works as it does without eviction.
async fn eviction(teleport: &teleport::Client) -> Finding {
    const CHECK: &str = "evict";
    let lock = nobodys_lock();
    let tried = async {
        teleport.delete_agent(&lock.cluster, &lock.host).await?;
        teleport
            .lock_host(&lock, Some(Utc::now() + PROBE_LIFETIME))
            .await?;
        teleport.host_locks().await
    };
    match tried.await {
        Err(error) if error.lacks_right() => Finding::warning(
            CHECK,
            format!("a deleted Cluster's agent may stay in Teleport: {error}"),
            BOOTSTRAP,
        ),
        result => called(
            CHECK,
            "a deleted Cluster's agent can be removed and locked",
            result,
        ),
    }
}

/// On a host, and of a cluster, that do not exist.
pub fn nobodys_lock() -> HostLock {
    let name = unused_name();
    HostLock {
        host: name.clone(),
        cluster: name.clone(),
        management_cluster: name,
    }
}

pub fn unused_name() -> String {
    format!("check-{}", hex::encode(random::bytes::<16>()))
}

fn judge(identity: &Identity, must_reissue: bool) -> Finding {
    const CHECK: &str = "identity";
    if must_reissue && !identity.may_reissue() {
        let fix = "set `allow_reissue: true` on tbot's identity output; this needs Teleport 17.2.8";
        return Finding::failed(CHECK, "it may not reissue certificates", fix);
    }
    let left = span(identity.not_after() - Utc::now());
    Finding::ok(CHECK, format!("{} is valid for {left}", identity.user()))
}

/// berth sets `enterprise` only in its own releases, since it changes the agent's image.
async fn edition(teleport: &teleport::Client) -> Option<Finding> {
    let edition = teleport::describe(teleport.settings())
        .await
        .ok()?
        .edition?;
    (Edition::parse(&edition) == Edition::Enterprise).then(|| {
        Finding::warning(
            "edition",
            "this Teleport is Enterprise or Cloud, and berth does not make the agents' releases",
            "see that their values have `enterprise: true`",
        )
    })
}

/// The test token is created already expired, so it is harmless even if it cannot be deleted.
async fn tokens(teleport: &teleport::Client) -> Vec<Finding> {
    let token = Token::from_entropy(random::bytes());
    let registration = Registration {
        installation: None,
        roles: Some(Roles::Node),
        cluster: None,
        management_cluster: None,
        expires_at: Some(Utc::now() - TimeDelta::hours(1)),
        trust: None,
    };
    let results = [
        (
            "create-token",
            teleport.create_token(&token, &registration).await,
        ),
        ("read-token", teleport.get_token(&token).await.map(drop)),
        ("list-tokens", teleport.list_tokens().await.map(drop)),
        ("delete-token", teleport.delete_token(&token).await),
    ];
    Vec::from(results.map(|(check, result)| called(check, "allowed", result)))
}

/// `prefix` begins the detail.
async fn kubeconfig(
    check: &'static str,
    prefix: &str,
    teleport: &teleport::Client,
    installation: &Installation,
    Agent { cluster, .. }: &Agent,
    issue: impl AsyncFnOnce(KubeconfigOrder) -> Result<Kubeconfig, teleport::Error>,
) -> Finding {
    let issued = async {
        let endpoint = teleport.kube_endpoint().await?;
        let issued = issue(KubeconfigOrder {
            cluster,
            endpoint: &endpoint,
            host_cas_pem: teleport.identity().host_cas_pem(),
            ttl: PROBE_LIFETIME,
        });
        Ok((issued.await?, endpoint))
    };
    let (kubeconfig, endpoint) = match issued.await {
        Ok(issued) => issued,
        Err(error) => return Finding::failed(check, format!("{prefix}{error}"), fix(&error)),
    };
    let issued = format!("{prefix}one was issued for {cluster}");
    let settings = &installation.options.teleport;
    let Err(error) = teleport::probe(&kubeconfig, &settings.environment, settings.timeout).await
    else {
        return Finding::ok(check, format!("{issued}, and opened it"));
    };
    let fix = match error.kind() {
        ErrorKind::Unreachable => format!(
            "check the way from here to {}: no balancer may end TLS before the proxy",
            endpoint.server
        ),
        ErrorKind::Denied => format!("if that cluster is up, {BOOTSTRAP}"),
        _ => "read the logs of that cluster's agent and of Teleport's proxy".into(),
    };
    Finding::failed(check, format!("{issued}, but: {error}"), fix)
}

fn called<T>(check: &'static str, detail: &str, result: Result<T, teleport::Error>) -> Finding {
    result.map_or_else(
        |error| failure(check, &error),
        |_| Finding::ok(check, detail),
    )
}

fn failure(check: &'static str, error: &teleport::Error) -> Finding {
    Finding::failed(check, error, fix(error))
}

fn fix(error: &teleport::Error) -> &'static str {
    match error.kind() {
        ErrorKind::Denied | ErrorKind::ReissueDenied => BOOTSTRAP,
        ErrorKind::Unreachable => REACH,
        ErrorKind::JoinRefused => JOIN,
        ErrorKind::JoinsLimited => "try again in a minute",
        ErrorKind::AgentUnknown | ErrorKind::Rejected => "read the log of Teleport's Auth service",
    }
}
