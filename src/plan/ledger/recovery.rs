//! Starts a Cluster's ledger. After a move, a restore or an adoption it starts from the tokens that
//! are found beside the Cluster.
//!
//! Tenants can write those objects, so a token counts only if Teleport has it for this cluster.

use std::sync::Arc;

use chrono::{SubsecRound, TimeDelta};

use super::{
    history,
    records::{Record, predecessors},
    reservation,
};
use crate::{
    api::{Entry, EntryState, Field, Ledger, Names, Revocation, RevocationState, Role, TokenKind},
    credential::{Registration, Token},
    model::{Cluster, Stored, Time, values},
    plan::{Call, Input, Part, Phase, Progress, TokenCall, shard, teardown, want},
};

/// What a ledger records for a token that never expires.
const FOR_EVER: TimeDelta = TimeDelta::days(100 * 365);
const HOLDERS: [Role; 3] = [Role::AgentToken, Role::AgentConfig, Role::NodeToken];

/// Fails with the reads and look-ups that must finish first, or while the name is reserved.
pub fn first_ledger(
    input: &Input,
    cluster: &Cluster,
    renewal: Option<&str>,
) -> Result<Ledger, Part> {
    let namesakes = shard::namesakes_known(input);
    if !namesakes.is_done() {
        return Err(namesakes);
    }
    let ledger = recovered(input, cluster, renewal)?;
    // A Cluster that has brought its tokens is the cluster that the earlier kubeconfigs are for.
    if ledger.tokens.is_empty() {
        reservation::wait_for_earlier_kubeconfigs(input)?;
    }
    Ok(ledger)
}

/// A Cluster that is deleted without a ledger still needs its tokens revoked, and the deletion
/// recorded for the objects that outlast its finalizer.
pub fn ledger_for_deletion(input: &Input, cluster: &Cluster) -> Result<Ledger, Part> {
    let read = input.reads_of(teardown::roles_to_read(input));
    if !read.is_done() {
        return Err(read.into());
    }
    match recovered(input, cluster, None) {
        Ok(_) if holders(input).next().is_none() => Err(Part::done()),
        // Only Teleport can confirm the tokens. If it cannot be asked, they are left to expire.
        Err(waiting) if waiting.progress.problem().is_some() => Ok(Ledger {
            names: input.seen.names.clone(),
            history_unknown_until: Some(
                history::last_expiry_if_issued_before(input, input.now).trunc_subsecs(0),
            ),
            ..Ledger::default()
        }),
        outcome => outcome,
    }
}

/// A move takes only the newest tokens along, and a backup lacks the later ones. The others still
/// work, so they are recorded too, and end with the next revocation or with the Cluster.
pub(super) fn with_unrecorded_tokens(input: &Input, record: &Record, mut ledger: Ledger) -> Ledger {
    // Otherwise they may be the tokens of a Cluster that has moved on, or of the name's next holder.
    let holds_the_name = if record.is_own {
        matches!(input.phase, Phase::Live | Phase::Deleting { .. })
    } else {
        ledger.is_deleted() && !ledger.names.is_reusable()
    };
    if !holds_the_name || input.results.unrecorded_tokens.is_empty() {
        return ledger;
    }
    let name = ledger
        .names
        .teleport(&input.settings.layout, &input.seen.key);
    for (token, found) in &input.results.unrecorded_tokens {
        let is_recorded = ledger.holds(token)
            || ledger
                .revoked_tokens
                .iter()
                .any(|entry| entry.token == *token)
            || input.ledger().is_some_and(|own| own.holds(token));
        let Some(roles) = found.roles else { continue };
        if is_recorded || found.cluster.as_ref() != Some(&name) {
            continue;
        }
        let entry = entry(input, roles.into(), token.clone(), found, None);
        // Nothing tells whether the token is from before the revocation, so it counts as such.
        if ledger.revocation.is_some() {
            ledger.revoked_tokens.extend(entry);
        } else {
            // The last token of each kind is the one that is published.
            ledger.tokens.splice(..0, entry);
        }
    }
    ledger
}

fn recovered(input: &Input, cluster: &Cluster, renewal: Option<&str>) -> Result<Ledger, Part> {
    let read = input.reads_of_inherited(&HOLDERS);
    if read != Progress::Done {
        return Err(read.into());
    }
    let former_uid = holders(input)
        .filter_map(|(_, holder)| holder.fields.text(Field::ClusterUid))
        .find(|uid| **uid != *cluster.revision.uid);
    let predecessor = predecessors(input).find(|earlier| Some(earlier.cluster_uid()) == former_uid);

    let mut tokens = confirmed(input, candidates(input, predecessor.as_ref()), renewal)?;
    let names = tokens
        .last()
        .and_then(|entry| names_for(input, &entry.cluster));
    let former_uid = if tokens.is_empty() { None } else { former_uid };
    // The token that is named after this Cluster's own UID is made anew, with its record of trust.
    tokens.retain(|entry| entry.token != Token::of_cluster(&cluster.revision.uid));

    Ok(Ledger {
        names: names.unwrap_or_else(|| input.seen.names.clone()),
        former_uid: former_uid.map(Into::into),
        history_unknown_until: history_unknown_until(input, cluster, predecessor.as_ref()),
        revocation: revocation_taken_up_before(input, cluster),
        tokens,
        ..Ledger::default()
    })
}

/// The objects beside the Cluster that may hold its tokens.
///
/// One that another Cluster still owns was left behind by a Cluster that has gone, and Kubernetes is
/// about to collect it. It does not make this Cluster that one.
fn holders<'a>(input: &'a Input) -> impl Iterator<Item = (Role, &'a Arc<Stored>)> {
    let uid = input.cluster().map(|cluster| &cluster.revision.uid);
    HOLDERS
        .into_iter()
        .filter_map(|role| Some((role, input.owned(role)?)))
        .filter(move |(_, holder)| {
            holder
                .fields
                .owner
                .as_ref()
                .is_none_or(|owner| Some(&owner.uid) == uid)
        })
}

/// The tokens that may be this cluster's, with those that are in use last.
fn candidates(input: &Input, predecessor: Option<&Record>) -> Vec<(TokenKind, Token)> {
    let mut in_use = Vec::new();
    for (role, holder) in holders(input) {
        if role == Role::NodeToken {
            let text = holder.fields.text(Field::JoinToken).unwrap_or_default();
            in_use.extend(
                Token::try_from(text.trim().to_owned()).map(|token| (TokenKind::Node, token)),
            );
        } else {
            let text = holder.fields.text(Field::Values).unwrap_or_default();
            let tokens = values::token_in(text)
                .into_iter()
                .chain(values::token_name_in(text));
            in_use.extend(tokens.map(|token| (TokenKind::Agent, token)));
        }
    }
    // The predecessor's other tokens still work too, and must be revoked with this Cluster.
    let mut candidates: Vec<_> = predecessor
        .into_iter()
        .flat_map(|earlier| earlier.ledger.all_tokens())
        .map(|entry| (TokenKind::from(entry.roles), entry.token.clone()))
        .collect();
    for candidate in in_use {
        candidates.retain(|earlier| *earlier != candidate);
        candidates.push(candidate);
    }
    candidates.retain(|(_, token)| !is_being_revoked(input, token));
    candidates
}

fn is_being_revoked(input: &Input, token: &Token) -> bool {
    let mut ledgers = input
        .seen
        .other_ledgers
        .iter()
        .filter_map(|stored| stored.ledger());
    ledgers.any(|ledger| {
        (ledger.is_deleted() && ledger.holds(token))
            || ledger
                .revoked_tokens
                .iter()
                .any(|entry| entry.token == *token)
    })
}

/// Fails with the look-ups that Teleport is yet to answer.
fn confirmed(
    input: &Input,
    candidates: Vec<(TokenKind, Token)>,
    renewal: Option<&str>,
) -> Result<Vec<Entry>, Part> {
    let mut entries = Vec::new();
    let mut look_ups = Vec::new();
    for (kind, token) in candidates {
        match input.results.registrations.get(&token) {
            None => look_ups.push(TokenCall::LookUp(token)),
            Some(None) => {}
            Some(Some(registration)) => {
                entries.extend(entry(input, kind, token, registration, renewal))
            }
        }
    }
    if look_ups.is_empty() {
        Ok(entries)
    } else {
        Err(want::call_teleport(input, Call::Tokens(look_ups)))
    }
}

fn entry(
    input: &Input,
    kind: TokenKind,
    token: Token,
    found: &Registration,
    renewal: Option<&str>,
) -> Option<Entry> {
    let now = input.now.trunc_subsecs(0);
    let roles = found
        .roles
        .filter(|roles| TokenKind::from(*roles) == kind)?;
    let cluster = found
        .cluster
        .clone()
        .filter(|name| names_for(input, name).is_some())?;
    let expires_at = found.expires_at.unwrap_or(now + FOR_EVER);
    // An adopted token has no such label.
    let management_cluster = found.management_cluster.as_ref();
    let is_ours =
        management_cluster.is_none_or(|name| *name == input.settings.layout.management_cluster);
    (is_ours && expires_at > input.now).then(|| Entry {
        token,
        roles,
        cluster,
        state: EntryState::Registered,
        issued_at: now,
        expires_at,
        renewal: renewal.map(str::to_owned),
    })
}

fn names_for(input: &Input, teleport_name: &str) -> Option<Names> {
    let seen = input.seen;
    Names::leading_to(
        &input.settings.layout,
        &seen.key,
        teleport_name,
        seen.names.scheme,
    )
}

/// A Cluster with a past may have kubeconfigs that no ledger here records.
fn history_unknown_until(
    input: &Input,
    cluster: &Cluster,
    predecessor: Option<&Record>,
) -> Option<Time> {
    if let Some(predecessor) = predecessor {
        return history::unknown_until(input, predecessor);
    }
    let has_past = cluster.is_enrolled()
        || input.was_filled(Role::Kubeconfig)
        || holders(input).next().is_some();
    has_past.then(|| history::last_expiry_if_issued_before(input, input.now).trunc_subsecs(0))
}

/// A request to revoke that came along with the Cluster is carried out again, unless an earlier
/// ledger shows that it was taken up.
fn revocation_taken_up_before(input: &Input, cluster: &Cluster) -> Option<Revocation> {
    let request = cluster.revoke_digest()?;
    let mut taken_up = predecessors(input).filter_map(|earlier| earlier.ledger.revocation.as_ref());
    taken_up
        .any(|earlier| earlier.request == request)
        .then_some(Revocation {
            request,
            state: RevocationState::Pending,
        })
}
