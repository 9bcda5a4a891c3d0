//! Breaks an installation of the chart, and follows the fixes that `berth check` prints.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ApiResource;
use serde_json::{Value, json};
use testbed::process::{Output, run};
use testbed::teleport::{CLUSTER_NAME, IdentitySpec, Right};
use testbed::world::{JOIN_TOKEN, WORLD_LABEL};
use testbed::{Tool, World, eventually};

use super::check::{failed, finding};
use super::{assert_mentions, register_agent};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/berth");
/// It records its arguments and its input, for the test to give to Teleport's stand-in.
const TCTL: &str = "#!/bin/sh\necho \"$*\" > \"$HOME/tctl.args\"\ncat > \"$HOME/tctl.input\"\n";
/// The only kubeconfig that works. A command that is not told of it, in quotes, fails.
const KUBECONFIG: &str = "the hub's kubeconfig";

/// An administrator's shell.
struct Terminal<'w>(&'w World);

impl<'w> Terminal<'w> {
    async fn open(world: &'w World) -> Self {
        let files = &world.files;
        let bin = files.path().join("bin");
        fs::create_dir(&bin).unwrap();
        symlink(env!("CARGO_BIN_EXE_berth"), bin.join("berth")).unwrap();
        for tool in [Tool::Helm, Tool::Kubectl] {
            symlink(tool.path().await.unwrap(), bin.join(tool.name())).unwrap();
        }
        let tctl = files.write("bin/tctl", TCTL).unwrap();
        fs::set_permissions(tctl, fs::Permissions::from_mode(0o755)).unwrap();
        let admin = world.plane.admin();
        files.write(KUBECONFIG, admin.kubeconfig()).unwrap();
        files
            .write("usual", admin.with_token("wrong").kubeconfig())
            .unwrap();
        Self(world)
    }

    async fn run(&self, line: &str) -> Output {
        let home = self.0.files.path();
        let mut shell = Command::new("bash");
        shell
            .env_clear()
            .current_dir(home)
            .env("HOME", home)
            .env("PATH", format!("{}/bin:/usr/bin:/bin", home.display()))
            .env("KUBECONFIG", home.join("usual"))
            .env("SSL_CERT_FILE", self.0.teleport.web_ca_file())
            .args(["-o", "pipefail", "-c", line]);
        run(&mut shell).await.unwrap()
    }

    /// Installs or upgrades the chart, with `settings` as Helm's `--set` takes them.
    async fn helm(&self, settings: &str) {
        let world = self.0;
        let values = json!({
            "outputNamespace": world.output,
            "createOutputNamespace": false,
            "namespaceSelector": format!("{WORLD_LABEL}={}", world.id),
            "teleport": {
                "proxyAddr": world.link.address().to_string(),
                "teleportClusterName": CLUSTER_NAME,
                "managementClusterName": "mc",
            },
        });
        world.files.write("values", values.to_string()).unwrap();
        let line = format!(
            "helm upgrade --install berth {CHART} --skip-crds -n {} -f values --set {settings} \
             --kubeconfig \"{KUBECONFIG}\"",
            world.operator
        );
        self.run(&line).await.success();
    }

    async fn check(&self, flags: &str) -> Output {
        let line = format!(
            "berth check -ojson -n {} --kubeconfig \"{KUBECONFIG}\" --context testbed {flags}",
            self.0.operator
        );
        self.run(&line).await
    }

    /// Waits until exactly these checks fail, since RBAC and CRDs take a moment to change.
    async fn fails(&self, flags: &str, checks: &[&str]) -> Output {
        eventually(&format!("{checks:?} to fail"), async || {
            let output = self.check(flags).await;
            if failed(&output) == checks {
                Ok(output)
            } else {
                Err(output)
            }
        })
        .await
    }

    /// Runs the command that `check` gives in `report`, and returns what it printed.
    async fn follow(&self, report: &Output, check: &str) -> String {
        let finding = finding(report, check);
        let Some(command) = finding["command"].as_str() else {
            panic!("there is no command in {finding}");
        };
        let printed = self.run(command).await.success();
        let home = self.0.files.path();
        if let Ok(args) = fs::read_to_string(home.join("tctl.args")) {
            fs::remove_file(home.join("tctl.args")).unwrap();
            let input = fs::read_to_string(home.join("tctl.input")).unwrap();
            match args.trim() {
                "create" => self.0.teleport.create(&input).unwrap(),
                "create -f" => self.0.teleport.force_create(&input).unwrap(),
                other => panic!("tctl {other} is not a command that the test knows"),
            }
        }
        printed
    }

    /// Sees that `check` fails, runs its command, and sees that nothing fails any more.
    async fn mend(&self, flags: &str, check: &str) -> Value {
        let report = self.fails(flags, &[check]).await;
        self.follow(&report, check).await;
        self.fails(flags, &[]).await;
        finding(&report, check)
    }

    async fn set_available(&self, name: &str, replicas: u32) {
        let kind = ApiResource::erase::<Deployment>(&());
        let status =
            json!({"replicas": replicas, "readyReplicas": replicas, "availableReplicas": replicas});
        let deployment = self.0.object(kind, &self.0.operator, name);
        deployment.patch_status(status).await;
    }

    /// Stands in for the controllers that would make a pod of this Deployment.
    async fn create_pod(&self, name: &str) {
        let object = |kind| self.0.object(kind, &self.0.operator, name);
        let deployment = object(ApiResource::erase::<Deployment>(&())).exists().await;
        let template = deployment["spec"]["template"].clone();
        object(ApiResource::erase::<Pod>(&()))
            .create(template)
            .await;
    }
}

fn take_right(world: &World, role: &str, right: Right) {
    let taken = world.teleport.configure(|settings| {
        let rights = settings.roles.get_mut(role).unwrap();
        rights.retain(|held| *held != right);
    });
    taken.unwrap();
}

#[tokio::test]
async fn each_command_mends_its_fault_in_an_installation_with_the_defaults() {
    let world = crate::world().private().start().await;
    let terminal = Terminal::open(&world).await;
    register_agent(&world, "mc-a");
    terminal.helm("teleport.teleportClusterName=typo").await;
    terminal.create_pod("berth").await;

    let report = terminal.fails("", &["deployment", "cluster-name"]).await;
    let described = terminal.follow(&report, "deployment").await;
    assert_mentions(&described, &["Name:", "--management-cluster=mc"]);
    terminal.set_available("berth", 2).await;
    let setting = format!("teleport.teleportClusterName to {CLUSTER_NAME}");
    assert_mentions(&report.stdout, &["a token for typo", &setting]);
    terminal.helm(&setting.replace(" to ", "=")).await;

    // Nothing shows yet that bots of these names would be this management cluster's.
    let join = terminal.mend("", "join").await;
    assert!(join["command"].as_str().unwrap().ends_with("tctl create"));
    take_right(&world, JOIN_TOKEN, Right::DeleteAgents);
    terminal.mend("", "evict").await;
    take_right(
        &world,
        &format!("{JOIN_TOKEN}-default"),
        Right::EnterClusters,
    );
    terminal.mend("", "level").await;
    let viewer = format!("{JOIN_TOKEN}-viewer");
    let removed = world.teleport.configure(|settings| {
        settings.bot_tokens.remove(&viewer);
    });
    removed.unwrap();
    terminal.mend("", "level").await;

    terminal
        .mend("--output-namespace=absent", "namespaces")
        .await;
    let binding = format!("clusterrolebinding/{}:berth", world.operator);
    world.kubectl(&["delete", &binding]).await.success();
    terminal.mend("", "rbac").await;

    // An older CRD lacks a field, and belongs to whoever installed it.
    let status = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties";
    let older = json!([{"op": "remove", "path": format!("{status}/observedRevoke")}]).to_string();
    let patch = [
        "patch",
        "crd/clusteraccesses.berth.dev",
        "--type=json",
        "-p",
        &older,
    ];
    world.kubectl(&patch).await.success();
    terminal.mend("", "crds").await;
    let grants = "crd/kubeconfiggrants.berth.dev";
    world.kubectl(&["delete", grants]).await.success();
    terminal.mend("", "crds").await;

    let report = terminal.check("").await.success();
    assert!(!report.contains("warning"), "{report}");
    assert_mentions(
        &report,
        &[&format!("ServiceAccount {}/berth", world.operator)],
    );
    assert_eq!(world.teleport.tokens(), []);

    let enrolled = json!({"metadata": {"finalizers": ["berth.dev/cleanup"]}});
    world.cluster("left").create_with(enrolled).await;
    let report = terminal
        .fails("--namespace-selector=selects=nothing", &[])
        .await;
    assert_mentions(&terminal.follow(&report, "scope").await, &["left"]);

    // The chart gave no rights for a source that it was not installed with.
    let report = terminal
        .fails("--credentials=tbot", &["rbac", "shared-tbot"])
        .await;
    assert_mentions(
        &report.stdout,
        &["may not patch deployments.apps teleport-tbot in"],
    );
}

#[tokio::test]
async fn a_tbot_that_is_down_or_of_the_wrong_version_is_found_while_its_identity_is_valid() {
    let world = crate::world().start().await;
    let terminal = Terminal::open(&world).await;
    register_agent(&world, "mc-a");
    let version = |version: &str| {
        let set = world
            .teleport
            .configure(|settings| settings.version = version.into());
        set.unwrap();
    };
    version("18.2.0");
    let with_tbot = |tag| format!("identity.tbot.enabled=true,identity.tbot.image.tag={tag}");
    terminal.helm(&with_tbot("18.7.6")).await;
    terminal.set_available("berth", 2).await;
    terminal.create_pod("berth-tbot").await;

    let report = terminal.fails("", &["tbot"]).await;
    assert_mentions(&terminal.follow(&report, "tbot").await, &["tbot.yaml"]);
    terminal.set_available("berth-tbot", 1).await;
    terminal.fails("", &[]).await;

    for (teleport, fault) in [("20.0.1", "too old for"), ("17.7.6", "newer than")] {
        version(teleport);
        let report = terminal.fails("", &["tbot-version"]).await;
        let fix = format!("run tbot {teleport}");
        assert_mentions(&report.stdout, &[fault, &fix, "identity.tbot.image.tag"]);
    }
    terminal.helm(&with_tbot("17.7.6")).await;
    terminal.fails("", &[]).await;

    // The identity's user is bot-berth, so that is the bot that the command has to mend.
    let identity = IdentitySpec {
        roles: vec!["berth".into()],
        ..IdentitySpec::default()
    };
    world.issue_identity(&identity).await;
    take_right(&world, "berth", Right::DeleteTokens);
    let mended = terminal.mend("", "delete-token").await;
    assert_mentions(
        mended["command"].as_str().unwrap(),
        &["--name=berth --service-account=berth-tbot"],
    );

    terminal
        .helm(&(with_tbot("17.7.6") + ",teleport.teleportClusterName=typo"))
        .await;
    terminal.fails("", &["cluster-name"]).await;
}
