//! The agent's token that is no secret, and that trusts the cluster's own signing key.

use super::tokens::{self, WantedTokens};
use crate::{
    api::{EntryState, KubernetesToken, Ledger},
    credential::{Registration, Roles, Token, Trust, digest},
    plan::{Input, TokenCall, join::Method},
};

/// A token that is no longer wanted stays until it expires.
pub(super) fn renewed(
    input: &Input,
    mut ledger: Ledger,
    wanted: &WantedTokens,
    roles: Option<Roles>,
) -> Ledger {
    ledger
        .kubernetes_token
        .take_if(|held| held.entry.expires_at <= input.now);
    if let Some(held) = &mut ledger.kubernetes_token
        && let Some(answer) = input.results.registrations.get(&held.entry.token)
    {
        if answer
            .as_ref()
            .is_some_and(|found| is_as_recorded(held, found))
        {
            held.entry.state = EntryState::Registered;
        } else if held.entry.is_registered() {
            held.entry.state = EntryState::First;
        }
    }

    let held = ledger.kubernetes_token.as_deref();
    let roles = roles.or(held.map(|held| held.entry.roles));
    let (Method::Kubernetes { trust, audience }, Some(roles), Some(cluster)) =
        (wanted.method, roles, input.cluster())
    else {
        return ledger;
    };
    let trust = digest_of(trust);
    let is_current = |held: &KubernetesToken| {
        held.trust == trust
            && held.audience == *audience
            && !tokens::is_outdated(input, &ledger, &held.entry, roles, wanted)
            // During an outage the ledger goes on showing the token that Teleport has.
            && (!is_renewal_due(input, held) || input.seen.teleport.outage().is_some())
    };
    if held.is_some_and(is_current) {
        return ledger;
    }

    let state = if held.is_some_and(|held| held.entry.is_registered()) {
        EntryState::Successor
    } else {
        EntryState::First
    };
    let token = Token::of_cluster(&cluster.revision.uid);
    ledger
        .revoked_tokens
        .retain(|revoked| revoked.token != token);
    let entry = tokens::new_entry(input, &ledger, token, roles, state, wanted);
    ledger.kubernetes_token = Some(Box::new(KubernetesToken {
        entry,
        audience: audience.clone(),
        trust,
    }));
    ledger
}

pub(super) fn is_renewal_due(input: &Input, held: &KubernetesToken) -> bool {
    held.entry.is_registered() && tokens::renewal_time(&held.entry) <= input.now
}

pub(super) fn call(input: &Input, ledger: &Ledger, method: &Method) -> Option<TokenCall> {
    let held = ledger.kubernetes_token.as_ref()?;
    let token = held.entry.token.clone();
    if held.entry.is_registered() {
        let is_in_doubt = input.results.unlisted_tokens.contains(&token);
        return is_in_doubt.then_some(TokenCall::LookUp(token));
    }
    match method {
        Method::Kubernetes { trust, .. } if digest_of(trust) == held.trust => {
            let registration = Registration {
                trust: Some(trust.clone()),
                ..tokens::registration(input, &held.entry)
            };
            Some(TokenCall::Create(token, registration))
        }
        _ => None,
    }
}

fn is_as_recorded(held: &KubernetesToken, found: &Registration) -> bool {
    found.roles == Some(held.entry.roles)
        && found.expires_at == Some(held.entry.expires_at)
        && found
            .trust
            .as_ref()
            .is_some_and(|trust| digest_of(trust) == held.trust)
}

fn digest_of(trust: &Trust) -> String {
    digest([&*trust.jwks.0, &trust.account])
}
