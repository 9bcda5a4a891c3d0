//! The how-tos for teams: grants and revocation.

use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::api::ApiResource;
use serde_json::json;
use testbed::eventually;
use testbed::world::Snapshot;

use super::assert_mentions;
use super::page::{Page, Steps};
use super::site::Site;
use crate::enrolment::{agent_token, assert_opens, next_kubeconfig};

const TEAMS: &str = "docs/how-to/teams.md";
const REVOKE: &str = "docs/how-to/revoke.md";

/// Leaves the terminal logged in as the CI job, and returns its kubeconfig of `prod`.
async fn grant_a_viewer(site: &Site) -> String {
    let steps = &mut Steps::of(TEAMS);
    // No controller here fills the aggregated role.
    let kind = ApiResource::erase::<ClusterRole>(&());
    let [part, view] =
        ["system:aggregate-to-view", "view"].map(|name| site.world.object(kind.clone(), "", name));
    let part = part.exists().await;
    view.patch(json!({"rules": part["rules"]})).await;

    site.follow(steps, "Open a level to the team").await;
    // The team's own account makes the grant, once the page has given it the right to.
    let grant = steps.take("Ask for a kubeconfig");
    let apply_grant = steps.take("Ask for a kubeconfig");
    let heading = "Give a job only its kubeconfig";
    site.follow(steps, heading).await;
    let job = steps.take(heading);
    site.follow(steps, "Let a team manage its grants").await;
    site.follow(steps, "Bind the viewers in the workload cluster")
        .await;
    // `every_page` gives these values to the chart.
    steps.take("Add a level");

    site.log_in(&site.service_account("org-acme", "deployer").await);
    eventually("the tenant role", async || {
        site.may("create kubeconfiggrants -n org-acme").await
    })
    .await;
    let file = grant.file_name().unwrap();
    site.world.files.write(file, &grant.text).unwrap();
    site.run(&apply_grant.text).await;

    site.log_in(&site.service_account("org-acme", "ci").await);
    let shown = site.run(&job.text).await;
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

#[tokio::test]
async fn a_teams_job_gets_a_viewer_and_has_no_way_to_more() {
    let site = Site::installed(crate::world().private()).await;
    site.prod().await;
    let viewer = grant_a_viewer(&site).await;

    let delete = ["delete", "serviceaccount", "ci", "-n", "org-acme"];
    let refused = site.world.kubectl_as(&viewer, &delete).await;
    assert_mentions(&refused.stderr, &["Forbidden", "bot-berth-hub-viewer"]);
    for question in [
        "get secret/prod-kubeconfig",
        "list secrets",
        "patch kubeconfiggrant/ci",
        "create kubeconfiggrants",
    ] {
        let may = site.may(&format!("{question} -n org-acme")).await;
        assert!(!may, "{question}");
    }
    site.log_in(&site.service_account("org-acme", "deployer").await);
    assert!(!site.may("get secret/prod-kubeconfig -n org-acme").await);
}

#[tokio::test]
async fn each_way_to_revoke_stops_the_kubeconfigs_that_it_names() {
    let site = Site::installed(crate::world().private()).await;
    let world = &site.world;
    let prod = site.prod().await;
    let viewer = grant_a_viewer(&site).await;
    let admin = prod.kubeconfig().await;
    let token = agent_token(&prod).await;
    let mut steps = Steps::of(REVOKE);

    // The tenant role alone revokes. With the grant's Secret too, the command tests the result.
    site.log_in(&site.service_account("org-acme", "deployer").await);
    let revoke_grant = steps.take("One grant").text;
    site.run(&revoke_grant).await;
    assert!(site.refuses(&viewer).await);
    let viewer = next_granted(&site, &viewer).await;
    site.log_in(&world.plane.admin());
    let shown = site.run(&revoke_grant).await;
    let blocks = Page::read(REVOKE).blocks;
    let promised = blocks.iter().find(|block| block.language == "text");
    assert_eq!(shown.trim(), promised.unwrap().text.trim());
    assert!(site.refuses(&viewer).await);
    assert_opens(world, &admin).await;
    let viewer = next_granted(&site, &viewer).await;

    site.follow(&mut steps, "A Cluster").await;
    assert!(site.refuses(&admin).await && site.refuses(&viewer).await);
    assert!(world.teleport.token(&token).is_none());
    let admin = next_kubeconfig(&prod, &admin).await;
    let viewer = next_granted(&site, &viewer).await;

    site.follow(&mut steps, "A namespace, or the fleet").await;
    assert!(site.refuses(&admin).await && site.refuses(&viewer).await);
    let admin = next_kubeconfig(&prod, &admin).await;
    let viewer = next_granted(&site, &viewer).await;

    site.follow(&mut steps, "With kubectl alone").await;
    assert!(site.refuses(&viewer).await);
    let viewer = next_granted(&site, &viewer).await;

    site.follow(&mut steps, "Take access away for good").await;
    eventually("the last kubeconfig to be refused", async || {
        site.refuses(&viewer).await
    })
    .await;
    assert_opens(world, &admin).await;
}
