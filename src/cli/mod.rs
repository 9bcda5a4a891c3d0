//! The command line, and the process around each command.

mod account_token;
mod bootstrap;
mod change;
mod check;
mod connection;
mod crds;
mod credential;
mod error;
mod fleet;
mod gc;
mod help;
mod infer;
mod installation;
mod instance;
mod kubeconfig;
mod objects;
mod order;
mod output;
mod reflector;
mod release;
mod renew;
mod revoke;
mod run;
mod scope;
mod status;
mod target;
mod value;
mod wait;

use std::{
    env,
    io::{self, Write},
    panic,
    process::{self, ExitCode},
};

use clap::{CommandFactory, Parser, Subcommand, error::ErrorKind};

use self::{
    error::{BAD_USAGE, FAILURE, Failure, one_line},
    output::print,
};
use crate::telemetry::logging::escape_controls;

/// All work takes one lock, so a second thread would only add context switches and a second heap.
const WORKER_THREADS: usize = 1;

/// Gives every Cluster API cluster a Teleport kubeconfig Secret, the moment it can have one.
#[derive(Parser)]
#[command(name = "berth", version, args_override_self = true)]
#[command(after_help = "A command's flags, such as -n and --context, may also come before it.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the operator
    #[command(after_help = help::RUN)]
    Run(Box<run::Args>),
    /// Print the CustomResourceDefinitions
    #[command(after_help = help::CRDS)]
    Crds,
    /// Wait until the kubeconfig of a Cluster or a grant is usable
    #[command(after_help = help::WAIT)]
    Wait(wait::Args),
    /// Print the kubeconfig of a Cluster or a grant
    #[command(after_help = help::KUBECONFIG)]
    Kubeconfig(kubeconfig::Args),
    /// Print the current certificate and key, as kubectl's exec plugin
    #[command(after_help = help::CREDENTIAL)]
    Credential(credential::Args),
    /// Show the fleet, or one Cluster's timeline and the next step to take
    #[command(after_help = help::STATUS)]
    Status(status::Args),
    /// Renew tokens and kubeconfigs now, and wait for the result
    #[command(after_help = help::RENEW)]
    Renew(renew::Args),
    /// Lock the kubeconfigs of a Cluster, a grant, a namespace or the fleet, and issue new ones
    #[command(after_help = help::REVOKE)]
    Revoke(revoke::Args),
    /// Print the Teleport roles, bots and join tokens that berth needs
    #[command(after_help = help::BOOTSTRAP)]
    Bootstrap(bootstrap::Args),
    /// Test an installation, and say how to fix each failure
    #[command(after_help = help::check())]
    Check(check::Args),
    /// List what berth has left behind, in Kubernetes and Teleport, and remove it
    #[command(after_help = help::gc())]
    Gc(gc::Args),
    /// Let go of the Clusters, for an uninstall or to go back to teleport-operator
    #[command(after_help = help::RELEASE)]
    Release(release::Args),
    /// Print the completion script for a shell
    #[command(after_help = help::COMPLETIONS)]
    Completions { shell: clap_complete::Shell },
}

impl Command {
    async fn execute(self) -> Result<(), Failure> {
        match self {
            Self::Run(args) => run::run(*args).await,
            Self::Crds => Ok(print(crds::manifest())?),
            Self::Wait(args) => Ok(wait::run(args).await?),
            Self::Kubeconfig(args) => Ok(kubeconfig::run(args).await?),
            Self::Credential(args) => Ok(credential::run(args).await?),
            Self::Status(args) => Ok(status::run(args).await?),
            Self::Renew(args) => Ok(renew::run(args).await?),
            Self::Revoke(args) => Ok(revoke::run(args).await?),
            Self::Bootstrap(args) => Ok(bootstrap::run(args).await?),
            Self::Check(args) => Ok(check::run(args).await?),
            Self::Gc(args) => Ok(gc::run(args).await?),
            Self::Release(args) => Ok(release::run(args).await?),
            Self::Completions { shell } => Ok(print(completions(shell))?),
        }
    }
}

fn completions(shell: clap_complete::Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "berth", &mut script);
    script
}

pub fn main() -> ExitCode {
    end_process_on_panic();
    let Err(failure) = start() else {
        return ExitCode::SUCCESS;
    };
    let (line, code) = match failure.downcast_ref::<clap::Error>() {
        Some(usage) if is_help(usage) => usage.exit(),
        Some(usage) => (one_line(usage), BAD_USAGE),
        None => (
            format!("error: {failure}"),
            failure
                .downcast_ref()
                .map_or(FAILURE, error::Error::exit_code),
        ),
    };
    let _ = writeln!(io::stderr(), "{}", escape_controls(&line));
    code.into()
}

fn start() -> Result<(), Failure> {
    let cli = Cli::try_parse_from(order::command_first(
        &Cli::command(),
        env::args_os().collect(),
    ))?;
    // Fails only if a provider is installed already.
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

/// Tokio would catch a task's panic, and leave the operator running without that task.
fn end_process_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(FAILURE.into());
    }));
}

fn is_help(usage: &clap::Error) -> bool {
    !usage.use_stderr() || usage.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
}

#[cfg(test)]
mod tests {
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
