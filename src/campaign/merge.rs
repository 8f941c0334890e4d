//! Joins the output folders of several campaigns.

use std::path::PathBuf;

use itertools::Itertools;
use serde::Serialize;

use super::seeds;
use crate::error::Result;
use crate::finding::{Record, Skipped, Store};
use crate::history::History;

#[derive(Debug, Serialize)]
pub struct Merged {
    /// The ids of the findings that the joined folder did not have.
    pub added: Vec<String>,
    pub findings: usize,
    pub seeds: usize,
    pub pruned_seeds: usize,
}

/// Adds the contents of `sources` to `store`. Of two findings with one id it keeps the smaller.
pub fn merge(sources: &[PathBuf], store: &Store, skipped: &mut Skipped) -> Result<Merged> {
    let out = store.root();
    let (own, mut history) = (Record::all(out, skipped)?, History::load(out, skipped)?);
    let (mut records, mut all_seeds, mut waiting) = (own.clone(), seeds::load(out, skipped)?, vec![]);
    for source in sources {
        records.extend(Record::all(source, skipped)?);
        waiting.extend(Store::waiting(source, skipped)?);
        all_seeds.extend(seeds::load(source, skipped)?);
        let runs = History::load(source, skipped)?.runs.into_iter().filter(|run| !history.runs.contains(run));
        history.runs.extend(runs.collect_vec());
    }
    let size = |record: &Record| (!record.is_minimal(), record.case.graph.nodes.len(), record.case.to_json().len());
    let kept = records.iter().sorted_by_key(|record| size(record)).unique_by(|record| record.id()).collect_vec();
    // Two unreduced findings with one id may be different bugs.
    let is_displaced = |record: &&Record| {
        kept.iter().any(|other| other.id() == record.id() && !other.is_minimal() && other.case != record.case)
    };
    for record in records.iter().filter(is_displaced).chain(&waiting) {
        store.keep_waiting(&record.case)?;
    }
    let (mut added, mut findings) = (vec![], kept.len());
    for record in kept.iter().filter(|record| own.iter().all(|other| other.path != record.path)) {
        let files = record.files(skipped);
        let Some(files) = skipped.or_note(&record.path, files) else {
            findings -= 1;
            continue;
        };
        store.save(record.id(), &files)?;
        added.extend(own.iter().all(|other| other.id() != record.id()).then(|| record.id().to_string()));
    }
    let (count, pruned) = (all_seeds.len(), seeds::prune(all_seeds));
    seeds::replace(out, &pruned)?;
    history.save(&[])?;
    Ok(Merged { added, findings, seeds: pruned.len(), pruned_seeds: count - pruned.len() })
}
