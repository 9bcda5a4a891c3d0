//! The checks of the identity, and of each right that it needs in Teleport.

use chrono::{TimeDelta, Utc};

use super::{
    Site, billing,
    commands::{self, Existing},
    finding::{Finding, Grade},
    kubeconfigs, proxy,
};
use crate::{
    api::Source,
    cli::{error::Error, output::span},
    credential::{BotInstance, Identity, Registration, Roles, Token},
    random,
    teleport::{self, Description, ErrorKind, HostLock},
};

/// Teleport denies a bot for other causes too, which the error itself names.
pub const BOOTSTRAP: &str = "if its role or its join token is the cause, give the bot what \
    `berth bootstrap` prints, with any flags that you first gave that command";
const JOIN: &str = "give Teleport what `berth bootstrap` prints. If tctl says that a role exists, \
    add -f only if that role is this management cluster's. If it is another's, give this \
    management cluster a different name";
const TBOT_LOGS: &str = "read the log of the tbot that writes it, and see that Teleport has what \
    `berth bootstrap --identity tbot` prints";
const JWT: &str =
    "run `berth check` as an administrator of the management cluster, or give --join-jwt-file";
const REACH: &str = "see that --proxy-addr is a public address of Teleport's proxy, and check \
    HTTPS_PROXY and the network between here and there. If a private CA signed the proxy's \
    certificate, set SSL_CERT_FILE to that CA's PEM file";
/// How long the locks last that are made here.
const LOCK_LIFETIME: TimeDelta = TimeDelta::minutes(1);

/// A connection to Teleport with berth's identity.
pub struct Session<'a> {
    pub site: &'a Site<'a>,
    pub description: &'a Description,
    pub teleport: teleport::Client,
}

/// Stops at a failure that would only be repeated by the checks after it.
pub async fn check(site: &Site<'_>) -> Vec<Finding> {
    let description = match teleport::describe(&site.installation.options.teleport).await {
        Ok(description) => description,
        Err(error) => return vec![Finding::failed("teleport", error, REACH)],
    };
    let mut findings = proxy::versions(site, &description);
    findings.extend(proxy::edition(site, &description));
    if proxy::is_enterprise(&description) {
        findings.push(billing::check(site).await);
    }
    if let Some(name) = proxy::cluster_name(site, &description) {
        let is_wrong = name.result == Grade::Failed;
        findings.push(name);
        if is_wrong {
            return findings;
        }
    }
    match site.installation.identity(site.client).await {
        Ok(identity) => findings.extend(with_identity(site, &description, identity).await),
        Err(error) => findings.push(without_identity(site, error)),
    }
    findings
}

fn without_identity(site: &Site, error: Error) -> Finding {
    match error {
        Error::Teleport(error) if error.kind() == ErrorKind::JoinRefused => {
            let command = commands::bootstrap_own_join(site, Existing::Keep);
            Finding::failed("join", error, JOIN).with_command(command)
        }
        // The join has worked, so the bot is this management cluster's.
        Error::Teleport(error) => {
            let command = commands::bootstrap_own_join(site, Existing::Replace);
            failure("join", &error, command)
        }
        error if site.installation.joins() => Finding::failed("join", error, JWT),
        error => Finding::failed("identity", error, TBOT_LOGS),
    }
}

async fn with_identity(
    site: &Site<'_>,
    description: &Description,
    identity: Identity,
) -> Vec<Finding> {
    let installation = site.installation;
    let mut findings = vec![judge_identity(site, &identity)];
    let session = match installation.teleport(identity) {
        Ok(teleport) => Session {
            site,
            description,
            teleport,
        },
        Err(error) => {
            findings.push(Finding::failed("teleport", error, REACH));
            return findings;
        }
    };
    match session.teleport.ping().await {
        Ok(pong) => {
            let detail = format!(
                "{} answers, version {}",
                pong.cluster_name, pong.server_version
            );
            findings.push(Finding::ok("teleport", detail));
        }
        Err(error) => {
            findings.push(session.failure("teleport", &error));
            return findings;
        }
    }
    findings.extend(session.tokens().await);
    if installation.joins() && teleport::can_lock_instances(&description.version) {
        findings.push(session.locks().await);
    }
    findings.push(session.eviction().await);
    let watched = session.teleport.watch().await;
    findings.push(session.judge("watch", "agents can be watched", watched));
    findings.extend(kubeconfigs::check(&session).await);
    findings
}

fn judge_identity(site: &Site, identity: &Identity) -> Finding {
    const CHECK: &str = "identity";
    let is_direct = site.installation.options.settings.source == Source::Direct;
    if is_direct && !site.installation.joins() && !identity.may_reissue() {
        let fix = "set `allow_reissue: true` on tbot's identity output; this needs Teleport 17.2.8";
        return Finding::failed(CHECK, "it may not reissue certificates", fix);
    }
    let left = span(identity.not_after() - Utc::now());
    Finding::ok(CHECK, format!("{} is valid for {left}", identity.user()))
}

impl Session<'_> {
    /// The test token is created already expired, so it is harmless even if it cannot be deleted.
    async fn tokens(&self) -> Vec<Finding> {
        let teleport = &self.teleport;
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
        Vec::from(results.map(|(check, result)| self.judge(check, "allowed", result)))
    }

    /// The test lock is on an instance that does not exist.
    async fn locks(&self) -> Finding {
        let nobody = BotInstance(unused_name().into());
        let until = Utc::now() + LOCK_LIFETIME;
        let locked = self
            .teleport
            .lock(&nobody, until, "a test by `berth check`")
            .await;
        self.judge("lock", "one kubeconfig can be locked", locked)
    }

    async fn eviction(&self) -> Finding {
        let lock = nobodys_lock();
        let until = Utc::now() + LOCK_LIFETIME;
        let tried = async {
            self.teleport
                .delete_agent(&lock.cluster, &lock.host)
                .await?;
            self.teleport.lock_host(&lock, Some(until)).await?;
            self.teleport.host_locks().await
        };
        let detail = "a deleted Cluster's agent can be removed and locked";
        self.judge("evict", detail, tried.await)
    }

    fn judge<T>(
        &self,
        check: &'static str,
        detail: &str,
        result: Result<T, teleport::Error>,
    ) -> Finding {
        match result {
            Ok(_) => Finding::ok(check, detail),
            Err(error) => self.failure(check, &error),
        }
    }

    pub fn failure(&self, check: &'static str, error: &teleport::Error) -> Finding {
        failure(check, error, self.bootstrap_again())
    }

    pub fn bootstrap_again(&self) -> Option<String> {
        commands::bootstrap_again(self.site, self.teleport.identity().user())
    }
}

/// `bootstrap` is the command that restores the roles, the bots and their join tokens.
fn failure(check: &'static str, error: &teleport::Error, bootstrap: Option<String>) -> Finding {
    let fix = match error.kind() {
        ErrorKind::Denied | ErrorKind::ReissueDenied | ErrorKind::JoinRefused => {
            return Finding::failed(check, error, BOOTSTRAP).with_command(bootstrap);
        }
        ErrorKind::Unreachable => REACH,
        ErrorKind::JoinsLimited => "try again in a minute",
        ErrorKind::AgentUnknown | ErrorKind::Rejected => "read the log of Teleport's Auth service",
    };
    Finding::failed(check, error, fix)
}

/// A lock on a host that does not exist, of a cluster that does not exist.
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
