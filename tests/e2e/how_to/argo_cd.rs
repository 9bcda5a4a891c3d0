//! The how-to for Argo CD.

use serde_json::json;
use testbed::argocd::{ArgoCd, REFRESH};

use super::page::Steps;
use super::site::Site;

#[tokio::test]
async fn the_applicationset_deploys_through_teleport_also_after_a_renewal() {
    let site = Site::installed(crate::world().private()).await;
    let world = &site.world;
    let mut steps = Steps::of("docs/how-to/argo-cd.md");
    world.namespace("argocd").create(json!({})).await;
    let argo = ArgoCd::start(world, "argocd").await;
    argo.commit(&["first"]).await;
    site.prod().await;

    site.follow(&mut steps, "Turn the export on").await;
    let export = world.secret("argocd", "berth-org-acme.prod");
    let before = export.exists().await;
    assert_eq!(before.data("name").unwrap(), "hub.org-acme.prod");

    let set = steps.take("Deploy to the clusters");
    let url = "https://git.example.com/shop.git";
    let text = set.text.replace(url, &argo.repository_url());
    world.files.write(set.file_name().unwrap(), text).unwrap();
    site.follow(&mut steps, "Deploy to the clusters").await;
    argo.deployed("shop", "first").exists().await;

    site.follow(&mut steps, "Put a cluster in a project").await;
    site.follow(&mut steps, "Put a cluster in a project").await;
    site.run("berth renew prod -n org-acme").await;
    let after = export.exists().await;
    assert!(after.data("config") != before.data("config"));
    assert_eq!(after.data("project").unwrap(), "acme");
    assert_eq!(after.data("shard").unwrap(), "0");

    // As the page warns, the cluster's project does not keep the project `default` out.
    argo.commit(&["first", "second"]).await;
    let application = argo.application("shop-hub.org-acme.prod");
    application.annotate(REFRESH, Some("normal")).await;
    argo.deployed("shop", "second").exists().await;
}
