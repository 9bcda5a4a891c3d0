name: advisories

# An advisory can appear while the code stands still, so this also runs every day. It is kept out
# of `ci` so that a new advisory does not fail pull requests that change no dependency.
on:
  schedule:
    - cron: "23 5 * * *"
  pull_request:
    paths: [Cargo.lock, deny.toml, .github/workflows/advisories.yaml]
  workflow_call:
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Check every released platform's crates against RustSec and deny.toml
        run: |
          micromamba create --yes --override-channels --channel conda-forge --prefix "$RUNNER_TEMP/tools" cargo-deny
          "$RUNNER_TEMP/tools/bin/cargo-deny" --locked check
