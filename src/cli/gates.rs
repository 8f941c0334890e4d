//! What fails a `check` besides a bug: drift past a threshold, or a verdict that judged nothing.

use clap::{Args, ValueEnum};

use crate::case::Verdict;
use crate::import::Drift;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Unwanted {
    Rounding,
    Unsupported,
    ReferenceFault,
    Undecided,
}

impl From<Unwanted> for Verdict {
    fn from(unwanted: Unwanted) -> Self {
        match unwanted {
            Unwanted::Rounding => Self::Rounding,
            Unwanted::Unsupported => Self::Unsupported,
            Unwanted::ReferenceFault => Self::ReferenceFault,
            Unwanted::Undecided => Self::Undecided,
        }
    }
}

fn within(low: f64, high: f64) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.parse().ok().filter(|number| (low..=high).contains(number));
        number.ok_or_else(|| format!("give a number from {low} to {high}"))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Gates")]
pub struct Gates {
    /// Exit with 1 on these verdicts too
    #[arg(long, value_name = "VERDICT", value_delimiter = ',')]
    fail_on: Vec<Unwanted>,
    /// Exit with 1 if the cosine between TVM's outputs and the framework's is lower
    #[arg(long, value_name = "COSINE", value_parser = within(0.0, 1.0))]
    min_cosine: Option<f64>,
    /// Likewise for their ratio of signal to noise
    #[arg(long, value_name = "DB", value_parser = within(0.0, crate::import::EXACT_DB))]
    min_sqnr: Option<f64>,
    /// Likewise for the share of their top classes that agree
    #[arg(long, value_name = "SHARE", value_parser = within(0.0, 1.0))]
    min_top1: Option<f64>,
}

impl Gates {
    pub fn has_thresholds(&self) -> bool {
        self.min_cosine.or(self.min_sqnr).or(self.min_top1).is_some()
    }

    /// Why each gate that is not passed is not. A threshold on what could not be measured is not passed.
    pub fn failures(&self, verdict: Verdict, drift: Option<Drift>) -> Vec<String> {
        let measures = [
            ("--min-cosine", self.min_cosine, drift.map(|drift| drift.cosine)),
            ("--min-sqnr", self.min_sqnr, drift.map(|drift| drift.sqnr_db)),
            ("--min-top1", self.min_top1, drift.and_then(|drift| drift.top1)),
        ];
        let missed = measures.into_iter().filter_map(|(flag, least, measured)| match (least?, measured) {
            (least, Some(measured)) => (measured < least).then(|| format!("{measured} is below {flag} {least}")),
            (_, None) => Some(format!("there is nothing to measure for {flag}")),
        });
        let is_unwanted = self.fail_on.iter().any(|unwanted| verdict == Verdict::from(*unwanted));
        is_unwanted.then(|| format!("--fail-on names {verdict}")).into_iter().chain(missed).collect()
    }
}
