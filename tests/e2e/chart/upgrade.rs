//! Upgrading a release that the chart 0.2.0 installed.

use std::process::Command;
use std::{env, fs};

use kube::api::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};
use testbed::process::{Output, run};
use testbed::world::{Object, Snapshot};
use testbed::{ControlPlane, Tool};

use super::{CHART, Helm, Manifest};
use crate::cli::assert_mentions;
use crate::how_to::page::Steps;

const INSTALLED: &str = include_str!("installed-by-0.2.0.yaml");
const KEEP_TBOT: &str = "identity.tbot.enabled=true";
const KEEP_TBOT_TOKEN: &str = "identity.tbot.joinToken=berth";
const KEEP_NODE_TOKEN: &str = "agent.nodeToken=true";
const KEEP_ROLES: &str = "agent.roles={kube,app}";
const KEEP_DEFAULTS: [&str; 4] = [KEEP_TBOT, KEEP_TBOT_TOKEN, KEEP_NODE_TOKEN, KEEP_ROLES];

struct Site {
    plane: ControlPlane,
    helm: Helm,
}

impl Site {
    /// Has Helm install the recorded objects that `keep` selects, with the recorded values as the
    /// chart's defaults. The release is then as 0.2.0 left it.
    async fn with_0_2_0(values: Value, keep: impl Fn(&Value) -> bool) -> Self {
        let plane = ControlPlane::start().await.unwrap();
        let helm = Helm::against(&plane.kubeconfig());
        let recorded = Manifest::parse(INSTALLED).0;
        let (defaults, objects) = recorded.split_first().unwrap();

        let folder = helm.home.path().join("chart");
        fs::create_dir_all(folder.join("templates")).unwrap();
        let chart = json!({"apiVersion": "v2", "name": "berth", "version": "0.2.0"});
        fs::write(folder.join("Chart.yaml"), chart.to_string()).unwrap();
        fs::write(folder.join("values.yaml"), defaults.to_string()).unwrap();
        for (index, object) in objects.iter().filter(|object| keep(object)).enumerate() {
            let file = folder.join(format!("templates/{index}.yaml"));
            fs::write(file, serde_json::to_string_pretty(object).unwrap()).unwrap();
        }
        let folder = folder.to_str().unwrap();
        let install = ["install", "berth", folder, "-nberth", "--create-namespace"];
        helm.with_values(&install, values).await.success();
        Self { plane, helm }
    }

    fn object(&self, manifest: &Value) -> Object {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let api_version = text(&manifest["apiVersion"]);
        let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
        let kind = GroupVersionKind::gvk(group, version, &text(&manifest["kind"]));
        Object::new(
            self.plane.client().unwrap(),
            ApiResource::from_gvk(&kind),
            &text(&manifest["metadata"]["namespace"]),
            &text(&manifest["metadata"]["name"]),
        )
    }

    async fn manifest(&self) -> Manifest {
        let get = ["get", "manifest", "berth", "-nberth"];
        Manifest::parse(&self.helm.run(&get).await.success())
    }

    async fn objects(&self) -> Vec<(Object, Snapshot)> {
        let mut objects = Vec::new();
        for manifest in self.manifest().await.0 {
            let object = self.object(&manifest);
            let snapshot = object.exists().await;
            objects.push((object, snapshot));
        }
        objects
    }

    async fn upgrade(&self, flags: &[&str]) -> Output {
        let upgrade = ["upgrade", "berth", CHART, "-nberth"];
        self.helm.run(&[&upgrade, flags].concat()).await
    }

    async fn upgrade_setting(&self, values: &[&str]) -> Output {
        let set = format!("--set={}", values.join(","));
        self.upgrade(&["--reset-then-reuse-values", &set]).await
    }

    async fn shell(&self, commands: &str) -> Output {
        let programs = [Tool::Helm.path().await, Tool::Kubectl.path().await];
        let folders = programs.map(|program| program.unwrap().parent().unwrap().to_owned());
        let home = self.helm.home.path();
        let mut shell = Command::new("/bin/sh");
        shell
            .current_dir(home)
            .env_clear()
            .env("PATH", env::join_paths(folders).unwrap())
            .env("HOME", home)
            .env("KUBECONFIG", self.plane.kubeconfig())
            .args(["-ec", commands]);
        run(&mut shell).await.unwrap()
    }
}

/// The values that a failed upgrade names in its list.
#[track_caller]
fn named_values(output: &Output) -> Vec<&str> {
    assert!(!output.status.success(), "the upgrade went ahead");
    let lines = output.stderr.lines();
    let mut values: Vec<_> = lines
        .filter_map(|line| line.strip_prefix("- ")?.split(' ').next())
        .collect();
    values.sort_unstable();
    values
}

#[tokio::test]
async fn an_upgrade_with_unchanged_values_changes_nothing_and_the_manuals_keeps_everything() {
    let site = Site::with_0_2_0(json!({"log": {"level": "debug"}}), |_| true).await;
    let charts = concat!(env!("CARGO_MANIFEST_DIR"), "/charts");
    std::os::unix::fs::symlink(charts, site.helm.home.path().join("charts")).unwrap();
    let before = site.objects().await;
    let installed = site.manifest().await;
    let mut steps = Steps::of("docs/how-to/upgrade.md");

    let usual_upgrade = steps.take("With Helm").text;
    for refused in [site.shell(&usual_upgrade).await, site.upgrade(&[]).await] {
        let expected = [KEEP_NODE_TOKEN, KEEP_ROLES, KEEP_TBOT, KEEP_TBOT_TOKEN];
        assert_eq!(named_values(&refused), expected);
    }
    let reusing = ["--reuse-values", "--set=networkPolicy.enabled=true"];
    let refused = site.upgrade(&reusing).await;
    assert!(!refused.status.success());
    assert_mentions(&refused.stderr, &KEEP_DEFAULTS);
    assert_mentions(&refused.stderr, &["--reset-then-reuse-values"]);
    for missing in KEEP_DEFAULTS {
        let mut others = KEEP_DEFAULTS.to_vec();
        others.retain(|value| *value != missing);
        let refused = site.upgrade_setting(&others).await;
        assert_eq!(named_values(&refused), [missing]);
    }
    for (object, before) in &before {
        assert_eq!(object.exists().await, *before, "{object} was changed");
    }

    let values = steps.take("From 0.2.0");
    let file = values.file_name().unwrap();
    site.helm.home.write(file, &values.text).unwrap();
    site.shell(&steps.take("From 0.2.0").text).await.success();
    // `how_to::operating` gives these fields to Flux's CRD.
    steps.take("With Flux");

    for (object, before) in &before {
        let now = object.exists().await;
        assert_eq!(now.uid(), before.uid(), "{object} was replaced");
    }
    let upgraded = site.manifest().await;
    let tbot_config = |manifest: &Manifest| manifest.get("ConfigMap", "berth-tbot")["data"].clone();
    assert_eq!(tbot_config(&upgraded), tbot_config(&installed));
    let flags = upgraded.flags();
    for (flag, value) in [
        ("--identity-secret", "identity-output"),
        ("--node-token", "true"),
        ("--agent-roles", "kube,app"),
        ("--agent-join", "token"),
        ("--cluster-names", "global"),
        ("--log-level", "debug"),
    ] {
        assert_eq!(flags[flag], value, "{flag}");
    }

    // From here on, a value that goes is the administrator's own choice.
    site.shell(&usual_upgrade).await.success();
    let own_join = ["--reuse-values", "--set=identity.tbot.enabled=false"];
    site.upgrade(&own_join).await.success();
    assert_eq!(site.manifest().await.flags()["--join-token"], "berth-hub");
}

#[tokio::test]
async fn an_identity_from_ones_own_tbot_is_kept_unless_the_new_defaults_are_accepted() {
    let without_tbot = json!({"identity": {"tbot": {"enabled": false}}});
    let is_kept = |object: &Value| object["metadata"]["name"] != "berth-tbot";
    let site = Site::with_0_2_0(without_tbot, is_kept).await;

    let refused = site.upgrade_setting(&[KEEP_NODE_TOKEN, KEEP_ROLES]).await;
    assert_eq!(
        named_values(&refused),
        ["identity.secretName=identity-output"]
    );

    let accepting = site.upgrade_setting(&["acceptDefaultsOf=0.3.0"]).await;
    accepting.success();
    let flags = site.manifest().await.flags();
    assert_eq!(flags["--join-token"], "berth-hub");
    assert_eq!(flags["--node-token"], "false");
}

#[tokio::test]
async fn rendering_as_argo_cd_does_fails_where_berth_is_installed_until_the_defaults_are_accepted()
{
    let helm = Helm::offline();
    let template = [
        "template",
        "berth",
        CHART,
        "--api-versions=berth.dev/v1alpha1",
    ];
    let refused = helm.with_values(&template, json!({})).await;
    assert!(!refused.status.success());
    assert_mentions(&refused.stderr, &KEEP_DEFAULTS);
    assert_mentions(&refused.stderr, &["acceptDefaultsOf=0.3.0"]);

    let accepted = json!({"acceptDefaultsOf": "0.3.0"});
    helm.with_values(&template, accepted).await.success();
}

#[tokio::test]
async fn shards_are_upgraded_only_once_their_new_label_is_accepted() {
    let site = Site::with_0_2_0(json!({}), |_| true).await;
    let flag = json!([{
        "op": "add",
        "path": "/spec/template/spec/containers/0/args/-",
        "value": "--shards=a,b",
    }]);
    let patch = format!("kubectl patch deployment berth -nberth --type=json --patch='{flag}'");
    site.shell(&patch).await.success();
    let mut values = KEEP_DEFAULTS.to_vec();
    values.push("shards={a,b}");

    let refused = site.upgrade_setting(&values).await;
    assert_eq!(named_values(&refused), ["acceptDefaultsOf=0.3.0,"]);
    assert_mentions(&refused.stderr, &["berth.dev/shard"]);

    values.push("acceptDefaultsOf=0.3.0");
    site.upgrade_setting(&values).await.success();
    assert_eq!(site.manifest().await.flags_of("berth-a")["--shard"], "a");
}
