//! The GitHub workflow.

use testbed::Tool;
use testbed::process::run;

#[tokio::test]
async fn the_workflow_passes_actionlint() {
    let mut actionlint = Tool::Actionlint.command().await.unwrap();
    actionlint
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .arg(".github/workflows/ci.yaml");
    run(&mut actionlint).await.unwrap().success();
}
