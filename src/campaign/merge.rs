//! Joins the output folders of several campaigns.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Serialize;

use crate::case::Expected;
use crate::error::{Error, Result};
use crate::store::{
    CASE_FILE, History, Place, Record, Skipped, Store, Written, amend, files_under, is_unedited, layout, seeds,
    write_atomically,
};
use crate::triage::are_recorded_alike;

#[derive(Debug, Serialize)]
pub struct Merged {
    /// The ids of the findings that the joined folder did not have.
    pub added: Vec<String>,
    pub findings: usize,
    pub seeds: usize,
    pub pruned_seeds: usize,
}

/// Copies a finding into `folder` under this id, with whatever the user has put beside it.
fn copy(record: &Record, id: &str, folder: &Path, skipped: &mut Skipped) -> Result<()> {
    let read = |path: &Path| fs::read(path).map_err(Error::io(path));
    if let Some(source) = record.folder() {
        let manifest = Some(source.join(Written::FILE)).filter(|file| file.exists());
        for file in files_under(source, |file| !skipped.has(file))?.into_iter().chain(manifest) {
            let Some(bytes) = skipped.or_note(&file, read(&file)) else { continue };
            let copy = folder.join(file.strip_prefix(source).expect("it is under that folder"));
            copy.parent().map_or(Ok(()), fs::create_dir_all).map_err(Error::io(&copy))?;
            write_atomically(&copy, bytes)?;
        }
    }
    if record.folder().is_some() && id == record.id() {
        return Ok(());
    }
    let expected = Expected { id: Some(id.into()), ..record.expected.clone() };
    Written::in_folder(folder).write(&[(CASE_FILE, record.case.clone().recording(expected).to_json())])
}

/// Adds a finding that is not the same as any that the folder has, and gives the id that it has there.
fn add(store: &Store, record: &Record, taken: &[String], skipped: &mut Skipped) -> Result<Option<String>> {
    let id = record.id();
    if id.is_empty() || !id.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        let refusal = Error::Input(format!("{id:?} is not the id of a finding"));
        return Ok(skipped.or_note(&record.path, Err(refusal)));
    }
    if !record.is_minimal() && store.has_folder(id) {
        // Two unreduced findings with one id may be different bugs.
        return store.add_case(layout::WAITING, &record.case).map(|_| None);
    }
    let Place::Free { id, folder } = store.place(id, &record.case, |id| taken.iter().any(|own| own == id), &[]) else {
        return Ok(None);
    };
    store.save(&folder, |folder| copy(record, &id, folder, skipped)).map(|()| Some(id))
}

/// Copies the files of a folder that holds no findings.
fn add_all(store: &Store, source: &Path, name: &str, skipped: &mut Skipped) -> Result<()> {
    let folder = source.join(name);
    for file in if folder.is_dir() { files_under(&folder, |_| true)? } else { vec![] } {
        let Some(bytes) = skipped.or_note(&file, fs::read(&file).map_err(Error::io(&file))) else { continue };
        store.add(name, &file.file_stem().unwrap_or_default().to_string_lossy(), &bytes)?;
    }
    Ok(())
}

/// Adds the contents of `sources` to `store`. Of two findings of one bug it keeps the one that the user has
/// edited, or else the smaller, with the dates and the history of both.
pub fn merge(sources: &[PathBuf], store: &Store, skipped: &mut Skipped) -> Result<Merged> {
    let out = store.root();
    let (own, mut history) = (Record::all(out, skipped)?, History::load(out, skipped)?);
    let (mut records, mut all_seeds) = (vec![], seeds::load(out, skipped)?);
    for source in sources {
        records.extend(Record::all(source, skipped)?);
        for folder in [layout::WAITING, layout::UNJUDGED, layout::MODELS] {
            add_all(store, source, folder, skipped)?;
        }
        all_seeds.extend(seeds::load(source, skipped)?);
        let runs = History::load(source, skipped)?.runs.into_iter().filter(|run| !history.runs.contains(run));
        history.runs.extend(runs.collect_vec());
    }
    let rank = |record: &Record| {
        let is_unedited = record.folder().is_none_or(is_unedited);
        (!record.is_minimal(), is_unedited, record.case.graph.nodes.len(), record.case.to_json().len())
    };
    let is_same = |a: &Record, b: &Record| {
        let is_same_case = (a.id(), &a.case.graph, &a.case.options) == (b.id(), &b.case.graph, &b.case.options);
        is_same_case || are_recorded_alike(&a.case, &b.case)
    };
    let (mut taken, mut kept, mut added) = (own.iter().map(|own| own.id().into()).collect_vec(), vec![], vec![]);
    for record in records.iter().sorted_by_cached_key(|record| rank(record)) {
        if kept.iter().any(|other| is_same(record, other)) {
            continue;
        }
        kept.push(record.clone());
        if let Some(same) = own.iter().find(|own| is_same(record, own)) {
            let replaced = same.folder().filter(|folder| is_unedited(folder) && rank(record) < rank(same));
            replaced.map(|folder| copy(record, same.id(), folder, skipped)).transpose()?;
        } else if let Some(id) = add(store, record, &taken, skipped)? {
            taken.push(id.clone());
            added.push(id);
        }
    }
    for joined in Record::all(out, skipped)? {
        let same = own.iter().chain(&records).filter(|other| is_same(&joined, other));
        amend(&joined.path, |record| same.for_each(|other| record.inherit(&other.expected)))?;
    }
    let (count, pruned) = (all_seeds.len(), seeds::prune(all_seeds));
    seeds::replace(out, &pruned)?;
    history.save(&[])?;
    Ok(Merged { added, findings: taken.len(), seeds: pruned.len(), pruned_seeds: count - pruned.len() })
}
