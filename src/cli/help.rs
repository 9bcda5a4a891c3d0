//! The examples and exit codes at the end of each command's `--help`.

use super::installation::overrides_help;

pub const RUN: &str = "\
Examples:
  berth run --namespace berth --management-cluster hub --proxy-addr teleport.example.com:443

Exit codes:
  0  The operator was told to stop, or --dry-run has printed its plan.
  1  The operator could not start, or could not go on.
  2  The command line is wrong.";

pub const CRDS: &str = "\
Examples:
  berth crds | kubectl apply --server-side --filename -

Exit codes:
  0  The definitions were printed.
  1  The output could not be written.
  2  The command line is wrong.";

pub const WAIT: &str = "\
Examples:
  berth wait prod -n org-acme --timeout 20m --print > prod.kubeconfig
  berth wait --grant ci -n org-acme --print --exec > prod.kubeconfig

Exit codes:
  0  The kubeconfig is usable.
  1  A request failed.
  2  The command line is wrong.
  3  The time ran out.
  4  Waiting will not help, for the reason on stderr.";

pub const KUBECONFIG: &str = "\
Examples:
  berth kubeconfig prod -n org-acme > prod.kubeconfig
  berth kubeconfig --grant ci -n org-acme --exec > prod.kubeconfig

Exit codes:
  0  The kubeconfig was printed.
  1  There is no usable kubeconfig yet, or a request failed.
  2  The command line is wrong.
  4  There is no usable kubeconfig, and waiting will not help.";

pub const CREDENTIAL: &str = "\
The kubeconfig from `berth kubeconfig --exec` calls this command. The output holds a private key.

Examples:
  berth credential --secret ci -n org-acme --teleport-name hub.org-acme.prod-3f9a1c7e

Exit codes:
  0  The credential was printed.
  1  The Secret has no usable kubeconfig yet, or the request failed.
  2  The command line is wrong.
  4  The Secret has failed, or is now for another cluster.";

pub const STATUS: &str = "\
Examples:
  berth status -A --unhealthy -o wide
  berth status prod -n org-acme

Exit codes:
  0  The status was printed, whatever it says.
  1  There is no Cluster or grant of that name, or a request failed.
  2  The command line is wrong.";

pub const RENEW: &str = "\
Examples:
  berth renew prod -n org-acme
  berth renew --all -A

Exit codes:
  0  The operator has carried out the renewal.
  1  The Cluster cannot be renewed now, or a request failed.
  2  The command line is wrong.
  3  The time ran out. The operator will still carry out the renewal.
  4  Waiting will not help, for the reason on stderr.";

pub const REVOKE: &str = "\
Examples:
  berth revoke --grant ci -n org-acme
  berth revoke prod -n org-acme --yes

Exit codes:
  0  The kubeconfigs are revoked.
  1  A request failed, or the test of a kubeconfig did.
  2  The command line is wrong, or there is no terminal and no --yes.
  3  The time ran out. The operator will still carry out the revocation.
  4  berth cannot revoke a kubeconfig, for the reason on stderr.";

pub const BOOTSTRAP: &str = "\
Examples:
  berth bootstrap --management-cluster hub | tctl create
  berth bootstrap --management-cluster hub --format operator > teleport.yaml

Exit codes:
  0  The resources were printed.
  1  A request failed, or the join type cannot work for this cluster.
  2  The command line is wrong.";

const CHECK: &str = "\
Examples:
  berth check
  berth check --deep -n berth

Exit codes:
  0  No check failed, though there may be warnings.
  1  A check or a request failed.
  2  The command line is wrong, or the operator's settings were not found.";

const GC: &str = "\
Examples:
  berth gc
  berth gc --yes

Exit codes:
  0  The leftovers were listed, or with --yes removed.
  1  A request failed, or the command refused to remove anything.
  2  The command line is wrong, or the operator's settings were not found.";

pub const RELEASE: &str = "\
Examples:
  berth release --dry-run
  berth release

Exit codes:
  0  Every Cluster was released, or --dry-run has printed the changes.
  1  The operator still runs, a Cluster was left out, or a request failed.
  2  The command line is wrong.";

pub const COMPLETIONS: &str = "\
Examples:
  berth completions bash > ~/.local/share/bash-completion/completions/berth

Exit codes:
  0  The script was printed.
  1  The output could not be written.
  2  The command line is wrong.";

pub fn check() -> String {
    format!("{}\n\n{CHECK}", overrides_help())
}

pub fn gc() -> String {
    format!("{}\n\n{GC}", overrides_help())
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use crate::cli::Cli;

    /// The indented lines under a heading.
    fn section<'a>(help: &'a str, heading: &str) -> Vec<&'a str> {
        let lines = help.lines().skip_while(|line| *line != heading).skip(1);
        lines.map_while(|line| line.strip_prefix("  ")).collect()
    }

    #[test]
    fn every_command_has_examples_that_parse_and_its_exit_codes() {
        for command in Cli::command().get_subcommands_mut() {
            let name = command.get_name().to_owned();
            let help = command.render_long_help().to_string();

            let examples = section(&help, "Examples:");
            assert!(!examples.is_empty(), "{name} has no example");
            for example in examples {
                let line = example.split(['|', '>']).next().unwrap();
                let words: Vec<_> = line.split_whitespace().collect();
                assert_eq!(words[..2], ["berth", &name]);
                if let Err(error) = Cli::try_parse_from(words) {
                    panic!("{example}: {error}");
                }
            }

            let codes = section(&help, "Exit codes:");
            let codes: Vec<_> = codes.iter().map(|line| &line[..1]).collect();
            assert!(codes.starts_with(&["0", "1", "2"]), "{name}: {codes:?}");

            let describes_the_operators_flags = help.contains("BERTH_PROXY_ADDR");
            assert_eq!(describes_the_operators_flags, name == "run", "{name}");
        }
    }
}
