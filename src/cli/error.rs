//! Why a command failed, and the exit code that says so.

use std::io;

use crate::{kubernetes, teleport};

pub const FAILURE: u8 = 1;
pub const BAD_USAGE: u8 = 2;
const TIMED_OUT: u8 = 3;
const PERMANENT: u8 = 4;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Kubeconfig(#[from] kubernetes::config::Error),
    #[error(transparent)]
    Setup(#[from] kubernetes::SetupError),
    #[error(transparent)]
    Kubernetes(#[from] kubernetes::Error),
    #[error(transparent)]
    Teleport(#[from] teleport::Error),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    TimedOut(String),
    /// Waiting longer would not help.
    #[error("{0}")]
    Permanent(String),
}

impl Error {
    pub fn is_denied(&self) -> bool {
        matches!(self, Self::Kubernetes(error) if error.is_denied())
    }

    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Kubeconfig(_)
            | Self::Setup(_)
            | Self::Kubernetes(_)
            | Self::Teleport(_)
            | Self::Output(_)
            | Self::Failed(_) => FAILURE,
            Self::Usage(_) => BAD_USAGE,
            Self::TimedOut(_) => TIMED_OUT,
            Self::Permanent(_) => PERMANENT,
        }
    }
}

/// Only the message is shown to the user. A `clap::Error` counts as bad usage.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// clap's message, without the usage that it appends.
pub fn one_line(usage: &clap::Error) -> String {
    let text = usage.to_string();
    let lines = text
        .lines()
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more information"))
        .map(str::trim)
        .filter(|line| !line.is_empty());
    lines.collect::<Vec<_>>().join(" ")
}
