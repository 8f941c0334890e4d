//! The graphs that quantfuzz works on: tensor types, operators, and an interpreter that gives each result's legal
//! values.

pub mod graph;
mod interpret;
mod operator;
pub mod ops;
mod tensor;

pub use graph::*;
pub use interpret::*;
pub use operator::attributes::Attributes;
pub use operator::*;
pub use ops::*;
pub use tensor::*;
