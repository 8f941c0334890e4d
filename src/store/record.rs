//! A finding as it is read back from a folder.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Serialize;

use super::layout::{CASE_FILE, EVIDENCE_FILE};
use super::{Skipped, Versioned, case_files, load_case};
use crate::case::{Case, Event, Expected, Moment, State, Verdict};
use crate::error::{Error, Result};
use crate::target::device;
use crate::triage::{Evidence, Finding, Outcome, Suspect, needed_passes};

#[derive(Clone, Debug)]
pub struct Record {
    /// The case's file.
    pub path: PathBuf,
    pub case: Case,
    pub expected: Expected,
    /// Empty for a lone case, such as one of a corpus.
    pub evidence: Evidence,
}

#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub outcome: Outcome,
    pub dir: PathBuf,
    pub nodes: usize,
    pub ops: Vec<String>,
    pub first_seen_s: f64,
    pub state: State,
    /// Where it is filed.
    pub link: Option<String>,
    pub first_seen: Option<String>,
    pub last_seen: Option<String>,
    /// The commit or the digest of the TVM that showed it last.
    pub revision: Option<String>,
    pub history: Vec<Event>,
    /// For a bug that a change brought, what the TVM before that change gave.
    pub base: Option<Verdict>,
    pub minimized: bool,
    pub flaky: bool,
    /// What the findings of one cause share.
    pub cause: String,
    /// It comes from how the toolchain was built, so it is no bug of TVM's.
    pub build_fault: bool,
    /// The id of the finding of which it is another form.
    pub duplicate_of: Option<String>,
    pub suspects: Vec<Suspect>,
    /// The first pass that is wrong.
    pub pass: Option<String>,
    /// The passes that the case needs.
    pub passes: Vec<&'static str>,
}

impl Record {
    /// The finding as it is stored in `dir`.
    pub fn of(finding: &Finding, dir: &Path) -> Self {
        let (case, expected) = (finding.case(), finding.expected());
        Self { path: dir.join(CASE_FILE), case, expected, evidence: finding.evidence() }
    }

    /// The finding that a case records, if any.
    pub fn lone(case: Case, path: PathBuf) -> Option<Self> {
        let expected = case.expected.clone().filter(|expected| expected.id.is_some())?;
        Some(Self { path, case, expected, evidence: Evidence::default() })
    }

    /// The finding whose case is at `path`, unless that case records no bug.
    pub fn load(path: &Path, skipped: &mut Skipped) -> Result<Option<Self>> {
        let Some(mut record) = Self::lone(load_case(path)?, path.into()) else { return Ok(None) };
        if let Some(file) = record.folder().map(|folder| folder.join(EVIDENCE_FILE)) {
            record.evidence = skipped.or_note(&file, Evidence::read(&file)).flatten().unwrap_or_default();
        }
        Ok(Some(record))
    }

    /// The findings in an output folder or a corpus.
    pub fn all(folder: &Path, skipped: &mut Skipped) -> Result<Vec<Self>> {
        let mut records = vec![];
        for path in case_files(folder)? {
            let record = Self::load(&path, skipped);
            records.extend(skipped.or_note(&path, record).flatten());
        }
        Ok(records)
    }

    /// The one finding with this id, or with an id that holds `name`, in `folders` or else among `others`.
    pub fn find(name: &str, folders: &[&Path], others: Vec<Self>, skipped: &mut Skipped) -> Result<Self> {
        let own: Vec<_> = folders.iter().map(|folder| Self::all(folder, skipped)).flatten_ok().try_collect()?;
        let all = if own.iter().any(|record| record.id().contains(name)) { own } else { others };
        let is_exact = all.iter().any(|record| record.id() == name);
        let matches = |record: &Self| if is_exact { record.id() == name } else { record.id().contains(name) };
        let mut found = all.into_iter().filter(matches).unique_by(|record| record.id().to_string()).collect_vec();
        let places = folders.iter().map(|folder| folder.display().to_string()).join(" or ");
        match found.len() {
            1 => Ok(found.remove(0)),
            0 if folders.is_empty() => {
                Err(Error::Input(format!("{name} is no file and no known bug, and there is no folder of findings")))
            }
            0 => Err(Error::Input(format!("{name} is no file, and no finding in {places} has it in its id"))),
            _ => Err(Error::Input(format!("{name} could be any of {}", found.iter().map(Self::id).join(", ")))),
        }
    }

    pub fn id(&self) -> &str {
        self.expected.id.as_deref().unwrap_or_default()
    }

    pub fn title(&self) -> &str {
        self.expected.title.as_deref().unwrap_or(self.id())
    }

    /// A finding that was not located is a cause of its own.
    pub fn cause(&self) -> &str {
        self.expected.cause.as_deref().unwrap_or(self.id())
    }

    pub fn is_minimal(&self) -> bool {
        !self.expected.unreduced
    }

    /// The folder that holds the case with its repro and report, if it has one to itself.
    pub fn folder(&self) -> Option<&Path> {
        self.path.parent().filter(|_| self.path.ends_with(CASE_FILE))
    }

    pub fn summary(&self) -> Summary {
        let outcome = Outcome {
            path: self.path.clone(),
            route: self.case.route,
            target: self.evidence.target.clone().unwrap_or_else(|| device::target_name(&self.case.options)),
            tvm: self.expected.tvm.clone(),
            verdict: self.expected.bug_verdict(),
            id: self.expected.id.clone(),
            title: self.expected.title.clone(),
            stage: self.evidence.stage,
            blamed_op: self.evidence.blamed_op.clone().or(self.expected.blamed_op.clone()),
            detail: self.evidence.detail.clone(),
            known: None,
        };
        let (graph, life) = (&self.case.graph, &self.expected.life);
        let time = |moment: &Option<Moment>| moment.as_ref().map(|moment| moment.time.clone());
        Summary {
            outcome,
            dir: self.path.parent().unwrap_or(&self.path).into(),
            nodes: graph.operators().count(),
            ops: graph.nodes.iter().map(|node| node.op.name().into()).unique().collect(),
            first_seen_s: self.expected.first_seen_s.unwrap_or_default(),
            state: life.state,
            link: life.link.clone(),
            first_seen: time(&life.first_seen),
            last_seen: time(&life.last_seen),
            revision: life.last_seen.as_ref().and_then(|moment| moment.revision.clone()),
            history: life.history.clone(),
            base: self.expected.base,
            minimized: self.is_minimal(),
            flaky: self.expected.flaky,
            cause: self.cause().into(),
            build_fault: self.expected.build_fault,
            duplicate_of: self.expected.duplicate_of.clone(),
            suspects: self.evidence.location.suspects.clone(),
            pass: self.evidence.location.pass.clone(),
            passes: needed_passes(&self.case),
        }
    }
}

impl Versioned for Evidence {}
