//! The manual's commands and manifests, followed as a reader would. See `CONTRIBUTING.md`.

mod argo_cd;
mod connecting;
mod every_page;
mod gitops;
mod long_running;
mod operating;
pub mod page;
mod people;
mod restoring;
mod site;
mod tbot;
mod teams;
mod troubleshooting;
mod tutorial;
mod upgrade_agents;

#[track_caller]
fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is not in:\n{text}");
    }
}
