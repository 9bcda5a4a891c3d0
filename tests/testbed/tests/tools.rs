//! Where programs are looked for, and what is said when one cannot be had.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use testbed::Tool;
use testbed::process::{Scratch, run};

const TEST: &str = "assets_come_before_path_and_a_missing_program_says_what_to_install";
/// Set when this test runs again in an environment of its own.
const LOOKING: &str = "TESTBED_LOOKING_FOR_ETCD";

async fn look_for_etcd(assets: &Path, path: &Path, cache: &Path) -> Result<String> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args([TEST, "--nocapture"])
        .env(LOOKING, "1")
        .env("KUBEBUILDER_ASSETS", assets)
        .env("PATH", path)
        .env("XDG_CACHE_HOME", cache);
    run(&mut command).await?.checked()
}

#[tokio::test]
async fn assets_come_before_path_and_a_missing_program_says_what_to_install() -> Result<()> {
    if std::env::var_os(LOOKING).is_some() {
        println!("{:?}", Tool::Etcd.path().await);
        return Ok(());
    }
    let (assets, path, empty) = (Scratch::new()?, Scratch::new()?, Scratch::new()?);
    let (in_assets, on_path) = (assets.write("etcd", "")?, path.write("etcd", "")?);
    let empty = empty.path();

    let found = look_for_etcd(assets.path(), path.path(), empty).await?;
    assert!(found.contains(&format!("Ok({in_assets:?})")), "{found}");
    let found = look_for_etcd(empty, path.path(), empty).await?;
    assert!(found.contains(&format!("Ok({on_path:?})")), "{found}");
    let missing = look_for_etcd(empty, empty, empty).await?;
    for advice in ["etcd is missing", "micromamba", "curl and tar"] {
        assert!(missing.contains(advice), "{missing}");
    }
    Ok(())
}
