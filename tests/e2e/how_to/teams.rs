//! The how-tos for teams: berth's own join, grants and revocation.

use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::api::ApiResource;
use serde_json::json;
use testbed::eventually;
use testbed::world::Snapshot;

use super::assert_mentions;
use super::page::{Page, Steps};
use super::site::Site;
use crate::enrolment::{assert_opens, next_kubeconfig, node_token};

const TEAMS: &str = "docs/how-to/teams.md";
const REVOKE: &str = "docs/how-to/revoke.md";

async fn let_berth_join(site: &Site, steps: &mut Steps) {
    let heading = "Let berth join Teleport by itself";
    site.follow(steps, heading).await;
    let printed = site.file("tctl.created");
    site.world.teleport.create(&printed).unwrap();
    site.follow(steps, heading).await;
}

/// Leaves the terminal logged in as the team's ServiceAccount, and returns its kubeconfig of `prod`.
async fn grant_a_viewer(site: &Site, steps: &mut Steps) -> String {
    // No controller here fills the aggregated role.
    let kind = ApiResource::erase::<ClusterRole>(&());
    let [part, view] =
        ["system:aggregate-to-view", "view"].map(|name| site.world.object(kind.clone(), "", name));
    let part = part.exists().await;
    view.patch(json!({"rules": part["rules"]})).await;
    site.follow(steps, "Bind the viewers in the workload cluster")
        .await;

    for _ in 0..2 {
        site.follow(steps, "Open a level to the team").await;
    }
    site.log_in(&site.service_account("org-acme", "ci").await);
    let shown = site.follow(steps, "Ask for a kubeconfig").await;
    assert_mentions(&shown, &["kube-system"]);
    site.file("viewer.kubeconfig")
}

/// The kubeconfig that follows `old` in the grant's Secret.
async fn next_granted(site: &Site, old: &str) -> String {
    let secret = site.world.secret("org-acme", "prod-viewer");
    let differs = |now: &Snapshot| now.kubeconfig().is_some_and(|new| new != old);
    let renewed = secret.until("has a new kubeconfig", differs).await;
    renewed.kubeconfig().unwrap()
}

async fn is_refused(site: &Site, kubeconfig: &str) -> bool {
    let request = ["get", "--raw", "/api"];
    let reply = site.world.kubectl_as(kubeconfig, &request).await;
    reply.stderr.contains("Forbidden")
}

#[tokio::test]
async fn a_running_fleet_switches_to_berths_own_join_and_a_team_gets_a_viewer() {
    let site = Site::installed(crate::world().private()).await;
    let (world, mut steps) = (&site.world, Steps::of(TEAMS));
    let prod = site.prod().await;
    let from_tbot = prod.kubeconfig().await;
    let revisions = prod.secret().record().await;

    let_berth_join(&site, &mut steps).await;
    assert_opens(world, &next_kubeconfig(&prod, &from_tbot).await).await;
    assert_opens(world, &from_tbot).await;
    for revision in revisions.all().await {
        assert_eq!(revision.unwrap().state(), Some("ready"));
    }

    let viewer = grant_a_viewer(&site, &mut steps).await;
    let delete = ["delete", "serviceaccount", "ci", "-n", "org-acme"];
    let refused = world.kubectl_as(&viewer, &delete).await;
    assert_mentions(&refused.stderr, &["Forbidden", "bot-berth-operator-viewer"]);
}

#[tokio::test]
async fn each_way_to_revoke_stops_the_kubeconfigs_that_it_names() {
    let site = Site::installed(crate::world().private()).await;
    let (world, mut teams) = (&site.world, Steps::of(TEAMS));
    let_berth_join(&site, &mut teams).await;
    // Enrolled after the switch, so that it has no kubeconfig from tbot.
    let prod = site.prod().await;
    let viewer = grant_a_viewer(&site, &mut teams).await;
    let (admin, token) = (prod.kubeconfig().await, node_token(&prod).await);
    let mut steps = Steps::of(REVOKE);

    let shown = site.follow(&mut steps, "One grant").await;
    let blocks = Page::read(REVOKE).blocks;
    let promised = blocks.iter().find(|block| block.language == "text");
    assert_eq!(shown.trim(), promised.unwrap().text.trim());
    assert!(is_refused(&site, &viewer).await);
    assert_opens(world, &admin).await;
    let viewer = next_granted(&site, &viewer).await;

    site.log_in(&world.plane.admin());
    site.follow(&mut steps, "A Cluster").await;
    assert!(is_refused(&site, &admin).await && is_refused(&site, &viewer).await);
    assert!(world.teleport.token(&token).is_none());
    let admin = next_kubeconfig(&prod, &admin).await;
    let viewer = next_granted(&site, &viewer).await;

    site.follow(&mut steps, "A namespace, or the fleet").await;
    assert!(is_refused(&site, &admin).await && is_refused(&site, &viewer).await);
    let admin = next_kubeconfig(&prod, &admin).await;
    let viewer = next_granted(&site, &viewer).await;

    site.follow(&mut steps, "With kubectl alone").await;
    assert!(is_refused(&site, &viewer).await);
    let viewer = next_granted(&site, &viewer).await;

    site.follow(&mut steps, "Take access away for good").await;
    eventually("the last kubeconfig to be refused", async || {
        is_refused(&site, &viewer).await
    })
    .await;
    assert_opens(world, &admin).await;
}
