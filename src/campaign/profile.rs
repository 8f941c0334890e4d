//! Where a campaign's time goes.

use std::collections::BTreeMap;
use std::time::Instant;

use serde::Serialize;

use super::schedule::FEW_GRAPHS;
use super::{Budget, Campaign};
use crate::case::Case;
use crate::oracle::Harness;
use crate::route::Route;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    /// Drawing and ranking graphs, and drawing their inputs.
    Drawing,
    Screening,
    /// Importing graphs, and building them at LLVM's level 0.
    Unoptimized,
    /// The same at its default level.
    Optimized,
    /// Running those in the framework and in TVM, and judging the results.
    Judging,
    /// All three for an emulated GPU.
    Emulating,
    /// The experiments by which known bugs, or a gate's base, explain failures.
    Explaining,
    Reducing,
}

/// The seconds of all jobs together.
pub type Profile = BTreeMap<Route, BTreeMap<Activity, f64>>;

/// The share of the time for compiling that goes to LLVM's default level, at which users build.
const OPTIMIZED_SHARE: f64 = 0.25;
/// Where the clock plays no part, one graph in so many is built there. That takes about the same share.
const OPTIMIZED_EVERY: u64 = 12;

impl Campaign<'_> {
    /// Whether the graph at this position of a round is due to be built at LLVM's default level. Those cost so much
    /// more that they come by turns, and not by chance.
    pub(super) fn is_optimized(&self, route: Route, position: u64) -> bool {
        let mut state = self.state();
        let graphs = state.tally(route).graphs();
        if let Budget::Cases(_) = self.plan.budget {
            return (graphs + position + 1).is_multiple_of(OPTIMIZED_EVERY);
        }
        let seconds = |activity| state.profile.get(&route).and_then(|own| own.get(&activity)).map_or(0.0, |time| *time);
        let [optimized, unoptimized] = [Activity::Optimized, Activity::Unoptimized].map(seconds);
        graphs >= FEW_GRAPHS && position == 0 && optimized < OPTIMIZED_SHARE * (optimized + unoptimized)
    }

    fn spend(&self, route: Route, activity: Activity, seconds: f64) {
        *self.state().profile.entry(route).or_default().entry(activity).or_default() += seconds;
    }

    /// Does some work, and adds its time to an activity.
    pub(super) fn timed<T>(&self, route: Route, activity: Activity, work: impl FnOnce() -> T) -> T {
        let (start, done) = (Instant::now(), work());
        self.spend(route, activity, start.elapsed().as_secs_f64());
        done
    }

    /// As `timed`, for a part of the work of compiling and judging a graph.
    pub(super) fn compiling<T>(&self, harness: &mut Harness, case: &Case, work: impl FnOnce(&mut Harness) -> T) -> T {
        if case.options.is_emulated() {
            return self.timed(case.route, Activity::Emulating, || work(harness));
        }
        let (start, before, done) = (Instant::now(), harness.compile_s, work(harness));
        let level = if case.options.fast_codegen { Activity::Unoptimized } else { Activity::Optimized };
        let compile_s = harness.compile_s - before;
        self.spend(case.route, level, compile_s);
        self.spend(case.route, Activity::Judging, start.elapsed().as_secs_f64() - compile_s);
        done
    }
}
