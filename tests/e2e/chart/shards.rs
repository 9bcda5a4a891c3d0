//! `shards`: a Deployment for each, and one of everything else.

use serde_json::{Value, json};
use testbed::Tool;
use testbed::process::{Scratch, run};

use super::conventions::every_object;
use super::permissions::{Account, install};
use super::refusals::assert_refused_in_words;
use super::values::assert_berth_takes;
use super::{Helm, Manifest, notes};
use crate::world;

/// The second must stay text in YAML.
const SHARDS: [&str; 2] = ["red", "1"];

async fn sharded() -> Manifest {
    let mut values = every_object();
    values["shards"] = json!(SHARDS);
    Manifest::render(values).await
}

/// The Deployments whose pods a selector matches, in order of name.
fn selected<'m>(manifest: &'m Manifest, selector: &Value) -> Vec<&'m str> {
    let wanted = selector["matchLabels"].as_object().unwrap();
    let deployments = manifest
        .0
        .iter()
        .filter(|object| object["kind"] == "Deployment");
    let mut names =
        Vec::from_iter(deployments.map(|object| object["metadata"]["name"].as_str().unwrap()));
    names.retain(|name| {
        let labels = &manifest.pod(name)["metadata"]["labels"];
        wanted.iter().all(|(key, value)| labels[key] == *value)
    });
    names.sort_unstable();
    names
}

#[tokio::test]
async fn without_shards_nothing_speaks_of_them() {
    let rendered = Helm::offline().template(every_object()).await.success();
    for word in ["--shards", "berth.dev/shard", "relabelings", "shard="] {
        assert!(!rendered.contains(word), "{word}");
    }
}

#[tokio::test]
async fn each_shard_gets_its_own_filter_and_the_names_of_all() {
    let (plain, manifest) = (Manifest::render(every_object()).await, sharded().await);
    for shard in SHARDS {
        let mut expected = plain.flags();
        expected.insert("--shard".into(), shard.into());
        expected.insert("--shards".into(), "red,1".into());
        assert_eq!(manifest.flags_of(&format!("berth-{shard}")), expected);
    }

    let manifest = Manifest::render(json!({"shards": SHARDS})).await;
    assert_berth_takes(manifest.flags_of("berth-1")).await;
}

#[tokio::test]
async fn a_shards_selectors_match_its_own_pods_and_no_others() {
    let manifest = sharded().await;
    for shard in SHARDS {
        let name = format!("berth-{shard}");
        let spread = &manifest.pod(&name)["spec"]["topologySpreadConstraints"];
        for selector in [
            &manifest.get("Deployment", &name)["spec"]["selector"],
            &manifest.get("PodDisruptionBudget", &name)["spec"]["selector"],
            &spread[0]["labelSelector"],
            &spread[1]["labelSelector"],
        ] {
            assert_eq!(selected(&manifest, selector), [name.as_str()]);
            assert_eq!(selector["matchLabels"]["berth.dev/shard"], shard);
        }
    }
    for kind in ["Deployment", "PodDisruptionBudget"] {
        assert_eq!(manifest.find(kind, "berth"), None);
    }
}

#[tokio::test]
async fn everything_else_is_shared() {
    let (plain, manifest) = (Manifest::render(every_object()).await, sharded().await);
    assert_eq!(manifest.0.len(), plain.0.len() + 2);
    let changed = plain
        .0
        .iter()
        .filter(|&object| !manifest.0.contains(object));
    let mut changed = Vec::from_iter(changed.map(|object| object["kind"].as_str().unwrap()));
    changed.sort_unstable();
    let expected = "Deployment PodDisruptionBudget PodMonitor PrometheusRule";
    assert_eq!(changed.join(" "), expected);

    for shard in SHARDS {
        let pod = &manifest.pod(&format!("berth-{shard}"))["spec"];
        for field in ["serviceAccountName", "volumes"] {
            assert_eq!(pod[field], plain.pod("berth")["spec"][field]);
        }
    }
    let monitor = &manifest.get("PodMonitor", "berth")["spec"]["selector"];
    assert_eq!(selected(&manifest, monitor), ["berth-1", "berth-red"]);
    let policy = &manifest.get("NetworkPolicy", "berth")["spec"]["podSelector"];
    let all = ["berth-1", "berth-red", "berth-tbot"];
    assert_eq!(selected(&manifest, policy), all);
}

#[tokio::test]
async fn a_shard_with_no_leader_or_no_pod_alerts_while_another_leads() {
    let mut values = every_object();
    values["shards"] = json!(["well", "idle", "gone"]);
    let manifest = Manifest::render(values.clone()).await;
    let endpoint = &manifest.get("PodMonitor", "berth")["spec"]["podMetricsEndpoints"][0];
    let relabelings = json!([{
        "action": "replace",
        "sourceLabels": ["__meta_kubernetes_pod_label_berth_dev_shard"],
        "targetLabel": "shard",
    }]);
    assert_eq!(endpoint["relabelings"], relabelings);

    let namespace = &manifest.get("PrometheusRule", "berth")["metadata"]["namespace"];
    let summary = "No berth replica is leading, so nothing is issued or renewed.";
    let alerts = ["idle", "gone"].map(|shard| {
        json!({
            "exp_labels": {"severity": "critical", "shard": shard, "namespace": namespace},
            "exp_annotations": {"summary": summary},
        })
    });
    let test = json!({"rule_files": ["rules.json"], "tests": [{
        "interval": "1m",
        "input_series": [
            {"series": "berth_leader{shard='well', pod='a'}", "values": "1x10"},
            {"series": "berth_leader{shard='well', pod='b'}", "values": "0x10"},
            {"series": "berth_leader{shard='idle', pod='c'}", "values": "0x10"},
        ],
        "alert_rule_test": [{"alertname": "BerthNoLeader", "eval_time": "5m", "exp_alerts": alerts}],
    }]});
    let files = Scratch::new().unwrap();
    let rules = &manifest.get("PrometheusRule", "berth")["spec"];
    files.write("rules.json", rules.to_string()).unwrap();
    let mut promtool = Tool::Promtool.command().await.unwrap();
    promtool.args(["test", "rules"]);
    promtool.arg(files.write("test.json", test.to_string()).unwrap());
    run(&mut promtool).await.unwrap().success();

    // Another's scrape may lack the label, and every shard would then seem gone.
    values["monitoring"]["podMonitor"]["enabled"] = json!(false);
    let manifest = Manifest::render(values).await;
    let rules = &manifest.get("PrometheusRule", "berth")["spec"];
    assert!(!rules.to_string().contains("shard="), "{rules}");
}

#[tokio::test]
async fn shards_that_could_not_work_are_refused_all_at_once() {
    let values = json!({
        "shards": ["a", "tbot"],
        "identity": {"tbot": {"enabled": true}},
        "extraEnv": [{"name": "BERTH_SHARDS", "value": "a,c"}],
    });
    let mistakes = [
        "the same Deployment as berth's tbot",
        "BERTH_SHARDS in extraEnv",
    ];
    assert_refused_in_words(values, &mistakes).await;
}

#[tokio::test]
async fn the_notes_say_how_to_label_a_cluster_and_name_each_deployment() {
    let values = json!({"shards": SHARDS});
    let notes = notes(values).await;
    for words in [
        "--overwrite berth.dev/shard=red\n",
        "--deployment berth-red\n",
        "--deployment berth-1\n",
        "`berth release --shard <shard>` for each shard.",
    ] {
        assert!(notes.contains(words), "no {words:?} in {notes}");
    }
}

#[tokio::test]
async fn shards_install_and_each_may_hold_its_lease() {
    let world = world().start().await;
    install(&world, json!({"shards": SHARDS})).await;
    let account = Account::of(&world, &world.operator, "berth").await;
    for shard in SHARDS {
        let lease = format!("leases.coordination.k8s.io/berth-{shard}");
        for verb in ["get", "watch", "create", "update"] {
            account.comes_to(verb, &lease, &world.operator).await;
        }
    }
}
