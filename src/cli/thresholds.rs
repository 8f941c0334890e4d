//! What fails a command besides a bug: drift past a threshold, or a verdict that judged nothing.

use clap::{Args, ValueEnum};

use crate::case::Verdict;
use crate::check::Drift;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Unwanted {
    Unsupported,
    ReferenceFault,
    Undecided,
    /// This gives status 1, since TVM was judged
    Rounding,
    None,
}

#[derive(Args)]
#[command(next_help_heading = "Gates")]
pub struct FailOn {
    /// The verdicts that give status 3, for a TVM that was not judged
    #[arg(
        long,
        value_name = "VERDICT",
        value_delimiter = ',',
        default_value = "unsupported,reference-fault,undecided"
    )]
    fail_on: Vec<Unwanted>,
}

impl FailOn {
    pub fn names(&self, verdict: Verdict) -> bool {
        self.fail_on.contains(&match verdict {
            Verdict::Unsupported => Unwanted::Unsupported,
            Verdict::ReferenceFault => Unwanted::ReferenceFault,
            Verdict::Undecided => Unwanted::Undecided,
            Verdict::Rounding => Unwanted::Rounding,
            _ => return false,
        })
    }

    /// Why a verdict gives the status for a TVM that was not judged, if it does.
    pub fn unjudged(&self, verdict: Verdict) -> Vec<String> {
        Vec::from_iter((self.names(verdict) && !verdict.is_judged()).then(|| format!("--fail-on names {verdict}")))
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
    #[command(flatten)]
    pub fail_on: FailOn,
    /// Exit with 1 if the cosine between TVM's outputs and the framework's is lower
    #[arg(long, value_name = "COSINE", value_parser = within(0.0, 1.0))]
    min_cosine: Option<f64>,
    /// Likewise for their ratio of signal to noise
    #[arg(long, value_name = "DB", value_parser = within(0.0, crate::check::EXACT_DB))]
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
        let is_unwanted = verdict.is_judged() && self.fail_on.names(verdict);
        is_unwanted.then(|| format!("--fail-on names {verdict}")).into_iter().chain(missed).collect()
    }
}
