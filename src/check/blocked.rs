//! The verdict on a model that TVM does not run: its blockers, and the layers between them.

use itertools::Itertools;

use super::advice::advise;
use super::entry::EntryPoint;
use super::outputs::Survey;
use super::session::Session;
use super::stopped::{self, bisect};
use super::verdict::ModelVerdict;
use crate::case::Verdict;
use crate::error::Result;
use crate::frontend::{Feeds, Model};
use crate::oracle::{Harness, Stop};
use crate::runner::Stage;

/// The first sample on which TVM stops, where it stops on them all together.
fn first_stopping(harness: &mut Harness, session: &Session, samples: &[Feeds], stop: &Stop) -> Result<usize> {
    let is_early =
        matches!(stop, Stop::Bug(crash) if crash.failure.stage != Stage::Run) || stop.verdict() == Verdict::Unsupported;
    if samples.len() == 1 || is_early && session.run(harness, &samples[..1], None, Stage::Run)?.is_err() {
        return Ok(0);
    }
    bisect(0, samples.len(), |count| Ok(session.run(harness, &samples[..count], None, Stage::Run)?.is_err()))
}

impl EntryPoint<'_> {
    /// The layers that TVM can run, once all that stops it on this sample is replaced.
    fn between_blockers(&self, harness: &mut Harness, mut model: Model, sample: usize) -> Result<Option<ModelVerdict>> {
        model.replace(model.arbitrary());
        let (makers, activations) = (model.makers(), model.activations());
        let is_computed = |name: &&String| {
            let is_seen = model.tensors.contains_key(*name) && !model.hidden.contains(*name);
            is_seen && makers.get(name).is_some_and(|at| !model.replaced.contains(at))
        };
        let read =
            model.replaced.iter().flat_map(|at| model.nodes[*at].inputs.iter().chain(&model.nodes[*at].forwards));
        let outputs = model.outputs.iter().chain(read.filter(|name| activations.contains(name)));
        let outputs = outputs.filter(is_computed).unique().cloned().collect_vec();
        let model = Model { outputs, ..model };
        let entry = EntryPoint { first: &model, samples: &self.samples[sample..], ..*self };
        (!model.outputs.is_empty() && model.earlier.is_empty()).then(|| entry.of_rest(harness)).transpose()
    }

    /// The verdict on a model that gave no outputs.
    pub fn of_stop(&self, harness: &mut Harness, stop: Stop) -> Result<ModelVerdict> {
        let (session, mut checked) = (self.session, ModelVerdict::stopped(self.session.route, stop.clone()));
        let framework = self.expected(harness)?;
        checked.survey = Survey::new(self.first, self.samples, vec![], framework);
        if matches!(stop, Stop::Unjudged(..)) {
            return Ok(checked);
        }
        self.inputs.on_blocker.inspect(|announce| announce(&format!("TVM stops: {}", stop.reason())));
        let sample = first_stopping(harness, session, self.samples, &stop)?;
        let model = self.call(harness, sample)?.unwrap_or_else(|_| self.first.clone());
        let mut found = vec![stopped::locate(harness, session, &model, &stop)?];
        let first = &found[0].blocker;
        checked.blamed.clone_from(&first.blamed_op);
        let place = first.node.iter().zip(&first.blamed_op);
        checked.detail.extend(place.map(|(node, op)| format!("; at the node {node} ({op})")));
        checked.detail.extend((self.samples.len() > 1).then(|| self.place(sample)));
        let mut behind = None;
        if let Some(announce) = self.inputs.on_blocker {
            announce(&format!("Found {}", first.line()));
            let mut rest = model.clone();
            match stopped::look_behind(harness, session, &mut rest, &mut found, announce)? {
                Some(reason) => checked.notes.push(format!("There may be more blockers: {reason}.")),
                None => behind = self.between_blockers(harness, rest, sample)?,
            }
            checked.notes.extend(advise(harness, session, &model, &mut found)?);
        }
        checked.blockers = found.into_iter().map(|found| found.blocker).collect();
        if let Some(behind) = behind {
            let words =
                format!("With the framework's tensors in place of those nodes, the rest gives {}", behind.verdict);
            checked.notes.push(format!("{words}: {}.", behind.detail));
            checked.notes.extend(behind.notes);
            checked.blockers.extend(behind.blockers);
            (checked.layers, checked.framework) = (behind.layers, behind.framework);
        }
        Ok(checked)
    }
}
