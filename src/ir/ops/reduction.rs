//! Means, sums, products and extremes over whole axes.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::concat_reshape_transpose::{check_axis, draw_axis};
use super::expand_squeeze::distinct_axes;
use super::pool::mean;
use super::prelude::*;

/// What it means, and how it is written, that a reduction names no axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoAxes {
    /// All of them: the list is left out.
    Omitted,
    /// All of them: the list is empty.
    Listed,
    /// None: ONNX's `noop_with_empty_axes`.
    Noop,
}

/// The axes of a reduction.
struct Over {
    axes: Vec<i64>,
    keep_dims: bool,
    no_axes: NoAxes,
}

macro_rules! reduction_attributes {
    ($name:ident { $($(#[$doc:meta])* $field:ident: $ty:ty = $default:expr),* $(,)? }) => {
        attributes!($name {
            axes: Vec<i64> = vec![-1],
            keep_dims: bool = false,
            no_axes: NoAxes = NoAxes::Omitted,
            $($(#[$doc])* $field: $ty = $default,)*
        });

        impl $name {
            fn over(&self) -> Over {
                Over { axes: self.axes.clone(), keep_dims: self.keep_dims, no_axes: self.no_axes }
            }

            fn on(Over { axes, keep_dims, no_axes }: Over) -> Self {
                Self { axes, keep_dims, no_axes, $($field: $default,)* }
            }
        }
    };
}

reduction_attributes!(Mean {});
reduction_attributes!(Sum {
    /// PyTorch: the type in which to sum. Integers are otherwise summed in `int64`.
    dtype: Option<DType> = None,
});
reduction_attributes!(Prod {});

/// Applies `f` to each group of elements that differ only along `axes`.
pub fn reduce(eval: &Evaluation, x: &Intervals, axes: &[usize], f: impl Fn(&[Interval]) -> Interval) -> Vec<Intervals> {
    let order = (0..x.ndim()).sorted_by_key(|axis| axes.contains(axis)).collect_vec();
    let elements = x.view().permuted_axes(order).iter().copied().collect_vec();
    let groups = elements.chunks(axes.iter().map(|axis| x.shape()[*axis]).product());
    vec![array(eval.shape(), groups.map(f))]
}

pub fn reduced_shape(x: &TensorType, axes: &[usize], keep_dims: bool) -> Vec<Shape> {
    let size = |(axis, size): (usize, &usize)| if axes.contains(&axis) { keep_dims.then_some(1) } else { Some(*size) };
    vec![x.shape.iter().enumerate().filter_map(size).collect()]
}

impl Over {
    /// Draws axes for an operator that ONNX has given them as an input since the opset `as_input`.
    fn draw(choices: &mut Choices, site: &Site, as_input: u8) -> Self {
        let rank = site.rank();
        let last = rank - 1 - choices.between(0, rank - 1);
        let mut axes = (last - usize::from(last > 0 && choices.evenly())..=last).collect_vec();
        let is_plain = site.x.is_quantized() || !(site.is_onnx() || site.is_aten());
        if !is_plain && choices.sometimes() {
            axes = (0..rank).rev().filter(|_| choices.sometimes()).collect();
        }
        let no_axes = match (axes.is_empty(), site.is_onnx()) {
            (true, true) if site.has_opset(as_input) => choices.pick(&[NoAxes::Omitted, NoAxes::Listed, NoAxes::Noop]),
            (true, false) => choices.pick(&[NoAxes::Omitted, NoAxes::Listed]),
            _ => NoAxes::Omitted,
        };
        Self {
            axes: axes.into_iter().map(|axis| draw_axis(choices, site, axis)).collect(),
            keep_dims: choices.evenly(),
            no_axes,
        }
    }

    fn resolve(&self, rank: usize) -> Result<Vec<usize>, String> {
        require!(self.axes.is_empty() || self.no_axes == NoAxes::Omitted, "no_axes goes with an empty list");
        let is_all = self.axes.is_empty() && self.no_axes != NoAxes::Noop;
        if is_all { Ok((0..rank).collect()) } else { distinct_axes(&self.axes, rank) }
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        Ok(reduced_shape(x, &self.resolve(x.rank())?, self.keep_dims))
    }

    fn reduce(&self, eval: &Evaluation, x: &Intervals, f: impl Fn(&[Interval]) -> Interval) -> Vec<Intervals> {
        reduce(eval, x, &self.resolve(x.ndim()).expect("shapes were checked"), f)
    }

    fn variants(&self, x: &TensorType) -> Vec<Variant> {
        Variant::of_numbers(x).into_iter().chain(self.axes.is_empty().then_some(Variant::NoAxes)).collect()
    }

    fn onnx(&self, node: &mut onnx::Node, op_type: &'static str, as_input: u8) -> Result<(), String> {
        self.axes.iter().try_for_each(|axis| check_axis(node, *axis))?;
        require!(self.no_axes == NoAxes::Omitted || node.opset() >= as_input, "no_axes needs opset {as_input}");
        let call = if self.axes.is_empty() && self.no_axes != NoAxes::Listed {
            node.call(op_type).flag("noop_with_empty_axes", self.no_axes == NoAxes::Noop)
        } else if node.opset() < as_input {
            node.call(op_type).set("axes", &self.axes)
        } else {
            onnx::Call::new(op_type, [node.input(0), node.integers("axes", &self.axes)])
        };
        node.finish(call.unless("keepdims", u8::from(self.keep_dims), 1))
    }

    /// PyTorch's `dim` and `keepdim`, and then these keywords.
    fn arguments(&self, keywords: Option<String>) -> Result<String, String> {
        require!(self.no_axes != NoAxes::Noop, "PyTorch reduces at least one axis");
        let is_omitted = self.axes.is_empty() && self.no_axes == NoAxes::Omitted;
        let axes = match (is_omitted, self.keep_dims) {
            (true, false) => None,
            (true, true) => Some("None, True".into()),
            (false, keep_dims) => Some(format!("{:?}, {}", self.axes, python::boolean(keep_dims))),
        };
        Ok(axes.into_iter().chain(keywords).join(", "))
    }

    /// The same arguments, for an overload that takes one axis or else reduces all.
    fn one_axis(&self) -> Option<String> {
        match self.axes[..] {
            [axis] => Some(format!("{axis}, {}", python::boolean(self.keep_dims))),
            [] if !self.keep_dims && self.no_axes == NoAxes::Omitted => Some(String::new()),
            _ => None,
        }
    }

    /// The nearest axes that such an overload takes.
    fn one_or_all(self) -> Self {
        let axes = self.axes.into_iter().take(1).collect_vec();
        Self { keep_dims: self.keep_dims && !axes.is_empty(), axes, no_axes: NoAxes::Omitted }
    }
}

/// The methods of `Operator` that follow from the axes, and the ONNX operator with the opset that made them an input.
macro_rules! reduction_methods {
    ($op_type:literal, $as_input:literal) => {
        fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
            self.over().shapes(operands)
        }

        fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
            self.over().variants(operands[0])
        }

        fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
            self.over().onnx(node, $op_type, $as_input)
        }
    };
}

impl Operator for Mean {
    reduction_methods!("ReduceMean", 18);

    fn fits(site: &Site) -> bool {
        site.rank() > 0 && (site.is_real() || site.is_torch_quantized())
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        (Self::on(Over::draw(choices, site, 18)), vec![])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        self.over().reduce(eval, operands[0], |group| mean(eval, group.iter().copied(), group.len()))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        node.call("torch.mean", &self.over().arguments(None)?)
    }
}

fn accumulates(site: &Site) -> bool {
    site.rank() > 0 && (site.is_real() || site.is_promotable() || site.is_integer() && is_wide(site.x.dtype()))
}

/// The type of a sum or a product, which PyTorch widens to `int64` unless it is told another.
fn accumulated(node_types: &NodeTypes, asked: Option<DType>) -> Result<Element, String> {
    let x = node_types.inherited(true)?;
    let is_torch = matches!(node_types.framework, Framework::Aten | Framework::Torch) && x.quant.is_none();
    let Some(asked) = asked else {
        return Ok(if is_torch && !x.dtype.is_float() { Element::plain(DType::Int64) } else { x });
    };
    let holds = category(asked) > category(x.dtype)
        || asked.range().1 >= x.dtype.range().1 && category(asked) == category(x.dtype);
    require!(is_torch && holds && asked != DType::Bool, "it cannot sum {x} in {asked}");
    Ok(Element::plain(asked))
}

/// The relative error of one step of a sum or a product, of which integers have none.
fn roundoff(eval: &Evaluation) -> f64 {
    if eval.results[0].dtype().is_float() || eval.results[0].is_quantized() { eval.roundoff() } else { 0.0 }
}

impl Operator for Sum {
    reduction_methods!("ReduceSum", 13);

    fn fits(site: &Site) -> bool {
        accumulates(site)
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let is_asked = site.is_aten() && site.is_promotable() && site.x.dtype() != DType::Int64 && choices.sometimes();
        let dtype = is_asked.then(|| choices.pick(&[DType::Int32, DType::Float32]));
        (Self { dtype, ..Self::on(Over::draw(choices, site, 13)) }, vec![])
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        accumulated(node_types, self.dtype)
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let term = |x: &Interval| self.dtype.map_or(*x, |dtype| converted(*x, dtype));
        let sum = |group: &[Interval]| wrapped(Interval::sum(group.iter().map(term), roundoff(eval)), eval.results[0]);
        self.over().reduce(eval, operands[0], sum)
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        node.call("torch.sum", &self.over().arguments(self.dtype.map(|dtype| format!("dtype=torch.{dtype}")))?)
    }
}

impl Operator for Prod {
    reduction_methods!("ReduceProd", 18);

    fn fits(site: &Site) -> bool {
        accumulates(site)
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let mut over = Over::draw(choices, site, 18);
        // TVM refuses an exported product along an axis.
        if site.is_aten() && choices.usually() {
            over.axes.clear();
        }
        (Self::on(if site.needs_onnx() { over } else { over.one_or_all() }), vec![])
    }

    fn element(&self, node_types: &NodeTypes, _: usize) -> Result<Element, String> {
        accumulated(node_types, None)
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let dtype = if roundoff(eval) > 0.0 { eval.precision() } else { eval.results[0].dtype() };
        self.over().reduce(eval, operands[0], |group| {
            // In some order the large factors meet first and overflow, or the small ones and vanish.
            let largest: f64 = group.iter().map(|x| x.magnitude().max(1.0)).product();
            if largest > dtype.range().1 {
                return Interval::ANY;
            }
            let exact = group.iter().fold(Interval::point(1.0), |product, x| product * *x);
            exact.blur(group.len() as f64 * roundoff(eval)).widen(largest * dtype.underflow())
        })
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        node.call("torch.prod", &self.over().one_axis().ok_or("PyTorch multiplies along one axis, or all")?)
    }
}

/// Declares the greatest or the least element.
macro_rules! extreme {
    ($name:ident, $choose:expr, $onnx:literal, $torch:literal) => {
        reduction_attributes!($name {
            /// PyTorch: call `amax` or `amin`, which take several axes.
            values_only: bool = false,
        });

        impl Operator for $name {
            reduction_methods!($onnx, 18);

            fn fits(site: &Site) -> bool {
                site.rank() > 0 && site.is_number(12) && !(site.needs_onnx() && site.x.dtype() == DType::Int16)
            }

            fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
                let (over, values_only) = (Over::draw(choices, site, 18), site.is_pytorch() && choices.rarely());
                let over = if site.needs_onnx() || values_only { over } else { over.one_or_all() };
                (Self { values_only, ..Self::on(over) }, vec![])
            }

            fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
                self.over().reduce(eval, operands[0], |group| group.iter().copied().fold(group[0], $choose))
            }

            fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
                match self.over().one_axis().filter(|_| !self.values_only) {
                    None => node.call(concat!("torch.a", $torch), &self.over().arguments(None)?.replace("None", "[]")),
                    Some(axis) if axis.is_empty() => node.call(concat!("torch.", $torch), ""),
                    Some(axis) => Ok(Spelling::Expression(format!("torch.{}({}, {axis})[0]", $torch, node.x()))),
                }
            }
        }
    };
}

extreme!(ReduceMax, Interval::max, "ReduceMax", "max");
extreme!(ReduceMin, Interval::min, "ReduceMin", "min");
