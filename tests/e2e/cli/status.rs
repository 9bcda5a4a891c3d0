//! `berth status`.

use serde_json::{Value, json};
use testbed::eventually;
use testbed::teleport::SERVER_VERSION;

use super::{assert_mentions, failure, json_of, row};

#[tokio::test]
async fn it_shows_the_fleet_and_each_clusters_next_step() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    world.ready_cluster("done").await;
    let stuck = world.create_cluster("stuck").await;
    stuck.install_agent().await;
    stuck.condition("TokensReady").await;
    let access = stuck.reason("Ready", "AgentNotJoined").await;
    let ignored = json!({"metadata": {"labels": {"berth.dev/ignore": "true"}}});
    world.cluster("ignored").create_with(ignored).await;
    world
        .cluster("paused")
        .create_with(json!({"spec": {"paused": true}}))
        .await;
    let status = async |args: &[&str]| {
        world
            .cli()
            .args(args)
            .output(&["status", "-n", &world.tenant])
            .await
    };

    let table = status(&[]).await.success();
    assert_eq!(
        row(&table, "NAME")[1..],
        [
            "READY",
            "REASON",
            "KUBECONFIG",
            "TOKENS",
            "AGENT",
            "AGE",
            "HEALTH"
        ]
    );
    assert_eq!(
        row(&table, "done")[1..5],
        ["True", "Ready", "23h59m", "left"]
    );
    assert_eq!(row(&table, "stuck")[1..4], ["False", "AgentNotJoined", "-"]);
    assert_eq!(row(&table, "ignored")[1..3], ["False", "NoStatus"]);
    assert_eq!(row(&table, "paused")[1..3], ["False", "Paused"]);
    let everywhere = status(&["-A"]).await.success();
    assert_eq!(row(&everywhere, &world.tenant)[1], "done");

    let timeline = status(&["stuck"]).await.success();
    assert_eq!(row(&timeline, "tokens").len(), 4);
    assert_eq!(row(&timeline, "agent_joined")[1..], ["not", "yet"]);
    let advice = access.condition("Ready")["message"].as_str().unwrap();
    assert!(
        timeline.ends_with(&format!("Next: {advice}\n")),
        "{timeline}"
    );

    let json = json_of(&status(&["done", "-o", "json"]).await.success());
    let yaml: Value = serde_saphyr::from_str(&status(&["-o", "yaml"]).await.success()).unwrap();
    assert_eq!(json["ready"], true);
    assert_eq!(json["status"]["teleportName"], "mc-done");
    assert_eq!(yaml[0], json);
    assert_eq!(yaml, json_of(&status(&["-o", "json"]).await.success()));

    assert_mentions(
        failure(&status(&["absent"]).await, 1),
        &["no Cluster absent", &world.tenant],
    );
}

#[tokio::test]
async fn every_command_names_a_pause_a_teardown_and_the_label_that_ignores() {
    let world = crate::world().start().await;
    let paused = json!({"spec": {"paused": true}});
    let held = json!({"metadata": {"finalizers": ["example.com/machines"]}});
    let ignored = json!({"metadata": {"labels": {"berth.dev/ignore": "true"}}});
    world.cluster("a").create_with(paused).await;
    world.cluster("b").create_with(held).await.delete().await;
    world.cluster("c").create_with(ignored).await;
    let berth = async |line: &[&str]| world.cli().args(["-n", &world.tenant]).output(line).await;

    for (name, cause, codes) in [
        ("a", "pause", [0, 3, 1, 1]),
        ("b", "being deleted", [0, 4, 4, 1]),
        ("c", "berth.dev/ignore", [0, 3, 1, 1]),
    ] {
        let lines = [
            &["status", name][..],
            &["wait", name, "--timeout=0"],
            &["kubeconfig", name],
            &["renew", name],
        ];
        for (line, code) in lines.into_iter().zip(codes) {
            let output = berth(line).await;
            let said = format!("{}{}", output.stdout, failure(&output, code));
            assert_mentions(&said, &[cause]);
            assert!(!said.contains("berth check"), "{said}");
        }
    }
    let table = berth(&["status", "-owide"]).await.success();
    assert_eq!(row(&table, "b")[1..3], ["False", "Deleting"]);
    assert_mentions(&table, &["example.com/machines"]);
}

#[tokio::test]
async fn it_selects_by_label_and_can_be_wide() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let prod = world.ready_cluster("prod").await;
    prod.label("env", Some("prod")).await;
    world.create_cluster("other").await;
    let status = async |args: &[&str]| {
        world
            .cli()
            .args(args)
            .output(&["status", "-n", &world.tenant])
            .await
    };

    let table = status(&["-l", "env in (prod,qa)", "-o", "wide"])
        .await
        .success();
    assert_eq!(table.lines().count(), 2, "{table}");
    assert!(row(&table, "NAME").ends_with(&["TELEPORT-NAME", "SECRET", "NEXT"]));
    let secret = format!("{}/{}", world.output, prod.secret().name);
    assert!(
        row(&table, "prod").ends_with(&["mc-prod", &secret, "-"]),
        "{table}"
    );

    assert_mentions(
        failure(&status(&["-lenv=qa"]).await, 0),
        &["matches env=qa"],
    );
    failure(&status(&["prod", "-lenv=prod"]).await, 2);
    for args in [&["-l", "env=prod&limit=1"][..], &["-w", "-l", "env in"]] {
        assert_mentions(failure(&status(args).await, 1), &["400"]);
    }
}

#[tokio::test]
async fn a_watch_shows_each_change_once() {
    let world = crate::world().start().await;
    let cluster = world.create_cluster("a").await;
    let watch = |format| {
        world
            .cli()
            .spawn(&["status", "-n", &world.tenant, "-w", format])
    };
    let (table, json) = (watch("-otext"), watch("-ojson"));
    let shown = async |reason: &str| {
        for watch in [&table, &json] {
            eventually(reason, async || watch.process.stdout().contains(reason)).await;
        }
    };

    shown("NoStatus").await;
    cluster.label("changes", Some("nothing")).await;
    cluster.set_paused(true).await;
    shown("Paused").await;
    cluster.delete().await;
    table.logged(&["/a is gone"]).await;
    json.logged(&["/a is gone"]).await;

    let (table, json) = (table.process.stdout(), json.process.stdout());
    let reasons = table
        .lines()
        .filter_map(|line| line.split_whitespace().nth(2));
    assert_eq!(Vec::from_iter(reasons), ["REASON", "NoStatus", "Paused"]);
    let reports = serde_json::Deserializer::from_str(&json).into_iter::<Value>();
    let reasons = reports.map(|report| report.unwrap()["reason"].take());
    assert_eq!(Vec::from_iter(reasons), ["NoStatus", "Paused"]);
}

#[tokio::test]
async fn a_watch_follows_the_status_of_a_cluster_that_comes_later() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let watch = world
        .cli()
        .spawn(&["status", "-n", &world.tenant, "-w", "a"]);
    watch.logged(&["no Cluster a"]).await;

    world.ready_cluster("a").await;

    eventually("a ready row", async || {
        watch.process.stdout().contains("True")
    })
    .await;
}

#[tokio::test]
async fn it_lists_only_the_unhealthy_and_a_watch_shows_their_recovery() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    world.ready_cluster("fine").await.condition("Healthy").await;
    let line = ["status", "--unhealthy", "-n", &world.tenant];
    let none = world.cli().output(&line).await;
    assert_mentions(failure(&none, 0), &["every Cluster is healthy"]);
    assert_eq!(none.stdout, "");

    let stuck = world.create_cluster("stuck").await;
    let table = world.cli().output(&line).await.success();
    assert_eq!(table.lines().count(), 2, "{table}");
    assert_eq!(row(&table, "stuck")[1], "False");

    let watch = world.cli().args(["-w"]).spawn(&line);
    eventually("a row", async || watch.process.stdout().contains("stuck")).await;
    stuck.join().await;
    eventually("the recovery", async || {
        watch.process.stdout().ends_with(" Healthy\n")
    })
    .await;
    assert!(!watch.process.stdout().contains("fine"));
}

#[tokio::test]
async fn a_name_is_found_in_every_namespace() {
    let world = crate::world().start().await;
    // Other tests' Clusters are on this API server too.
    let name = format!("{}-prod", world.id);
    let status = async |format| world.cli().output(&["status", &name, "-A", format]).await;
    assert_mentions(failure(&status("-otext").await, 1), &["no Cluster"]);

    world.create_cluster(&name).await;
    world.create_cluster("another").await;
    let reports = json_of(&status("-ojson").await.success());
    assert_eq!(reports.as_array().unwrap().len(), 1);

    let other = world.create_namespace("other").await;
    world.cluster_in(&other, &name).create().await;
    let text = status("-otext").await.success();
    for namespace in [&world.tenant, &other] {
        assert_mentions(&text, &[&format!("{namespace}/{name}")]);
    }
}

#[tokio::test]
async fn a_forged_name_does_not_reach_the_line_that_people_paste() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("a").await;
    berth.stop().await;
    let line = ["status", "a", "-n", &world.tenant];
    let status = async || world.cli().output(&line).await.success();
    assert_mentions(&status().await, &["tsh kube login"]);

    let forged = json!({"teleportName": "a; echo forged"});
    cluster.access().patch_status(forged).await;
    assert!(!status().await.contains("tsh kube login"));
}

#[tokio::test]
async fn it_shows_each_agents_version_and_names_those_that_halt_a_rollout() {
    // `-A` would take other tests' Clusters.
    let world = crate::world().private().start().await;
    let berth = world.start_berth().await;
    for name in ["a", "b", "c"] {
        world.ready_cluster(name).await;
    }
    berth.stop().await;
    let status = async |flag: &str| world.cli().output(&["status", flag]).await;
    let put = async |name, state| {
        let agent = json!({"agent": {"rollout": state}});
        world.cluster(name).access().patch_status(agent).await;
    };
    let one_namespace = format!("-n{}", world.tenant);

    let calm = status(&one_namespace).await;
    assert!(row(&calm.stdout, "a").contains(&SERVER_VERSION), "{calm:?}");
    assert_eq!(calm.stderr, "");

    let failed = json!({
        "type": "AgentConfigured", "status": "False", "reason": "AgentReleaseFailed",
        "message": "no such chart", "lastTransitionTime": "2027-01-01T00:00:00Z",
    });
    let access = world.cluster("c").access();
    access.patch_status(json!({"conditions": [failed]})).await;
    let failing = status(&one_namespace).await;
    assert!(
        row(&failing.stdout, "c").contains(&"(failed)"),
        "{failing:?}"
    );

    put("a", "Stuck").await;
    put("b", "Waiting").await;
    let stuck = format!(": {}/a\n", world.tenant);
    let halted = status("-A").await;
    assert_mentions(&halted.stdout, &["(stuck)", "(waiting)"]);
    assert_mentions(&halted.stderr, &["rollout halted, with 1 waiting", &stuck]);

    let partial = status(&one_namespace).await;
    put("c", "Updating").await;
    for output in [partial, status("-A").await] {
        assert_mentions(&output.stderr, &[&stuck]);
        assert!(!output.stderr.contains("halted"), "{output:?}");
    }
}
