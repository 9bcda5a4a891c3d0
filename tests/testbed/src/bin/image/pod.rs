//! What a kubelet does for the pod of a Deployment: its user, environment, volumes and probes.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testbed::process::{Process, Scratch, tail};
use testbed::{World, eventually, net};

use crate::buildah::Container;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// A running pod, whose process is killed when this value is dropped.
pub struct Pod {
    pub user: String,
    process: Process,
    container: Value,
    _volumes: Vec<Scratch>,
}

impl Pod {
    /// Starts the pod `spec` in berth's namespace.
    pub async fn start(world: &World, spec: &Value, runtime: &Container) -> Result<Self> {
        let container = &spec["containers"][0];
        let security = &spec["securityContext"];
        let user = format!("{}:{}", security["runAsUser"], security["runAsGroup"]);
        let api = world.api.endpoint();
        let mut options = vec![
            format!("--user={user}"),
            format!("--env=KUBERNETES_SERVICE_HOST={}", api.address.ip()),
            format!("--env=KUBERNETES_SERVICE_PORT={}", api.address.port()),
        ];
        for variable in list(&container["env"]) {
            let (name, value) = (text(&variable["name"])?, text(&variable["value"])?);
            options.push(format!("--env={name}={value}"));
        }

        let account = text(&spec["serviceAccountName"])?;
        let token = world.plane.service_account_token(&world.operator, account);
        let files = json!({"token": token.await?, "ca.crt": api.ca, "namespace": world.operator});
        let mut mounts = vec![(SERVICE_ACCOUNT, files)];
        for mount in list(&container["volumeMounts"]) {
            let files = files_of(world, spec, &mount["name"]).await?;
            mounts.push((text(&mount["mountPath"])?, files));
        }
        let mut volumes = Vec::new();
        for (path, files) in mounts {
            let volume = volume(&files)?;
            options.push(format!("--volume={}:{path}:ro", volume.path().display()));
            volumes.push(volume);
        }

        let mut command = runtime.command(&options);
        for arg in list(&container["args"]) {
            command.arg(text(arg)?);
        }
        Ok(Self {
            user,
            process: Process::spawn(&mut command)?,
            container: container.clone(),
            _volumes: volumes,
        })
    }

    /// Waits until the probe `name`, such as `readinessProbe`, succeeds.
    pub async fn passes(&self, name: &str) -> Result<()> {
        let probe = &self.container[name]["httpGet"];
        let mut ports = list(&self.container["ports"]).iter();
        let port = ports.find(|port| port["name"] == probe["port"]);
        let port = port.and_then(|port| port["containerPort"].as_u64());
        let port = port.with_context(|| format!("the {name} names no port"))?;
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, u16::try_from(port)?));
        let path = text(&probe["path"])?;
        eventually(name, async || {
            self.process.exit_status().is_some()
                || matches!(net::get(address, path).await, Ok((200, _)))
        })
        .await;
        self.still_runs()
    }

    pub fn still_runs(&self) -> Result<()> {
        let ended = self.process.exit_status();
        ensure!(ended.is_none(), "the pod has ended:\n{}", self.log());
        Ok(())
    }

    pub fn log(&self) -> String {
        self.process.stderr()
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- log of the pod ----\n{}", tail(&self.log(), 80));
        }
    }
}

async fn files_of(world: &World, spec: &Value, name: &Value) -> Result<Value> {
    let mut volumes = list(&spec["volumes"]).iter();
    let volume = volumes.find(|volume| volume["name"] == *name);
    let volume = volume.with_context(|| format!("there is no volume {name}"))?;
    if let Some(projection) = volume.pointer("/projected/sources/0/serviceAccountToken") {
        let request = json!({
            "audiences": [projection["audience"]],
            "expirationSeconds": projection["expirationSeconds"],
        });
        let path = text(&projection["path"])?;
        return Ok(json!({path: world.project_token(request).await}));
    }
    let source = volume["configMap"]["name"]
        .as_str()
        .with_context(|| format!("the volume {name} is neither a token nor a ConfigMap"))?;
    let found = world.config_map(&world.operator, source).get().await;
    Ok(found.with_context(|| format!("there is no ConfigMap {source}"))?["data"].clone())
}

/// Writes a volume's files with the kubelet's modes, which let the pod's user read them.
fn volume(files: &Value) -> Result<Scratch> {
    let volume = Scratch::new()?;
    fs::set_permissions(volume.path(), fs::Permissions::from_mode(0o755))?;
    for (name, content) in files.as_object().into_iter().flatten() {
        let file = volume.write(name, text(content)?)?;
        fs::set_permissions(file, fs::Permissions::from_mode(0o644))?;
    }
    Ok(volume)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> Result<&str> {
    value
        .as_str()
        .with_context(|| format!("expected text in the pod's spec, not {value}"))
}
