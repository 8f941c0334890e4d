//! Shapes that a model computes from its operand's, as exporters write `x.view(x.size(0), -1)`.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::ir::onnx::{self, Call, with_axes};
use crate::ir::{Choices, Site, require};

/// How an operator comes by the sizes that it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ShapeSource {
    Constant,
    /// From `Shape`, by `Gather` and `Unsqueeze`; in PyTorch, by `size`.
    Gathered,
    /// From `Shape`, by `Slice`.
    Sliced,
    /// From `Shape`'s own `start` and `end`.
    Windowed,
}

/// One size, in terms of the first operand's.
pub enum Size {
    Fixed(i64),
    Of(usize),
    /// The product of the sizes of these axes, over a divisor.
    Share(Vec<usize>, i64),
}

impl Size {
    pub fn torch(&self, x: &str) -> String {
        match self {
            Self::Fixed(size) => size.to_string(),
            Self::Of(axis) => format!("{x}.size({axis})"),
            Self::Share(axes, divisor) => {
                let product = axes.iter().map(|axis| Self::Of(*axis).torch(x)).join(" * ");
                if *divisor == 1 { product } else { format!("{product} // {divisor}") }
            }
        }
    }
}

impl ShapeSource {
    pub fn draw(choices: &mut Choices, site: &Site) -> Self {
        let ways: &[Self] = match site.dialect.opset {
            _ if site.is_aten() => &[Self::Constant, Self::Gathered],
            _ if !site.is_onnx() => &[Self::Constant],
            15.. => &[Self::Constant, Self::Gathered, Self::Gathered, Self::Sliced, Self::Windowed],
            _ => &[Self::Constant, Self::Gathered, Self::Gathered, Self::Sliced],
        };
        choices.mostly(ways)
    }

    /// The size of one axis: a scalar if it is gathered, or else a vector of one.
    fn read(self, node: &mut onnx::Node, role: &str, axis: usize) -> String {
        let whole = Call::new("Shape", [node.input(0)]);
        if self == Self::Windowed {
            return node.intermediate(role, whole.unless("start", axis, 0).set("end", axis + 1));
        }
        let shape = node.intermediate(&format!("{role}_of"), whole);
        let call = if self == Self::Gathered {
            Call::new("Gather", [shape, node.integers(&format!("at{axis}"), axis)])
        } else {
            let [start, end] = [axis, axis + 1].map(|at| node.integers(&format!("from{at}"), [at]));
            Call::new("Slice", [shape, start, end])
        };
        node.intermediate(role, call)
    }

    /// One size as a vector of one.
    fn part(self, node: &mut onnx::Node, role: &str, size: &Size) -> String {
        let computed = match size {
            Size::Fixed(size) => return node.integers(role, [size]),
            Size::Of(axis) => self.read(node, role, *axis),
            Size::Share(axes, divisor) => {
                let mut share = self.read(node, role, axes[0]);
                for axis in &axes[1..] {
                    let factor = self.read(node, &format!("{role}_factor{axis}"), *axis);
                    share = node.intermediate(&format!("{role}_product{axis}"), Call::new("Mul", [share, factor]));
                }
                if *divisor > 1 {
                    let divisor = node.integers(&format!("{role}_divisor"), divisor);
                    share = node.intermediate(&format!("{role}_share"), Call::new("Div", [share, divisor]));
                }
                share
            }
        };
        if self != Self::Gathered {
            return computed;
        }
        let call = with_axes(node, "Unsqueeze", "first", computed, &[0]);
        node.intermediate(&format!("{role}_vector"), call)
    }

    /// Writes the nodes that compute these sizes, and returns the name of the vector of them.
    pub fn onnx(self, node: &mut onnx::Node, sizes: &[Size]) -> Result<String, String> {
        require!(self != Self::Windowed || node.opset() >= 15, "Shape has start and end since opset 15");
        require!(!sizes.is_empty(), "there is no size to compute");
        let parts =
            sizes.iter().enumerate().map(|(at, size)| self.part(node, &format!("size{at}"), size)).collect_vec();
        Ok(node.intermediate("shape", Call::new("Concat", parts).set("axis", 0)))
    }
}
