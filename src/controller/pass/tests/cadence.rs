//! Weeks of tbot's real cadence: a new identity long before the last one expires.

use super::*;

const MINUTE: TimeDelta = TimeDelta::minutes(1);

struct Cadence {
    lifetime: TimeDelta,
    interval: TimeDelta,
}

/// What the chart's tbot does.
const CHART: Cadence = Cadence {
    lifetime: TimeDelta::hours(12),
    interval: TimeDelta::minutes(20),
};

/// Visits the Cluster as the controller would: at each new identity, and at its wake-up time.
/// Returns the share of its life that each kubeconfig had left when it was replaced.
fn life_left(
    uid: &str,
    cadence: &Cadence,
    span: TimeDelta,
    before_visit: impl Fn(&mut Scene, TimeDelta),
) -> Vec<f64> {
    let mut scene = Scene::new(Source::Direct);
    scene.change(|cluster| cluster.revision.uid = uid.into());
    scene.settings.token_ttl = Duration::from_hours(720);
    scene.kubeconfig_ttl = HOUR * 24;
    scene.set_agent(true);
    let start = scene.now;
    let mut next_identity = scene.now;
    let mut shares = Vec::new();
    let mut held: Option<(Time, Time)> = None;
    while scene.now < start + span {
        if scene.now >= next_identity {
            scene.new_identity(cadence.lifetime);
            next_identity += cadence.interval;
        }
        let elapsed = scene.now - start;
        before_visit(&mut scene, elapsed);
        scene.settle();
        let expiry = scene.status().kubeconfig_expires_at.unwrap();
        if let Some((issued_at, old)) = held.take_if(|(_, old)| *old != expiry) {
            shares.push((old - scene.now).as_seconds_f64() / (old - issued_at).as_seconds_f64());
        }
        held.get_or_insert((scene.now, expiry));
        scene.now = scene.plan().wake_at.unwrap().min(next_identity);
    }
    shares
}

/// UIDs from both ends of the spread, and from its middle.
fn uids() -> [String; 3] {
    let mut uids: Vec<_> = (0..200).map(|number| format!("uid-{number}")).collect();
    uids.sort_by(|one, other| schedule::spread(one).total_cmp(&schedule::spread(other)));
    [0, 100, 199].map(|index| uids[index].clone())
}

fn assert_within(shares: &[f64], least: f64, most: f64, count: usize) {
    assert!(shares.len() >= count, "{shares:?}");
    let is_within = |share: &f64| (least..=most).contains(share);
    assert!(shares.iter().all(is_within), "{shares:?}");
}

#[test]
fn every_kubeconfig_is_renewed_with_half_of_its_life_left() {
    let quick = Cadence {
        lifetime: TimeDelta::seconds(72),
        interval: TimeDelta::seconds(2),
    };
    // The first is renewed latest, and so has the least to spare.
    for (uid, days) in uids().into_iter().zip([14, 1, 1]) {
        let shares = life_left(&uid, &CHART, TimeDelta::days(days), |_, _| {});
        assert_within(&shares, 0.499, 0.601, 3 * days as usize);
        let shares = life_left(&uid, &quick, MINUTE * 5, |_, _| {});
        assert_within(&shares, 0.499, 0.601, 7);
    }
}

#[test]
fn restarts_do_not_put_a_renewal_off() {
    let restart = |scene: &mut Scene, elapsed: TimeDelta| {
        if elapsed.num_seconds() % CHART.interval.num_seconds() == 0 {
            scene.memory = Memory::default();
            scene.seen.teleport.identities = IdentityHistory::default();
            scene.new_identity(CHART.lifetime);
        }
    };
    for uid in uids() {
        assert_within(
            &life_left(&uid, &CHART, HOUR * 24, restart),
            0.499,
            0.601,
            3,
        );
    }
}

#[test]
fn a_fleet_that_waited_for_an_identity_is_spread_once() {
    let start = Scene::new(Source::Direct).now;
    let expiry = start + HOUR * 12;
    let mut identities = IdentityHistory::default();
    identities.record(&fixtures::identity(expiry), start);
    for beat in 0..3 {
        let now = start + HOUR * 8 + CHART.interval * beat;
        identities.record(&fixtures::identity(now + CHART.lifetime), now);
        let due = [0.0, 1.0].map(|spread| identities.renewal(start, expiry, spread) - start);
        assert_eq!(due, [HOUR * 8, HOUR * 9]);
    }
}
