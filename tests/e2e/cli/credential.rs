//! `berth credential`, and the kubeconfig that names it. `how_to::long_running` has its renewals.

use std::process::Command;

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::Value;
use testbed::process::{Output, run};
use testbed::proxy::Match;
use testbed::{World, eventually};

use super::{assert_mentions, failure, json_of};
use crate::enrolment::assert_opens;

/// Returns a kubeconfig of `prod` that reaches the management cluster through the file `hub`.
async fn with_plugin(world: &World) -> String {
    let files = world.files.path();
    world
        .files
        .write("hub", world.api.endpoint().kubeconfig())
        .unwrap();
    let mut berth = Command::new(env!("CARGO_BIN_EXE_berth"));
    berth
        .current_dir(files)
        .env_clear()
        .env("KUBECONFIG", "absent:hub")
        .args(["kubeconfig", "prod", "--exec", "-n", &world.tenant]);
    run(&mut berth).await.unwrap().success()
}

async fn call_plugin(kubeconfig: &str) -> Output {
    let kubeconfig: Value = serde_saphyr::from_str(kubeconfig).unwrap();
    let exec = &kubeconfig["users"][0]["user"]["exec"];
    let args = exec["args"].as_array().unwrap().iter();
    let mut plugin = Command::new(exec["command"].as_str().unwrap());
    plugin
        .env_clear()
        .args(args.map(|arg| arg.as_str().unwrap()));
    run(&mut plugin).await.unwrap()
}

#[tokio::test]
async fn the_kubeconfig_holds_no_credential_and_works_after_a_switch_of_context() {
    let world = crate::world().defaults().start().await;
    let _berth = world.berth().endpoint(world.plane.admin()).start().await;
    world.ready_cluster("prod").await;
    let kubeconfig = with_plugin(&world).await;
    assert!(!kubeconfig.contains("client-key") && !kubeconfig.contains("client-certificate"));
    assert!(!kubeconfig.contains(&world.api.endpoint().token));

    let mut switched = json_of(&world.api.endpoint().kubeconfig());
    switched["current-context"] = "another".into();
    world.files.write("hub", switched.to_string()).unwrap();
    assert_opens(&world, &kubeconfig).await;

    let mark = world.api.mark();
    let credential = json_of(&call_plugin(&kubeconfig).await.success());
    assert_eq!(world.api.requests_since(mark, Match::any()).len(), 1);
    let expiry = credential["status"]["expirationTimestamp"]
        .as_str()
        .unwrap();
    let expiry: DateTime<Utc> = expiry.parse().unwrap();
    assert!(expiry <= Utc::now() + TimeDelta::minutes(1));
}

#[tokio::test]
async fn it_never_opens_a_later_cluster_of_the_same_name() {
    let world = crate::world().defaults().start().await;
    let _berth = world.start_berth().await;
    let prod = world.ready_cluster("prod").await;
    let first_name = prod.enrolled_name().await;
    let kubeconfig = with_plugin(&world).await;

    prod.delete().await;
    prod.gone().await;
    prod.secret().gone().await;
    assert_mentions(failure(&call_plugin(&kubeconfig).await, 1), &["no Secret"]);
    let prod = world.create_cluster("prod").await;
    prod.state("pending").await;
    let pending = call_plugin(&kubeconfig).await;
    assert_mentions(failure(&pending, 1), &["has no kubeconfig"]);

    prod.join().await;
    prod.kubeconfig().await;
    let refused = call_plugin(&kubeconfig).await;
    assert_mentions(
        failure(&refused, 4),
        &[&first_name, &prod.enrolled_name().await],
    );
    assert_eq!(refused.stdout, "");
}

#[tokio::test]
async fn it_hands_out_no_expired_certificate() {
    let world = crate::world().defaults().start().await;
    let berth = world.berth().args(["--kubeconfig-ttl=15s"]).start().await;
    world.ready_cluster("prod").await;
    let kubeconfig = with_plugin(&world).await;
    berth.stop().await;

    eventually("the plugin to refuse", async || {
        call_plugin(&kubeconfig)
            .await
            .stderr
            .contains("has expired")
    })
    .await;
}

#[tokio::test]
async fn it_does_not_call_itself() {
    let world = crate::world().defaults().start().await;
    let _berth = world.start_berth().await;
    world.ready_cluster("prod").await;
    let kubeconfig = with_plugin(&world).await;

    // The command is replaced, so that a broken guard starts no chain of processes.
    let mut replacement: Value = serde_saphyr::from_str(&kubeconfig).unwrap();
    replacement["contexts"][0]["name"] = "testbed".into();
    replacement["users"][0]["user"]["exec"]["command"] = "/bin/false".into();
    world.files.write("hub", replacement.to_string()).unwrap();

    assert_mentions(
        failure(&call_plugin(&kubeconfig).await, 1),
        &["separate files"],
    );
}
