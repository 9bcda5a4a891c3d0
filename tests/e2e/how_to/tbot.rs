//! The how-to for tbot, as the source of kubeconfigs and of berth's identity.

use testbed::{chart, tbot};

use super::assert_mentions;
use super::page::Steps;
use super::site::Site;
use crate::enrolment::{assert_opens, next_kubeconfig};

/// One story, because each part of the page starts where the one before has left the fleet.
#[tokio::test]
async fn a_fleet_takes_its_kubeconfigs_and_then_its_identity_from_tbot_and_switches_back() {
    let site = Site::installed(crate::world().private()).await;
    let world = &site.world;
    let mut steps = Steps::of("docs/how-to/tbot.md");

    site.follow(&mut steps, "Give the shared tbot a bot").await;
    site.follow(&mut steps, "Install the shared tbot").await;
    let tbot = world.start_tbot_with(tbot::Options::quick()).await;
    chart::report_available(&world.tbot_deployment()).await;
    let (shown, prod) = tokio::join!(site.follow(&mut steps, "See it work"), site.prod());
    let objects = [prod.tbot_config(), prod.staging(), prod.secret()];
    assert_mentions(&shown, &objects.each_ref().map(|object| &*object.name));
    let staged = prod.staging().exists().await.kubeconfig().unwrap();
    let from_shared_tbot = site.file("prod.kubeconfig");
    assert!(from_shared_tbot.trim() == staged.trim());
    assert_opens(world, &from_shared_tbot).await;

    let revisions = prod.secret().record().await;
    site.follow(&mut steps, "Take berth's identity from tbot")
        .await;
    site.run(
        "helm upgrade berth charts/berth -n berth --reuse-values --wait \
            --set credentials.source=direct",
    )
    .await;
    prod.tbot_config().gone().await;
    drop(tbot);
    site.run("berth renew prod -n org-acme").await;
    let from_identity = next_kubeconfig(&prod, &from_shared_tbot).await;
    assert_opens(world, &from_identity).await;

    site.follow(&mut steps, "Stop taking the identity from tbot")
        .await;
    assert_opens(world, &next_kubeconfig(&prod, &from_identity).await).await;
    assert_opens(world, &from_identity).await;
    for revision in revisions.all().await {
        assert_eq!(revision.unwrap().state(), Some("ready"));
    }
}
