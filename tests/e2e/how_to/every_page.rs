//! What can be checked on any page without a cluster.

use std::process::Command;

use testbed::Tool;
use testbed::process::{Scratch, run};

use super::page::{Page, ROOT};

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let mut anchor = heading.to_lowercase().replace(' ', "-");
    anchor.retain(|c| c.is_alphanumeric() || matches!(c, '-' | '_'));
    anchor
}

fn relative_links(page: &Page) -> impl Iterator<Item = &str> {
    let links = page.prose.split("](").skip(1);
    let targets = links.map(|rest| rest.split_once(')').unwrap().0);
    targets.filter(|target| !target.starts_with("https://"))
}

fn resolves(page: &Page, link: &str) -> bool {
    let (file, section) = link.split_once('#').unwrap_or((link, ""));
    let target = match file {
        "" => page.path.clone(),
        _ => page.path.with_file_name(file),
    };
    let has_section = || {
        let headings = Page::read(&target).headings;
        headings.iter().any(|heading| anchor(heading) == section)
    };
    target.exists() && (section.is_empty() || has_section())
}

#[test]
fn every_link_resolves_and_the_readme_leads_to_every_page() {
    let pages = Page::all();
    let mut broken = Vec::new();
    for page in &pages {
        let links = relative_links(page).filter(|link| !resolves(page, link));
        broken.extend(links.map(|link| format!("{}: {link}", page.path.display())));
    }
    assert!(broken.is_empty(), "{broken:#?}");

    let (readme, others) = pages.split_first().unwrap();
    for page in others {
        let is_linked = relative_links(readme).any(|link| page.path.ends_with(link));
        assert!(is_linked, "the README lacks {}", page.path.display());
    }
}

/// The arguments of each `berth` in a block or between backticks, up to a pipe or a redirection.
fn berth_commands(page: &Page) -> Vec<String> {
    let blocks = page.blocks.iter().filter(|block| block.language == "sh");
    let scripts: String = blocks
        .map(|block| block.text.replace("\\\n", " "))
        .collect();
    let spans = page.prose.split('`').skip(1).step_by(2);
    (scripts.lines().chain(spans))
        .filter_map(|line| line.trim().strip_prefix("berth "))
        .map(|rest| rest.split(['|', '>', '#']).next().unwrap().to_owned())
        .collect()
}

/// Something valid in place of `NAME` or `[-A]`.
fn example(word: &str) -> &str {
    match word {
        "SHELL" => "bash",
        "NAME" | "NAMESPACE" => "example",
        _ => word.trim_matches(['[', ']']),
    }
}

#[test]
fn every_berth_command_parses() {
    let mut commands: Vec<_> = Page::all().iter().flat_map(berth_commands).collect();
    commands.sort();
    commands.dedup();
    assert!(!commands.is_empty());
    for command in commands {
        // The arguments before `--help` are parsed, and nothing is carried out.
        let output = Command::new(env!("CARGO_BIN_EXE_berth"))
            .env_clear()
            .args(command.split_whitespace().map(example))
            .arg("--help")
            .output()
            .unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "berth {command}: {error}");
    }
}

#[tokio::test]
async fn the_chart_accepts_every_block_of_values() {
    let home = Scratch::new().unwrap();
    let mut blocks: Vec<_> = Page::all()
        .into_iter()
        .flat_map(|page| page.blocks)
        .collect();
    blocks.retain(|block| {
        block
            .file_name()
            .is_some_and(|name| name.ends_with("values.yaml"))
    });
    assert!(!blocks.is_empty());
    for block in blocks {
        let mut helm = Tool::Helm.command().await.unwrap();
        helm.current_dir(ROOT)
            .env_clear()
            .env("HOME", home.path())
            .env("KUBECONFIG", "/dev/null")
            .args(["template", "berth", "charts/berth", "--namespace=berth"])
            .arg("--set=teleport.proxyAddr=teleport.example.com:443")
            .arg("--set=teleport.teleportClusterName=example")
            .arg("--set=teleport.managementClusterName=hub")
            .arg("--values")
            .arg(home.write("values.yaml", &block.text).unwrap());
        let output = run(&mut helm).await.unwrap();
        assert!(output.status.success(), "{block:?}: {}", output.stderr);
    }
}
