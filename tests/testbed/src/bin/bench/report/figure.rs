//! One row of the results, and whether it meets its target.

use serde::Serialize;

/// A percentile and its name.
#[derive(Clone, Copy)]
pub struct Rank(usize, &'static str);

pub const P50: Rank = Rank(50, "p50");
pub const P99: Rank = Rank(99, "p99");
pub const MAX: Rank = Rank(100, "slowest");

impl Rank {
    /// By nearest rank, so that the result is a sample.
    fn of(self, samples: &[f64]) -> f64 {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let index = (sorted.len() * self.0).div_ceil(100).saturating_sub(1);
        sorted.get(index).copied().unwrap_or(f64::NAN)
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unit {
    Milliseconds,
    Seconds,
    Mebibytes,
    PercentOfCore,
    Count,
}

impl Unit {
    fn show(self, value: f64) -> String {
        let suffix = match self {
            Self::Milliseconds => " ms",
            Self::Seconds => " s",
            Self::Mebibytes => " MiB",
            Self::PercentOfCore => "% of a core",
            Self::Count => "",
        };
        let scale = if value < 10.0 { 100.0 } else { 10.0 };
        format!("{}{suffix}", (value * scale).round() / scale)
    }
}

#[derive(Serialize)]
struct Measure {
    /// Over the samples of all rounds.
    value: f64,
    rounds: Vec<f64>,
    samples: usize,
}

impl Measure {
    fn new(rank: Rank, rounds: &[Vec<f64>]) -> Self {
        let all = rounds.concat();
        Self {
            value: rank.of(&all),
            rounds: rounds.iter().map(|round| rank.of(round)).collect(),
            samples: all.len(),
        }
    }
}

#[derive(Serialize)]
struct Baseline {
    name: &'static str,
    #[serde(flatten)]
    measure: Measure,
}

#[derive(Serialize)]
pub struct Figure {
    pub what: String,
    unit: Unit,
    #[serde(skip)]
    rank: Rank,
    measured: Measure,
    baseline: Option<Baseline>,
    /// The most that [`Figure::result`] may be.
    pub target: Option<f64>,
}

impl Figure {
    pub fn new(what: &str, unit: Unit, value: f64) -> Self {
        Self::repeated(what, unit, &[vec![value]])
    }

    /// The median of rounds that have one value each.
    pub fn repeated(what: &str, unit: Unit, rounds: &[Vec<f64>]) -> Self {
        Self {
            what: what.into(),
            ..Self::sampled(what, P50, unit, rounds)
        }
    }

    pub fn sampled(what: &str, rank: Rank, unit: Unit, rounds: &[Vec<f64>]) -> Self {
        Self {
            what: format!("{what}, {}", rank.1),
            unit,
            rank,
            measured: Measure::new(rank, rounds),
            baseline: None,
            target: None,
        }
    }

    pub fn against_rounds(mut self, name: &'static str, rounds: &[Vec<f64>]) -> Self {
        let measure = Measure::new(self.rank, rounds);
        self.baseline = Some(Baseline { name, measure });
        self
    }

    pub fn at_most(mut self, limit: f64) -> Self {
        self.target = Some(limit);
        self
    }

    /// The ratio to the baseline if there is one, else the value.
    pub fn result(&self) -> f64 {
        self.measured.value
            / self
                .baseline
                .as_ref()
                .map_or(1.0, |baseline| baseline.measure.value)
    }

    /// The lowest and highest result of a round, if there were several.
    pub fn spread(&self) -> Option<(f64, f64)> {
        let baseline = |round| {
            self.baseline
                .as_ref()
                .map_or(1.0, |baseline| baseline.measure.rounds[round])
        };
        let rounds = self.measured.rounds.iter().enumerate();
        let results: Vec<_> = rounds.map(|(n, value)| value / baseline(n)).collect();
        (results.len() > 1).then(|| (Rank(0, "").of(&results), MAX.of(&results)))
    }

    pub fn is_met(&self) -> Option<bool> {
        self.target.map(|limit| self.result() <= limit)
    }

    /// A result or a target, in words.
    pub fn show(&self, result: f64) -> String {
        match self.baseline {
            Some(_) => format!("{result:.2}×"),
            None => self.unit.show(result),
        }
    }

    pub const HEADING: &str = "| What | Measured | Against | Ratio | Rounds | At most | Target |\n\
        |---|---|---|---|---|---|---|";

    pub fn row(&self) -> String {
        let baseline = self.baseline.as_ref();
        let range = |(low, high)| format!("{} to {}", self.show(low), self.show(high));
        let verdict = |is_met| if is_met { "met" } else { "**missed**" }.to_owned();
        let cells = [
            Some(self.what.clone()),
            Some(self.unit.show(self.measured.value)),
            baseline.map(|baseline| {
                format!(
                    "{}: {}",
                    baseline.name,
                    self.unit.show(baseline.measure.value)
                )
            }),
            baseline.map(|_| self.show(self.result())),
            self.spread().map(range),
            self.target.map(|limit| self.show(limit)),
            self.is_met().map(verdict),
        ];
        format!("| {} |", cells.map(Option::unwrap_or_default).join(" | "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_sample_of_nearest_rank() {
        let samples: Vec<f64> = (1..=200).rev().map(f64::from).collect();
        let ranks = [P50, P99, MAX].map(|rank| rank.of(&samples));
        assert_eq!(ranks, [100.0, 198.0, 200.0]);
    }

    #[test]
    fn the_ratio_is_of_all_samples_and_the_spread_of_each_round() {
        let berth = [vec![2.0, 3.0, 4.0], vec![6.0, 8.0, 9.0]];
        let floor = [vec![1.0, 2.0, 3.0], vec![2.0, 2.0, 2.0]];
        let figure = Figure::sampled("Wait", P50, Unit::Milliseconds, &berth)
            .against_rounds("floor", &floor)
            .at_most(1.9);
        assert_eq!(
            figure.row(),
            "| Wait, p50 | 4 ms | floor: 2 ms | 2.00× | 1.50× to 4.00× | 1.90× | **missed** |"
        );
    }

    #[test]
    fn no_samples_meet_no_target() {
        let figure = Figure::sampled("Wait", P50, Unit::Milliseconds, &[vec![]]);
        assert_eq!(figure.at_most(1.0).is_met(), Some(false));
    }
}
