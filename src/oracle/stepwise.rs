//! The stepwise judge: it runs a case or a model file as often as it takes to reach a verdict.

use super::{Crash, Harness, Stop};
use crate::case::Verdict;
use crate::error::Result;
use crate::route::Route;

/// When a second compile, with the intermediate tensors exposed, is worth its cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Never: the outputs alone are judged.
    AsItIs,
    /// On a violation, or on a difference that the intervals cannot bound to a few steps.
    IfInDoubt,
    /// On any difference, to find where it starts.
    ToTheBottom,
    /// Always. The outputs alone are judged only if the steps leave a doubt.
    EveryStep,
}

/// Which intermediate tensors TVM is made to return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exposure {
    /// All that can be judged apart.
    Everything,
    /// Only those outside the float regions, whose arithmetic TVM may order otherwise once it is exposed.
    Quantized,
}

/// What the steps of one run show.
pub trait Assessment {
    fn verdict(&self) -> Verdict;

    /// Whether TVM differs from the framework where the steps are too long to say much.
    fn is_inconclusive(&self) -> bool;
}

/// Something that has steps, and can be run with chosen tensors exposed.
pub trait Subject {
    /// The tensors that one compile returned.
    type Run;
    type Assessment: Assessment;

    fn route(&self) -> Route;

    fn run(&mut self, harness: &mut Harness) -> Result<Result<Self::Run, Stop>>;

    /// As `run`; none if that would expose nothing, or just what an earlier exposure did.
    fn expose(&mut self, harness: &mut Harness, exposure: Exposure) -> Result<Option<Result<Self::Run, Stop>>>;

    /// Judges each step between the tensors of a run, on the operands that TVM itself gave it.
    fn assess(&mut self, harness: &mut Harness, run: &Self::Run) -> Result<Self::Assessment>;

    /// The `exposed` run with the outputs of the `plain` one, unless it has them already.
    fn splice(&self, plain: &Self::Run, exposed: &Self::Run) -> Result<Option<Self::Run>>;
}

pub enum Conclusion<A> {
    Stopped(Stop),
    /// The steps of an exposed run decide. The assessment of the outputs alone comes second, if there is one.
    Stepwise(A, Option<A>),
    /// The outputs alone decide, perhaps for the reason that the steps could not.
    EndToEnd(A, Option<String>),
    /// The outputs alone say too little, and the steps could not decide, for this reason.
    Undecided(A, String),
}

/// A conclusion, and what is to be said of a crash that came before it and did not repeat.
pub struct Judged<A> {
    pub conclusion: Conclusion<A>,
    pub aside: Option<String>,
}

impl Depth {
    fn looks_into(self, assessment: &impl Assessment) -> bool {
        match (self, assessment.verdict()) {
            (Self::AsItIs, _) => false,
            (Self::EveryStep, _) | (_, Verdict::WrongResult) => true,
            (Self::ToTheBottom, Verdict::Rounding | Verdict::ReferenceFault) => true,
            _ => assessment.is_inconclusive(),
        }
    }
}

fn is_guilty(assessment: &impl Assessment) -> bool {
    assessment.verdict() == Verdict::WrongResult
}

/// The assessment of an exposed run, or why it says nothing of the plain one.
fn explain<S: Subject>(
    subject: &mut S,
    harness: &mut Harness,
    plain: &S::Run,
    exposed: Result<S::Run, Stop>,
) -> Result<Result<S::Assessment, String>> {
    let exposed = match exposed {
        Ok(run) => run,
        Err(stop) => return Ok(Err(format!("with its tensors exposed it does not run: {}", stop.reason()))),
    };
    let steps = subject.assess(harness, &exposed)?;
    // Exposing can change fusion. The steps still explain the plain run if its outputs are legal given
    // the exposed run's intermediate tensors.
    let Some(spliced) = subject.splice(plain, &exposed)?.filter(|_| !is_guilty(&steps)) else { return Ok(Ok(steps)) };
    let steps = subject.assess(harness, &spliced)?;
    Ok(if is_guilty(&steps) { Err("exposing the intermediate tensors changes TVM's output".into()) } else { Ok(steps) })
}

fn conclude<S: Subject>(
    subject: &mut S,
    harness: &mut Harness,
    plain: &S::Run,
    depth: Depth,
) -> Result<Conclusion<S::Assessment>> {
    let whole = (depth != Depth::EveryStep).then(|| subject.assess(harness, plain)).transpose()?;
    let mut doubt = None;
    let is_wanted = whole.as_ref().is_none_or(|whole| depth.looks_into(whole));
    for exposure in [Exposure::Everything, Exposure::Quantized].into_iter().filter(|_| is_wanted) {
        let Some(exposed) = subject.expose(harness, exposure)? else { continue };
        match explain(subject, harness, plain, exposed)? {
            Ok(steps) if steps.verdict().is_correct() && whole.as_ref().is_some_and(is_guilty) => break,
            Ok(steps) => return Ok(Conclusion::Stepwise(steps, whole)),
            Err(reason) => doubt = Some(reason),
        }
    }
    let whole = whole.map_or_else(|| subject.assess(harness, plain), Ok)?;
    Ok(match doubt {
        Some(reason) if whole.is_inconclusive() && !is_guilty(&whole) => Conclusion::Undecided(whole, reason),
        doubt => Conclusion::EndToEnd(whole, doubt),
    })
}

impl Harness {
    /// Runs something. A crash for which `is_known` does not hold must repeat in a fresh process, as must a failure
    /// of the machine. One that does not repeat is described, so that it is not passed over in silence.
    pub(crate) fn confirmed<T>(
        &mut self,
        route: Route,
        is_known: impl Fn(&Crash) -> bool,
        mut run: impl FnMut(&mut Self) -> Result<Result<T, Stop>>,
    ) -> Result<(Result<T, Stop>, Option<String>)> {
        let crash = match run(self)? {
            Err(Stop::Bug(crash)) if !is_known(&crash) => Some(crash.title()),
            Err(Stop::Unjudged(Verdict::Undecided, _)) => None,
            first => return Ok((first, None)),
        };
        self.restart(route)?;
        let second = run(self)?;
        let crash = crash.filter(|_| !matches!(second, Err(Stop::Bug(_))));
        Ok((
            second,
            crash.map(|crash| format!("a first run ended in {crash}, which did not repeat in a fresh process")),
        ))
    }
}

/// Judges a subject, with its crash `confirmed`.
pub fn judge_stepwise<S: Subject>(
    subject: &mut S,
    harness: &mut Harness,
    depth: Depth,
    is_known: impl Fn(&Crash) -> bool,
) -> Result<Judged<S::Assessment>> {
    let (run, aside) = harness.confirmed(subject.route(), is_known, |harness| subject.run(harness))?;
    let conclusion = match run {
        Ok(plain) => conclude(subject, harness, &plain, depth)?,
        Err(stop) => Conclusion::Stopped(stop),
    };
    Ok(Judged { conclusion, aside })
}
