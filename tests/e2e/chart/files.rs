//! The chart is whole in plain files, since Flux drops symbolic links from a Git source.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::CHART;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// All below `folder` that is not a folder itself. Links are not followed.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut entries = Vec::new();
    for child in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        if child.file_type().unwrap().is_dir() {
            entries.extend(self::entries(&child.path()));
        } else {
            entries.push(child.path());
        }
    }
    entries
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let read = |path: PathBuf| {
        let name = path.strip_prefix(folder).unwrap().to_owned();
        (name, fs::read(path).unwrap())
    };
    entries(folder).into_iter().map(read).collect()
}

fn command_to_copy(folder: &str) -> String {
    format!("`rm -r {CHART}/{folder} && cp -r {folder} {CHART}/`")
}

#[test]
fn the_chart_has_no_symbolic_link() {
    for path in entries(&root().join(CHART)) {
        assert!(
            !path.is_symlink(),
            "{} is a link: put a copy in its place, as in {}",
            path.display(),
            command_to_copy("crds")
        );
    }
}

#[test]
fn the_charts_copies_of_the_crds_and_dashboards_are_current() {
    for folder in ["crds", "dashboards"] {
        assert!(
            contents(&root().join(folder)) == contents(&root().join(CHART).join(folder)),
            "{CHART}/{folder} differs from {folder}: run {}",
            command_to_copy(folder)
        );
    }
}
