//! What the definition of an operator needs.

pub(crate) use crate::ir::attributes::attributes;
pub use crate::ir::onnx::{Call, with_axes};
pub use crate::ir::operator::*;
pub use crate::ir::python::float;
pub use crate::ir::tensor::*;
pub use crate::ir::torch::{Fused, Spelling, Syntax};
