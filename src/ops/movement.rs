//! Operators that move elements and compute nothing.

use itertools::Itertools;
use ndarray::Axis;

use super::attributes::settings;
use super::onnx::{self, Call};
use super::operator::{Framework, Operand, Operator, Rounding, Site, axis_of, exactly, require, valid_axis};
use super::torch::{self, Spelling};
use super::{Dice, Evaluation, Flow};
use crate::tensor::{DType, Intervals, Shape, TensorType, array};

settings!(Concat {
    axis: i64 = 0,
    /// Use the framework's ordinary operator on quantized tensors, not its quantized kernel. The
    /// result has the first operand's grid.
    ordinary: bool = false,
});
settings!(
    /// Cuts a tensor in two before index `at`.
    Split { axis: i64 = 0, at: usize = 1 }
);
settings!(
    /// One size may be -1, for whatever is left.
    Reshape { shape: Vec<i64> = vec![-1] }
);
settings!(
    /// Makes a matrix whose rows run over the axes before `axis`.
    Flatten { axis: usize = 1 }
);
settings!(
    /// No permutation reverses the axes.
    Transpose { permutation: Vec<usize> = vec![] }
);
settings!(
    /// Python's `start:end:step` along one axis.
    Slice { axis: i64 = 0, start: i64 = 0, end: Option<i64> = None, step: usize = 1 }
);

/// Whether elements of this type can be moved as they are.
pub fn is_movable(site: &Site) -> bool {
    site.is_float() || site.is_codes() || (site.is_onnx() && site.x.dtype() == DType::Float16)
}

fn draw_axis(dice: &mut Dice, site: &Site, axis: usize) -> i64 {
    if site.has_opset(11) { dice.signed(axis, site.rank()) } else { axis as i64 }
}

fn check_axis(node: &onnx::Node, axis: i64) -> Result<(), String> {
    require!(axis >= 0 || node.opset() >= 11, "a negative axis needs opset 11");
    Ok(())
}

fn resized(shape: &[usize], axis: usize, size: usize) -> Shape {
    let mut shape = shape.to_vec();
    shape[axis] = size;
    shape
}

fn copied(eval: &Evaluation, x: ndarray::ArrayViewD<crate::tensor::Interval>) -> Vec<Intervals> {
    vec![array(eval.shape(), x.iter().copied())]
}

impl Operator for Concat {
    fn fits(site: &Site) -> bool {
        site.rank() > 0 && is_movable(site) && !(site.is_codes() && site.dialect.flow == Flow::Fx)
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        let axis = dice.between(0, site.rank() - 1);
        let others = (0..dice.mostly(&[1, 2])).map(|_| {
            let size = dice.mostly(&[site.shape()[axis], 1, 2]);
            Operand::Peer(resized(site.shape(), axis, size))
        });
        let others = others.collect();
        (Self { axis: draw_axis(dice, site, axis), ordinary: site.torch_codes() && dice.evenly() }, others)
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let (x, axis) = (operands[0], axis_of(self.axis, operands[0].rank())?);
        for other in operands {
            let is_alike = other.dtype() == x.dtype() && other.element.grid().is_some() == x.is_quantized();
            let lines_up = other.rank() == x.rank() && resized(&other.shape, axis, x.shape[axis]) == x.shape;
            require!(is_alike && lines_up, "{other} cannot be joined to {x}");
        }
        Ok(vec![resized(&x.shape, axis, operands.iter().map(|other| other.shape[axis]).sum())])
    }

    fn has_own_grid(&self, _: Framework) -> bool {
        !self.ordinary
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let views = operands.iter().map(|x| x.view()).collect_vec();
        let joined = ndarray::concatenate(Axis(valid_axis(self.axis, eval.shape().len())), &views);
        copied(eval, joined.expect("shapes were checked").view())
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        check_axis(node, self.axis)?;
        let call = if node.is_quantized() && !self.ordinary {
            let mut inputs = node.quantized_inputs(node.operands.len())?;
            inputs.rotate_right(2);
            Call::microsoft("QLinearConcat", inputs)
        } else {
            require!(node.operands.iter().map(|x| &x.element).all_equal(), "Concat does not rescale");
            node.call("Concat")
        };
        node.finish(call.set("axis", self.axis))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let arguments = format!("[{}], {}", node.inputs.join(", "), self.axis);
        if node.is_quantized() && !self.ordinary {
            node.functional("cat", &arguments)
        } else {
            Ok(Spelling::Expression(format!("torch.cat({arguments})")))
        }
    }
}

impl Split {
    fn sizes(&self, shape: &[usize]) -> [usize; 2] {
        [self.at, shape[valid_axis(self.axis, shape.len())] - self.at]
    }
}

impl Operator for Split {
    fn fits(site: &Site) -> bool {
        is_movable(site) && site.shape().iter().any(|size| *size > 1) && site.dialect.flow != Flow::Fx
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        let axis = dice.pick(&site.shape().iter().positions(|size| *size > 1).collect_vec());
        (Self { axis: draw_axis(dice, site, axis), at: dice.between(1, site.shape()[axis] - 1) }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        let axis = axis_of(self.axis, x.rank())?;
        require!((1..x.shape[axis]).contains(&self.at), "it cannot cut {} at {}", x.shape[axis], self.at);
        Ok(self.sizes(&x.shape).map(|size| resized(&x.shape, axis, size)).into())
    }

    fn evaluate(&self, _: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let (front, back) = operands[0].view().split_at(Axis(valid_axis(self.axis, operands[0].ndim())), self.at);
        [front, back].map(|part| part.as_standard_layout().into_owned()).into()
    }

    fn rounding(&self) -> Rounding {
        Rounding::Never
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        check_axis(node, self.axis)?;
        let sizes = self.sizes(node.site.shape());
        let call = match node.opset() {
            18.. if sizes[0] == sizes[1] => node.call("Split").set("num_outputs", 2),
            _ if sizes[0] == sizes[1] => node.call("Split"),
            13.. => Call::new("Split", [node.input(0), node.integers("sizes", sizes)]),
            _ => node.call("Split").set("split", sizes),
        };
        node.finish(call.unless("axis", self.axis, 0))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        node.call("torch.split", &format!("{:?}, {}", self.sizes(node.site.shape()), self.axis))
    }
}

impl Operator for Reshape {
    fn fits(site: &Site) -> bool {
        is_movable(site)
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        let mut left = site.x.size();
        let mut shape = vec![];
        for _ in 0..dice.pick(&[1, 3, 0, 2, 4]) {
            let size = dice.pick(&(1..=left.min(6)).filter(|d| left.is_multiple_of(*d)).collect_vec());
            shape.push(size as i64);
            left /= size;
        }
        shape.insert(dice.between(0, shape.len()), if dice.sometimes() { left as i64 } else { -1 });
        (Self { shape }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        let (known, open): (Vec<i64>, Vec<i64>) = self.shape.iter().partition(|size| **size > 0);
        let known = known.iter().fold(1usize, |product, size| product.saturating_mul(*size as usize));
        let fits = if open == [-1] { x.size().is_multiple_of(known) } else { open.is_empty() && known == x.size() };
        require!(fits, "{:?} cannot become {:?}", x.shape, self.shape);
        Ok(vec![self.shape.iter().map(|size| usize::try_from(*size).unwrap_or(x.size() / known)).collect()])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        copied(eval, operands[0].view())
    }

    fn rounding(&self) -> Rounding {
        Rounding::Never
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let shape = node.integers("shape", &self.shape);
        node.finish(Call::new("Reshape", [node.input(0), shape]))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        Ok(Spelling::Expression(format!("{}.reshape({:?})", node.x(), self.shape)))
    }
}

impl Operator for Flatten {
    fn fits(site: &Site) -> bool {
        is_movable(site) && site.rank() > usize::from(!site.is_onnx())
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        (Self { axis: if site.is_onnx() && dice.evenly() { dice.between(0, site.rank()) } else { 1 } }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        let (rows, columns) = x.shape.split_at_checked(self.axis).ok_or("its axis is outside the rank")?;
        Ok(vec![vec![rows.iter().product(), columns.iter().product()]])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        copied(eval, operands[0].view())
    }

    fn rounding(&self) -> Rounding {
        Rounding::Never
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        node.finish(node.call("Flatten").unless("axis", self.axis, 1))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        require!(self.axis == 1, "PyTorch makes a matrix only from axis 1");
        node.call("torch.flatten", "1")
    }
}

impl Transpose {
    fn order(&self, rank: usize) -> Vec<usize> {
        if self.permutation.is_empty() { (0..rank).rev().collect() } else { self.permutation.clone() }
    }
}

impl Operator for Transpose {
    fn fits(site: &Site) -> bool {
        is_movable(site) && site.rank() > 1
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        let mut permutation = if dice.usually() { (0..site.rank()).collect() } else { vec![] };
        for last in 1..permutation.len() {
            permutation.swap(last, dice.between(0, last));
        }
        (Self { permutation }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        let order = self.order(x.rank());
        require!(order.iter().copied().sorted().eq(0..x.rank()), "{order:?} does not permute {} axes", x.rank());
        Ok(vec![order.iter().map(|axis| x.shape[*axis]).collect()])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        copied(eval, operands[0].view().permuted_axes(self.order(operands[0].ndim())))
    }

    fn rounding(&self) -> Rounding {
        Rounding::Never
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        node.finish(node.call("Transpose").unless("perm", &self.permutation[..], &[]))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        Ok(Spelling::Expression(format!("{}.permute({:?})", node.x(), self.order(node.site.rank()))))
    }
}

impl Slice {
    fn range(&self, size: usize) -> std::ops::Range<usize> {
        let size = size as i64;
        let resolve = |index: i64| (if index < 0 { index + size } else { index }).clamp(0, size) as usize;
        resolve(self.start)..resolve(self.end.unwrap_or(size))
    }
}

impl Operator for Slice {
    fn fits(site: &Site) -> bool {
        // FX slices floats, and quantizes them again on the grid of their reader's result.
        is_movable(site) && site.rank() > 0 && !(site.is_codes() && site.dialect.flow == Flow::Fx)
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        let axis = site.rank() - 1 - dice.between(0, site.rank() - 1);
        let size = site.shape()[axis];
        let start = dice.between(0, size - 1);
        let end = dice.between(start + 1, size);
        let end = (end < size).then(|| dice.signed(end, size));
        let (axis, start) = (draw_axis(dice, site, axis), dice.signed(start, size));
        (Self { axis, start, end, step: dice.mostly(&[1, 2]) }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        let axis = axis_of(self.axis, x.rank())?;
        require!(self.step > 0, "its step starts at 1");
        Ok(vec![resized(&x.shape, axis, self.range(x.shape[axis]).len().div_ceil(self.step))])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let (x, axis) = (operands[0], valid_axis(self.axis, operands[0].ndim()));
        let slice = ndarray::Slice::from(self.range(x.shape()[axis])).step_by(self.step as isize);
        copied(eval, x.slice_axis(Axis(axis), slice))
    }

    fn rounding(&self) -> Rounding {
        Rounding::Never
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        check_axis(node, self.axis)?;
        let mut inputs = vec![node.input(0)];
        for (role, value) in [("start", self.start), ("end", self.end.unwrap_or(i64::MAX)), ("axis", self.axis)] {
            inputs.push(node.integers(role, [value]));
        }
        inputs.extend((self.step > 1).then(|| node.integers("step", [self.step])));
        node.finish(Call::new("Slice", inputs))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let skipped = ":, ".repeat(valid_axis(self.axis, node.site.rank()));
        let end = self.end.map(|end| end.to_string()).unwrap_or_default();
        Ok(Spelling::Expression(format!("{}[{skipped}{}:{end}:{}]", node.x(), self.start, self.step)))
    }
}
