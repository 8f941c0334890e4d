//! What a campaign is asked to do.

use std::path::PathBuf;
use std::time::Duration;

use super::Change;
use crate::case::Case;
use crate::generate::Constraints;
use crate::route::Route;
use crate::store::Record;
use crate::store::seeds::Seed;

#[derive(Clone, Copy, Debug)]
pub enum Budget {
    Time(Duration),
    /// For each route.
    Cases(u64),
}

/// A part of the search that a benchmark turns off, to see what it is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Part {
    /// Ranking candidates, mutation and screening
    Guidance,
    Screening,
    /// Steering by the functions reached in TVM's C++
    Native,
    /// ONNX's node tests
    NodeTests,
    /// Inputs on ties and range ends
    Aiming,
}

pub struct Plan {
    /// One for each route.
    pub constraints: Vec<Constraints>,
    /// The one of those on which emulated GPUs get a share of the time.
    pub gpu_route: Option<Route>,
    pub budget: Budget,
    pub seed: u64,
    /// Campaigns with one seed and different shards draw different graphs.
    pub shard: u16,
    pub jobs: usize,
    /// Report legal differences too.
    pub strict: bool,
    pub timeout: Duration,
    /// Stored cases: their bugs are known, and their graphs are mutated.
    pub corpus: Vec<Case>,
    pub seeds: Vec<Seed>,
    /// What earlier campaigns in the folder had no time to minimize.
    pub unreduced: Vec<Record>,
    /// The stored bugs to run again.
    pub retests: Vec<Retest>,
    /// It makes the campaign a gate, whose harnesses have a base.
    pub change: Option<Change>,
    pub without: Vec<Part>,
}

/// A stored bug to run again.
pub struct Retest {
    pub case: Case,
    /// Its file, if it is a finding of the campaign's own folder. Only those are written to.
    pub file: Option<PathBuf>,
}
