//! Products of quantized values less their zero points, summed exactly in `int32`.

use ndarray::Zip;

use super::conv::Conv2d;
use super::matmul::{draw_right, multiply, product_shape, product_variants};
use super::prelude::*;

attributes!(
    /// The operands are two tensors, then optionally their zero points.
    MatmulInteger {
        /// The third operand is the second one's zero point.
        only_right_zero_point: bool = false,
    }
);

attributes!(ConvInteger {
    stride: [usize; 2] = [1; 2],
    dilation: [usize; 2] = [1; 2],
    pads: [usize; 4] = [0; 4],
    auto_pad: AutoPad = AutoPad::Explicit,
    groups: usize = 1,
    only_right_zero_point: bool = false,
});

/// Where among `count` operands the left and right zero points are.
fn zero_points(count: usize, only_right: bool) -> [Option<usize>; 2] {
    let positions = if only_right { [usize::MAX, 2] } else { [2, 3] };
    positions.map(|position| (position < count).then_some(position))
}

fn draw_zero_points(choices: &mut Choices, right: Shape) -> (bool, Vec<Operand>) {
    let left = Operand::ZeroPoint { of: 0, shape: if choices.sometimes() { vec![1] } else { vec![] } };
    let right = Operand::ZeroPoint { of: 1, shape: right };
    let alternatives = [vec![left.clone(), right.clone()], vec![], vec![left], vec![right]];
    let operands = choices.mostly(&alternatives);
    (matches!(operands[..], [Operand::ZeroPoint { of: 1, .. }]), operands)
}

/// The shape in which a zero point broadcasts against its tensor. A vector runs along `axis`.
fn aligned(zero_point: &[usize], tensor: &[usize], axis: usize) -> Shape {
    match zero_point {
        [1] => vec![],
        [size] => [vec![*size], vec![1; tensor.len() - 1 - axis]].concat(),
        _ => zero_point.to_vec(),
    }
}

fn check(operands: &[&TensorType], only_right: bool, axes: impl Fn(usize) -> usize) -> Result<(), String> {
    let counts = if only_right { 3..=3 } else { 2..=4 };
    require!(counts.contains(&operands.len()), "it takes two tensors and their optional zero points");
    require!(operands.iter().all(|operand| operand.dtype().is_byte()), "it takes 8-bit integers");
    require!(operands[1].rank() > 0, "its second operand is a scalar");
    for (of, position) in zero_points(operands.len(), only_right).into_iter().enumerate() {
        let Some(zero) = position.map(|position| operands[position]) else { continue };
        let shape = &operands[of].shape;
        let suits = broadcast(&aligned(&zero.shape, shape, axes(of)), shape).as_ref() == Some(shape);
        require!(suits && zero.dtype() == operands[of].dtype(), "a zero point does not suit its tensor");
    }
    Ok(())
}

fn centred(operands: &[&Intervals], only_right: bool, axes: impl Fn(usize) -> usize) -> [Intervals; 2] {
    let positions = zero_points(operands.len(), only_right);
    [0, 1].map(|of| {
        let Some(zero) = positions[of].map(|position| operands[position]) else {
            return operands[of].clone();
        };
        let zero = array(&aligned(zero.shape(), operands[of].shape(), axes(of)), zero.iter().copied());
        Zip::from(operands[of]).and_broadcast(&zero).map_collect(|q, zero| *q - *zero)
    })
}

fn zero_point_variants(operands: &[&TensorType], only_right: bool) -> Vec<Variant> {
    let [left, right] = zero_points(operands.len(), only_right);
    holding([
        (Variant::LeftZeroPoint, left.is_some()),
        (Variant::RightZeroPoint, right.is_some()),
        (Variant::VectorZeroPoint, operands[2..].iter().any(|zero| zero.rank() > 0)),
        (Variant::MixedSigns, operands[0].dtype() != operands[1].dtype()),
    ])
}

fn call(node: &onnx::Node, op_type: &'static str, only_right: bool) -> Call {
    let zeros = zero_points(node.inputs.len(), only_right);
    let zeros = zeros.map(|position| position.map(|position| node.input(position)).unwrap_or_default());
    Call::new(op_type, node.inputs[..2].iter().cloned().chain(zeros))
}

/// A vector of zero points has one for each row on the left, and each column on the right.
fn vector_axis(of: usize, rank: usize) -> usize {
    rank.saturating_sub(2 - of)
}

impl Operator for MatmulInteger {
    fn fits(site: &Site) -> bool {
        site.is_onnx() && site.x.dtype().is_byte() && site.rank() > 0
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let shape = draw_right(choices, site.shape());
        let per_column = match shape[..] {
            [_] => vec![1],
            [_, columns] => vec![columns],
            _ => [&shape[..shape.len() - 2], &[1], &shape[shape.len() - 1..]].concat(),
        };
        let right = choices.mostly(&[vec![], vec![1], per_column]);
        let (only_right_zero_point, zero_points) = draw_zero_points(choices, right);
        (Self { only_right_zero_point }, [vec![Operand::Bytes(shape)], zero_points].concat())
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        check(operands, self.only_right_zero_point, |of| vector_axis(of, operands[of].rank()))?;
        Ok(vec![product_shape(&operands[0].shape, &operands[1].shape)?])
    }

    fn element(&self, _: &NodeTypes, _: usize) -> Result<Element, String> {
        Ok(Element::plain(DType::Int32))
    }

    fn reads_quantized(&self, _: usize) -> bool {
        true
    }

    fn evaluate(&self, _: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let [a, b] = centred(operands, self.only_right_zero_point, |of| vector_axis(of, operands[of].ndim()));
        vec![multiply(&a, &b, 0.0)]
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        [product_variants(operands[0], operands[1]), zero_point_variants(operands, self.only_right_zero_point)].concat()
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        node.finish(call(node, "MatMulInteger", self.only_right_zero_point))
    }
}

impl ConvInteger {
    fn geometry(&self) -> Conv2d {
        let Self { stride, dilation, pads, auto_pad, groups, .. } = *self;
        Conv2d { stride, dilation, pads, auto_pad, groups, ..Conv2d::default() }
    }
}

impl Operator for ConvInteger {
    fn fits(site: &Site) -> bool {
        site.is_onnx() && site.x.dtype().is_byte() && site.rank() == 4
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let (Conv2d { stride, dilation, pads, auto_pad, groups, .. }, weight) = Conv2d::draw_geometry(choices, site);
        let (only_right_zero_point, zero_points) = draw_zero_points(choices, vec![]);
        let op = Self { stride, dilation, pads, auto_pad, groups, only_right_zero_point };
        (op, [vec![Operand::UnsignedBytes(weight)], zero_points].concat())
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        check(operands, self.only_right_zero_point, |_| 0)?;
        Ok(vec![self.geometry().shape(&operands[0].shape, &operands[1].shape)?])
    }

    fn element(&self, _: &NodeTypes, _: usize) -> Result<Element, String> {
        Ok(Element::plain(DType::Int32))
    }

    fn reads_quantized(&self, _: usize) -> bool {
        true
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let [x, weight] = centred(operands, self.only_right_zero_point, |_| 0);
        vec![self.geometry().convolve(&x, &weight, 0.0, eval.shape())]
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        zero_point_variants(operands, self.only_right_zero_point)
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let call = call(node, "ConvInteger", self.only_right_zero_point);
        node.finish(self.geometry().onnx_attributes(call, &node.operands[1].shape))
    }
}
