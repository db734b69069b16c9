//! Prints the results as a Markdown table, and checks each result against its target.

use std::fmt;

use super::sampling::Figures;

/// A limit on the ratio of Airlock's figure to the baseline's figure.
#[derive(Clone, Copy)]
enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Target {
    fn is_met_by(self, ratio: f64) -> bool {
        match self {
            Self::AtMost(limit) => ratio <= limit,
            Self::AtLeast(limit) => ratio >= limit,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtMost(limit) => write!(formatter, "at most {limit}"),
            Self::AtLeast(limit) => write!(formatter, "at least {limit}"),
        }
    }
}

/// One result. `docs/performance.md` repeats the two labels, so change them in both places.
pub struct Row<'a> {
    measurement_label: &'a str,
    baseline_label: &'a str,
    figures: Figures,
    unit: &'a str,
    target: Option<Target>,
}

impl<'a> Row<'a> {
    /// Creates a row with no target.
    pub fn new(measurement_label: &'a str, baseline_label: &'a str, figures: Figures, unit: &'a str) -> Self {
        Self { measurement_label, baseline_label, figures, unit, target: None }
    }

    pub fn ratio_at_most(self, limit: f64) -> Self {
        Self { target: Some(Target::AtMost(limit)), ..self }
    }

    pub fn ratio_at_least(self, limit: f64) -> Self {
        Self { target: Some(Target::AtLeast(limit)), ..self }
    }
}

/// The table on stdout. Each row is printed as soon as it is measured.
pub struct Table {
    has_missed_target: bool,
}

impl Table {
    pub fn print_header() -> Self {
        println!("| Measurement | Compared with | Airlock | Baseline | Ratio | Target |");
        println!("|---|---|---|---|---|---|");
        Self { has_missed_target: false }
    }

    pub fn print(&mut self, row: Row<'_>) {
        let Row { measurement_label, baseline_label, figures, unit, target } = row;
        let Figures { airlock, baseline } = figures;
        let ratio = airlock / baseline;
        let verdict = match target {
            None => String::new(),
            Some(target) if target.is_met_by(ratio) => format!("{target}: met"),
            Some(target) => {
                self.has_missed_target = true;
                format!("{target}: MISSED")
            }
        };
        let decimals = if airlock.min(baseline) < 30.0 { 2 } else { 0 };
        let figure_cells = format!("{airlock:.decimals$} {unit} | {baseline:.decimals$} {unit}");
        println!("| {measurement_label} | {baseline_label} | {figure_cells} | {ratio:.2} | {verdict} |");
    }

    pub fn has_missed_target(&self) -> bool {
        self.has_missed_target
    }
}
