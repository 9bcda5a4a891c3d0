//! controller-runtime's envtest archive: etcd, kube-apiserver and kubectl without micromamba.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail, ensure};
use aws_lc_rs::digest::{SHA256, digest};

use crate::process::run;

pub const RELEASE: &str = "envtest-v1.34.1";
pub const PROGRAMS: &str = "controller-tools/envtest";
const DOWNLOADS: &str = "https://github.com/kubernetes-sigs/controller-tools/releases/download";

pub struct Archive {
    url: String,
    sha256: String,
}

impl Archive {
    pub fn for_this_machine() -> Result<Self> {
        let (platform, sha256) = match (OS, ARCH) {
            ("linux", "x86_64") => (
                "linux-amd64",
                "c8500090806ed5ce4064eeeb2a5666476a5168c1f4ff0eadd54fe59b22c4baa7",
            ),
            ("linux", "aarch64") => (
                "linux-arm64",
                "cb56759108ea15933abf79d8573bbf66cca8c13e20425d7bc9f95941a060649d",
            ),
            ("macos", "x86_64") => (
                "darwin-amd64",
                "84d47d6c3a2fa4d14571249b4cccfafad1eb77087bb680693553b438b8ec8c43",
            ),
            ("macos", "aarch64") => (
                "darwin-arm64",
                "f25c213bc88582750935b370fa2c6108f0259b9c8f59ece5a82345d48858fc7d",
            ),
            _ => bail!("there is no archive for {OS} on {ARCH}"),
        };
        Ok(Self {
            url: format!("{DOWNLOADS}/{RELEASE}/{RELEASE}-{platform}.tar.gz"),
            sha256: sha256.into(),
        })
    }

    pub async fn unpack(&self, root: &Path) -> Result<()> {
        fs::create_dir_all(root)?;
        let file = root.join("archive.tar.gz");
        let mut curl = Command::new("curl");
        curl.args(["--fail", "--silent", "--show-error", "--location"])
            .args(["--connect-timeout", "30", &self.url, "--output"])
            .arg(&file);
        run(&mut curl).await?.checked()?;

        let found = sha256(&file)?;
        ensure!(
            found == self.sha256,
            "{} has the checksum {found}, not {}",
            self.url,
            self.sha256
        );
        let mut tar = Command::new("tar");
        tar.arg("-xzf").arg(&file).arg("-C").arg(root);
        run(&mut tar).await?.checked()?;
        Ok(fs::remove_file(file)?)
    }
}

fn sha256(file: &Path) -> Result<String> {
    Ok(hex::encode(digest(&SHA256, &fs::read(file)?)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::Scratch;

    async fn local_archive(scratch: &Scratch) -> Archive {
        fs::create_dir_all(scratch.path().join(PROGRAMS)).unwrap();
        scratch.write(&format!("{PROGRAMS}/etcd"), "etcd").unwrap();
        let mut tar = Command::new("tar");
        tar.current_dir(scratch.path())
            .args(["-czf", "envtest.tar.gz", PROGRAMS]);
        run(&mut tar).await.unwrap().success();
        let file = scratch.path().join("envtest.tar.gz");
        Archive {
            url: format!("file://{}", file.display()),
            sha256: sha256(&file).unwrap(),
        }
    }

    #[tokio::test]
    async fn an_archive_with_the_right_checksum_is_unpacked() {
        let scratch = Scratch::new().unwrap();
        let root = scratch.path().join("root");
        local_archive(&scratch).await.unpack(&root).await.unwrap();
        assert_eq!(fs::read(root.join(PROGRAMS).join("etcd")).unwrap(), b"etcd");
    }

    #[tokio::test]
    async fn an_altered_archive_is_not_unpacked() {
        let scratch = Scratch::new().unwrap();
        let root = scratch.path().join("root");
        let archive = Archive {
            sha256: "0".repeat(64),
            ..local_archive(&scratch).await
        };
        let error = archive.unpack(&root).await.unwrap_err();
        assert!(error.to_string().contains("has the checksum"), "{error}");
        assert!(!root.join(PROGRAMS).exists());
    }
}
