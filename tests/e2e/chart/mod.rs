//! The Helm chart, through the real helm.

mod conventions;
mod files;
mod identity;
mod install;
mod installer;
mod permissions;
mod refusals;
mod roots;
mod shards;
mod tenants;
mod upgrade;
mod values;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use testbed::Tool;
use testbed::process::{Output, Scratch, run};

const CHART: &str = "charts/berth";

/// helm, in the repository's root and with none of the user's settings.
struct Helm {
    home: Scratch,
    kubeconfig: PathBuf,
}

impl Helm {
    fn offline() -> Self {
        Self::against(Path::new("/dev/null"))
    }

    fn against(kubeconfig: &Path) -> Self {
        Self {
            home: Scratch::new().unwrap(),
            kubeconfig: kubeconfig.into(),
        }
    }

    async fn run(&self, args: &[&str]) -> Output {
        let mut helm = Tool::Helm.command().await.unwrap();
        helm.current_dir(env!("CARGO_MANIFEST_DIR"))
            .env_clear()
            .env("HOME", self.home.path())
            .env("KUBECONFIG", &self.kubeconfig)
            .args(args);
        run(&mut helm).await.unwrap()
    }

    /// Runs a command with `values` laid over the three required ones.
    async fn with_values(&self, args: &[&str], values: Value) -> Output {
        let required = json!({"teleport": {
            "proxyAddr": "teleport.example.com:443",
            "teleportClusterName": "example",
            "managementClusterName": "hub",
        }});
        let [required, values] =
            [("required", required), ("values", values)].map(|(name, text)| {
                let file = self.home.write(name, text.to_string()).unwrap();
                format!("--values={}", file.display())
            });
        self.run(&[args, &[&required, &values]].concat()).await
    }

    async fn template(&self, values: Value) -> Output {
        let args = ["template", "berth", CHART, "--namespace=berth"];
        self.with_values(&args, values).await
    }
}

/// What Helm prints after an install. Helm wants an API server for that, even in a dry run.
async fn notes(values: Value) -> String {
    let world = crate::world().start().await;
    let install = ["install", "berth", CHART, "-nberth", "--dry-run=server"];
    let helm = Helm::against(&world.plane.kubeconfig());
    let printed = helm.with_values(&install, values).await.success();
    let (_, notes) = printed.split_once("\nNOTES:\n").unwrap();
    notes.to_owned()
}

pub struct Manifest(Vec<Value>);

impl Manifest {
    async fn render(values: Value) -> Self {
        Self::parse(&Helm::offline().template(values).await.success())
    }

    fn parse(yaml: &str) -> Self {
        Self(serde_saphyr::from_multiple(yaml).unwrap())
    }

    fn find(&self, kind: &str, name: &str) -> Option<&Value> {
        let mut objects = self.0.iter();
        objects.find(|object| object["kind"] == kind && object["metadata"]["name"] == name)
    }

    #[track_caller]
    fn get(&self, kind: &str, name: &str) -> &Value {
        let found = self.find(kind, name);
        found.unwrap_or_else(|| panic!("there is no {kind} {name}"))
    }

    fn pod(&self, deployment: &str) -> &Value {
        &self.get("Deployment", deployment)["spec"]["template"]
    }

    fn container(&self, deployment: &str) -> &Value {
        &self.pod(deployment)["spec"]["containers"][0]
    }

    fn flags(&self) -> BTreeMap<String, String> {
        self.flags_of("berth")
    }

    /// The flags that follow `run`, by name.
    fn flags_of(&self, deployment: &str) -> BTreeMap<String, String> {
        let args = self.container(deployment)["args"].as_array().unwrap();
        assert_eq!(args[0], "run");
        let flags = args[1..].iter().map(|arg| {
            let (flag, value) = arg.as_str().unwrap().split_once('=').unwrap();
            (flag.to_owned(), value.to_owned())
        });
        flags.collect()
    }
}
