use super::comparison::{Comparison, Others};
use super::trace::{Emitted, Statement, Trace};
use super::*;
use crate::oracle::Kind;
use crate::route::Route;
use crate::target::Options;
use crate::triage::id_tests::{PADDED, wrong_pool};

const IMPORTER: &str = "relay/frontend/pytorch.py";

/// A converter that runs these lines, each of which reads the one before. The last emits a pool.
fn converter(lines: &[(u32, &str)]) -> Trace {
    let statement = |(at, (line, source)): (usize, &(u32, &str))| Statement {
        file: IMPORTER.into(),
        function: "pool".into(),
        line: *line,
        source: source.to_string(),
        sources: at.checked_sub(1).into_iter().collect(),
        time: at as u32,
        computes: true,
        ..Statement::default()
    };
    let pool = Emitted { op: "nn.avg_pool2d".into(), stack: vec![lines.len() - 1], turn: 1, ..Emitted::default() };
    Trace { statements: lines.iter().enumerate().map(statement).collect(), emitted: vec![pool], ..Trace::default() }
}

fn with_legalizer(mut trace: Trace, pass: &str) -> Trace {
    let (file, pass) = ("relax/transform/legalize_ops/nn.py".into(), Some(pass.into()));
    let head = Statement { file, function: "legalize".into(), line: 5, pass, is_head: true, ..Statement::default() };
    trace.statements.extend([head.clone(), Statement { line: 6, time: 1, is_head: false, ..head }]);
    trace
}

fn ranked(kind: Kind, own: &Trace, others: &Others) -> Vec<(u32, Reason)> {
    let suspects = Comparison::new(own, others).suspects(&wrong_pool(kind, "", 0), None);
    suspects.into_iter().map(|suspect| (suspect.line, suspect.reason)).collect()
}

#[test]
fn a_branch_that_passing_graphs_avoid_goes_before_the_call_and_its_other_sources() {
    let others = Others { neighbours: vec![converter(&[(10, ""), (30, "")])], ..Others::default() };
    let expected = [(20, Reason::OnlyWhenFailing), (30, Reason::OnlyForItsOperators), (10, Reason::Feeds)];
    assert_eq!(ranked(Kind::Value, &converter(&[(10, ""), (20, ""), (30, "")]), &others), expected);
}

#[test]
fn a_bug_that_shows_through_another_importer_is_not_the_importers() {
    let own = with_legalizer(converter(&[(10, "")]), "LegalizeOps");
    let elsewhere = Others { wrong_elsewhere: vec![converter(&[(90, "")])], ..Others::default() };
    assert_eq!([&Others::default(), &elsewhere].map(|others| ranked(Kind::Value, &own, others)[0].0), [10, 6]);
}

#[test]
fn an_ignored_attribute_is_laid_to_the_last_statement_that_reads_it_to_no_effect() {
    let import = |attribute: u32, module: &str| {
        let mut trace = Trace { fingerprint: Some(module.into()), ..converter(&[(10, ""), (20, ""), (30, "")]) };
        (trace.statements[0].outputs, trace.statements[1].inputs) = (vec![attribute], vec![attribute]);
        trace
    };
    let first = |module| {
        let others = Others { without: vec![("pads".into(), import(0, module))], ..Others::default() };
        ranked(Kind::Value, &import(1, "a"), &others)[0]
    };
    assert_eq!([first("a"), first("b")], [(20, Reason::Ignores), (30, Reason::OnlyForItsOperators)]);
}

#[test]
fn a_line_that_rounds_is_suspected_of_one_step_only() {
    let own = converter(&[(10, "bound = round(x / scale)"), (20, "")]);
    assert_eq!([Kind::OneStep, Kind::Value].map(|kind| ranked(kind, &own, &Others::default())[0].0), [10, 20]);
}

#[test]
fn a_wrong_type_is_laid_to_the_first_call_that_has_it() {
    let mut own = converter(&[(10, ""), (20, ""), (30, "")]);
    let call = |at: usize, dtype: &str| Emitted {
        stack: vec![at],
        turn: 1,
        operands: vec![at.checked_sub(1)],
        dtype: Some(dtype.into()),
        ..Emitted::default()
    };
    own.emitted = vec![call(0, "float16"), call(1, "float32"), call(2, "float32")];
    assert_eq!(ranked(Kind::Dtype, &own, &Others::default())[0], (20, Reason::Mistyped));
}

#[test]
fn a_pass_in_cpp_has_no_python_to_suspect() {
    let (own, others) = (with_legalizer(converter(&[(10, "")]), "FoldConstant"), Others::default());
    assert_eq!(Comparison::new(&own, &others).suspects(&wrong_pool(Kind::Value, "", 0), Some("FoldConstant")), []);
}

#[test]
fn a_suspect_without_evidence_for_its_line_is_named_by_its_function() {
    let (own, others) = (converter(&[(10, "return out")]), Others::default());
    let suspect = Comparison::new(&own, &others).suspects(&wrong_pool(Kind::Value, "", 0), None).remove(0);
    assert_eq!((suspect.to_string(), suspect.quoted()), (format!("tvm/{IMPORTER} in pool"), None));
}

#[test]
fn a_cause_ignores_qparams_and_the_size_of_an_error_but_tells_attributes_apart() {
    let (own, others) = (converter(&[(10, "")]), Others::default());
    let location = Location::new(Comparison::new(&own, &others).suspects(&wrong_pool(Kind::Value, "", 0), None), None);
    let cause = |kind, attributes, zero_point| cause(&wrong_pool(kind, attributes, zero_point), &location).unwrap();
    assert_eq!(cause(Kind::Value, "", 0), cause(Kind::OneStep, "", 9));
    assert_ne!(cause(Kind::Value, "", 0), cause(Kind::Value, PADDED, 0));
    assert_ne!(cause(Kind::Value, "", 0), cause(Kind::Shape, "", 0));
}

#[test]
fn every_route_has_two_plainest_graphs() {
    for route in Route::ALL {
        let [first, second] = plainest(route, &Options::default()).unwrap_or_else(|| panic!("{route}"));
        assert_ne!(first.graph.nodes[0].op.name(), second.graph.nodes[0].op.name());
    }
}
