//! A Cluster that holds its name. A feature that waits holds back no other. While the Cluster is
//! paused, only its kubeconfigs are renewed.

use super::{
    ClusterPlan, Desired, Input, Part, Phase, Progress, Task,
    agent::{self, presence},
    finalizer,
    join::{self, AgentToken, Tokens},
    kubeconfig::{self, Obtained, export},
    ledger::{self, Ledgers, Wanted, WantedTokens},
    naming, rollout,
    status::{Report, Secrets},
    teardown,
};
use crate::{
    api::{Certificate, ConditionType, Reason, Role, Stage, State},
    model::Cluster,
};

/// What a Cluster that is not paused has beside its kubeconfigs.
struct Enrolment {
    part: Part,
    ledgers: Ledgers,
    report: Report,
    /// Whether each token was made for the present `berth.dev/renew`.
    tokens_are_renewed: bool,
}

pub(super) fn plan(input: &Input, certificates_of_grants: &[Certificate]) -> ClusterPlan {
    let Some(cluster) = input.cluster() else {
        return teardown::plan(input, certificates_of_grants);
    };
    let obtained = kubeconfig::obtain_own(input, cluster);
    let mut certificates = certificates_of_grants.to_vec();
    certificates.extend(obtained.to_record.clone());

    let Enrolment {
        part,
        ledgers,
        mut report,
        tokens_are_renewed,
    } = if input.phase == Phase::Paused {
        leave_as_it_is(input, certificates)
    } else {
        enrol(input, cluster, certificates)
    };
    report.set(ConditionType::AgentJoined, presence::joined(input));
    report.set(ConditionType::BotReady, obtained.bot.clone());

    let published = kubeconfig::publish(input, Role::Kubeconfig, &obtained, report.first_problem());
    report.set(
        ConditionType::KubeconfigReady,
        published.part.progress.clone(),
    );
    let mut part = obtained.part.clone().and(part).and(published.part);

    if input.phase == Phase::Paused {
        report.blocker = Some(Reason::Paused.because("The Cluster is paused."));
    } else {
        let probed = kubeconfig::probe(input, cluster, published.credential.as_ref());
        report.set(ConditionType::Reachable, probed.progress.clone());
        part = part.and(probed);
    }
    let reachable = if report.has(ConditionType::Reachable) {
        report.get(ConditionType::Reachable)
    } else {
        presence::own_agent(input)
    };
    let exported = export::plan(input, cluster, obtained.kubeconfig(), &reachable);
    if !input.settings.exports.is_empty() {
        let progress = match published.credential {
            Some(_) => exported.progress.clone(),
            None => exported.progress.clone().or_blocked(kubeconfig::pending),
        };
        report.set(ConditionType::Exported, progress);
    }
    part = part
        .and(exported)
        .with_unhealthy(ledgers.part.unhealthy.clone());

    report.state = published.state;
    report.published = published.credential;
    report.secrets = Secrets::of(input);
    if tokens_are_renewed
        && is_renewal_delivered(input, cluster, &obtained, &report, &part, &ledgers)
    {
        report.renewed = cluster.renew.clone();
    }
    ClusterPlan {
        part,
        ledgers,
        report: Some(report),
    }
}

fn leave_as_it_is(input: &Input, certificates: Vec<Certificate>) -> Enrolment {
    let mut report = Report::new(State::Pending);
    let rollout = rollout::while_paused(input);
    report.rollout = rollout.standing;
    report.tokens_expire_at = input.status().tokens_expire_at;
    Enrolment {
        part: rollout.part,
        ledgers: ledger::plan(
            input,
            &Wanted {
                certificates,
                tokens: None,
                agent: rollout.release,
                argocd: export::argocd_additions(input),
            },
        ),
        report,
        tokens_are_renewed: false,
    }
}

fn enrol(input: &Input, cluster: &Cluster, certificates: Vec<Certificate>) -> Enrolment {
    let finalizer = finalizer::add(input, cluster);
    let choices = agent::tenants_choices(input, cluster);
    let method = join::choose_method(input, cluster);
    let rollout = rollout::plan(input, cluster);
    let renewal = cluster.renew_digest();

    let wanted_tokens = WantedTokens {
        method: &method,
        agent_roles: choices.as_ref().ok().map(agent::TenantsChoices::roles),
        renewal: renewal.as_deref(),
        // Without the finalizer, a deletion at this moment would leave the tokens unrevoked.
        may_register: finalizer.progress != Progress::Pending,
    };
    let ledgers = ledger::plan(
        input,
        &Wanted {
            certificates,
            tokens: Some(wanted_tokens),
            agent: rollout.release,
            argocd: export::argocd_additions(input),
        },
    );
    let tokens = Tokens::in_ledger(input, &method, &ledgers);
    let node_token = join::publish_node_token(input, &tokens);
    let agent = agent::plan(input, cluster, &tokens, &choices);

    let mut report = Report::new(State::Pending);
    let published = node_token.progress.clone().and(agent.token_published);
    report.set(
        ConditionType::TokensReady,
        published.and(tokens.validity(&agent.roles)),
    );
    let configured = agent.configured.and(rollout.part).and(finalizer);
    report.set(ConditionType::AgentConfigured, configured.progress.clone());
    report.rollout = rollout.standing;
    report.join_method = tokens.agent.as_ref().map(AgentToken::method);
    report.tokens_remark = method.remark();
    report.tokens_expire_at = tokens.expiry(input);

    let part = node_token
        .and(configured)
        .and(naming::remove_strays(input))
        .with_unhealthy(method.problem());
    Enrolment {
        part,
        ledgers,
        report,
        tokens_are_renewed: tokens.answer(renewal.as_deref()),
    }
}

/// Whether every object with a credential holds what was issued for the present `berth.dev/renew`.
fn is_renewal_delivered(
    input: &Input,
    cluster: &Cluster,
    obtained: &Obtained,
    report: &Report,
    part: &Part,
    ledgers: &Ledgers,
) -> bool {
    if cluster.renew.is_none() || cluster.renew == input.status().observed_renew {
        return false;
    }
    let is_owed = |desired: &Desired| match desired {
        Desired::Present(Role::TbotConfig | Role::TbotOutput, _) => false,
        Desired::Present(role, fields) => {
            Task::Object(*role).bears_on_health()
                && !input
                    .owned(*role)
                    .is_some_and(|stored| stored.holds(fields))
        }
        _ => false,
    };
    let renewal = cluster.renew_digest();
    report
        .published
        .as_ref()
        .is_none_or(|held| held.renewal == renewal)
        && obtained.to_record.is_empty()
        && report.stage(Stage::Tokens).is_done()
        && ledgers.written.is_done()
        && !part.desired.iter().any(is_owed)
        && !export::is_any_in_doubt(input)
}
