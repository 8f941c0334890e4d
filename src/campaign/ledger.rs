//! The bugs that a campaign knows, and those that wait to be minimized.
//!
//! A bug is stored as soon as it is seen, so that no way of ending a campaign loses it. The
//! minimized finding then takes the place of that first one.

use std::collections::BTreeMap;

use crate::case::{Case, Verdict};
use crate::error::{Error, Result};
use crate::finding::{Finding, Known, Minimized, Store, Summary, evasions, write_atomically};
use crate::identity::{Pattern, Sign};
use crate::judge::{Bug, Judgement};
use crate::report;
use crate::route::Route;
use crate::worker::Versions;

/// How many sightings of one sort may wait at once. They may be different bugs.
const WAITING_PER_SORT: usize = 8;
/// How many of the cases on which TVM could not be judged are kept.
const MOST_UNJUDGED: usize = 40;

/// Sightings that look alike before they are minimized: route, symptom, operator, and the operator
/// of the earlier guilty step if there is one.
type Sort = (Route, Sign, Option<&'static str>, Option<&'static str>);

fn sort(bug: &Bug) -> Sort {
    (bug.case.route, Sign::of(bug), bug.blamed_op(), bug.violation().and_then(|violation| violation.inherited_from))
}

struct Sighting {
    bug: Bug,
    sort: Sort,
    seen_s: f64,
    is_taken: bool,
}

#[derive(Default)]
struct History {
    /// Reductions that were started.
    reduced: usize,
    /// Those that gave nothing new.
    fruitless: u32,
    /// Sightings since the last one that was queued.
    passed: usize,
}

pub struct Ledger<'a> {
    store: &'a Store,
    /// The bugs that were known at the start.
    stored: Known,
    known: Known,
    /// How many sightings each known bug has explained.
    explained: BTreeMap<String, u64>,
    findings: BTreeMap<String, (Finding, Summary)>,
    waiting: BTreeMap<usize, Sighting>,
    tickets: usize,
    history: BTreeMap<Sort, History>,
    unjudged: usize,
    pub reductions: usize,
    pub reduction_compiles: usize,
}

impl<'a> Ledger<'a> {
    pub fn new(store: &'a Store, corpus: &[Case]) -> Self {
        let (explained, findings, waiting, history) = Default::default();
        Self {
            store,
            stored: Known::of(corpus),
            known: Known::of(corpus),
            explained,
            findings,
            waiting,
            tickets: 0,
            history,
            unjudged: 0,
            reductions: 0,
            reduction_compiles: 0,
        }
    }

    pub fn summaries(&self) -> Vec<Summary> {
        let mut summaries: Vec<_> = self.findings.values().map(|(_, summary)| summary.clone()).collect();
        summaries.sort_by(|a, b| a.first_seen_s.total_cmp(&b.first_seen_s));
        summaries
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn count(&self) -> usize {
        self.findings.len()
    }

    /// The sightings of each bug that was known before the campaign.
    pub fn seen_again(&self) -> BTreeMap<String, u64> {
        self.explained.iter().filter(|(id, _)| self.stored.has_id(id)).map(|(id, count)| (id.clone(), *count)).collect()
    }

    /// Counts a sighting of a known bug, and gives graphs in which to look behind a wrong result.
    /// They are given for its first sighting, its second, its fourth and so on.
    pub fn evasions(&mut self, bug: &Bug) -> Vec<Case> {
        let Some((id, pattern)) = self.known.explanation(bug) else { return vec![] };
        let count = self.explained.entry(id.clone()).or_default();
        *count += 1;
        if count.is_power_of_two() && bug.violation().is_some() { evasions(pattern, &bug.case) } else { vec![] }
    }

    /// Whether this symptom has been seen, so that it need not be confirmed again.
    pub fn has_seen(&self, bug: &Bug) -> bool {
        self.history.contains_key(&sort(bug)) || self.known.explains(bug)
    }

    fn save(&mut self, finding: Finding) -> Result<Summary> {
        let summary = report::save(self.store, &finding)?;
        self.findings.insert(finding.id.clone(), (finding, summary.clone()));
        Ok(summary)
    }

    /// Keeps a few of the cases on which TVM could not be judged, for a closer look.
    pub fn keep_unjudged(&mut self, case: &Case, judgement: &Judgement) -> Result<()> {
        if !matches!(judgement.verdict, Verdict::ReferenceFault | Verdict::Undecided) || self.unjudged == MOST_UNJUDGED
        {
            return Ok(());
        }
        self.unjudged += 1;
        let folder = self.store.root().join("unjudged");
        std::fs::create_dir_all(&folder).map_err(Error::io(&folder))?;
        let case = Case { comment: Some(judgement.summary()), ..case.clone() };
        write_atomically(
            &folder.join(format!("{}-{}-{}.json", case.route, judgement.verdict, self.unjudged)),
            &case.to_json(),
        )
    }

    pub fn sight(&mut self, bug: &Bug, now: f64, versions: &Versions) -> Result<()> {
        if self.known.explains(bug) {
            return Ok(());
        }
        let sort = sort(bug);
        let queued = self.waiting.values().filter(|sighting| sighting.sort == sort).count();
        let history = self.history.entry(sort.clone()).or_default();
        history.passed += 1;
        // Each reduction that gives nothing new makes the next one of that sort four times rarer.
        if queued >= WAITING_PER_SORT || history.passed < 4usize.saturating_pow(history.fruitless) {
            return Ok(());
        }
        history.passed = 0;
        if queued == 0 && history.reduced == 0 && sort.3.is_none() {
            self.save(Finding::new(bug.clone(), false, now, versions.clone()))?;
        }
        self.tickets += 1;
        self.waiting.insert(self.tickets, Sighting { bug: bug.clone(), sort, seen_s: now, is_taken: false });
        Ok(())
    }

    /// The sighting that is most likely to be a new bug, unless one of its sort is being minimized.
    pub fn take(&mut self) -> Option<(usize, Bug)> {
        let is_busy = |sort: &Sort| {
            self.waiting.values().any(|other| {
                other.is_taken
                    && (other.sort.0, other.sort.2) == (sort.0, sort.2)
                    && (sort.2.is_some() || other.sort.1 == sort.1)
            })
        };
        let rank = |Sighting { bug, sort, .. }: &Sighting| {
            // A wrong quantize explains wrong results in much that follows, so it goes first.
            let is_boundary = matches!(sort.2, Some("quantize" | "dequantize"));
            let mildness = std::cmp::Reverse(bug.violation().map(|violation| violation.kind));
            // In a longer region, the culprit is more likely to be one that a shorter one shows too.
            let nodes = &bug.case.graph.nodes;
            let region = bug.violation().into_iter().flat_map(|violation| &violation.region);
            let suspects = region.filter(|at| !nodes[**at].op.is_boundary()).count().max(1);
            (sort.3.is_some(), self.history[sort].reduced, !is_boundary, suspects, mildness, nodes.len())
        };
        let (&ticket, _) = self
            .waiting
            .iter()
            .filter(|(_, sighting)| !is_busy(&sighting.sort))
            .min_by_key(|(_, sighting)| rank(sighting))?;
        let sighting = self.waiting.get_mut(&ticket)?;
        sighting.is_taken = true;
        self.history.get_mut(&sighting.sort)?.reduced += 1;
        Some((ticket, sighting.bug.clone()))
    }

    /// Removes the findings for which `is_obsolete` holds.
    fn retire(&mut self, is_obsolete: impl Fn(&Finding) -> bool) -> Result<()> {
        let obsolete: Vec<_> = self
            .findings
            .values()
            .filter(|(finding, _)| is_obsolete(finding))
            .map(|(finding, _)| finding.id.clone())
            .collect();
        obsolete.into_iter().try_for_each(|id| {
            self.findings.remove(&id);
            self.store.remove(&id)
        })
    }

    /// Records how a reduction ended, and gives the finding if it is new.
    pub fn settle(
        &mut self,
        ticket: usize,
        minimized: Option<Minimized>,
        versions: Versions,
    ) -> Result<Option<(Finding, Summary)>> {
        let sighting = self.waiting.remove(&ticket).expect("a ticket is settled once");
        let first = Finding::new(sighting.bug, false, sighting.seen_s, versions.clone());
        let is_placeholder =
            |finding: &Finding| !finding.is_minimal && finding.id == first.id && sighting.sort.3.is_none();
        let Some(Minimized { bug, is_minimal, variations, compiles, cause }) = minimized else {
            self.history.entry(sighting.sort.clone()).or_default().fruitless += 1;
            return self.retire(is_placeholder).map(|()| None);
        };
        if !is_minimal {
            return Ok(None);
        }
        (self.reductions, self.reduction_compiles) = (self.reductions + 1, self.reduction_compiles + compiles);
        let pattern = Pattern::of(&bug);
        let mut finding = Finding { variations, ..Finding::new(bug, true, sighting.seen_s, versions.clone()) };
        let is_new = cause.is_none() && !self.known.has_id(&finding.id) && !self.known.explains(&finding.bug);
        let is_replaced = |other: &Finding| {
            is_placeholder(other)
                || if other.is_minimal { is_new && pattern.supersedes(&other.bug) } else { pattern.covers(&other.bug) }
        };

        let covered = self.waiting.extract_if(.., |_, other| !other.is_taken && pattern.covers(&other.bug));
        let seen = covered
            .map(|(_, other)| other.seen_s)
            .chain(self.findings.values().filter(|(other, _)| is_replaced(other)).map(|(other, _)| other.first_seen_s));
        finding.first_seen_s = (seen.fold(finding.first_seen_s, f64::min) * 10.0).round() / 10.0;
        // The new finding is on disk before those that it replaces are removed.
        let summary = is_new.then(|| self.save(finding.clone())).transpose()?;
        self.retire(|other| !(is_new && other.id == finding.id) && is_replaced(other))?;
        self.history.entry(sighting.sort.clone()).or_default().fruitless += u32::from(!is_new);
        self.known.add(finding.id.clone(), pattern);
        if let Some(cause) = cause {
            self.sight(&cause, sighting.seen_s, &versions)?;
        }
        Ok(summary.map(|summary| (finding, summary)))
    }
}
