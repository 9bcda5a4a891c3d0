//! What reaches the terminal: results on stdout, progress on stderr, colour only on a terminal.

use std::{
    fmt::Display,
    io::{self, Write},
    ops::ControlFlow,
};

use chrono::TimeDelta;
use console::{StyledObject, measure_text_width, style};
use serde::Serialize;

use super::error::Error;
use crate::{input::yaml, telemetry::logging::escape_controls};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Wide,
    Json,
    Yaml,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Output {
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    pub output: Format,
}

impl Output {
    pub fn print<T: Serialize + ?Sized>(
        self,
        result: &T,
        as_text: impl FnOnce(&T) -> String,
    ) -> Result<(), Error> {
        print(self.render(result, as_text)?)
    }

    /// YAML is written for one item at a time, since its tree is many times the size of its text.
    pub fn print_list<T: Serialize>(
        self,
        items: &[T],
        as_text: impl FnOnce(&[T]) -> String,
    ) -> Result<(), Error> {
        if self.output != Format::Yaml || items.is_empty() {
            return self.print(items, as_text);
        }
        items
            .chunks(1)
            .try_for_each(|item| print(yaml::render(&item)))
    }

    pub fn render<T: Serialize + ?Sized>(
        self,
        result: &T,
        as_text: impl FnOnce(&T) -> String,
    ) -> io::Result<String> {
        Ok(match self.output {
            Format::Text | Format::Wide => as_text(result),
            Format::Json => serde_json::to_string_pretty(result)? + "\n",
            Format::Yaml => yaml::render(&result),
        })
    }
}

/// A closed pipe, as when piping to `head`, is not an error.
pub fn print(text: impl AsRef<[u8]>) -> Result<(), Error> {
    print_while_read(text).map(drop)
}

/// Returns `Break` once the pipe is closed.
pub fn print_while_read(text: impl AsRef<[u8]>) -> Result<ControlFlow<()>, Error> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_ref()).and(stdout.flush()) {
        Ok(()) => Ok(ControlFlow::Continue(())),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(ControlFlow::Break(())),
        Err(error) => Err(error.into()),
    }
}

/// Prints one line on stderr. Errors are ignored, since there is nowhere to report them.
pub fn note(line: impl Display) {
    writeln!(io::stderr(), "{}", plain(line)).ok();
}

/// Escapes control characters, so that text from a cluster cannot control the terminal.
pub fn plain(text: impl Display) -> String {
    escape_controls(&text.to_string())
}

pub fn coloured(text: impl Display, good: bool) -> StyledObject<String> {
    let text = style(plain(text));
    if good { text.green() } else { text.yellow() }
}

/// Aligns columns as kubectl does. Cells may be coloured.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    continued_table(rows, &mut Vec::new())
}

/// Aligns with the rows printed earlier, whose column `widths` it only increases.
pub fn continued_table(
    rows: impl IntoIterator<Item = Vec<String>>,
    widths: &mut Vec<usize>,
) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    widths.resize(rows.iter().map(Vec::len).fold(widths.len(), usize::max), 0);
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = measure_text_width(cell).max(*width);
        }
    }
    let line = |row: &Vec<String>| {
        let padded: String = row
            .iter()
            .zip(&*widths)
            .map(|(cell, width)| cell.clone() + &" ".repeat(width + 3 - measure_text_width(cell)))
            .collect();
        format!("{}\n", padded.trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn row<const N: usize>(cells: [&dyn Display; N]) -> Vec<String> {
    cells.map(ToString::to_string).into()
}

/// The two largest units: `40ms`, `1.5s`, `3m20s`, `11h59m`, `29d23h`.
pub fn span(time: TimeDelta) -> String {
    let milliseconds = time.num_milliseconds().max(0);
    let seconds = time.num_seconds();
    match seconds {
        ..1 => format!("{milliseconds}ms"),
        1..60 => format!("{seconds}.{}s", milliseconds % 1000 / 100),
        60..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h{}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d{}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// `1 Cluster`, `2 Clusters`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colour_takes_no_room_in_a_table() {
        let green = style("ok").green().force_styling(true);
        let text = table([row([&"NAME", &"AGE"]), row([&green, &""]), row([&"a", &1])]);
        assert_eq!(
            console::strip_ansi_codes(&text),
            "NAME   AGE\nok\na      1\n"
        );
    }

    #[test]
    fn spans_keep_two_units() {
        let spans = [-5, 40, 1550, 200_000, 43_199_000, 2_591_999_000]
            .map(|milliseconds| span(TimeDelta::milliseconds(milliseconds)));
        assert_eq!(spans, ["0ms", "40ms", "1.5s", "3m20s", "11h59m", "29d23h"]);
    }
}
