//! A page of the manual, split into prose and fenced blocks.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub struct Page {
    pub path: PathBuf,
    pub headings: Vec<String>,
    /// All that is outside the blocks.
    pub prose: String,
    pub blocks: Vec<Block>,
}

#[derive(Debug)]
pub struct Block {
    /// The last heading above it.
    pub heading: String,
    pub language: String,
    pub text: String,
}

impl Page {
    /// A relative path counts from the repository's root.
    pub fn read(path: impl AsRef<Path>) -> Self {
        let path = Path::new(ROOT).join(path);
        let text = fs::read_to_string(&path).unwrap();
        let mut headings = Vec::new();
        let mut prose = String::new();
        let mut blocks = Vec::new();
        let mut lines = text.split_inclusive('\n');
        while let Some(line) = lines.next() {
            if let Some(language) = line.trim().strip_prefix("```") {
                let body = lines.by_ref().take_while(|line| line.trim() != "```");
                blocks.push(Block {
                    heading: headings.last().cloned().unwrap(),
                    language: language.into(),
                    text: body.collect(),
                });
                continue;
            }
            if line.starts_with('#') {
                headings.push(line.trim_start_matches('#').trim().to_owned());
            }
            prose += line;
        }
        Self {
            path,
            headings,
            prose,
            blocks,
        }
    }

    /// The README, the other pages outside `docs`, and every page under `docs`.
    pub fn all() -> Vec<Self> {
        let named = [
            "README.md",
            "CHANGELOG.md",
            "CONTRIBUTING.md",
            "SECURITY.md",
            "charts/berth/README.md",
        ];
        let mut pages = Vec::from(named.map(Self::read));
        let mut paths = vec![Path::new(ROOT).join("docs")];
        while let Some(path) = paths.pop() {
            if path.is_dir() {
                let entries = fs::read_dir(path).unwrap();
                paths.extend(entries.map(|entry| entry.unwrap().path()));
            } else if path.extension().is_some_and(|extension| extension == "md") {
                pages.push(Self::read(path));
            }
        }
        pages
    }
}

impl Block {
    /// A YAML block names its file in a comment on its first line.
    pub fn file_name(&self) -> Option<&str> {
        let name = self.text.lines().next()?.strip_prefix("# ")?;
        (self.language == "yaml" && name.ends_with(".yaml")).then_some(name)
    }

    pub fn yaml(&self) -> Value {
        serde_saphyr::from_str(&self.text).unwrap()
    }
}

/// A page's commands and manifests, in order. Dropping it fails the test if any was not taken, so
/// that a block cannot be added to the page and go untested.
pub struct Steps(VecDeque<Block>);

impl Steps {
    pub fn of(path: &str) -> Self {
        let blocks = Page::read(path).blocks.into_iter();
        Self(blocks.filter(|block| block.language != "text").collect())
    }

    /// The next block, which must stand under `heading`.
    #[track_caller]
    pub fn take(&mut self, heading: &str) -> Block {
        let block = self.0.pop_front().expect("the page has another block");
        assert_eq!(block.heading, heading, "{}", block.text);
        block
    }
}

impl Drop for Steps {
    fn drop(&mut self) {
        let is_done = self.0.is_empty() || std::thread::panicking();
        assert!(is_done, "no test follows {:#?}", self.0);
    }
}
