//! `docs/tutorial.md`, and the node token's file in `docs/agent.md`.

use testbed::installers::Installer;
use testbed::{Crd, eventually};

use super::assert_mentions;
use super::page::{Page, Steps};
use super::site::Site;
use crate::enrolment::{assert_opens, claims};

#[tokio::test]
async fn the_tutorial_leads_from_an_empty_cluster_to_a_kubeconfig_and_back() {
    let crds = [&[Crd::Cluster], Installer::Flux.crds()].concat();
    let site = Site::empty(crate::world().crds(&crds)).await;
    let world = &site.world;
    let mut steps = Steps::of("docs/tutorial.md");
    let _flux = world.start_installer(Installer::Flux).await;

    // Release builds take too long to run here. `cargo run-image` tries the image.
    let readme = Page::read("README.md").blocks;
    let install = readme.iter().find(|block| block.heading == "Install");
    let install = &install.unwrap().text;
    let (build, rest) = install.split_at(install.find("berth bootstrap").unwrap());
    let build_command = steps.take("1. Get the command").text;
    let build_image = Page::read("docs/install.md").blocks.remove(0).text;
    assert_eq!(build, build_command + &build_image);
    site.run(rest).await;
    assert_mentions(&site.file("tctl.created"), &["berth-hub-viewer"]);

    site.follow(&mut steps, "3. Create a Cluster").await;
    let prod = world.cluster("prod");
    prod.reason("Ready", "ControlPlaneNotInitialized").await;
    let shown = site.follow(&mut steps, "4. Watch it enrol").await;
    let name = format!("hub.org-acme.prod-{}", &prod.exists().await.uid()[..8]);
    assert_mentions(
        &shown,
        &["teleport-org-acme.prod-kubeconfig", "pending", &name],
    );

    prod.boot().await;
    let shown = site.follow(&mut steps, "5. Use the kubeconfig").await;
    assert_mentions(&shown, &["kube-system"]);
    let tokens = world.teleport.tokens_of(&name);
    assert!(tokens.len() == 1 && tokens[0].grants("kube") && !tokens[0].grants("app"));

    site.follow(&mut steps, "6. Revoke the kubeconfig").await;
    assert!(site.refuses(&site.file("prod.kubeconfig")).await);
    let second = prod.kubeconfig().await;
    assert_opens(world, &second).await;

    site.follow(&mut steps, "7. Delete the Cluster").await;
    prod.secret().gone().await;
    assert_eq!(world.teleport.tokens_of(&name), []);
    eventually("the second kubeconfig to be locked", async || {
        world.teleport.is_locked(&claims(&second))
    })
    .await;
}

#[tokio::test]
async fn the_machines_file_holds_a_token_that_lets_a_node_join() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let prod = world.create_cluster("prod").await;
    prod.condition("TokensReady").await;

    let blocks = Page::read("docs/agent.md").blocks;
    let block = blocks
        .iter()
        .find(|block| block.heading == "The node token");
    let block = block.unwrap();
    let from = &block.yaml()["files"][0]["contentFrom"]["secret"];
    let [name, key] = ["name", "key"].map(|field| from[field].as_str().unwrap());
    let secret = world.secret(&world.tenant, name).get().await.unwrap();
    let token = world.teleport.token(&secret.data(key).unwrap()).unwrap();
    assert!(token.grants("node"));
}
