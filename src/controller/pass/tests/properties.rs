use proptest::{prelude::*, sample::select};

use super::*;
use crate::input::seeded;

#[derive(Clone, Debug)]
enum Happening {
    Minutes(i64),
    Agent(bool),
    TeleportUp(bool),
    Pause(bool),
    Renew(u8),
    Delete(Role),
    Empty(Role),
    /// tbot writes a kubeconfig for this cluster, with so many minutes to live.
    Stage(&'static str, i64),
    ForgeKubeconfig,
    TokenDeleted,
    Recreate,
    Restart,
}

fn happening() -> impl Strategy<Value = Happening> {
    prop_oneof![
        3 => (1..400i64).prop_map(Happening::Minutes),
        2 => prop::bool::weighted(0.8).prop_map(Happening::Agent),
        1 => any::<bool>().prop_map(Happening::TeleportUp),
        1 => prop::bool::weighted(0.3).prop_map(Happening::Pause),
        1 => any::<u8>().prop_map(Happening::Renew),
        1 => select(&Role::ALL[..]).prop_map(Happening::Delete),
        1 => select(&Role::ALL[..]).prop_map(Happening::Empty),
        2 => (select(&["mc-prod", "mc-prod", "mc-other"][..]), -10..120i64).prop_map(|(name, life)| Happening::Stage(name, life)),
        1 => select(vec![Happening::ForgeKubeconfig, Happening::TokenDeleted, Happening::Recreate, Happening::Restart]),
    ]
}

fn befall(scene: &mut Scene, happening: Happening) {
    let now = scene.now;
    let kubeconfig = |name, minutes| {
        fixtures::kubeconfig(name, now + TimeDelta::minutes(minutes))
            .bytes()
            .clone()
    };
    match happening {
        Happening::Minutes(minutes) => scene.now += TimeDelta::minutes(minutes),
        Happening::Agent(joined) => scene.set_agent(joined),
        Happening::TeleportUp(true) => {
            scene.seen.teleport.link = Link::Up(Arc::new(fixtures::endpoint()))
        }
        Happening::TeleportUp(false) => {
            scene.seen.teleport.link = Link::Down(Reason::TeleportUnreachable.because("down"))
        }
        Happening::Pause(paused) => scene.change(|cluster| cluster.paused = paused),
        Happening::Renew(value) => scene.change(|cluster| cluster.renew = Some(value.to_string())),
        Happening::Delete(role) => drop(scene.seen.objects.remove(&role)),
        Happening::Empty(role) => scene.overwrite(role, Fields::without_data),
        Happening::Stage(name, life) => scene.overwrite(Role::TbotOutput, |fields| {
            fields.with(Field::Kubeconfig, kubeconfig(name, life))
        }),
        Happening::ForgeKubeconfig => scene.overwrite(Role::Kubeconfig, |fields| {
            fields.with(Field::Kubeconfig, kubeconfig("mc-other", 60))
        }),
        Happening::TokenDeleted => {
            if let Some((token, _)) = scene.registered.pop() {
                scene.learn(Feedback::TokenDeleted(token));
            }
        }
        Happening::Recreate => scene.recreate(&format!("uid-{}", scene.minted)),
        Happening::Restart => scene.memory = Memory::default(),
    }
}

/// Checks `holds` after each pass of a random life.
fn always(holds: impl Fn(&Scene)) {
    let lives = (
        select(&[Source::Direct, Source::Tbot][..]),
        any::<bool>(),
        prop::collection::vec(happening(), 1..16),
    );
    proptest!(ProptestConfig { cases: 24, ..seeded() }, |((source, exports, life) in lives)| {
        let mut scene = Scene::new(source);
        scene.settings.exports = if exports { vec![Export::Flux, Export::Argocd] } else { Vec::new() };
        scene.settle();
        for happening in life {
            scene.now += TimeDelta::seconds(1);
            befall(&mut scene, happening);
            scene.settle();
            holds(&scene);
        }
    });
}

#[test]
fn planning_again_after_a_restart_yields_no_write() {
    always(|scene| {
        assert_eq!(scene.plan().steps, []);
        let steps = scene.plan_with(Memory::default()).steps;
        let is_paused = scene.seen.subject.cluster().unwrap().paused;
        assert!(
            is_paused
                || steps
                    .iter()
                    .all(|step| step.is_read() || matches!(step, Step::Call(_))),
            "{steps:?}"
        );
    });
}

#[test]
fn the_wake_up_is_ahead_and_before_any_expiry() {
    always(|scene| {
        let plan = scene.plan();
        let summary = plan.summary.unwrap();
        assert!(plan.wake_at.is_none_or(|at| at > scene.now));
        // Tokens that are paused or have expired are reported for their alert, and need no visit.
        let is_paused = summary.reason == Some(Reason::Paused);
        let tokens_expire_at = summary
            .tokens_expire_at
            .filter(|at| *at > scene.now && !is_paused);
        for expiry in [summary.kubeconfig_expires_at, tokens_expire_at]
            .into_iter()
            .flatten()
        {
            assert!(plan.wake_at.is_some_and(|at| at <= expiry));
        }
    });
}

#[test]
fn a_secret_is_ready_exactly_when_it_holds_a_valid_certificate() {
    always(|scene| {
        let secret = &scene.seen.objects[&Role::Kubeconfig];
        let is_valid = secret.kubeconfig().is_some_and(|held| {
            held.pinned_to() == "mc-prod"
                && held.not_after() > scene.now
                && held.not_before() <= scene.now + TimeDelta::minutes(5)
        });
        assert_eq!(scene.state() == Some("ready"), is_valid);
        assert_eq!(secret.fields.has(Field::Kubeconfig), is_valid);
        assert!(is_valid || scene.reason().is_some());
        let is_exported = scene
            .text(Role::FluxExport, Field::FluxKubeconfig)
            .is_some();
        assert!(!(is_exported && scene.state() == Some("expired")));
    });
}

#[test]
fn ready_implies_a_published_token_that_teleport_accepts() {
    always(|scene| {
        if scene.reason().is_none() {
            assert!(
                scene
                    .registration(&scene.node_token())
                    .is_some_and(|token| token.expires_at > Some(scene.now))
            );
        }
    });
}
