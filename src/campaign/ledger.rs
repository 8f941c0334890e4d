//! A campaign's findings, and the occurrences that wait to be minimized.
//!
//! An occurrence is stored as soon as it is queued, so that no way of ending a campaign loses it. It
//! leaves the disk only once a finding or a known bug covers it.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::case::{Case, Verdict, now};
use crate::error::Result;
use crate::oracle::{Bug, Judgement};
use crate::report;
use crate::route::Route;
use crate::runner::{Stage, Versions};
use crate::store::{CASE_FILE, Peers, Store, Summary, layout};
use crate::triage::{Finding, Known, KnownBug, Signature, are_recorded_alike, tenths};

/// How many occurrences of one bucket may wait at once. They may be different bugs.
const WAITING_PER_BUCKET: usize = 8;
/// How many reductions may pass a wrong result by. Crashes cost less, and a long campaign keeps finding them.
pub const PATIENCE: usize = 30;
/// How many of the cases on which TVM could not be judged are kept, for each way in which the reason opens.
const MOST_UNJUDGED: usize = 10;

/// Occurrences that look alike before they are minimized. It rations reductions, and decides nothing.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Bucket {
    route: Route,
    signature: Signature,
    op: Option<&'static str>,
    /// The operator of the earlier guilty step, if there is one.
    inherited_from: Option<&'static str>,
    is_on_gpu: bool,
}

impl Bucket {
    fn of(bug: &Bug) -> Self {
        let inherited_from = bug.violation().and_then(|violation| violation.inherited_from);
        let (route, is_on_gpu) = (bug.case.route, bug.case.options.is_on_gpu());
        Self { route, signature: Signature::of(bug), op: bug.blamed_op(), inherited_from, is_on_gpu }
    }

    /// The same for the buckets of which minimizing one may well explain the other.
    fn kind(&self) -> String {
        self.op.map_or_else(|| format!("{:?}", self.signature), |op| format!("{} {op}", self.route))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Queued,
    Taken,
    /// It could not be minimized, and is left for a later campaign.
    Parked,
}

struct Occurrence {
    bug: Bug,
    bucket: Bucket,
    /// When this campaign saw it; never, if an earlier one stored it.
    seen_s: Option<f64>,
    /// How many reductions there had been when it was queued.
    reductions: usize,
    turn: Turn,
    /// Its case on disk: that of an unreduced finding, or a file among those that wait.
    file: PathBuf,
}

/// What has been spent on one bucket.
#[derive(Default)]
struct Effort {
    /// Reductions that were started.
    reduced: usize,
    /// Those that gave nothing new.
    fruitless: u32,
    /// Occurrences since the last one that was queued.
    passed: usize,
}

/// How a reduction ended.
pub enum Settled {
    /// At the known bug of this id.
    Known(String),
    /// At nothing of its own: it follows from an earlier guilty step, which is an occurrence too, or a gate's base
    /// has it.
    NotItsOwn,
    /// At a crash that is only the effect of this wrong shape or type.
    Effect(Box<Bug>, Versions),
    /// Short of the minimal case.
    Unfinished(Box<Finding>),
    /// At a new bug, which also explains the occurrences of these tickets.
    New(Box<Finding>, Box<KnownBug>, Vec<usize>),
    /// In an error of our own.
    Failed,
}

pub struct Ledger<'a> {
    store: &'a Store,
    known: &'a Known,
    pub peers: Option<&'a Peers>,
    /// What keeps other shards from the occurrences that are being minimized, by their tickets.
    claims: BTreeMap<usize, File>,
    /// When each known bug last explained an occurrence.
    pub last_seen: BTreeMap<String, String>,
    /// How many occurrences each known bug has explained.
    explained: BTreeMap<String, u64>,
    /// This campaign's findings, by their case's file.
    findings: BTreeMap<PathBuf, (Finding, Summary)>,
    waiting: BTreeMap<usize, Occurrence>,
    tickets: usize,
    efforts: BTreeMap<Bucket, Effort>,
    unjudged: BTreeMap<String, usize>,
    pub reductions: usize,
    pub reduction_compiles: usize,
}

impl<'a> Ledger<'a> {
    pub fn new(store: &'a Store, known: &'a Known) -> Self {
        let (explained, findings, waiting, tickets, efforts, unjudged, reductions, reduction_compiles) =
            Default::default();
        let (peers, claims, last_seen) = Default::default();
        Self {
            store,
            known,
            peers,
            claims,
            last_seen,
            explained,
            findings,
            waiting,
            tickets,
            efforts,
            unjudged,
            reductions,
            reduction_compiles,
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

    /// Whether this campaign met a bug of TVM's that no bug which was known before explains.
    pub fn has_news(&self) -> bool {
        let waiting = self.waiting.values().filter(|other| other.seen_s.is_some()).map(|other| &other.bug);
        self.findings.values().map(|(finding, _)| &finding.bug).chain(waiting).any(|bug| !bug.is_build_fault())
    }

    pub fn count(&self) -> usize {
        self.findings.len()
    }

    pub fn explained(&self) -> &BTreeMap<String, u64> {
        &self.explained
    }

    pub fn count_known(&mut self, id: String) {
        self.last_seen.insert(id.clone(), now());
        *self.explained.entry(id).or_default() += 1;
    }

    fn queued(&self, bucket: &Bucket) -> usize {
        self.waiting.values().filter(|other| other.bucket == *bucket && other.turn != Turn::Parked).count()
    }

    /// Whether one like this waits to be minimized, and may then explain it.
    pub fn awaits(&self, bug: &Bug) -> bool {
        self.queued(&Bucket::of(bug)) > 0
    }

    /// Whether this symptom has been seen, so that it need not be confirmed again.
    pub fn has_seen(&self, bug: &Bug) -> bool {
        self.efforts.contains_key(&Bucket::of(bug)) || self.known.may_explain(bug)
    }

    fn save(&mut self, finding: &mut Finding, covers: &[PathBuf]) -> Result<Summary> {
        let summary = report::save(self.store, finding, self.known, covers)?;
        self.findings.insert(summary.outcome.path.clone(), (finding.clone(), summary.clone()));
        Ok(summary)
    }

    /// Removes a stored case, unless an occurrence still rests on it.
    fn discard(&mut self, file: &Path) -> Result<()> {
        if self.waiting.values().any(|occurrence| occurrence.file == file) {
            return Ok(());
        }
        self.findings.remove(file);
        self.store.remove(file)
    }

    /// Keeps a few of the cases on which TVM could not be judged, with the reason as their comment.
    pub fn keep_unjudged(&mut self, case: &Case, judgement: &Judgement) -> Result<()> {
        if !matches!(judgement.verdict, Verdict::ReferenceFault | Verdict::Undecided) {
            return Ok(());
        }
        let reason = format!("{}: {}", judgement.verdict, judgement.summary());
        let kept = self.unjudged.entry(reason.split(' ').take(3).collect()).or_default();
        *kept += 1;
        if *kept <= MOST_UNJUDGED {
            self.store.add_case(layout::UNJUDGED, &Case { comment: Some(reason), ..case.clone() })?;
        }
        Ok(())
    }

    /// Queues an occurrence that is stored in `file`, by this campaign or an earlier one.
    pub fn queue(&mut self, bug: Bug, seen_s: Option<f64>, file: PathBuf) {
        let (bucket, reductions) = (Bucket::of(&bug), self.reductions);
        self.efforts.entry(bucket.clone()).or_default();
        self.tickets += 1;
        self.waiting.insert(self.tickets, Occurrence { bug, bucket, seen_s, reductions, turn: Turn::Queued, file });
    }

    /// Stores and queues an occurrence. The first of its bucket is an unreduced finding meanwhile.
    fn keep(&mut self, bug: Bug, seen_s: Option<f64>, versions: Versions) -> Result<()> {
        let bucket = Bucket::of(&bug);
        let is_first = self.queued(&bucket) == 0 && self.efforts.get(&bucket).is_none_or(|effort| effort.reduced == 0);
        let mut finding = Finding::new(bug.clone(), false, seen_s.unwrap_or_default(), versions);
        let file = match is_first && bucket.inherited_from.is_none() && !self.store.has_folder(&finding.id) {
            true => self.save(&mut finding, &[])?.outcome.path,
            false => self.store.add_case(layout::WAITING, &finding.case())?,
        };
        self.queue(bug, seen_s, file);
        Ok(())
    }

    /// Notes a failure that no known bug explains.
    pub fn add(&mut self, bug: Bug, seen_s: f64, versions: &Versions) -> Result<()> {
        let bucket = Bucket::of(&bug);
        let queued = self.queued(&bucket);
        let effort = self.efforts.entry(bucket).or_default();
        effort.passed += 1;
        // Each reduction that gives nothing new makes the next one of that bucket four times rarer.
        if queued >= WAITING_PER_BUCKET || effort.passed < 4usize.saturating_pow(effort.fruitless) {
            return Ok(());
        }
        effort.passed = 0;
        self.keep(bug, Some(seen_s), versions.clone())
    }

    /// Orders occurrences, the one that is most likely to be a new bug first.
    fn rank(&self, Occurrence { bug, bucket, reductions, .. }: &Occurrence) -> impl Ord + use<> {
        // A wrong quantize explains wrong results in much that follows, so it goes first.
        let is_boundary = matches!(bucket.op, Some("quantize" | "dequantize"));
        let mildness = std::cmp::Reverse(bug.violation().map(|violation| violation.kind));
        // In a longer region, the culprit is more likely to be one that a shorter one shows too.
        let nodes = &bug.case.graph.nodes;
        let region = bug.violation().into_iter().flat_map(|violation| &violation.region);
        let suspects = region.filter(|at| !nodes[**at].op.is_boundary()).count().max(1);
        // A crash in conversion is reduced without a compile, and then steers the campaign past itself.
        let is_cheap = bug.stage() == Some(Stage::Convert);
        let turn = (bucket.inherited_from.is_some(), self.efforts[bucket].reduced);
        let is_overdue = bug.violation().is_some() && self.reductions >= reductions + PATIENCE;
        // The long tail of operators has many bugs, and few of them concern quantization.
        (turn, !is_overdue, bug.case.graph.has_opaque(), !is_boundary, !is_cheap, suspects, mildness, nodes.len())
    }

    /// Whether an occurrence has yet to be minimized.
    pub fn has_queued(&self) -> bool {
        self.waiting.values().any(|occurrence| occurrence.turn == Turn::Queued)
    }

    /// The next occurrence that `has_time` to minimize, of a kind on which no job and no other shard is at work.
    pub fn take(&mut self, has_time: impl Fn(&Bug) -> bool) -> Result<Option<(usize, Bug)>> {
        let with = |turn| self.waiting.iter().filter(move |(_, occurrence)| occurrence.turn == turn);
        let busy = with(Turn::Taken).map(|(_, occurrence)| occurrence.bucket.kind()).collect_vec();
        let queued = with(Turn::Queued)
            .filter(|(_, occurrence)| has_time(&occurrence.bug))
            .sorted_by_key(|(_, occurrence)| self.rank(occurrence));
        let kinds = queued.map(|(ticket, occurrence)| (*ticket, occurrence.bucket.kind()));
        for (ticket, kind) in
            kinds.filter(|(_, kind)| !busy.contains(kind)).unique_by(|(_, kind)| kind.clone()).collect_vec()
        {
            let claim = self.peers.map(|peers| peers.claim(&kind)).transpose()?;
            let Some(occurrence) = self.waiting.get_mut(&ticket).filter(|_| !matches!(claim, Some(None))) else {
                continue;
            };
            occurrence.turn = Turn::Taken;
            self.efforts.entry(occurrence.bucket.clone()).or_default().reduced += 1;
            self.claims.extend(claim.flatten().map(|claim| (ticket, claim)));
            return Ok(Some((ticket, occurrence.bug.clone())));
        }
        Ok(None)
    }

    /// The occurrences that no job has taken, and that this bug may explain.
    pub fn like(&self, found: &KnownBug) -> Vec<(usize, Bug)> {
        let alike = self.waiting.iter().filter(|(_, other)| other.turn != Turn::Taken && found.may_explain(&other.bug));
        alike.map(|(ticket, other)| (*ticket, other.bug.clone())).collect()
    }

    /// Keeps the smallest case so far of an occurrence that could not be minimized. Flaky ones that show alike
    /// share a finding.
    fn park(&mut self, ticket: usize, occurrence: Occurrence, mut finding: Finding) -> Result<()> {
        let old = occurrence.file.clone();
        finding.first_seen_s = tenths(occurrence.seen_s.unwrap_or_default());
        let is_finding = match self.store.has_folder(&finding.id) {
            true => old.parent().is_some_and(|folder| folder.ends_with(&finding.id)),
            false => finding.standing.is_flaky || old.ends_with(CASE_FILE),
        };
        let file = match is_finding {
            true => self.save(&mut finding, std::slice::from_ref(&old))?.outcome.path,
            false => self.store.add_case(layout::WAITING, &finding.case())?,
        };
        self.waiting.insert(ticket, Occurrence { turn: Turn::Parked, file, bug: finding.bug, ..occurrence });
        self.discard(&old)
    }

    /// The files of this campaign's findings that are mere instances of a new one, and when each was seen.
    fn superseded(&self, found: &KnownBug) -> Vec<(PathBuf, Option<f64>)> {
        let is_instance =
            |other: &Finding| other.standing.is_minimal && !other.standing.is_general && found.supersedes(other);
        let instances = self.findings.iter().filter(|(_, (other, _))| is_instance(other));
        instances.map(|(file, (other, _))| (file.clone(), Some(other.first_seen_s))).collect()
    }

    /// Stores a new finding in place of all that it covers.
    fn replace(
        &mut self,
        occurrence: Occurrence,
        mut finding: Finding,
        mut found: KnownBug,
        explained: &[usize],
    ) -> Result<Option<(Finding, Summary)>> {
        // Another job may have come to the same finding meanwhile.
        let case = finding.case();
        let mut minimal = self.findings.values().filter(|(other, _)| other.standing.is_minimal);
        if minimal.any(|(other, _)| are_recorded_alike(&other.case(), &case)) {
            return self.discard(&occurrence.file).map(|()| None);
        }
        let absorbed =
            self.waiting.extract_if(.., |ticket, other| explained.contains(ticket) && other.turn != Turn::Taken);
        let mut covered: Vec<_> =
            absorbed.map(|(_, other)| other).chain([occurrence]).map(|other| (other.file, other.seen_s)).collect();
        covered.extend(self.superseded(&found));
        finding.first_seen_s =
            tenths(covered.iter().map(|(_, seen_s)| seen_s.unwrap_or_default()).fold(f64::INFINITY, f64::min));
        let covers: Vec<_> = covered.into_iter().map(|(file, _)| file).collect();
        // What replaces them is on disk before they are removed.
        let summary = self.save(&mut finding, &covers)?;
        found.id.clone_from(&finding.id);
        self.known.add(found);
        covers.iter().filter(|old| **old != summary.outcome.path).try_for_each(|old| self.discard(old))?;
        Ok(Some((finding, summary)))
    }

    /// Records how a reduction ended, and gives the finding if it is minimized and new.
    pub fn settle(&mut self, ticket: usize, settled: Settled) -> Result<Option<(Finding, Summary)>> {
        let occurrence = self.waiting.remove(&ticket).expect("a ticket is settled once");
        // It is given up once the finding is on disk.
        let _claim = self.claims.remove(&ticket);
        self.reductions += 1;
        self.efforts.entry(occurrence.bucket.clone()).or_default().fruitless +=
            u32::from(!matches!(settled, Settled::New(..)));
        match settled {
            Settled::New(finding, found, explained) => return self.replace(occurrence, *finding, *found, &explained),
            Settled::Unfinished(finding) => return self.park(ticket, occurrence, *finding).map(|()| None),
            Settled::Failed => {
                self.waiting.insert(ticket, Occurrence { turn: Turn::Parked, ..occurrence });
                return Ok(None);
            }
            Settled::Known(id) => self.count_known(id),
            // It takes the effect's place, however full its own bucket is.
            Settled::Effect(earlier, versions) => self.keep(*earlier, occurrence.seen_s, versions)?,
            Settled::NotItsOwn => {}
        }
        self.discard(&occurrence.file).map(|()| None)
    }
}
