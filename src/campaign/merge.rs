//! Joins the output folders of several campaigns.

use std::path::PathBuf;

use itertools::Itertools;
use serde::Serialize;

use super::seeds;
use crate::error::Result;
use crate::finding::{Record, Store};
use crate::report::tally::History;

#[derive(Debug, Serialize)]
pub struct Merged {
    /// The ids of the findings that the joined folder did not have.
    pub added: Vec<String>,
    pub findings: usize,
    pub seeds: usize,
    pub pruned_seeds: usize,
}

/// Adds the contents of `sources` to `store`. Of two findings with one id it keeps the smaller.
pub fn merge(sources: &[PathBuf], store: &Store) -> Result<Merged> {
    let out = store.root();
    let (own, mut history, mut all_seeds) = (Record::all(out)?, History::load(out)?, seeds::load(out)?);
    let mut records = own.clone();
    for source in sources {
        records.extend(Record::all(source)?);
        all_seeds.extend(seeds::load(source)?);
        let runs = History::load(source)?.runs.into_iter().filter(|run| !history.runs.contains(run));
        history.runs.extend(runs.collect_vec());
    }
    let size = |record: &Record| (!record.is_minimal(), record.case.graph.nodes.len(), record.case.to_json().len());
    let kept = records.iter().sorted_by_key(|record| size(record)).unique_by(|record| record.id()).collect_vec();
    let mut added = vec![];
    for record in kept.iter().filter(|record| own.iter().all(|other| other.path != record.path)) {
        store.copy(record)?;
        added.extend(own.iter().all(|other| other.id() != record.id()).then(|| record.id().to_string()));
    }
    let (count, pruned) = (all_seeds.len(), seeds::prune(all_seeds));
    seeds::replace(out, &pruned)?;
    history.save(out)?;
    Ok(Merged { added, findings: kept.len(), seeds: pruned.len(), pruned_seeds: count - pruned.len() })
}
