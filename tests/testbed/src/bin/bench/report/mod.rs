//! Progress, and the results. The files are written after each scenario, so a failure loses none.

mod figure;

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

pub use self::figure::{Figure, MAX, P50, P99, Unit};
use crate::Options;

pub struct Report {
    folder: PathBuf,
    options: Value,
    conditions: String,
    style: ProgressStyle,
    figures: RefCell<Vec<Figure>>,
}

pub struct Progress(ProgressBar);

impl Report {
    pub fn new(options: &Options) -> Result<Self> {
        let folder = options.out.clone();
        std::fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        let build = match (cfg!(debug_assertions), &options.berth) {
            (true, _) => "A debug build, whose figures mean nothing",
            (false, Some(_)) => "A given binary",
            (false, None) => "Release build",
        };
        let cores = std::thread::available_parallelism()?;
        Ok(Self {
            folder,
            options: json!(options),
            conditions: format!(
                "{build}; {cores} cores ({}) shared with etcd, the API server and the load; {} rounds.",
                std::env::consts::ARCH,
                options.rounds
            ),
            style: ProgressStyle::with_template("{bar:20} {pos}/{len} {elapsed:>4} {wide_msg}")?,
            figures: RefCell::default(),
        })
    }

    pub fn progress(&self, what: &str, steps: u32) -> Progress {
        let bar = ProgressBar::new(steps.into())
            .with_style(self.style.clone())
            .with_message(what.to_owned())
            .with_finish(ProgressFinish::AndLeave);
        bar.enable_steady_tick(Duration::from_secs(1));
        Progress(bar)
    }

    pub fn add(&self, figures: impl IntoIterator<Item = Figure>) -> Result<()> {
        self.figures.borrow_mut().extend(figures);
        for (file, content) in [
            ("results.json", format!("{:#}\n", self.json())),
            ("results.md", self.markdown()),
        ] {
            let path = self.folder.join(file);
            std::fs::write(&path, content)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    fn json(&self) -> Value {
        let judged = |figure: &Figure| {
            let mut row = json!(figure);
            row["result"] = json!(figure.result());
            row["spread"] = json!(figure.spread());
            row["met"] = json!(figure.is_met());
            row
        };
        let figures: Value = self.figures.borrow().iter().map(judged).collect();
        json!({"conditions": self.conditions, "options": self.options, "figures": figures})
    }

    pub fn markdown(&self) -> String {
        let figures = self.figures.borrow();
        let rows: String = figures.iter().map(|figure| figure.row() + "\n").collect();
        format!("{}\n\n{}\n{rows}", self.conditions, Figure::HEADING)
    }
}

impl Progress {
    /// Prints a line where there is no terminal to draw a bar on.
    pub fn step(&self) {
        let Self(bar) = self;
        bar.inc(1);
        if bar.is_hidden() {
            let (done, all) = (bar.position(), bar.length().unwrap_or_default());
            eprintln!("{done}/{all} {:.0?} {}", bar.elapsed(), bar.message());
        }
    }
}
