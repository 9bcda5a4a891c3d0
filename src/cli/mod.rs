//! The command line, and the process around each command.

mod crds;
mod run;

use std::{
    error::Error,
    io::{self, Write},
    panic,
    process::{self, ExitCode},
};

use clap::{Parser, Subcommand, error::ErrorKind};

use crate::telemetry::logging::escape_controls;

const WORKER_THREADS: usize = 2;
const FAILURE: u8 = 1;
const BAD_USAGE: u8 = 2;

/// Gives every Cluster API cluster a Teleport kubeconfig Secret, the moment it can have one.
#[derive(Parser)]
#[command(name = "berth", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the operator
    Run(Box<run::Args>),
    /// Print the CustomResourceDefinition
    Crds,
}

/// Its text is all that the user is told. A `clap::Error` counts as bad usage.
type Failure = Box<dyn Error + Send + Sync>;

impl Command {
    async fn execute(self) -> Result<(), Failure> {
        match self {
            Self::Run(args) => run::run(*args).await,
            Self::Crds => Ok(print(&crds::manifest())?),
        }
    }
}

pub fn main() -> ExitCode {
    end_process_on_panic();
    let Err(failure) = start() else {
        return ExitCode::SUCCESS;
    };
    let (line, code) = match failure.downcast_ref::<clap::Error>() {
        Some(usage) if is_help(usage) => usage.exit(),
        Some(usage) => (one_line(usage), BAD_USAGE),
        None => (format!("error: {failure}"), FAILURE),
    };
    let _ = writeln!(io::stderr(), "{}", escape_controls(&line));
    code.into()
}

fn start() -> Result<(), Failure> {
    let cli = Cli::try_parse()?;
    // Fails only if there is one already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(WORKER_THREADS)
        .enable_all()
        .build()?;
    let result = runtime.block_on(cli.command.execute());
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// The runtime would catch a task's panic, and leave half an operator running.
fn end_process_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(FAILURE.into());
    }));
}

/// A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

fn is_help(usage: &clap::Error) -> bool {
    !usage.use_stderr() || usage.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
}

/// What clap has to say, without the usage that it appends.
fn one_line(usage: &clap::Error) -> String {
    let text = usage.to_string();
    let lines = text
        .lines()
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more information"))
        .map(str::trim)
        .filter(|line| !line.is_empty());
    lines.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use std::env;

    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_command_line_is_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn bad_usage_is_told_in_one_line() {
        let usage = Cli::try_parse_from(["berth", "crds", "--wide"])
            .err()
            .unwrap();
        assert_eq!(
            one_line(&usage),
            "error: unexpected argument '--wide' found"
        );
    }

    /// Runs itself again as a child, which is the process that has to end.
    #[tokio::test]
    async fn a_background_task_that_dies_ends_the_process() {
        const CHILD: &str = "BERTH_TEST_CHILD";
        if env::var_os(CHILD).is_some() {
            end_process_on_panic();
            let _ = tokio::spawn(async { panic!("the task died") }).await;
            return;
        }
        let child = process::Command::new(env::current_exe().unwrap())
            .args([
                "a_background_task_that_dies_ends_the_process",
                "--nocapture",
            ])
            .env(CHILD, "1")
            .output()
            .unwrap();
        assert_eq!(child.status.code(), Some(FAILURE.into()));
        assert!(String::from_utf8_lossy(&child.stderr).contains("the task died"));
    }
}
