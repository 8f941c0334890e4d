//! A finding as a short test for TVM's own suite: the model in its framework's words, and a table of results.

use itertools::{Itertools, izip};

use super::listing::{Statements, further_arguments, with_machine};
use crate::case::{Case, program};
use crate::error::Result;
use crate::generate::inputs;
use crate::ir::python::{block, function, nested};
use crate::ir::{DType, Interpreter, Interval, Intervals, TensorType, Types, number};
use crate::oracle::{Bug, Kind};
use crate::triage::Finding;

/// So many samples are drawn, of which the test gets those with the least and the greatest results, and one more.
const DRAWN: usize = 48;
/// A table with more numbers in a row is not read at a glance.
const LONGEST_ROW: usize = 96;

/// A model as statements of Python, with their imports.
#[derive(serde::Deserialize)]
pub struct Spelled {
    pub imports: Vec<String>,
    pub statements: Vec<String>,
}

/// The tolerance of a result, both relative and absolute. Integers have none.
fn tolerance(returned: DType) -> f64 {
    match returned {
        DType::Float16 => 1e-2,
        _ if returned.is_float() => 1e-5,
        _ => 0.0,
    }
}

/// One sample, with the legal values of each output as the program returns it.
struct Row {
    sample: usize,
    legal: Vec<Intervals>,
}

impl Row {
    fn of(case: &Case, types: &Types, sample: usize) -> Self {
        let run = |rules| Interpreter::new(&case.graph, types, rules).into_all(&case.tensors(sample));
        let runs = case.alternatives().into_iter().map(run).collect_vec();
        let legal = case.graph.outputs.iter().map(|output| {
            let mut legal = runs[0][output].clone();
            runs.iter().for_each(|run| legal.zip_mut_with(&run[output], |own, other| *own = own.hull(*other)));
            let qparams = types[*output].element.qparams().filter(|_| case.returned_dtype(&types[*output]).is_float());
            legal.mapv(|legal| qparams.map_or(legal, |qparams| legal.rising(|q| qparams.real(q))))
        });
        Self { sample, legal: legal.collect() }
    }

    /// Whether every legal result passes a comparison with the middle of the legal ones.
    fn is_tight(&self, tolerances: &[f64]) -> bool {
        let is_tight =
            |legal: &Interval, by: f64| legal.is_bounded() && legal.width() <= by * (1.0 + legal.magnitude());
        izip!(&self.legal, tolerances).all(|(legal, by)| legal.iter().all(|legal| is_tight(legal, *by)))
    }

    fn sum(&self) -> f64 {
        self.legal.iter().flatten().map(|legal| legal.mid()).sum()
    }
}

/// A number with no more digits than a float32 needs.
fn short(value: f64, dtype: DType) -> String {
    if dtype.is_float() { format!("{value:.6e}").parse().map_or_else(|_| number(value), number) } else { number(value) }
}

/// The bug's own sample and some that are far from it, unless no tolerance tells TVM's result from the legal ones.
fn rows(bug: &Bug, case: &Case, types: &Types, tolerances: &[f64]) -> Option<Vec<Row>> {
    let mut rows = (0..case.samples.len()).map(|sample| Row::of(case, types, sample));
    let own = rows.next().filter(|own| own.is_tight(tolerances))?;
    if let Some(wrong) = bug.violation().filter(|wrong| !wrong.kind.is_structural()) {
        let by = tolerances.get(wrong.output)?;
        let (legal, actual) = (wrong.legal.iter().nth(wrong.offset)?, wrong.actual.iter().nth(wrong.offset)?);
        let returned = own.legal[wrong.output].iter().nth(wrong.offset)?;
        let step = types[wrong.value].element.qparams().map_or(1.0, |own| own.scale.get());
        (wrong.kind != Kind::Drift && legal.excess(*actual) * step > 2.0 * by * (1.0 + returned.magnitude()))
            .then_some(())?;
    }
    let others = rows.filter(|row| row.is_tight(tolerances) && row.legal != own.legal);
    let others = others.sorted_by(|a, b| a.sum().total_cmp(&b.sum())).dedup_by(|a, b| a.legal == b.legal).collect_vec();
    let places = [0, others.len() * 2 / 3, others.len().saturating_sub(1)];
    let chosen = others.into_iter().enumerate().filter(|(at, _)| places.contains(at)).map(|(_, row)| row);
    Some([own].into_iter().chain(chosen).collect())
}

/// The loop that runs the rows. `result` gives an output from what `call` returns, by its position.
fn checks(bug: &Bug, call: &str, result: impl Fn(usize) -> String) -> Result<Option<String>> {
    let (mut case, types) = (bug.case.clone(), &bug.case.types()?);
    inputs::fill(&mut case, DRAWN);
    let (inputs, outputs) = (&case.graph.inputs, case.graph.outputs.iter().map(|id| &types[*id]).collect_vec());
    let dtypes = outputs.iter().map(|ty| case.returned_dtype(ty)).collect_vec();
    let tolerances = dtypes.iter().copied().map(tolerance).collect_vec();
    let numbers: usize = inputs.iter().map(|input| &types[input.id]).chain(outputs).map(TensorType::size).sum();
    let Some(rows) = (numbers <= LONGEST_ROW).then(|| rows(bug, &case, types, &tolerances)).flatten() else {
        return Ok(None);
    };
    let row = |row: &Row| {
        let given =
            case.tensors(row.sample).into_iter().map(|x| nested(&x.iter().copied().collect_vec(), x.shape(), &number));
        let expected = izip!(&row.legal, &dtypes).map(|(legal, dtype)| {
            nested(&legal.iter().collect_vec(), legal.shape(), &|legal| short(legal.mid(), *dtype))
        });
        format!("({}),", given.chain(expected).join(", "))
    };
    let expected = |at: usize| if dtypes.len() == 1 { "expected".into() } else { format!("expected{at}") };
    let comparison = |(at, dtype, by): (usize, &DType, &f64)| {
        let arguments = format!("{}, np.array({}, \"{dtype}\")", result(at), expected(at));
        match *by == 0.0 {
            true => format!("np.testing.assert_array_equal({arguments}, strict=True)"),
            false => format!("np.testing.assert_allclose({arguments}, rtol={by:e}, atol={by:e}, strict=True)"),
        }
    };
    let names = inputs.iter().map(|input| input.id.to_string()).chain((0..dtypes.len()).map(expected)).join(", ");
    let arrays = inputs.iter().map(|input| format!("np.array({}, \"{}\")", input.id, input.element.dtype)).join(", ");
    let body = [format!("inputs = [{arrays}{}]", further_arguments(&case)), call.into()];
    let body = body.into_iter().chain(izip!(0.., &dtypes, &tolerances).map(comparison));
    Ok(Some(block(&(block(&format!("for {names} in ["), rows.iter().map(row)) + "\n]:"), body)))
}

/// The test, unless the bug needs more than one plain run to show, or has no results to list.
/// A `model` stands in place of the program's own statements that make it.
pub fn short_test(finding: &Finding, model: Option<Spelled>) -> Result<Option<String>> {
    let Finding { bug, standing, id, title, .. } = finding;
    let (case, options) = (&bug.case, &bug.case.options);
    let is_plain = bug.earlier.is_empty() && !standing.is_flaky && options.device.is_none() && options.build.is_none();
    if !is_plain || case.graph.has_opaque() || case.route.compiler().quantizes() {
        return Ok(None);
    }
    let Statements { mut definitions, mut building, mut compiling } = Statements::of(case)?;
    let mut imports = vec![];
    if let Some(model) = model {
        (imports, building, compiling) =
            (model.imports, model.statements.join("\n"), compiling.replace("models[1]", "model"));
        definitions.retain(|definition| !definition.starts_with("class "));
    }
    let is_tuple = case.graph.outputs.len() > 1 || compiling.contains("from_exported_program");
    let machine = with_machine(&compiling);
    let call = match machine {
        Some(_) => "result = vm[\"main\"](*map(tvm.runtime.tensor, inputs))",
        None => "result = run(*inputs)",
    };
    let result = |at| match (&machine, is_tuple) {
        (Some(_), false) => "result.numpy()".into(),
        (Some(_), true) => format!("result[{at}].numpy()"),
        (None, _) => format!("result[{at}]"),
    };
    let Some(checks) = checks(bug, call, result)? else { return Ok(None) };
    let statements = [building, machine.unwrap_or(compiling), checks].join("\n");
    definitions.retain(|definition| !definition.starts_with("INPUTS") || statements.contains("INPUTS"));
    // The title quotes TVM's error, so it goes in a comment, which no text can break out of.
    let comment = format!("# {}", title.replace(char::is_control, " "));
    let body = [comment].into_iter().chain(definitions).chain([statements]);
    let test = function(&format!("test_{}()", id.replace('-', "_")), body);
    let (needed, helpers) = program::with_prelude(&test);
    let imports = needed
        .lines()
        .map(String::from)
        .chain(imports)
        .unique()
        .sorted_by_key(|line| (line.starts_with("from"), line.clone()));
    Ok(Some(
        [imports.into_iter().join("\n"), helpers, test].iter().filter(|part| !part.is_empty()).join("\n\n\n") + "\n",
    ))
}
