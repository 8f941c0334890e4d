//! What every operator must say about itself.

use crate::ir::{
    Choices, DType, Element, Evaluation, Framework, Interval, Intervals, NodeTypes, Shape, Site, TensorType, Variant,
    onnx, require, torch,
};

/// An operand after the first, for the generator to supply.
#[derive(Clone, Debug)]
pub enum Operand {
    /// Another activation of the first operand's kind.
    Peer(Shape),
    /// An activation or a constant with just the first operand's type, scale and zero point.
    Alike(Shape),
    /// A weight, which may have a scale for each index along `axis`.
    Weight { shape: Shape, axis: Option<usize> },
    /// A bias to go with the weight before it.
    Bias(usize),
    /// A constant with reals in this range. It is a float, but for a quantized kernel of TFLite's.
    Constant { shape: Shape, low: f64, high: f64 },
    /// A quantized weight, whatever the first operand is.
    QuantizedWeight(Shape),
    /// Constant bytes without a scale.
    Bytes(Shape),
    /// As `Bytes`, but never signed.
    UnsignedBytes(Shape),
    /// Constant integers without a scale.
    Integers { shape: Shape, dtype: DType, low: f64, high: f64 },
    /// Another activation, of this type and without a scale.
    Plain(Shape, DType),
    /// Truth values.
    Mask(Shape),
    /// A zero point for the operand at position `of`.
    ZeroPoint { of: usize, shape: Shape },
}

pub trait Operator {
    /// Whether the operator can be written at `site`.
    fn fits(site: &Site) -> bool
    where
        Self: Sized;

    /// Draws attributes and further operands that are valid at a site that fits.
    fn draw(_choices: &mut Choices, _site: &Site) -> (Self, Vec<Operand>)
    where
        Self: Sized + Default,
    {
        (Self::default(), vec![])
    }

    /// The shapes of the results, or why the operands are wrong. There is at least one operand.
    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        Ok(vec![x.shape.clone()])
    }

    /// Whether the quantized kernel takes an output scale and zero point.
    fn has_own_qparams(&self, _framework: Framework) -> bool {
        false
    }

    /// The element type of the result at `position`.
    fn element(&self, node_types: &NodeTypes, _position: usize) -> Result<Element, String> {
        node_types.inherited(self.has_own_qparams(node_types.framework))
    }

    /// Whether `evaluate` wants the stored values of quantized operands, not the reals they mean.
    fn reads_quantized(&self, _operands: usize) -> bool {
        false
    }

    /// The values within which the generator keeps the operand at `position`, so that the result is defined.
    fn domain(&self, _position: usize, _dtype: DType) -> Option<Interval> {
        None
    }

    /// The legal real results, float error included, before they are rounded to quantized values.
    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals>;

    fn variants(&self, _operands: &[&TensorType]) -> Vec<Variant> {
        vec![]
    }

    fn onnx(&self, _node: &mut onnx::Node) -> Result<(), String> {
        Err("ONNX has no such operator".into())
    }

    fn torch(&self, _node: &torch::Node) -> Result<torch::Spelling, String> {
        Err("PyTorch has no such operator".into())
    }
}

pub fn exactly<'a, const N: usize>(operands: &[&'a TensorType]) -> Result<[&'a TensorType; N], String> {
    operands.try_into().map_err(|_| format!("it takes {N} operand(s), not {}", operands.len()))
}

/// Splits off the input, weight and optional bias.
pub fn weighted<'a>(
    operands: &[&'a TensorType],
) -> Result<(&'a TensorType, &'a TensorType, Option<&'a TensorType>), String> {
    require!(matches!(operands.len(), 2 | 3), "it takes an input, a weight and an optional bias");
    Ok((operands[0], operands[1], operands.get(2).copied()))
}

/// Resolves an axis that may count from the back.
pub fn axis_of(axis: i64, rank: usize) -> Result<usize, String> {
    let resolved = if axis < 0 { axis + rank as i64 } else { axis };
    require!((0..rank as i64).contains(&resolved), "axis {axis} is outside rank {rank}");
    Ok(resolved as usize)
}

/// As `axis_of`, for an axis that `shapes` has accepted.
pub fn valid_axis(axis: i64, rank: usize) -> usize {
    axis.rem_euclid(rank as i64) as usize
}
