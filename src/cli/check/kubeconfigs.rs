//! The checks that a kubeconfig of each level can be issued, and opens a cluster.

use std::time::Duration;

use chrono::Utc;

use super::{
    finding::Finding,
    teleport::{BOOTSTRAP, Session},
};
use crate::{
    api::{Level, Source},
    cli::{error::Error, output::count},
    credential::Kubeconfig,
    teleport::{self, Agent, ErrorKind, KubeconfigOrder},
};

const LIFETIME: Duration = Duration::from_mins(1);

pub async fn check(session: &Session<'_>) -> Vec<Finding> {
    let installation = session.site.installation;
    let settings = &installation.options.settings;
    let agents = agents(session).await;
    let mut findings = vec![match &agents {
        Ok(agents) => judge_agents(agents),
        Err(error) => session.failure("agents", error),
    }];
    let agents = agents.unwrap_or_default();
    let cluster = agents.first().map(|agent| agent.cluster.as_str());

    let reissues = settings.source == Source::Direct && !installation.joins();
    if let Some(cluster) = cluster
        && reissues
        && session.teleport.identity().may_reissue()
    {
        let endpoint = &session.description.endpoint;
        let issued = session
            .teleport
            .issue_kubeconfig(cluster, endpoint, LIFETIME)
            .await;
        findings.push(try_out(session, "kubeconfig", cluster, issued).await);
    }
    for (level, token) in &settings.levels {
        findings.push(of_level(session, level, token, cluster).await);
    }
    findings
}

/// The running agents of this management cluster. A name alone does not show whose an agent is.
async fn agents(session: &Session<'_>) -> Result<Vec<Agent>, teleport::Error> {
    let layout = &session.site.installation.options.settings.layout;
    let now = Utc::now();
    let mut agents = session.teleport.list_agents().await?;
    agents.retain(|agent| {
        agent.labels.management_cluster.as_deref() == Some(&layout.management_cluster)
            && agent.expires_at.is_none_or(|expiry| expiry > now)
    });
    Ok(agents)
}

fn judge_agents(agents: &[Agent]) -> Finding {
    if agents.is_empty() {
        return Finding::warning(
            "agents",
            "the bot sees no agent of this management cluster, so no kubeconfig could be tried",
            "if one has joined with berth's values, check the bot's `kubernetes_labels`",
        );
    }
    let detail = format!("the bot sees {}", count(agents.len(), "agent"));
    Finding::ok("agents", detail)
}

async fn of_level(
    session: &Session<'_>,
    level: &Level,
    token: &str,
    cluster: Option<&str>,
) -> Finding {
    const CHECK: &str = "level";
    let installation = session.site.installation;
    let joined = async {
        let jwt = installation.jwt(session.site.client).await?;
        Ok::<_, Error>(installation.join(token, &jwt).await?)
    };
    let finding = match (joined.await, cluster) {
        (Ok(bot), Some(cluster)) => {
            let order = KubeconfigOrder {
                cluster,
                endpoint: &session.description.endpoint,
                host_cas_pem: session.teleport.identity().host_cas_pem(),
                ttl: LIFETIME,
            };
            try_out(session, CHECK, cluster, bot.kubeconfig(order).await).await
        }
        (Ok(bot), None) => match bot.identity(LIFETIME).await {
            Ok(_) => Finding::ok(CHECK, "its bot joins, and has its roles"),
            Err(error) => session.failure(CHECK, &error),
        },
        (Err(Error::Teleport(error)), _) => session.failure(CHECK, &error),
        (Err(error), _) => Finding::failed(CHECK, error, "run `berth check` again"),
    };

    let is_from_bootstrap = [Level::default(), Level::viewer()].contains(level)
        && installation
            .join_token()
            .is_some_and(|own| level.usual_token(own) == token);
    if finding.has_command() && !is_from_bootstrap {
        let fix = format!(
            "give Teleport a role, a bot and the join token {token} for this level, like those \
             that `berth bootstrap` prints for the level viewer"
        );
        return finding.with_fix(fix).about(level);
    }
    finding.about(level)
}

async fn try_out(
    session: &Session<'_>,
    check: &'static str,
    cluster: &str,
    issued: Result<Kubeconfig, teleport::Error>,
) -> Finding {
    let kubeconfig = match issued {
        Ok(kubeconfig) => kubeconfig,
        Err(error) => return session.failure(check, &error),
    };
    let settings = &session.site.installation.options.teleport;
    let probed = teleport::probe(&kubeconfig, &settings.environment, settings.timeout).await;
    let Err(error) = probed else {
        return Finding::ok(
            check,
            format!("one was issued for {cluster}, and opened it"),
        );
    };
    let detail = format!("one was issued for {cluster}, but: {error}");
    match error.kind() {
        ErrorKind::Unreachable => {
            let fix = format!(
                "check the way from here to {}: no balancer may end TLS before the proxy",
                session.description.endpoint.server
            );
            Finding::failed(check, detail, fix)
        }
        ErrorKind::Denied => {
            Finding::failed(check, detail, BOOTSTRAP).with_command(session.bootstrap_again())
        }
        _ => {
            let fix = "read the logs of that cluster's agent and of Teleport's proxy";
            Finding::failed(check, detail, fix)
        }
    }
}
