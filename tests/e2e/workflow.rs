//! The GitHub workflows, and the script with which a release packs the command line.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::Value;
use testbed::Tool;
use testbed::process::{Output, Scratch, run};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const PLATFORMS: [&str; 4] = ["linux-amd64", "linux-arm64", "darwin-amd64", "darwin-arm64"];

fn workflows() -> Vec<PathBuf> {
    let folder = fs::read_dir(format!("{ROOT}/.github/workflows")).unwrap();
    let workflows: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    assert!(workflows.iter().any(|path| path.ends_with("release.yaml")));
    workflows
}

fn read_yaml(path: &Path) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(path).unwrap()).unwrap()
}

#[tokio::test]
async fn the_workflows_pass_actionlint() {
    let mut actionlint = Tool::Actionlint.command().await.unwrap();
    actionlint.current_dir(ROOT).args(workflows());
    run(&mut actionlint).await.unwrap().success();
}

#[test]
fn every_action_is_pinned_by_its_hash() {
    let mut actions = Vec::new();
    for path in workflows() {
        let workflow = read_yaml(&path);
        for job in workflow["jobs"].as_object().unwrap().values() {
            let steps = job["steps"].as_array().into_iter().flatten();
            let used = steps.chain([job]).filter_map(|step| step["uses"].as_str());
            actions.extend(used.map(str::to_owned));
        }
    }
    actions.retain(|action| !action.starts_with("./"));
    assert!(!actions.is_empty());

    for action in actions {
        let (_, revision) = action.split_once('@').unwrap();
        let is_hash = hex::decode(revision).is_ok_and(|bytes| bytes.len() == 20);
        assert!(is_hash, "{action} is not pinned by its hash");
    }
}

/// Packs into `dist` a binary for each of the platforms, which holds the platform's name.
async fn pack(folder: &Scratch, platforms: &[&str]) -> Output {
    for platform in platforms {
        let binaries = folder.path().join(format!("binaries/berth-{platform}"));
        fs::create_dir_all(&binaries).unwrap();
        fs::write(binaries.join("berth"), platform).unwrap();
    }
    let mut script = Command::new(format!("{ROOT}/scripts/pack-binaries"));
    script.current_dir(folder.path());
    script.args(["v1.2.3", "https://example.com/berth", "binaries", "dist"]);
    run(&mut script).await.unwrap()
}

async fn tar(archive: &Path, args: &[&str]) -> String {
    let mut tar = Command::new("tar");
    tar.arg("--file").arg(archive).args(args);
    run(&mut tar).await.unwrap().success()
}

#[tokio::test]
async fn the_krew_manifest_leads_each_platform_to_its_own_binary() {
    let folder = Scratch::new().unwrap();
    pack(&folder, &PLATFORMS).await.success();
    let dist = folder.path().join("dist");
    let manifest = read_yaml(&dist.join("berth.yaml"));

    let mut platforms = Vec::new();
    for entry in manifest["spec"]["platforms"].as_array().unwrap() {
        let text = |pointer| entry.pointer(pointer).unwrap().as_str().unwrap();
        let os = text("/selector/matchLabels/os");
        let arch = text("/selector/matchLabels/arch");
        let platform = format!("{os}-{arch}");
        let downloads = "https://example.com/berth/releases/download/v1.2.3/";
        let archive = dist.join(text("/uri").strip_prefix(downloads).unwrap());

        let checksum = digest(&SHA256, &fs::read(&archive).unwrap());
        assert_eq!(text("/sha256"), hex::encode(checksum));
        let binary = tar(&archive, &["--extract", "--to-stdout", text("/bin")]).await;
        assert_eq!(binary, platform);

        // krew refuses an archive with a link, whose mode would begin with `l` or `h`.
        let listing = tar(&archive, &["--list", "--verbose"]).await;
        let files: Vec<_> = listing
            .lines()
            .map(|line| (&line[..10], line.rsplit(' ').next().unwrap()))
            .collect();
        let expected = [
            ("-rwxr-xr-x", "berth"),
            ("-rwxr-xr-x", "kubectl-berth"),
            ("-rw-r--r--", "LICENSE"),
        ];
        assert_eq!(files, expected);
        platforms.push(platform);
    }
    assert_eq!(platforms, PLATFORMS);
}

#[tokio::test]
async fn a_missing_binary_stops_the_packing() {
    let folder = Scratch::new().unwrap();
    let output = pack(&folder, &PLATFORMS[..3]).await;

    assert!(!output.status.success());
    assert!(output.stderr.contains("berth-darwin-arm64/berth"));
    assert!(!folder.path().join("dist/berth.yaml").exists());
}
