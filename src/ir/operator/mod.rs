//! What the operators in `ops` are built from: their trait, their attributes, the rules of rounding, and
//! the ways in which ONNX and PyTorch spell them.

pub mod attributes;
mod bilinear;
mod choices;
mod computed_shape;
pub mod onnx;
mod pair;
pub mod promotion;
pub mod python;
mod rules;
mod sampling;
mod site;
pub mod torch;
mod traits;
mod variant;
mod window;

pub use bilinear::*;
pub use choices::*;
pub use computed_shape::*;
pub use pair::*;
pub use promotion::*;
pub use rules::*;
pub use sampling::*;
pub use site::*;
pub use traits::*;
pub use variant::*;
pub use window::*;
