//! A case as files for other tools.

use std::fs;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::pytest::{Spelled, short_test};
use super::repro::pytest;
use crate::case::{Case, program};
use crate::error::{Error, Result};
use crate::frontend::modules;
use crate::oracle::{Crash, Harness};
use crate::runner::Call;
use crate::store::{CASE_FILE, Written};
use crate::target::Tvm;
use crate::triage::{Finding, Standing, is_recorded, revisit};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Export {
    /// model.onnx and inputs.npz
    Onnx,
    /// TorchScript model.pt and inputs.npz
    Pt,
    /// An exported program, model.pt2, and inputs.npz
    Pt2,
    /// model.tflite and inputs.npz
    Tflite,
    /// A regression test for TVM's suite
    Pytest,
    /// The library that Relax compiles, and all else that quantfuzz-native reads
    Native,
}

impl Export {
    /// The forms that a case has, its own model's first.
    pub fn of(case: &Case) -> Vec<Self> {
        let named = |extension: &&str| Self::from_str(extension, false).expect("each source's files can be exported");
        // No file holds the kernel of a packed layer.
        let models =
            case.route.frontend().exports(&case.options).iter().filter(|_| !case.graph.has_packed()).map(named);
        // A library is for this machine, and exporting it must run no build script.
        let is_stock = case.options.device.is_none() && case.options.build.is_none();
        // quantfuzz-native passes a function the case's inputs and nothing else.
        let takes_more = case.options.keeps_params() || case.graph.nodes.iter().any(|node| node.runtime_params);
        // A case that holds a file gives that file, and no other form of its model.
        let has_file = case.graph.file().is_some();
        let native = (case.route.tvm() == Tvm::Relax && is_stock && !takes_more && !has_file).then_some(Self::Native);
        models.take(if has_file { 1 } else { usize::MAX }).chain([Self::Pytest]).chain(native).collect()
    }

    /// The extensions of the models that it writes.
    fn models(self) -> &'static [&'static str] {
        match self {
            Self::Onnx => &["onnx"],
            Self::Pt => &["pt"],
            Self::Pt2 => &["pt2"],
            Self::Tflite => &["tflite"],
            Self::Pytest => &[],
            Self::Native => &["pt", "so"],
        }
    }
}

/// Calls a function of the Python end with the case's program.
fn call<T: DeserializeOwned>(harness: &mut Harness, case: &Case, function: &str, mut arguments: Value) -> Result<T> {
    arguments["program"] = program::with_sample(case, &case.types()?)?.into();
    let modules = modules!("export" / "qf_spell", "export" / "qf_export");
    let call = Call { modules, function, arguments, timeout: harness.timeout };
    let answer = harness.worker(case.route)?.call(&call)?;
    answer.map_err(|failure| Error::Input(format!("it cannot be exported: {}", Crash::new(failure).title())))
}

fn write_models(harness: &mut Harness, case: &Case, form: Export, folder: &Path) -> Result<()> {
    let arguments =
        json!({"folder": folder.to_string_lossy(), "formats": form.models(), "is_file": case.graph.file().is_some()});
    call::<bool>(harness, case, "export", arguments).map(drop)
}

/// The name and text of a test that fails as long as the case's bug is there.
fn test(harness: &mut Harness, case: &Case) -> Result<(String, String)> {
    let judgement = revisit(harness, case)?;
    let reason =
        || format!("a test is written from the bug, and this TVM gives {}; name one that has it", judgement.verdict);
    let bug = judgement.symptoms().find_or_first(|bug| is_recorded(case, bug)).ok_or_else(|| Error::Input(reason()))?;
    let standing = case.expected.as_ref().map(Standing::recorded).unwrap_or_default();
    let finding = Finding::with_standing(bug.clone(), standing, harness.versions(case.route)?);
    let format = case.route.frontend().exports(&case.options)[0];
    let spell = || call::<Vec<Spelled>>(harness, &bug.case, "spell", json!({"extension": format}));
    let is_spelled = !case.graph.has_opaque() && !case.graph.has_packed();
    let model = is_spelled.then(spell).transpose()?.and_then(|mut spelled| spelled.pop());
    let text = short_test(&finding, model)?.map_or_else(|| pytest(&finding), Ok)?;
    Ok((format!("test_{}.py", finding.id.replace('-', "_")), text))
}

/// Writes the case into `folder`, and gives the files. None appears unless all can be made,
/// and none replaces a file that an earlier export did not leave as it is.
pub fn export(harness: &mut Harness, case: &Case, form: Export, folder: &Path) -> Result<Vec<PathBuf>> {
    fs::create_dir_all(folder).map_err(Error::io(folder))?;
    let scratch = std::path::absolute(folder).and_then(tempfile::tempdir_in).map_err(Error::io(folder))?;
    let write = |(name, text): (String, String)| fs::write(scratch.path().join(name), text).map_err(Error::io(folder));
    match form {
        Export::Pytest => write(test(harness, case)?)?,
        _ => write_models(harness, case, form, scratch.path())?,
    }
    if form == Export::Native {
        write((CASE_FILE.into(), case.to_json()))?;
    }
    let read = |entry: std::io::Result<fs::DirEntry>| {
        entry.and_then(|entry| Ok((entry.file_name().to_string_lossy().into_owned(), fs::read(entry.path())?)))
    };
    let files = fs::read_dir(scratch.path()).and_then(|entries| entries.map(read).collect::<Result<Vec<_>, _>>());
    let (files, written) = (files.map_err(Error::io(folder))?, Written::in_folder(folder));
    let is_lost = |(name, new): &&(String, Vec<u8>)| {
        !written.may_replace(name) && fs::read(folder.join(name)).ok().as_ref() != Some(new)
    };
    if let Some((name, _)) = files.iter().find(is_lost) {
        let advice = "move it away, or name another folder with --out";
        return Err(Error::Input(format!(
            "{} is there already, and is not from an export; {advice}",
            folder.join(name).display()
        )));
    }
    written.write(&files)?;
    Ok(files.iter().map(|(name, _)| folder.join(name)).sorted().collect())
}
