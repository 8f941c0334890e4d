//! Plain numbers: which tensors hold them, and the type in which PyTorch combines two.

use serde_json::Number;

use crate::ir::{DType, Element, Framework, Interval, NodeTypes, Site, TensorType, python};

/// The integer types that operators compute in.
pub fn is_integer(dtype: DType) -> bool {
    matches!(dtype, DType::Uint8 | DType::Int8 | DType::Int16 | DType::Int32 | DType::Int64)
}

pub fn is_wide(dtype: DType) -> bool {
    matches!(dtype, DType::Int32 | DType::Int64)
}

impl Site<'_> {
    pub fn is_pytorch(&self) -> bool {
        matches!(self.dialect.framework, Framework::Aten | Framework::Torch)
    }

    /// Whether an operator on real numbers fits.
    pub fn is_real(&self) -> bool {
        matches!(self.x.dtype(), DType::Float32 | DType::Float16)
    }

    fn is_plain(&self) -> bool {
        !self.x.is_quantized() && (self.is_onnx() || self.is_pytorch())
    }

    /// Whether the operand holds integers without a scale.
    pub fn is_integer(&self) -> bool {
        self.is_plain() && is_integer(self.x.dtype())
    }

    pub fn is_bool(&self) -> bool {
        self.is_plain() && self.x.dtype() == DType::Bool
    }

    /// Whether it holds reals or integers, for an operator that ONNX gave narrow integers at this opset.
    pub fn is_number(&self, narrow_since: u8) -> bool {
        self.is_real() || self.is_integer() && (is_wide(self.x.dtype()) || self.has_opset(narrow_since))
    }

    /// Whether it holds integers or truth values, which PyTorch converts as an operator needs.
    pub fn is_promotable(&self) -> bool {
        self.is_pytorch() && (self.is_integer() || self.is_bool())
    }
}

/// Truth values rank below integers, and those below floats.
pub fn category(dtype: DType) -> u8 {
    u8::from(dtype != DType::Bool) + u8::from(dtype.is_float())
}

/// The type that a Python number has when it decides the result's.
pub fn type_of(number: &Number) -> DType {
    if number.is_f64() { DType::Float32 } else { DType::Int64 }
}

/// `torch.promote_types`.
fn join(a: DType, b: DType) -> DType {
    match (a, b) {
        (DType::Uint8, DType::Int8) | (DType::Int8, DType::Uint8) => DType::Int16,
        _ if (category(a), a.range().1) >= (category(b), b.range().1) => a,
        _ => b,
    }
}

/// The type of `major` with an operand that counts only if it is of a higher category.
pub fn with_minor(major: DType, minor: DType) -> DType {
    if category(minor) > category(major) { minor } else { major }
}

/// `torch.result_type` of two tensors. One without axes yields to one that has them.
pub fn promoted(a: &TensorType, b: &TensorType) -> DType {
    match (a.rank() > 0, b.rank() > 0) {
        (true, false) => with_minor(a.dtype(), b.dtype()),
        (false, true) => with_minor(b.dtype(), a.dtype()),
        _ => join(a.dtype(), b.dtype()),
    }
}

/// The type of a result that cannot be an integer.
pub fn real(dtype: DType) -> DType {
    with_minor(dtype, DType::Float32)
}

/// The type of a function of real numbers, which PyTorch applies to integers too.
pub fn real_element(node_types: &NodeTypes) -> Result<Element, String> {
    let element = node_types.inherited(true)?;
    Ok(if element.quant.is_some() { element } else { Element::plain(real(element.dtype)) })
}

/// A value as an operand of type `to`. Frameworks disagree on an integer that does not fit.
pub fn converted(x: Interval, to: DType) -> Interval {
    let (min, max) = to.range();
    if x.lo < min || x.hi > max { Interval::ANY } else { x.hull(x.rising(|x| to.nearest(x))) }
}

/// An integer result in its type. Narrow types drop the high bits; an overflow of a wide one is undefined.
pub fn wrapped(x: Interval, result: &TensorType) -> Interval {
    let is_narrow = is_integer(result.dtype()) && !is_wide(result.dtype()) && !result.is_quantized();
    if is_narrow && x.magnitude() <= DType::Int64.range().1 { x.wrap(result.dtype().range()) } else { x }
}

/// The value that a program's text gives this number.
pub fn value_of(number: &Number) -> f64 {
    type_of(number).nearest(number.as_f64().unwrap_or_default())
}

pub fn literal(number: &Number) -> String {
    if number.is_f64() { python::float(value_of(number)) } else { number.to_string() }
}

/// A Python float.
pub fn fraction(value: f64) -> Number {
    Number::from_f64(value).unwrap_or(0.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use DType::*;

    fn result(a: (DType, usize), b: (DType, usize)) -> DType {
        let [a, b] = [a, b].map(|(dtype, rank)| TensorType::new(vec![2; rank], Element::plain(dtype)));
        promoted(&a, &b)
    }

    #[test]
    fn tensors_with_axes_meet_in_a_type_that_holds_both() {
        assert_eq!(result((Uint8, 1), (Int8, 2)), Int16);
        assert_eq!(result((Int64, 1), (Float16, 1)), Float16);
        assert_eq!(result((Bool, 1), (Uint8, 1)), Uint8);
    }

    #[test]
    fn a_tensor_without_axes_counts_only_by_its_category() {
        assert_eq!(result((Uint8, 1), (Int64, 0)), Uint8);
        assert_eq!(result((Float32, 0), (Int8, 1)), Float32);
        assert_eq!(result((Uint8, 0), (Int64, 0)), Int64);
    }
}
