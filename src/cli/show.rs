use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;

use super::{CORPUS, DEFAULT_OUT, Output, skipping};
use crate::case::Case;
use crate::report::terminal;
use crate::store::{CASE_FILE, Record, Skipped, load_case, shipped};

/// Names one finding.
#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    /// A finding's id or a part of it, its folder, or a case file
    #[arg(value_name = "FINDING")]
    name: PathBuf,
    /// Where to look for the id [default: quantfuzz-out, then corpus, then the known bugs]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
}

impl Arguments {
    fn file(&self) -> Option<PathBuf> {
        [self.name.join(CASE_FILE), self.name.clone()].into_iter().find(|path| path.is_file())
    }

    pub fn record(&self, skipped: &mut Skipped) -> Result<Record> {
        if let Some(file) = self.file() {
            return Record::load(&file, skipped)?.with_context(|| format!("{} records no finding", file.display()));
        }
        let usual = [DEFAULT_OUT, CORPUS].map(Path::new).into_iter().filter(|folder| folder.is_dir());
        let folders = self.folder.as_deref().map_or_else(|| usual.collect(), |folder| vec![folder]);
        let known = if self.folder.is_none() { shipped() } else { vec![] };
        Ok(Record::find(&self.name.to_string_lossy(), &folders, known, skipped)?)
    }

    /// Another finding: one of the named folder or else of the one `beside` it, or a known bug.
    pub fn other(&self, name: &str, beside: &Path, skipped: &mut Skipped) -> Result<Record> {
        Ok(Record::find(name, &[self.folder.as_deref().unwrap_or(beside)], shipped(), skipped)?)
    }

    /// The case and its file. One that is named by its path need not be a finding.
    pub fn case(&self) -> Result<(Case, PathBuf)> {
        match self.file() {
            Some(file) => Ok((load_case(&file)?, file)),
            None => skipping(|skipped| self.record(skipped)).map(|(record, _)| (record.case, record.path)),
        }
    }
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let (record, skipped) = skipping(|skipped| arguments.record(skipped))?;
    let mut shown = json!(record.summary());
    (shown["case"], shown["evidence"]) = (json!(record.case), json!(record.evidence));
    Output::new(&shown, terminal::record(&record), false)?.with("skipped", &skipped)
}
