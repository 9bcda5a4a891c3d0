//! The testbed leaves nothing behind, however the process that uses it ends.

use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

use anyhow::Result;
use testbed::eventually;
use testbed::process::{Process, Scratch, Signal, run};

const TEST: &str = "nothing_outlives_its_owner";
/// Set when this test runs as the owner, to how the owner is to end.
const ENDING: &str = "TESTBED_OWNER_ENDING";

/// Holds a stopped child, a grandchild and a directory in a static, where no destructor runs.
async fn own_things(ending: &str) -> Result<()> {
    static HELD: OnceLock<(Process, Scratch)> = OnceLock::new();
    let child = Process::spawn(Command::new("/bin/sh").args(["-c", "sleep 600 & echo $!; wait"]))?;
    let directory = Scratch::new()?;
    let (child, directory) = HELD.get_or_init(|| (child, directory));
    let grandchild = eventually("a pid", async || child.stdout().trim().parse::<u32>()).await;
    child.signal(Signal::Stop);
    let line = format!(
        "owns {} {grandchild} {};",
        child.pid(),
        directory.path().display()
    );
    eprintln!("{line}");
    match ending {
        "return" => Ok(()),
        "panic" => panic!("as asked"),
        _ => std::future::pending().await,
    }
}

/// A zombie is dead: in a container there may be nobody to reap it.
async fn is_alive(pid: &str) -> Result<bool> {
    let state = run(Command::new("ps").args(["-o", "stat=", "-p", pid])).await?;
    Ok(state.status.success() && !state.stdout.trim().starts_with('Z'))
}

#[tokio::test]
async fn nothing_outlives_its_owner() -> Result<()> {
    if let Ok(ending) = std::env::var(ENDING) {
        return own_things(&ending).await;
    }
    for (ending, signal) in [
        ("return", None),
        ("panic", None),
        ("signal", Some(Signal::Term)),
        ("signal", Some(Signal::Kill)),
    ] {
        let mut command = Command::new(std::env::current_exe()?);
        let owner = Process::spawn(command.args([TEST, "--nocapture"]).env(ENDING, ending))?;
        let owned = eventually("the owner's report", async || {
            Some(
                owner
                    .stderr()
                    .split_once("owns ")?
                    .1
                    .split_once(';')?
                    .0
                    .to_owned(),
            )
        })
        .await;
        let [child, grandchild, directory] = owned.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("an odd report: {owned}");
        };
        if let Some(signal) = signal {
            assert!(is_alive(child).await? && is_alive(grandchild).await?);
            assert!(Path::new(directory).exists());
            owner.signal(signal);
        }
        owner.output().await;

        for pid in [child, grandchild] {
            eventually("the process to end", async || {
                matches!(is_alive(pid).await, Ok(false))
            })
            .await;
        }
        eventually("the directory to go", async || {
            !Path::new(directory).exists()
        })
        .await;
    }
    Ok(())
}

#[tokio::test]
async fn dropping_a_process_ends_it() -> Result<()> {
    let process = Process::spawn(Command::new("sleep").arg("600"))?;
    let pid = process.pid().to_string();
    assert!(is_alive(&pid).await?);
    drop(process);
    assert!(!is_alive(&pid).await?);
    Ok(())
}
