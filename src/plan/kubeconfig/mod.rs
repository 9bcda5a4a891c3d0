//! A kubeconfig kept fresh in a Secret: obtained from a source, checked, recorded, published,
//! probed, renewed and expired.

mod direct;
pub mod export;
mod probe;
mod record;
mod secret;
pub mod tbot;

use std::time::Duration;

pub use self::{
    probe::{is_vouched_for, plan as probe},
    secret::{
        current, expire, filled, is_usable, pending, publish, reserve, revoked_in_memory, withdraw,
    },
    tbot::{is_recreated_output as is_recreated_tbot_output, unsupported_name},
};
use super::{Credential, Input, Issued, Part, Phase, Progress, adoption, agent::presence};
use crate::{
    api::{Certificate, Level, Role, Source},
    credential::Kubeconfig,
    model::Cluster,
};

/// The kubeconfig that is wanted for one Secret.
pub struct Request<'a> {
    pub cluster: &'a Cluster,
    pub role: Role,
    pub level: Level,
    /// `None` for `--kubeconfig-ttl`.
    pub ttl: Option<Duration>,
    /// A digest of the Cluster's `berth.dev/renew`.
    pub renewal: Option<String>,
    /// Done if a new certificate may be issued. The one in the Secret stays either way.
    pub permission: Progress,
    /// The certificates that other Secrets already want recorded in this plan.
    pub also_new: &'a [Certificate],
}

/// The kubeconfig that a Secret should hold, and the state of its source.
#[derive(Default)]
pub struct Obtained {
    pub credential: Option<Credential>,
    /// The condition `BotReady`.
    pub bot: Progress,
    /// Why a kubeconfig that is wanted now is not coming.
    pub delivery: Progress,
    /// The certificates that wait for the ledger.
    pub to_record: Vec<Certificate>,
    pub part: Part,
}

/// What a source answers.
#[derive(Default)]
struct Offer {
    bot: Progress,
    /// A usable kubeconfig that should replace the current one.
    newer: Option<Issued>,
    /// Its progress says why a kubeconfig that is wanted now is not coming.
    delivery: Part,
}

impl<'a> Request<'a> {
    fn for_own_secret(cluster: &'a Cluster, renewal: Option<String>) -> Self {
        Self {
            cluster,
            role: Role::Kubeconfig,
            level: Level::default(),
            ttl: None,
            renewal,
            permission: Progress::Done,
            also_new: &[],
        }
    }

    /// Whether `held` predates the latest request to renew.
    fn asks_to_renew(&self, held: &Credential) -> bool {
        self.renewal.is_some() && held.renewal != self.renewal
    }

    /// Whether the Secret has had no kubeconfig, and one for its name might open another cluster.
    fn must_wait_for_own_agent(&self, input: &Input, current: Option<&Credential>) -> bool {
        current.is_none()
            && !input.was_filled(self.role)
            && presence::forbids_first_kubeconfig(input)
    }
}

impl Obtained {
    /// Keeps `credential`, and asks no source for another.
    pub fn nothing_new(credential: Option<Credential>, delivery: impl Into<Progress>) -> Self {
        Self {
            credential,
            delivery: delivery.into(),
            ..Self::default()
        }
    }

    pub fn kubeconfig(&self) -> Option<&Kubeconfig> {
        self.credential.as_ref().map(|held| &held.kubeconfig)
    }
}

/// Asks the source for a kubeconfig, if the Secret has none or its renewal is due.
pub fn obtain(input: &Input, mut request: Request) -> Obtained {
    let current = current(input, request.role);
    let is_first = current.is_none() && !input.was_filled(request.role);
    // Without the ledger the cluster's name is not certain, and no certificate could be recorded.
    if input.known_ledger().is_none() || (request.cluster.paused && is_first) {
        return Obtained {
            credential: current,
            bot: Progress::Pending,
            ..Obtained::default()
        };
    }

    let room = record::room(input, &request);
    request.permission = request.permission.and(room.progress.clone());
    let offer = match input.settings.source {
        // The shared tbot has only the rights of the level `default`.
        Source::Tbot if request.level.is_default() => {
            tbot::offer(input, &request, current.as_ref())
        }
        Source::Direct | Source::Tbot => direct::offer(input, &request, current.as_ref()),
    };

    let mut obtained = Obtained {
        to_record: Vec::from_iter(record::of_unrecorded(input, &request, current.as_ref())),
        bot: offer.bot,
        delivery: offer.delivery.progress.clone(),
        part: offer.delivery.and(room),
        credential: None,
    };
    let newer = if request.must_wait_for_own_agent(input, current.as_ref()) {
        None
    } else {
        offer.newer
    };
    obtained.credential = match newer {
        Some(issued) if record::is_recorded(input, request.role, &issued) => {
            Some(issued.credential)
        }
        Some(issued) if request.permission.is_done() => {
            obtained
                .to_record
                .push(record::of(input, request.role, &issued));
            obtained.delivery = record::progress(input);
            current
        }
        Some(_) => {
            obtained.delivery = request.permission;
            current
        }
        None => current,
    };
    obtained
}

/// The same for the Cluster's own Secret, which may have come from another source, or from the old
/// operator.
pub fn obtain_own(input: &Input, cluster: &Cluster) -> Obtained {
    let request = Request::for_own_secret(cluster, cluster.renew_digest());
    let other_source = if input.phase == Phase::Paused {
        Part::pending()
    } else if input.settings.source == Source::Tbot {
        Part::done()
    } else {
        tbot::leave(input)
    };
    adoption::keep_kubeconfig(input, obtain(input, request), other_source)
}

/// The kubeconfig for the exports and grants of a Cluster whose own Secret is withdrawn.
pub fn obtain_for_others(input: &Input, cluster: &Cluster) -> Obtained {
    obtain(input, Request::for_own_secret(cluster, None))
}
