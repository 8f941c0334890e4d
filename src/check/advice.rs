//! What gets TVM past a crash or a refusal. Nothing is advised that has not been tried on the model.

use itertools::Itertools;

use super::session::Session;
use super::stopped::{Found, front, stage, steps_of};
use crate::error::Result;
use crate::frontend::Model;
use crate::ir::Framework;
use crate::oracle::Harness;
use crate::runner::Stage;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Remedy {
    Decompose,
    Qdq,
    FixSizes,
    Fold,
}

impl Remedy {
    fn words(self) -> &'static str {
        match self {
            Self::Decompose => "--decompose, which spells the operators of PT2E in core ones",
            Self::Qdq => "8-bit layers in QuantFormat.QDQ in place of the quantized operators",
            Self::FixSizes => "--fix-sizes, which takes symbolic sizes from the inputs",
            Self::Fold => "its constants folded, as ONNX Runtime's ORT_ENABLE_BASIC does",
        }
    }

    /// The method of the format's reader that does it.
    fn rewrite(self) -> Option<&'static str> {
        match self {
            Self::Decompose => Some("decomposed"),
            Self::Qdq => Some("in_qdq"),
            Self::FixSizes => None,
            Self::Fold => Some("folded"),
        }
    }
}

/// The sets of remedies that may help with a failure at this operator, the least work for the user first.
fn candidates(session: &Session, model: &Model, op: &str) -> Vec<Vec<Remedy>> {
    let is_onnx = session.route.dialect(&session.options).framework == Framework::Onnx;
    let is_qoperator = op.starts_with("QLinear") || op.ends_with("Integer") || ["QGemm", "MatMulNBits"].contains(&op);
    let sizes = Vec::from_iter(model.has_symbolic_dims.then_some(Remedy::FixSizes));
    let own = match (op.starts_with("quantized_decomposed::"), is_qoperator) {
        (true, _) => vec![Remedy::Decompose],
        (_, true) => vec![Remedy::Qdq],
        _ => vec![],
    };
    let folded = is_onnx.then(|| [&sizes[..], &[Remedy::Fold]].concat());
    let sets = [own.clone(), sizes.clone(), [own, sizes].concat()].into_iter().chain(folded);
    sets.filter(|set| !set.is_empty()).dedup().collect()
}

fn with(session: &Session, remedies: &[Remedy]) -> Session {
    let mut changed = session.clone();
    changed.rewrites = remedies.iter().filter_map(|remedy| remedy.rewrite()).collect();
    changed
}

fn runs_whole(harness: &mut Harness, session: &Session, model: &Model, remedies: &[Remedy]) -> Result<bool> {
    let mut changed = with(session, remedies);
    changed.changes.fixes_sizes |= remedies.contains(&Remedy::FixSizes);
    Ok(changed.run(harness, &[model.feeds()], None, Stage::Run)?.is_ok())
}

fn in_words(remedies: &[Remedy]) -> String {
    format!("With {},", remedies.iter().map(|remedy| remedy.words()).join(", and "))
}

/// The first set of remedies with which TVM runs the model up to a blocker's node, while the others are replaced.
/// Where no node is blamed, it must run the whole model.
fn remedies(harness: &mut Harness, session: &Session, model: &Model, all: &[Found], at: usize) -> Result<Vec<Remedy>> {
    let (found, mut model) = (&all[at], model.clone());
    let others = all.iter().flat_map(|other| &other.nodes).filter(|node| !found.nodes.contains(node));
    model.replace(others.copied().collect_vec());
    let steps = steps_of(session, &model);
    let last = steps.iter().position(|step| found.nodes.first().is_some_and(|node| step.nodes.contains(node)));
    for set in candidates(session, &model, found.blocker.blamed_op.as_deref().unwrap_or_default()) {
        let Some(last) = last else {
            if runs_whole(harness, session, &model, &set)? {
                return Ok(set);
            }
            continue;
        };
        let (mut changed, mut part) = (with(session, &set), front(&model, &steps[..=last]));
        part.is_symbolic &= !set.contains(&Remedy::FixSizes);
        changed.options.fast_codegen |= stage(found.stop()) == Stage::Convert;
        if changed.stop(harness, &model, &part, Stage::Run)?.is_none() {
            // Replacing the others may have fixed the sizes, and that is then part of what helped.
            let fixed = (model.has_symbolic_dims && !part.is_symbolic).then_some(Remedy::FixSizes);
            return Ok(set.into_iter().chain(fixed).sorted().dedup().collect());
        }
    }
    Ok(vec![])
}

/// Gives each blocker its advice, and says so if TVM runs the whole model with all of it.
pub fn advise(harness: &mut Harness, session: &Session, model: &Model, found: &mut [Found]) -> Result<Option<String>> {
    let mut sets = vec![];
    for at in 0..found.len() {
        let set = remedies(harness, session, model, found, at)?;
        found[at].blocker.advice = (!set.is_empty()).then(|| format!("{} TVM gets past it.", in_words(&set)));
        sets.push(set);
    }
    let all = sets.iter().flatten().copied().sorted().dedup().collect_vec();
    if all.is_empty() {
        return Ok(None);
    }
    let cause = if all == [Remedy::FixSizes] { "It fails only with symbolic sizes. " } else { "" };
    Ok(runs_whole(harness, session, model, &all)?.then(|| format!("{cause}{} TVM runs it.", in_words(&all))))
}
