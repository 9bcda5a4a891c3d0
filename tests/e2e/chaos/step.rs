//! What can happen, and how often.

use std::time::Duration;

use fastrand::Rng;
use testbed::proxy::{Link, Verb};
use testbed::teleport::{Fault, Flaw, Method};
use tonic::Code;

/// The Clusters that may exist, as the suffix of a namespace and a name. Two contend for one
/// global name, and a stranger's Secret stands in the way of the last.
pub const SLOTS: [(&str, &str); 5] = [
    ("tenant", "alpha"),
    ("tenant", "beta"),
    ("tenant", "twin"),
    ("rival", "twin"),
    ("tenant", TAKEN),
];
pub const TAKEN: &str = "taken";
pub const GRANTED: usize = 2;
pub const ADOPTED: usize = 0;

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Does something to the Cluster in one of the [`SLOTS`].
    Cluster(usize, Change),
    /// Does something to a grant of the Cluster in one of the first [`GRANTED`] slots.
    Grant(usize, GrantChange),
    Api(ApiFault),
    Teleport(TeleportFault),
    /// Kills berth, and starts it again.
    Crash,
    /// Kills berth until the next [`Step::Heal`].
    Halt,
    /// Starts berth again with a selector that matches nothing, until the next [`Step::Heal`].
    MistypeSelector,
    /// Ends every fault.
    Heal,
    /// Lets berth work for so many milliseconds.
    Pass(u64),
}

#[derive(Clone, Copy, Debug)]
pub enum Change {
    Create,
    Delete,
    /// Deletes it, gives berth a moment, and creates it again if it has gone.
    Recreate,
    ForceDelete,
    MoveAway,
    /// Pauses it, loses it, and restores it paused under a new UID. In between, berth has this long
    /// at most to notice the loss.
    LoseAndRestore(Duration),
    /// Sets a new `berth.dev/revoke`.
    Revoke,
    Pause(bool),
    Ignore(bool),
    Join,
    Leave,
    Renew,
    RevokeToken,
    StripFinalizer,
    DropReferences,
    /// Resets the references to what Git declares, which is none.
    Sync,
    /// The agent leaves and joins, many times in a row.
    Flap,
    /// The object is one of [`objects`](crate::deletion::objects), by its index.
    Damage(usize, Damage),
    DamageLedger(Damage),
}

#[derive(Clone, Copy, Debug)]
pub enum GrantChange {
    Create,
    Delete,
    Revoke,
    DeleteSecret,
}

#[derive(Clone, Copy, Debug)]
pub enum Damage {
    Delete,
    Overwrite,
    Unlabel,
    MakeImmutable,
}

#[derive(Clone, Copy, Debug)]
pub enum ApiFault {
    FailWrites(u16),
    LoseReplies,
    Hang,
    Deny(Verb),
    HoldWatches(&'static str),
    SilenceWatches(&'static str),
    CutWatches,
    Restart,
    Compact,
    ReinstallCrd,
}

#[derive(Clone, Copy, Debug)]
pub enum TeleportFault {
    Down,
    Slow,
    CutStreams,
    Link(Link),
    Call(Method, Fault),
    RotateAuthorities,
    LapseIdentity,
    FlawedOutput(Flaw),
}

impl Step {
    pub fn draw_for_grants(random: &mut Rng) -> Self {
        let slot = random.usize(..GRANTED);
        let method = one_of(random, &[Method::Join, Method::UpsertLock]);
        let fault = one_of(
            random,
            &[
                Fault::Refuse(Code::Internal),
                Fault::LoseReply,
                Fault::WithholdReply,
            ],
        );
        let choices = [
            (4, Self::Cluster(slot, Change::Create)),
            (6, Self::Cluster(slot, Change::Join)),
            (6, Self::Grant(slot, GrantChange::Create)),
            (2, Self::Grant(slot, GrantChange::Delete)),
            (3, Self::Grant(slot, GrantChange::Revoke)),
            (1, Self::Grant(slot, GrantChange::DeleteSecret)),
            (1, Self::Teleport(TeleportFault::Call(method, fault))),
        ];
        weighted(random, &choices)
    }

    /// A fault or a pause, but nothing that would take an adopted kubeconfig away by itself.
    pub fn draw_for_adoption(random: &mut Rng) -> Self {
        loop {
            match Self::draw(random, false) {
                Self::Cluster(_, Change::Pause(paused)) => {
                    return Self::Cluster(ADOPTED, Change::Pause(paused));
                }
                Self::Cluster(..)
                | Self::Teleport(
                    TeleportFault::RotateAuthorities | TeleportFault::FlawedOutput(_),
                ) => {}
                step => return step,
            }
        }
    }

    pub fn draw(random: &mut Rng, may_restart_api_server: bool) -> Self {
        let slot = random.usize(..SLOTS.len());
        let disruption = one_of(
            random,
            &[ApiFault::Restart, ApiFault::Compact, ApiFault::ReinstallCrd],
        );
        let choices = [
            (500, Self::Cluster(slot, change(random))),
            (50, Self::Api(api_fault(random))),
            (u32::from(may_restart_api_server), Self::Api(disruption)),
            (40, Self::Teleport(teleport_fault(random))),
            (10, Self::Crash),
            (5, Self::Halt),
            (5, Self::MistypeSelector),
            (120, Self::Heal),
            (270, Self::Pass(random.u64(1..80))),
        ];
        weighted(random, &choices)
    }
}

fn change(random: &mut Rng) -> Change {
    let damage = one_of(
        random,
        &[
            Damage::Delete,
            Damage::Overwrite,
            Damage::Unlabel,
            Damage::MakeImmutable,
        ],
    );
    let choices = [
        (20, Change::Create),
        (6, Change::Delete),
        (5, Change::Recreate),
        (1, Change::ForceDelete),
        (1, Change::MoveAway),
        (3, Change::LoseAndRestore(Duration::from_millis(50))),
        (4, Change::Revoke),
        (3, Change::Pause(true)),
        (12, Change::Pause(false)),
        (1, Change::Ignore(true)),
        (8, Change::Ignore(false)),
        (10, Change::Join),
        (3, Change::Leave),
        (4, Change::Renew),
        (3, Change::RevokeToken),
        (1, Change::StripFinalizer),
        (2, Change::DropReferences),
        (3, Change::Sync),
        (1, Change::Flap),
        (16, Change::Damage(random.usize(..7), damage)),
        (1, Change::DamageLedger(damage)),
    ];
    weighted(random, &choices)
}

fn api_fault(random: &mut Rng) -> ApiFault {
    let resources = [
        "clusters",
        "secrets",
        "configmaps",
        "clusteraccesses",
        "helmreleases",
    ];
    let resource = one_of(random, &resources);
    let verbs = [
        Verb::Get,
        Verb::List,
        Verb::Create,
        Verb::Update,
        Verb::Patch,
        Verb::Delete,
    ];
    let choices = [
        (6, ApiFault::FailWrites(one_of(random, &[409, 429, 500]))),
        (4, ApiFault::LoseReplies),
        (1, ApiFault::Hang),
        (3, ApiFault::Deny(one_of(random, &verbs))),
        (4, ApiFault::HoldWatches(resource)),
        (1, ApiFault::SilenceWatches(resource)),
        (2, ApiFault::CutWatches),
    ];
    weighted(random, &choices)
}

fn teleport_fault(random: &mut Rng) -> TeleportFault {
    let methods = [
        Method::CreateToken,
        Method::DeleteToken,
        Method::GetToken,
        Method::GenerateUserCerts,
        Method::WatchEvents,
        Method::Kubernetes,
    ];
    let faults = [
        Fault::Refuse(Code::Internal),
        Fault::Refuse(Code::PermissionDenied),
        Fault::LoseReply,
        Fault::WithholdReply,
    ];
    let call = TeleportFault::Call(one_of(random, &methods), one_of(random, &faults));
    let choices = [
        (2, TeleportFault::Down),
        (2, TeleportFault::Slow),
        (2, TeleportFault::CutStreams),
        (
            2,
            TeleportFault::Link(one_of(random, &[Link::Refuse, Link::BlackHole])),
        ),
        (6, call),
        (1, TeleportFault::RotateAuthorities),
        (1, TeleportFault::LapseIdentity),
        (2, TeleportFault::FlawedOutput(one_of(random, &Flaw::ALL))),
    ];
    weighted(random, &choices)
}

pub fn one_of<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    *random.choice(choices).unwrap()
}

fn weighted<T: Copy>(random: &mut Rng, choices: &[(u32, T)]) -> T {
    let tickets = |&(weight, choice): &(u32, T)| (0..weight).map(move |_| choice);
    one_of(random, &Vec::from_iter(choices.iter().flat_map(tickets)))
}
