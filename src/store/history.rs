//! What a campaign counts, and the record of its runs that an output folder keeps.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::{Skipped, Versioned, write_atomically};
use crate::case::{Case, Verdict, now};
use crate::error::Result;
use crate::oracle::Judgement;
use crate::route::Route;
use crate::triage::alternatives;

const NAME: &str = "campaign";
/// How many reasons are kept for each verdict that is no bug.
const MOST_NOTES: usize = 40;
/// A longer timeline drops every other point.
const MOST_POINTS: usize = 400;

/// What became of the graphs with one operator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OperatorTally {
    pub ran: u64,
    /// Those that ran, and in which it was blamed.
    pub guilty: u64,
    /// Those that did not run, whichever of their operators was the cause.
    pub failed: u64,
}

/// How `allclose(rtol=1e-2, atol=1e-3)` against the framework would have judged the graphs that ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Allclose {
    pub caught: u64,
    pub missed: u64,
    pub false_alarms: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// The version of the TVM that ran the graphs.
    pub tvm: Option<String>,
    pub screened: u64,
    pub compiled: u64,
    pub executions: u64,
    /// How many of the compiled graphs held a quantized tensor.
    #[serde(default)]
    pub quantized: u64,
    pub verdicts: BTreeMap<Verdict, u64>,
    /// Lines and branches reached in TVM's Python, and functions in its C++.
    pub coverage: usize,
    /// The reasons given for `unsupported`, `reference-fault` and `undecided`, with their counts.
    pub notes: BTreeMap<Verdict, BTreeMap<String, u64>>,
    pub operators: BTreeMap<String, OperatorTally>,
    pub allclose: Allclose,
}

impl Tally {
    pub fn new() -> Self {
        Self { verdicts: Verdict::VARIANTS.iter().map(|verdict| (*verdict, 0)).collect(), ..Self::default() }
    }

    pub fn graphs(&self) -> u64 {
        self.verdicts.values().sum()
    }

    /// Whether TVM ran a graph and was judged on it. Where several quantized ones were tried, one of those must
    /// have run.
    pub fn is_judged(&self) -> bool {
        const SEVERAL: u64 = 5;
        let quantized = || ["quantize", "dequantize"].into_iter().filter_map(|op| self.operators.get(op));
        let is_unquantized = quantized().any(|op| op.ran == 0 && op.failed >= SEVERAL);
        [Verdict::Match, Verdict::Rounding, Verdict::WrongResult]
            .iter()
            .any(|verdict| self.verdicts.get(verdict) > Some(&0))
            && !is_unquantized
    }

    pub fn count(&mut self, case: &Case, judgement: &Judgement) {
        let (verdict, has_run) = (judgement.verdict, judgement.executions > 0);
        self.compiled += u64::from(has_run);
        self.quantized += u64::from(has_run && case.is_quantized());
        self.executions += judgement.executions as u64;
        *self.verdicts.entry(verdict).or_default() += 1;
        for op in case.graph.nodes.iter().map(|node| node.op.name()).unique() {
            let tally = self.operators.entry(op.into()).or_default();
            *if has_run { &mut tally.ran } else { &mut tally.failed } += 1;
            tally.guilty += u64::from(judgement.bugs.iter().any(|bug| bug.blamed_op() == Some(op)));
        }
        match (verdict, judgement.is_close) {
            (Verdict::WrongResult, Some(false)) => self.allclose.caught += 1,
            (Verdict::WrongResult, Some(true)) => self.allclose.missed += 1,
            (Verdict::Match | Verdict::Rounding, Some(false)) => self.allclose.false_alarms += 1,
            (Verdict::Unsupported | Verdict::ReferenceFault | Verdict::Undecided, _) => {
                let (notes, reason) = (self.notes.entry(verdict).or_default(), judgement.summary());
                let has_room = notes.len() < MOST_NOTES || notes.contains_key(&reason);
                *notes.entry(if has_room { reason } else { "other reasons".into() }).or_default() += 1;
            }
            _ => {}
        }
    }
}

/// The state of a run at one time, over all its routes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub seconds: f64,
    pub graphs: u64,
    pub coverage: usize,
    pub findings: usize,
}

/// One run of `fuzz`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub elapsed_s: f64,
    pub seed: u64,
    /// 0 for a campaign that is no shard.
    #[serde(default)]
    pub shard: u16,
    pub started: Option<String>,
    pub routes: BTreeMap<Route, Tally>,
    pub timeline: Vec<Point>,
}

impl Run {
    pub fn new(seed: u64, shard: u16, routes: impl Iterator<Item = Route>) -> Self {
        let routes = routes.map(|route| (route, Tally::new())).collect();
        Self { seed, shard, started: Some(now()), routes, ..Self::default() }
    }

    /// Adds the present to the timeline, whose points spread out as it grows.
    pub fn mark(&mut self, findings: usize) {
        let (tallies, seconds) = (self.routes.values(), (self.elapsed_s * 10.0).round() / 10.0);
        let (graphs, coverage) = (tallies.clone().map(Tally::graphs).sum(), tallies.map(|tally| tally.coverage).sum());
        let gap = (seconds / MOST_POINTS as f64).max(1.0);
        if matches!(self.timeline[..], [.., before, last] if last.seconds - before.seconds < gap) {
            self.timeline.pop();
        }
        self.timeline.push(Point { seconds, graphs, coverage, findings });
        if self.timeline.len() > MOST_POINTS {
            self.timeline = self.timeline.iter().copied().step_by(2).collect();
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    runs: Vec<Run>,
}

impl Versioned for Stored {}

/// The runs that went into an output folder, in order.
#[derive(Debug)]
pub struct History {
    file: PathBuf,
    pub runs: Vec<Run>,
}

impl History {
    /// A damaged file stays as it is, and the history goes on in the next one.
    pub fn load(out: &Path, skipped: &mut Skipped) -> Result<Self> {
        for file in alternatives(NAME).map(|name| out.join(format!("{name}.json"))) {
            // Past the last file, an error is the folder's.
            let stored =
                if file.exists() { skipped.or_note(&file, Stored::read(&file)) } else { Some(Stored::read(&file)?) };
            if let Some(stored) = stored {
                return Ok(Self { file, runs: stored.unwrap_or_default().runs });
            }
        }
        unreachable!("there is no end of names")
    }

    /// Writes its runs, and then `more`.
    pub fn save(&self, more: &[Run]) -> Result<()> {
        write_atomically(&self.file, Stored { runs: [&self.runs, more].concat() }.to_json())
    }
}
