//! The image and a container of it, through buildah, which needs no daemon.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use testbed::process::{Scratch, run};

async fn buildah(args: &[&str]) -> Result<String> {
    run(Command::new("buildah").args(args)).await?.checked()
}

pub struct Image {
    pub name: String,
    pub user: String,
    pub entrypoint: Vec<String>,
    /// The size of the layers, uncompressed.
    pub bytes: u64,
    pub files: Vec<String>,
}

impl Image {
    pub async fn inspect(name: &str) -> Result<Self> {
        let found = buildah(&["inspect", "--type=image", name]).await;
        let found = found.with_context(|| {
            format!("found no image {name}: install buildah, and run scripts/build-image")
        })?;
        let config = serde_json::from_str::<Value>(&found)?["OCIv1"]["config"].take();

        let folder = Scratch::new()?;
        let copy = format!("dir:{}", folder.path().display());
        buildah(&["push", "--disable-compression", name, &copy]).await?;
        let manifest: Value =
            serde_json::from_slice(&fs::read(folder.path().join("manifest.json"))?)?;
        let mut bytes = 0;
        let mut files = Vec::new();
        for layer in manifest["layers"].as_array().context("no layers")? {
            let digest = layer["digest"].as_str().context("a layer has no digest")?;
            let layer = folder.path().join(digest.trim_start_matches("sha256:"));
            bytes += layer.metadata()?.len();
            let listed = run(Command::new("tar").arg("-tf").arg(layer)).await?;
            files.extend(listed.checked()?.lines().map(|path| format!("/{path}")));
        }
        files.retain(|path| !path.ends_with('/'));
        files.sort();
        Ok(Self {
            name: name.into(),
            user: config["User"].as_str().unwrap_or_default().into(),
            entrypoint: serde_json::from_value(config["Entrypoint"].clone())?,
            bytes,
            files,
        })
    }
}

/// A working container, which is removed when this value is dropped.
pub struct Container {
    name: String,
    entrypoint: Vec<String>,
}

impl Container {
    pub async fn of(image: &Image) -> Result<Self> {
        let name = buildah(&["from", "--pull-never", &image.name]).await?;
        Ok(Self {
            name: name.trim().into(),
            entrypoint: image.entrypoint.clone(),
        })
    }

    /// Runs the entry point, on the host's network and with no capability. Arguments may follow.
    pub fn command(&self, options: &[String]) -> Command {
        let mut command = Command::new("buildah");
        // buildah would pass these in from the host, which no kubelet does.
        for name in ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"] {
            command.env_remove(name).env_remove(name.to_lowercase());
        }
        command
            .args(["run", "--isolation=chroot", "--cap-drop=all"])
            .args(options)
            .args([&self.name, "--"])
            .args(&self.entrypoint);
        command
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let _ = Command::new("buildah").args(["rm", &self.name]).output();
    }
}
