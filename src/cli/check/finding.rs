//! The result of one check, and how results are shown.

use std::fmt::Display;

use console::style;
use serde::Serialize;

use crate::cli::output::{plain, row, table};

#[derive(Debug, Serialize)]
pub struct Finding {
    check: &'static str,
    pub result: Grade,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
    /// A shell command that carries the fix out, or that shows what is needed for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Ok,
    /// It could not be tested, or it matters only in some setups.
    Warning,
    Failed,
}

impl Finding {
    pub fn ok(check: &'static str, detail: impl Display) -> Self {
        Self {
            check,
            result: Grade::Ok,
            detail: detail.to_string(),
            fix: None,
            command: None,
        }
    }

    pub fn warning(check: &'static str, detail: impl Display, fix: impl Display) -> Self {
        Self {
            result: Grade::Warning,
            ..Self::failed(check, detail, fix)
        }
    }

    pub fn failed(check: &'static str, detail: impl Display, fix: impl Display) -> Self {
        Self {
            check,
            result: Grade::Failed,
            detail: detail.to_string(),
            fix: Some(fix.to_string()),
            command: None,
        }
    }

    pub fn with_command(self, command: impl Into<Option<String>>) -> Self {
        Self {
            command: command.into(),
            ..self
        }
    }

    pub fn has_command(&self) -> bool {
        self.command.is_some()
    }

    /// Replaces the fix, and with it the command.
    pub fn with_fix(self, fix: impl Display) -> Self {
        Self {
            fix: Some(fix.to_string()),
            command: None,
            ..self
        }
    }

    /// Begins the detail with `subject`, for a check that is made more than once.
    pub fn about(self, subject: impl Display) -> Self {
        Self {
            detail: format!("{subject}: {}", self.detail),
            ..self
        }
    }
}

pub fn render(findings: &[Finding]) -> String {
    let mut rows = Vec::new();
    for finding in findings {
        let grade = match finding.result {
            Grade::Ok => style("ok").green(),
            Grade::Warning => style("warning").yellow(),
            Grade::Failed => style("FAILED").red().bold(),
        };
        rows.push(row([&grade, &finding.check, &plain(&finding.detail)]));
        for (label, text) in [("fix", &finding.fix), ("run", &finding.command)] {
            if let Some(text) = text {
                rows.push(row([&"", &"", &format!("{label}: {}", plain(text))]));
            }
        }
    }
    table(rows)
}
