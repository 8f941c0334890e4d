//! How the operator inside a kernel sees TFLite's tensors: with channels first, and with the
//! attributes that TFLite leaves to be derived from shapes.

use std::borrow::Cow;

use itertools::Itertools;

use super::Kernel;
use crate::ir::{AutoPad, DType, Element, Evaluation, Intervals, Op, Shape, TensorType, array, require};

/// NHWC as NCHW, and so OHWI as OIHW.
const CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];
const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];
/// 1HWO as O1HW, and OHWI as IOHW.
const LAST_FIRST: [usize; 4] = [3, 0, 1, 2];

enum Change {
    None,
    Permute(Vec<usize>),
    Reshape(Shape),
}

impl Change {
    fn ty(&self, ty: &TensorType) -> TensorType {
        let mut ty = ty.clone();
        match self {
            Self::None => {}
            Self::Reshape(shape) => ty.shape.clone_from(shape),
            Self::Permute(order) => {
                ty.shape = order.iter().map(|axis| ty.shape[*axis]).collect();
                if let Some(quant) = &mut ty.element.quant {
                    quant.axis = quant.axis.and_then(|axis| order.iter().position(|from| *from == axis));
                }
            }
        }
        ty
    }

    fn values<'a>(&self, values: Cow<'a, Intervals>) -> Cow<'a, Intervals> {
        Cow::Owned(match self {
            Self::None => return values,
            Self::Reshape(shape) => array(shape, values.iter().copied()),
            Self::Permute(order) => values.view().permuted_axes(&order[..]).as_standard_layout().into_owned(),
        })
    }
}

pub struct View {
    op: Op,
    /// For the first two operands.
    changes: [Change; 2],
    is_image: bool,
    has_weights: bool,
    /// What the first operand is multiplied by.
    factor: f64,
}

fn adjoint(is_swapped: bool, ty: &TensorType) -> Result<Change, String> {
    require!(ty.rank() >= 2, "its operands must be matrices");
    let mut order = (0..ty.rank()).collect_vec();
    order.swap(ty.rank() - 2, ty.rank() - 1);
    Ok(if is_swapped { Change::Permute(order) } else { Change::None })
}

impl View {
    pub fn of(kernel: &Kernel, operands: &[&TensorType]) -> Result<Self, String> {
        let (mut op, form, x) = (kernel.op.clone(), &kernel.form, operands[0]);
        let (is_image, has_weights) = (kernel.builtin().is_image && x.rank() == 4, kernel.builtin().has_weights);
        let second = |rank: Option<usize>| {
            let second = operands.get(1).filter(|second| rank.is_none_or(|rank| second.rank() == rank));
            second.ok_or("its second operand is missing, or has the wrong rank")
        };
        let mut changes = [if is_image { Change::Permute(CHANNELS_FIRST.into()) } else { Change::None }, Change::None];
        match &mut op {
            Op::Conv2d(conv) => {
                let leading = second(Some(4))?.shape[0];
                changes[1] = Change::Permute(if form.depthwise { LAST_FIRST } else { CHANNELS_FIRST }.into());
                if form.depthwise {
                    require!(conv.groups == 1 && leading == 1, "a depthwise weight is [1, height, width, outputs]");
                    conv.groups = x.shape[3];
                }
            }
            Op::ConvTranspose2d(conv) => {
                let weight = &second(Some(4))?.shape;
                changes[1] = Change::Permute(LAST_FIRST.into());
                if conv.auto_pad == AutoPad::SameUpper {
                    require!(conv.output_padding == [0; 2], "output_padding goes with VALID padding");
                    conv.auto_pad = AutoPad::Explicit;
                    for axis in 0..2 {
                        require!(form.trim[axis] < conv.stride[axis], "trim must be less than the stride");
                        // What the last kernel covers, and what the output holds, past the last but one stride.
                        let (covered, held) = (weight[axis + 1], conv.stride[axis] - form.trim[axis]);
                        let total = covered.saturating_sub(held);
                        (conv.pads[axis], conv.pads[axis + 2]) = (total / 2, total - total / 2);
                        conv.output_padding[axis] = held.saturating_sub(covered);
                    }
                } else {
                    require!(form.trim == [0; 2], "trim goes with SAME padding");
                }
            }
            Op::Linear(_) if !form.keep_num_dims => {
                let depth = second(Some(2))?.shape[1];
                require!(x.size().is_multiple_of(depth), "{:?} has no rows of {depth}", x.shape);
                changes[0] = Change::Reshape(vec![x.size() / depth, depth]);
            }
            Op::Resize(resize) => resize.by_size = true,
            Op::Matmul(_) => changes = [adjoint(form.adj_x, x)?, adjoint(form.adj_y, second(None)?)?],
            _ => {}
        }
        require!(form.beta > 0.0, "beta must be positive");
        Ok(Self { op, changes, is_image, has_weights, factor: DType::Float32.nearest(form.beta) })
    }

    fn change(&self, position: usize) -> &Change {
        self.changes.get(position).unwrap_or(&Change::None)
    }

    fn results(&self, order: [usize; 4]) -> Change {
        if self.is_image { Change::Permute(order.into()) } else { Change::None }
    }

    fn operand_types(&self, operands: &[&TensorType]) -> Vec<TensorType> {
        operands.iter().enumerate().map(|(position, ty)| self.change(position).ty(ty)).collect()
    }

    /// The shapes of the kernel's results: those that the operator has on floats.
    pub fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let mut floats = self.operand_types(operands);
        floats.iter_mut().filter(|ty| ty.is_quantized() || self.has_weights).for_each(|ty| ty.element = Element::FLOAT);
        let (shapes, back) = (self.op.shapes(&floats.iter().collect_vec())?, self.results(CHANNELS_LAST));
        Ok(shapes.into_iter().map(|shape| back.ty(&TensorType::new(shape, Element::FLOAT)).shape).collect())
    }

    pub fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let mut values = operands.iter().zip(0..).map(|(x, at)| self.change(at).values(Cow::Borrowed(x))).collect_vec();
        if self.factor != 1.0 {
            values[0].to_mut().mapv_inplace(|x| (x * self.factor).blur(eval.roundoff()));
        }
        let operands = self.operand_types(eval.operands);
        let results = eval.results.iter().map(|ty| self.results(CHANNELS_FIRST).ty(ty)).collect_vec();
        let (operands, results) = (&operands.iter().collect_vec(), &results.iter().collect_vec());
        let results =
            self.op.evaluate(&Evaluation { operands, results, ..*eval }, &values.iter().map(Cow::as_ref).collect_vec());
        results.into_iter().map(|result| self.results(CHANNELS_LAST).values(Cow::Owned(result)).into_owned()).collect()
    }
}
