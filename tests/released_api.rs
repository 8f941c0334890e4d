//! A client of the first release, commit 0d1b5f2. It is frozen: if it fails, mend the library.

// The types are spelled out because they are what is tested.
#![allow(clippy::type_complexity)]

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::ValueEnum;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;
use quantfuzz::libfuzzer::{self, Target};
use quantfuzz::{Array, Case, CaseError, Error, Harness, Judgement, Route, Toolchains, Verdict, cases};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

const _: fn() -> ExitCode = quantfuzz::main;
const _: fn(Route, &[u8]) -> Case = Case::from_bytes;
const _: fn(&str) -> Result<Case, CaseError> = Case::from_json;
const _: fn(&Case) -> String = Case::to_json;
const _: fn(&Case) -> Route = Case::route;
const _: fn(&Case) -> Vec<Array> = Case::inputs;
const _: fn(&Case, &[Array], Option<&[Array]>) -> Result<Judgement, Error> = Case::judge;
const _: fn(Verdict) -> bool = Verdict::is_bug;
const _: fn(&Judgement) -> Verdict = Judgement::verdict;
const _: fn(&Judgement) -> String = Judgement::summary;
const _: fn(Option<PathBuf>, Option<PathBuf>) -> Result<Toolchains, Error> = Toolchains::new;
const _: fn(Toolchains) -> Harness = Harness::new;
const _: fn(&mut Harness, &Case) -> Result<Judgement, Error> = Harness::check;
const _: fn(Toolchains, Route, &[PathBuf]) -> Result<Target, Error> = Target::new;
const _: fn(&mut Target, &Case, fn(u32)) -> Result<Option<String>, Error> = Target::run;
const _: fn(&str) = libfuzzer::parse;
const _: fn(&[u8]) = libfuzzer::generate_evaluate_reduce;
const _: fn(CaseError) -> Error = Error::from;

const _: fn(CaseError) -> Error = Error::Case;
const _: [fn(String) -> Error; 3] = [Error::Input, Error::Toolchain, Error::Worker];
const _: fn(PathBuf, std::io::Error) -> Error = |path, error| Error::Io { path, error };
const _: Error = Error::Interrupted;
const _: fn(String, Vec<usize>, Vec<f64>) -> Array = |dtype, shape, values| Array { dtype, shape, values };

/// Compiles only if the type has the traits.
macro_rules! has {
    ($($ty:ty),+: $($traits:tt)+) => {
        const _: () = {
            const fn holds<T: $($traits)+>() {}
            $(holds::<$ty>();)+
        };
    };
}

has!(Array, Case, CaseError, Error, Harness, Judgement, Route, Target, Toolchains, Verdict: Send + Unpin + 'static);
has!(Array, Case, CaseError, Error, Judgement, Route, Toolchains, Verdict: Sync + Debug);
has!(Array, Case, CaseError, Judgement, Route, Toolchains, Verdict: Clone + UnwindSafe + RefUnwindSafe);
has!(Array, Case: PartialEq);
has!(Case, Route, Verdict: Display + Serialize + DeserializeOwned);
has!(Route, Verdict: Copy + Eq + Ord + Hash);
has!(CaseError, Error: std::error::Error);
has!(Route: ValueEnum);
has!(Toolchains: Default);

fn name(route: Route) -> &'static str {
    match route {
        Route::OnnxRelax => "onnx-relax",
        Route::TorchRelax => "torch-relax",
        Route::TorchRelay => "torch-relay",
        Route::OnnxRelay => "onnx-relay",
        Route::AutoquantRelay => "autoquant-relay",
    }
}

#[test]
fn the_five_routes_keep_their_names_and_order() {
    let all: [Route; 5] = Route::ALL;
    assert_eq!(all.map(name), ["onnx-relax", "torch-relax", "torch-relay", "onnx-relay", "autoquant-relay"]);
    assert!(all.is_sorted() && Route::value_variants() == all);
    assert_eq!(all.map(|route| route as u8), [0, 1, 2, 3, 4]);
    for route in all {
        assert_eq!((route.to_string(), json!(route)), (name(route).into(), json!(name(route))));
        assert_eq!(serde_json::from_value::<Route>(json!(name(route))).unwrap(), route);
        assert_eq!(<Route as ValueEnum>::from_str(name(route), false), Ok(route));
    }
}

#[test]
fn the_verdicts_keep_their_names_and_order() {
    use Verdict::*;
    let all = [Match, Rounding, WrongResult, Crash, Timeout, Unsupported, ReferenceFault, Undecided];
    let names =
        ["match", "rounding", "wrong-result", "crash", "timeout", "unsupported", "reference-fault", "undecided"];
    assert_eq!(all.map(|verdict| verdict.to_string()), names);
    assert_eq!(serde_json::from_value::<[Verdict; 8]>(json!(names)).unwrap(), all);
    assert_eq!(all.into_iter().filter(|verdict| verdict.is_bug()).collect::<Vec<_>>(), [WrongResult, Crash, Timeout]);
    assert!(all.is_sorted());
}

#[test]
fn a_generated_case_knows_its_route_and_survives_json() {
    for route in Route::ALL {
        let case: Case = cases(route).new_tree(&mut TestRunner::deterministic()).unwrap().current();
        assert_eq!(case.route(), route);
        assert_eq!(Case::from_json(&case.to_json()).unwrap().to_json(), case.to_json());
        assert_eq!(serde_json::from_value::<Case>(json!(case)).unwrap().to_json(), case.to_json());
    }
}
