//! The bugs that a campaign knows, and the sightings that wait to be minimized.
//!
//! A sighting is stored as soon as it is queued, so that no way of ending a campaign loses it. It
//! leaves the disk only once a finding or a known bug covers it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::case::{Case, Verdict};
use crate::error::{Error, Result};
use crate::finding::{CASE_FILE, Finding, Known, Minimized, Store, Summary, evasions, tenths, write_atomically};
use crate::identity::{Pattern, Sign};
use crate::judge::{Bug, Judgement};
use crate::locate::are_twins;
use crate::report;
use crate::route::Route;
use crate::worker::{Stage, Versions};

/// How many sightings of one sort may wait at once. They may be different bugs.
const WAITING_PER_SORT: usize = 8;
/// How many reductions may pass a wrong result by. Crashes cost less, and a long campaign keeps finding them.
pub const PATIENCE: usize = 30;
/// How many of the cases on which TVM could not be judged are kept.
const MOST_UNJUDGED: usize = 40;

/// Sightings that look alike before they are minimized.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Sort {
    route: Route,
    sign: Sign,
    op: Option<&'static str>,
    /// The operator of the earlier guilty step, if there is one.
    inherited_from: Option<&'static str>,
}

impl Sort {
    fn of(bug: &Bug) -> Self {
        let inherited_from = bug.violation().and_then(|violation| violation.inherited_from);
        Self { route: bug.case.route, sign: Sign::of(bug), op: bug.blamed_op(), inherited_from }
    }

    /// Whether minimizing a sighting of this sort may well explain one of the other.
    fn is_akin(&self, other: &Self) -> bool {
        (self.route, self.op) == (other.route, other.op) && (self.op.is_some() || self.sign == other.sign)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Queued,
    Taken,
    /// It could not be minimized, and is left for a later campaign.
    Parked,
}

struct Sighting {
    bug: Bug,
    sort: Sort,
    seen_s: f64,
    /// How many reductions there had been when it was queued.
    reductions: usize,
    turn: Turn,
    /// Its case on disk: that of an unreduced finding, or a file among those that wait.
    file: PathBuf,
}

/// What has been spent on one sort.
#[derive(Default)]
struct Effort {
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
    /// This campaign's findings, by their case's file.
    findings: BTreeMap<PathBuf, (Finding, Summary)>,
    waiting: BTreeMap<usize, Sighting>,
    tickets: usize,
    efforts: BTreeMap<Sort, Effort>,
    unjudged: usize,
    pub reductions: usize,
    pub reduction_compiles: usize,
}

impl<'a> Ledger<'a> {
    pub fn new(store: &'a Store, corpus: &[Case]) -> Self {
        let (explained, findings, waiting, efforts) = Default::default();
        Self {
            store,
            stored: Known::of(corpus),
            known: Known::of(corpus),
            explained,
            findings,
            waiting,
            tickets: 0,
            efforts,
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

    /// Counts a sighting of a known bug, if it is one. Gives that bug's pattern, and its sightings so far.
    pub fn count_known(&mut self, bug: &Bug) -> Option<(&Pattern, u64)> {
        let (id, pattern) = self.known.explanation(bug)?;
        let count = self.explained.entry(id.clone()).or_default();
        *count += 1;
        Some((pattern, *count))
    }

    /// As `count_known`, and gives graphs in which to look behind a wrong result. They are given for its
    /// first sighting, its second, its fourth and so on.
    pub fn evasions(&mut self, bug: &Bug) -> Vec<Case> {
        let Some((pattern, count)) = self.count_known(bug) else { return vec![] };
        if count.is_power_of_two() && bug.violation().is_some() { evasions(pattern, &bug.case) } else { vec![] }
    }

    pub fn explains(&self, bug: &Bug) -> bool {
        self.known.explains(bug)
    }

    /// Whether a crash would add nothing: it is explained, or will be once those that wait are minimized.
    pub fn foresees(&self, crash: &Bug) -> bool {
        let sort = Sort::of(crash);
        let is_foretold = |other: &Sighting| sort.sign.is_telling() && Pattern::of(&other.bug).covers(crash);
        self.explains(crash) || self.queued(&sort).count() >= WAITING_PER_SORT || self.queued(&sort).any(is_foretold)
    }

    fn queued(&self, sort: &Sort) -> impl Iterator<Item = &Sighting> {
        self.waiting.values().filter(move |other| other.sort == *sort && other.turn != Turn::Parked)
    }

    /// Whether this symptom has been seen, so that it need not be confirmed again.
    pub fn has_seen(&self, bug: &Bug) -> bool {
        self.efforts.contains_key(&Sort::of(bug)) || self.known.explains(bug)
    }

    fn save(&mut self, finding: Finding) -> Result<Summary> {
        let summary = report::save(self.store, &finding)?;
        self.findings.insert(summary.outcome.path.clone(), (finding, summary.clone()));
        Ok(summary)
    }

    /// Stores a sighting as an unreduced finding if it may be one and its id is free, or else as a case that waits.
    fn shelve(&mut self, finding: Finding, may_be_finding: bool) -> Result<PathBuf> {
        if may_be_finding && !self.store.folder(&finding.id).exists() {
            Ok(self.save(finding)?.outcome.path)
        } else {
            self.store.keep_waiting(&finding.case())
        }
    }

    /// Removes a stored case, unless a sighting still rests on it.
    fn discard(&mut self, file: &Path) -> Result<()> {
        if self.waiting.values().any(|sighting| sighting.file == file) {
            return Ok(());
        }
        self.findings.remove(file);
        self.store.remove(file)
    }

    /// Keeps a few of the cases on which TVM could not be judged, for a closer look.
    pub fn keep_unjudged(&mut self, case: &Case, judgement: &Judgement) -> Result<()> {
        if !matches!(judgement.verdict, Verdict::ReferenceFault | Verdict::Undecided) || self.unjudged == MOST_UNJUDGED
        {
            return Ok(());
        }
        self.unjudged += 1;
        let name = format!("{}-{}-{}", case.route, judgement.verdict, self.unjudged);
        self.set_aside("unjudged", &name, case, judgement.summary())
    }

    /// Stores a case that is no finding, with the reason as its comment.
    fn set_aside(&self, folder: &str, name: &str, case: &Case, reason: String) -> Result<()> {
        let folder = self.store.root().join(folder);
        std::fs::create_dir_all(&folder).map_err(Error::io(&folder))?;
        let case = Case { comment: Some(reason), ..case.clone() };
        write_atomically(&folder.join(format!("{name}.json")), &case.to_json())
    }

    /// Sets a minimized bug aside if it is another form of a finding, and says whether it is.
    fn set_twin_aside(&self, Finding { id, bug, location, .. }: &Finding) -> Result<bool> {
        let is_twin = |other: &&Finding| other.id != *id && are_twins((bug, location), (&other.bug, &other.location));
        let Some(first) = self.findings.values().map(|(other, _)| other).find(is_twin) else { return Ok(false) };
        self.set_aside("twins", id, &bug.sequence(), format!("Another form of {}", first.id)).map(|()| true)
    }

    /// Queues a sighting that is stored in `file`, by this campaign or an earlier one.
    pub fn queue(&mut self, bug: Bug, seen_s: f64, file: PathBuf) {
        let sort = Sort::of(&bug);
        self.efforts.entry(sort.clone()).or_default();
        self.tickets += 1;
        self.waiting.insert(
            self.tickets,
            Sighting { bug, sort, seen_s, reductions: self.reductions, turn: Turn::Queued, file },
        );
    }

    pub fn sight(&mut self, bug: &Bug, now: f64, versions: &Versions) -> Result<()> {
        if self.known.explains(bug) {
            return Ok(());
        }
        let sort = Sort::of(bug);
        let queued = self.queued(&sort).count();
        let effort = self.efforts.entry(sort.clone()).or_default();
        effort.passed += 1;
        // Each reduction that gives nothing new makes the next one of that sort four times rarer.
        if queued >= WAITING_PER_SORT || effort.passed < 4usize.saturating_pow(effort.fruitless) {
            return Ok(());
        }
        effort.passed = 0;
        let is_first = queued == 0 && effort.reduced == 0 && sort.inherited_from.is_none();
        let file = self.shelve(Finding::new(bug.clone(), false, now, versions.clone()), is_first)?;
        self.queue(bug.clone(), now, file);
        Ok(())
    }

    /// Orders sightings, the one that is most likely to be a new bug first.
    fn rank(&self, Sighting { bug, sort, reductions, .. }: &Sighting) -> impl Ord + use<> {
        // A wrong quantize explains wrong results in much that follows, so it goes first.
        let is_boundary = matches!(sort.op, Some("quantize" | "dequantize"));
        let mildness = std::cmp::Reverse(bug.violation().map(|violation| violation.kind));
        // In a longer region, the culprit is more likely to be one that a shorter one shows too.
        let nodes = &bug.case.graph.nodes;
        let region = bug.violation().into_iter().flat_map(|violation| &violation.region);
        let suspects = region.filter(|at| !nodes[**at].op.is_boundary()).count().max(1);
        // A crash in conversion is reduced without a compile, and then steers the campaign past itself.
        let is_cheap = bug.stage() == Some(Stage::Convert);
        let turn = (sort.inherited_from.is_some(), self.efforts[sort].reduced);
        let is_overdue = bug.violation().is_some() && self.reductions >= reductions + PATIENCE;
        (turn, !is_overdue, !is_boundary, !is_cheap, suspects, mildness, nodes.len())
    }

    /// The next sighting to minimize, of those that are not akin to one that is being minimized.
    pub fn take(&mut self) -> Option<(usize, Bug)> {
        let is_busy =
            |sort: &Sort| self.waiting.values().any(|other| other.turn == Turn::Taken && other.sort.is_akin(sort));
        let ready = self.waiting.iter().filter(|(_, other)| other.turn == Turn::Queued && !is_busy(&other.sort));
        let (&ticket, _) = ready.min_by_key(|(_, sighting)| self.rank(sighting))?;
        let sighting = self.waiting.get_mut(&ticket)?;
        sighting.turn = Turn::Taken;
        self.efforts.get_mut(&sighting.sort)?.reduced += 1;
        Some((ticket, sighting.bug.clone()))
    }

    /// Keeps a sighting that could not be minimized. The flaky ones of one sign share a finding.
    fn park(&mut self, ticket: usize, mut sighting: Sighting, finding: Finding) -> Result<()> {
        let first = sighting.file.clone();
        if finding.standing.is_flaky && first != self.store.folder(&finding.id).join(CASE_FILE) {
            let is_new = !self.stored.has_id(&finding.id);
            sighting.file = self.shelve(finding, is_new)?;
        }
        self.waiting.insert(ticket, Sighting { turn: Turn::Parked, ..sighting });
        self.discard(&first)
    }

    /// Takes out the sightings and findings that are mere instances of a minimized one. Gives the file of
    /// each, and when it was seen.
    fn absorb(&mut self, finding: &Finding, is_new: bool) -> Vec<(PathBuf, f64)> {
        let (pattern, mut cause) = (finding.standing.pattern(&finding.bug), Known::default());
        cause.learn(finding);
        let covered = self.waiting.extract_if(.., |_, other| other.turn != Turn::Taken && cause.explains(&other.bug));
        let mut absorbed: Vec<_> = covered.map(|(_, other)| (other.file, other.seen_s)).collect();
        let is_superseded = |other: &Finding| {
            let is_by_chance = finding.standing.is_general && other.standing.is_flaky && pattern.covers(&other.bug);
            let is_specific = other.standing.is_minimal && !other.standing.is_general;
            is_new && is_specific && (is_by_chance || pattern.supersedes(&other.bug))
        };
        let superseded = self.findings.iter().filter(|(_, (other, _))| is_superseded(other));
        absorbed.extend(superseded.map(|(file, (other, _))| (file.clone(), other.first_seen_s)));
        absorbed
    }

    /// Records how a reduction ended, and gives the finding if it is minimized and new. Without
    /// `minimized` the sighting only follows from an earlier guilty step, which is a sighting too.
    pub fn settle(&mut self, ticket: usize, minimized: Option<Minimized>) -> Result<Option<(Finding, Summary)>> {
        let sighting = self.waiting.remove(&ticket).expect("a ticket is settled once");
        let sort = sighting.sort.clone();
        let found = match minimized {
            Some(minimized) if minimized.finding.standing.is_minimal => self.replace(sighting, minimized)?,
            Some(Minimized { finding, .. }) => {
                let finding = Finding { first_seen_s: tenths(sighting.seen_s), ..finding };
                self.park(ticket, sighting, finding).map(|()| None)?
            }
            None => self.discard(&sighting.file).map(|()| None)?,
        };
        self.efforts.entry(sort).or_default().fruitless += u32::from(found.is_none());
        Ok(found)
    }

    fn replace(&mut self, sighting: Sighting, minimized: Minimized) -> Result<Option<(Finding, Summary)>> {
        let Minimized { mut finding, compiles, cause, .. } = minimized;
        (self.reductions, self.reduction_compiles) = (self.reductions + 1, self.reduction_compiles + compiles);
        let file = self.store.folder(&finding.id).join(CASE_FILE);
        let is_known = self.known.has_id(&finding.id) || self.known.explains(&finding.bug);
        // A crash is known by its unreduced finding too, which a resumed campaign has yet to replace.
        let is_resumed = sighting.file.ends_with(CASE_FILE) && !self.findings.contains_key(&sighting.file);
        let was_unreduced = self.store.record(&finding.id).map_or(is_resumed, |record| !record.is_minimal());
        let is_new = cause.is_none() && (!is_known || was_unreduced) && !self.set_twin_aside(&finding)?;
        let mut obsolete = self.absorb(&finding, is_new);
        obsolete.push((sighting.file, sighting.seen_s));
        finding.first_seen_s = tenths(obsolete.iter().map(|(_, seen_s)| *seen_s).fold(f64::INFINITY, f64::min));

        // What replaces them is on disk before they are removed.
        let summary = is_new.then(|| self.save(finding.clone())).transpose()?;
        self.known.learn(&finding);
        if let Some(cause) = cause {
            self.sight(&cause, sighting.seen_s, &finding.versions)?;
        }
        let is_minimized = self.store.record(&finding.id).is_some_and(|record| record.is_minimal());
        for (old, _) in obsolete.iter().filter(|(old, _)| !(is_minimized && *old == file)) {
            self.discard(old)?;
        }
        Ok(summary.map(|summary| (finding, summary)))
    }
}
