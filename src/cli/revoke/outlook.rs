//! What a revocation will do and what it cannot, for the question before it. No I/O.

use std::{collections::HashMap, time::Duration};

use chrono::{DateTime, TimeDelta, Utc};

use super::subjects::{Published, Scope, Subject};
use crate::{
    api::{
        Certificate,
        retry::{GRANT_JOINS_PER_MINUTE, JOINS_PER_MINUTE},
    },
    cli::{
        output::{count, span},
        target::Target,
        value,
    },
    credential::{
        Kubeconfig,
        x509::{self, Claims},
    },
    teleport::LOCKS_PER_MINUTE,
};

/// What a ledger says of the certificates that are to be revoked.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    /// The certificates that still work and can be locked. Each takes one lock.
    pub lockable: usize,
    /// Whether a kubeconfig that came from tbot still works.
    pub has_unlockable: bool,
}

impl Record {
    /// Also marks each of the `kubeconfigs` that cannot be locked.
    pub fn read(
        certificates: &[&Certificate],
        kubeconfigs: &mut [Published],
        now: DateTime<Utc>,
    ) -> Self {
        for published in &mut *kubeconfigs {
            // A ledger records every certificate of berth's own join before it is published.
            published.is_from_tbot = !certificates.iter().any(|certificate| {
                certificate.instance.is_some()
                    && certificate.expires_at > now
                    && is_held_by(certificate, &published.holder)
            });
        }
        let (lockable, unlockable): (Vec<&Certificate>, Vec<&Certificate>) = certificates
            .iter()
            .filter(|certificate| certificate.works(now))
            .partition(|certificate| certificate.instance.is_some());
        Self {
            lockable: lockable.len(),
            has_unlockable: !unlockable.is_empty()
                || kubeconfigs.iter().any(|published| published.is_from_tbot),
        }
    }
}

pub fn is_held_by(certificate: &Certificate, holder: &Target) -> bool {
    match holder {
        Target::Cluster(_) => certificate.grant.is_none(),
        Target::Grant(key) => certificate.grant_name() == Some(&key.name),
    }
}

/// The lines that the user reads before the question.
pub fn describe(subjects: &[Subject], scope: Scope) -> Vec<String> {
    let mut lines = Vec::new();
    let with_unlockable: Vec<&Subject> = subjects
        .iter()
        .filter(|subject| subject.has_unlockable())
        .collect();
    if !with_unlockable.is_empty() {
        lines.push(format!(
            "berth cannot lock the kubeconfigs that tbot's identity gave to {}. They go on \
             working until they expire. {}",
            name_all(&with_unlockable),
            how_to_lock_tbot(&with_unlockable)
        ));
    }

    let whose = name_all(&subjects.iter().collect::<Vec<_>>());
    let locks = count(locks(subjects), "lock");
    if subjects.iter().all(|subject| subject.record.is_some()) {
        lines.push(format!("This creates {locks} in Teleport for {whose}."));
    } else {
        lines.push(format!(
            "This creates at least {locks} in Teleport for {whose}, unless berth's identity \
             comes from tbot: then it can lock nothing. You may not read the ledgers, which \
             would tell."
        ));
    }
    if scope == Scope::Clusters {
        lines.push(
            "It replaces the secret join tokens at once, so a machine that is booting with one \
             cannot join."
                .into(),
        );
    }
    let reissued = to_reissue(subjects).count();
    if reissued > 0 {
        let time = TimeDelta::from_std(time_to_finish(subjects)).unwrap_or_default();
        lines.push(format!(
            "Locking and reissuing {} takes up to {}.",
            count(reissued, "kubeconfig"),
            span(time)
        ));
    }
    lines
}

/// How long the locks and the new kubeconfigs take at berth's usual pace.
pub fn time_to_finish(subjects: &[Subject]) -> Duration {
    let mut grants_by_namespace = HashMap::<_, usize>::new();
    for published in to_reissue(subjects) {
        if let Target::Grant(key) = &published.holder {
            *grants_by_namespace.entry(&key.namespace).or_default() += 1;
        }
    }
    let most_grants = grants_by_namespace.into_values().max().unwrap_or_default();
    // A namespace may use a whole minute's joins at once.
    let minutes_for_grants = most_grants.saturating_sub(1) / GRANT_JOINS_PER_MINUTE;
    let for_grants = Duration::from_mins(minutes_for_grants as u64);
    let for_fleet = at_pace(to_reissue(subjects).count(), JOINS_PER_MINUTE as f64);
    at_pace(locks(subjects), LOCKS_PER_MINUTE as f64) + for_grants.max(for_fleet)
}

/// One sentence that ends in the command, so that it can be copied.
pub fn how_to_lock_tbot(subjects: &[&Subject]) -> String {
    let mut users = subjects.iter().flat_map(|subject| {
        let is_suspect =
            |published: &&Published| published.is_from_tbot || subject.record.is_none();
        let suspects = subject.kubeconfigs.iter().filter(is_suspect);
        suspects.filter_map(|published| bot_user(published.old.as_ref()?))
    });
    let user = users
        .next()
        .unwrap_or("bot-<the name of tbot's bot>".into());
    format!(
        "To stop every kubeconfig of that bot, and a berth that uses its identity, run: tctl \
         lock --user={user}"
    )
}

/// A tenant can put any certificate into a Secret, so only a bot's plain name goes into a command.
fn bot_user(kubeconfig: &Kubeconfig) -> Option<String> {
    let chain = x509::certificates(&kubeconfig.connection().ok()?.certificate_pem).ok()?;
    let user = Claims::of(chain.first()?).ok()?.user?;
    value::any_name(user.strip_prefix("bot-")?).ok()?;
    Some(user)
}

/// Without a ledger, only the published kubeconfigs are known.
fn locks(subjects: &[Subject]) -> usize {
    let of_subject = |subject: &Subject| match subject.record {
        Some(record) => record.lockable,
        None => subject.kubeconfigs.len(),
    };
    subjects.iter().map(of_subject).sum()
}

fn to_reissue(subjects: &[Subject]) -> impl Iterator<Item = &Published> {
    let kubeconfigs = subjects.iter().flat_map(|subject| &subject.kubeconfigs);
    kubeconfigs.filter(|published| !published.is_from_tbot)
}

fn at_pace(items: usize, per_minute: f64) -> Duration {
    Duration::from_mins(1).mul_f64(items as f64 / per_minute)
}

fn name_all(subjects: &[&Subject]) -> String {
    match subjects {
        [only] => only.to_string(),
        several => count(several.len(), "Cluster"),
    }
}
