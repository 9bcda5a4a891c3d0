//! The how-tos for running berth: on call, CA rotation, restore, upgrade and uninstall.

use serde_json::{Value, json};
use testbed::world::fixture;
use testbed::{Crd, chart, eventually};

use super::assert_mentions;
use super::page::{Page, Steps};
use super::site::Site;
use crate::backup::save;
use crate::enrolment::{agent_token, assert_opens, claims, next_kubeconfig};

#[tokio::test]
async fn on_call_finds_a_lost_agent_and_replaces_a_leaked_token() {
    let site = Site::installed(crate::world().private()).await;
    let mut steps = Steps::of("docs/how-to/on-call.md");
    let prod = site.prod().await;

    prod.join().await.leave(&site.world.teleport);
    prod.reason("Healthy", "AgentLost").await;
    let shown = site.follow(&mut steps, "Find the cause").await;
    assert_mentions(&shown, &["HEALTH", "AgentLost", "Next: "]);

    prod.join().await;
    prod.condition("AgentJoined").await;
    let leaked = agent_token(&prod).await;
    site.follow(&mut steps, "Answer a leak").await;
    assert_ne!(agent_token(&prod).await, leaked);
    assert!(site.world.teleport.token(&leaked).is_none());
}

#[tokio::test]
async fn a_ca_rotation_shows_in_the_commands_and_ends_with_working_kubeconfigs() {
    let site = Site::installed(crate::world().private()).await;
    let world = &site.world;
    let mut steps = Steps::of("docs/how-to/ca-rotation.md");
    let prod = site.prod().await;
    let old = prod.kubeconfig().await;
    let look = steps.take("Before the rotation").text;
    site.run(&look).await;

    world.teleport.start_ca_rotation().unwrap();
    site.follow(&mut steps, "Enter each phase").await;
    assert_mentions(&site.file("tctl.calls"), &["auth rotate --manual"]);
    let new = next_kubeconfig(&prod, &old).await;
    let secret = prod.secret().exists().await;
    let expiry = secret.annotation("berth.dev/expires-at").unwrap();
    eventually("the new expiry to show", async || {
        site.run(&look).await.contains(expiry)
    })
    .await;

    world.teleport.finish_ca_rotation().unwrap();
    site.follow(&mut steps, "Afterwards").await;
    assert_opens(world, &new).await;
    let refused = world.kubectl_as(&old, &["get", "--raw", "/api"]).await;
    assert!(!refused.status.success());
}

#[tokio::test]
async fn a_restore_keeps_the_name_and_the_token_and_can_lock_an_earlier_kubeconfig() {
    let site = Site::installed(crate::world().private()).await;
    let world = &site.world;
    let mut steps = Steps::of("docs/how-to/restore.md");
    let prod = site.prod().await;
    let name = prod.enrolled_name().await;
    let token = agent_token(&prod).await;
    let earlier = prod.kubeconfig().await;
    let saved = save(&prod).await;
    site.follow(&mut steps, "Back up").await;
    assert!(!site.file("berth-backup.json").contains("ownerReferences"));

    site.stop_berth().await;
    for object in [
        prod.agent_token(),
        prod.agent_config(),
        prod.access(),
        prod.secret(),
        prod.ledger().await,
    ] {
        object.delete().await;
    }
    prod.force_delete().await;

    site.follow(&mut steps, "Restore").await;
    site.follow(&mut steps, "Restore").await;
    world.repaired_sentinel().await;
    let prod = prod.create_with(saved).await;
    site.follow(&mut steps, "Check").await;

    assert_eq!(prod.enrolled_name().await, name);
    assert_eq!(agent_token(&prod).await, token);
    assert_opens(world, &prod.kubeconfig().await).await;

    assert!(!world.teleport.is_locked(&claims(&earlier)));
    prod.annotate("berth.dev/revoke", Some("leak")).await;
    eventually("the earlier kubeconfig to be locked", async || {
        world.teleport.is_locked(&claims(&earlier))
    })
    .await;
}

#[tokio::test]
async fn the_upgrades_fields_are_those_of_a_helm_release() {
    let world = crate::world().start().await;
    // `chart::upgrade` follows the rest of the page, on an installation of the last release.
    let blocks = Page::read("docs/how-to/upgrade.md").blocks;
    let block = blocks.iter().find(|block| block.heading == "With Flux");

    let release = world.helm_release(&world.tenant, "berth");
    release.create(fixture::helm_release("1.0.0")).await;
    let fields = block.unwrap().yaml();
    // Flux's own CRD drops an unknown field, and refuses an unknown policy.
    let stored = release.patch(fields).await;
    for action in ["install", "upgrade"] {
        assert_eq!(stored["spec"][action]["crds"], "CreateReplace");
    }
}

#[tokio::test]
async fn an_uninstall_frees_the_clusters_and_leaves_nothing_but_what_they_own() {
    let builder = crate::world().crds(&[Crd::Cluster, Crd::HelmRelease]);
    let site = Site::installed(builder.collect_garbage()).await;
    let world = &site.world;
    let mut steps = Steps::of("docs/how-to/uninstall.md");
    world.namespace("argocd").create(json!({})).await;
    site.run(
        "helm upgrade berth charts/berth -n berth --reuse-values --wait --set 'export.to={argocd}'",
    )
    .await;
    let prod = site.prod().await;
    prod.condition("Exported").await;
    let token = agent_token(&prod).await;

    let heading = "Stop berth, and release the Clusters";
    site.follow(&mut steps, heading).await;
    assert_eq!(chart::deployment(world, "berth").get().await, None);
    site.follow(&mut steps, heading).await;
    assert!(!prod.exists().await.has_finalizer("berth.dev/cleanup"));

    site.follow(&mut steps, "Revoke the join tokens").await;
    let calls = site.file("tctl.calls");
    let removed = calls
        .lines()
        .filter_map(|call| call.strip_prefix("tokens rm "));
    assert_eq!(Vec::from_iter(removed), [token]);

    site.follow(&mut steps, "Remove the rest").await;
    let left = "kubectl get secrets,configmaps -A -l berth.dev/role \
        -o jsonpath='{.items[*].metadata.namespace}'";
    assert_eq!(site.run(left).await, "org-acme org-acme");
    let calls = site.file("tctl.calls");
    let bootstrapped: Vec<Value> = serde_saphyr::from_multiple(&site.file("tctl.created")).unwrap();
    for resource in bootstrapped {
        let name = resource["metadata"]["name"].as_str().unwrap();
        let removal = match resource["kind"].as_str().unwrap() {
            "bot" => format!("bots rm {name}\n"),
            kind => format!("rm {kind}/{name}\n"),
        };
        assert_mentions(&calls, &[&removal]);
    }
    let crds = site.run("kubectl get crds -o name").await;
    assert!(!crds.contains("berth.dev"), "{crds}");
}
