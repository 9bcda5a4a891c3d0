//! The how-tos that connect berth to a pipeline, Flux and CAAPH.

use serde_json::{Value, json};
use testbed::Crd;
use testbed::installers::{Installer, Issuer};
use testbed::teleport::KeyKind;
use testbed::world::{Builder, Snapshot};

use super::assert_mentions;
use super::page::Steps;
use super::site::Site;
use crate::enrolment::{assert_opens, claims};

fn world_with(installer: Installer) -> Builder {
    crate::world().crds(&[&[Crd::Cluster], installer.crds()].concat())
}

/// The Secret's key must hold a kubeconfig that works.
async fn assert_secret_opens(site: &Site, manifest: &Value, name: &Value, key: &str) {
    let namespace = manifest["metadata"]["namespace"].as_str().unwrap();
    let secret = site.world.secret(namespace, name.as_str().unwrap());
    let kubeconfig = secret.get().await.unwrap().data(key).unwrap();
    assert_opens(&site.world, &kubeconfig).await;
}

#[tokio::test]
async fn a_pipeline_gets_its_own_kubeconfig_by_a_grant_and_every_one_as_a_reader() {
    let site = Site::installed(crate::world().private()).await;
    let world = &site.world;
    let mut steps = Steps::of("docs/how-to/e2e-pipeline.md");
    // Another team had a `prod` first.
    world.namespace("org-other").create(json!({})).await;
    let theirs = world.cluster_in("org-other", "prod").create().await;
    theirs.join().await;
    theirs.condition("Ready").await;
    site.follow(&mut steps, "Give the pipeline its rights")
        .await;

    let pipeline = site.service_account("org-acme", "e2e").await;
    site.log_in(&pipeline);
    let wait = steps.take("Wait, then test").text;
    let (shown, prod) = tokio::join!(site.run(&wait), site.prod());
    assert_mentions(&shown, &["kube-system"]);
    let first = claims(&site.file("prod.kubeconfig")).pin;
    assert_eq!(first, Some(prod.enrolled_name().await));
    assert!(!site.may("get secrets -n cluster-access").await);
    assert!(!site.may("get secret/prod-kubeconfig -n org-acme").await);

    // The next run has a new Cluster of the same name, and the same grant.
    prod.delete().await;
    prod.gone().await;
    let secret = world.secret("org-acme", "e2e");
    let is_empty = |now: &Snapshot| now.kubeconfig().is_none();
    secret.until("has lost its kubeconfig", is_empty).await;
    let (_, prod) = tokio::join!(site.run(&wait), site.prod());
    site.run("rm prod.kubeconfig").await;
    site.follow(&mut steps, "Wait, then test").await;
    let second = claims(&site.file("prod.kubeconfig")).pin;
    assert_eq!(second, Some(prod.enrolled_name().await));
    assert_ne!(second, first);

    site.log_in(&site.world.plane.admin());
    site.follow(&mut steps, "Or mount the Secret").await;
    let job: Value = serde_saphyr::from_str(&site.file("job.yaml")).unwrap();
    let pod = &job["spec"]["template"]["spec"];
    let (container, volume) = (&pod["containers"][0], &pod["volumes"][0]["secret"]);
    let [key, path] = ["key", "path"].map(|field| volume["items"][0][field].as_str().unwrap());
    let folder = container["volumeMounts"][0]["mountPath"].as_str().unwrap();
    assert_eq!(container["env"][0]["value"], format!("{folder}/{path}"));
    assert_secret_opens(&site, &job, &volume["secretName"], key).await;

    site.follow(&mut steps, "Or read every kubeconfig").await;
    site.log_in(&pipeline);
    site.follow(&mut steps, "Or read every kubeconfig").await;
    assert!(site.file("prod.kubeconfig") == prod.kubeconfig().await);
}

#[tokio::test]
async fn flux_installs_berths_release_and_ones_own_and_deploys_through_teleport() {
    let site = Site::installed(world_with(Installer::Flux)).await;
    let world = &site.world;
    let mut steps = Steps::of("docs/how-to/flux.md");
    let flux = world.start_installer(Installer::Flux).await;
    let heading = "Have Flux install the agents";
    site.follow(&mut steps, heading).await;

    // By default, the agent of a kubeadm cluster joins with no secret.
    let control_plane = json!({
        "apiGroup": "controlplane.cluster.x-k8s.io",
        "kind": "KubeadmControlPlane",
        "name": "prod",
    });
    let body = json!({"spec": {"controlPlaneRef": control_plane}});
    let prod = world.cluster("prod").create_with(body).await;
    prod.provision().await;
    let issuer = Issuer::shared(KeyKind::Ecdsa).await;
    flux.workload(&prod).await.run_on(issuer);
    prod.signing_key().create(issuer.secret("prod")).await;
    prod.boot().await;
    site.follow(&mut steps, heading).await;
    let tokens = world.teleport.tokens_of(&prod.enrolled_name().await);
    let names = Vec::from_iter(tokens.into_iter().map(|token| token.name));
    assert_eq!(names, [format!("berth-{}", prod.exists().await.uid())]);

    // Not booted before berth stops installing, or it would get a release of berth's.
    let staging = world.create_cluster("staging").await;
    let following = site.follow(&mut steps, "Keep the agent's release in Git");
    let release = staging.agent_helm_release();
    tokio::join!(following, async {
        release.exists().await;
        staging.boot().await;
    });
    assert_eq!(release.exists().await.label("berth.dev/role"), None);
    assert!(world.teleport.has_agent(&staging.enrolled_name().await));

    for _ in 0..2 {
        site.follow(&mut steps, "Deploy through Teleport").await;
    }
    let app: Value = serde_saphyr::from_str(&site.file("app.yaml")).unwrap();
    let name = &app["spec"]["kubeConfig"]["secretRef"]["name"];
    // The key that Flux reads unless it is told another.
    assert_secret_opens(&site, &app, name, "value").await;
}

#[tokio::test]
async fn caaph_installs_the_agent() {
    let site = Site::installed(world_with(Installer::Caaph)).await;
    let world = &site.world;
    let mut steps = Steps::of("docs/how-to/caaph.md");
    let _caaph = world.start_installer(Installer::Caaph).await;

    site.follow(&mut steps, "Turn it on").await;
    let prod = world.create_cluster("prod").await;
    prod.boot().await;
    let shown = site.follow(&mut steps, "See it work").await;
    assert_mentions(&shown, &["prod-teleport-kube-agent", "prod-teleport-join"]);

    assert_eq!(prod.exists().await.label("berth.dev/agent"), Some("prod"));
    assert_opens(world, &prod.kubeconfig().await).await;
}
