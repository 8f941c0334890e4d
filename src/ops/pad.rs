//! Padding of the last two axes.

use serde::{Deserialize, Serialize};

use super::attributes::settings;
use super::onnx::{self, Call};
use super::operator::{Operand, Operator, Rounding, Site, exactly, require};
use super::python::float;
use super::torch::{self, Spelling};
use super::{Dice, Evaluation, Flow};
use crate::tensor::{DType, Interval, Intervals, Shape, TensorType, array};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fill {
    Constant,
    Reflect,
    Edge,
}

settings!(Pad {
    /// Top, left, bottom, right. A vector has no top or bottom.
    widths: [usize; 4] = [0, 0, 0, 1],
    fill: Fill = Fill::Constant,
    value: f64 = 0.0,
});

impl Pad {
    /// The index that position `o` copies along an axis of `size` with `before` in front.
    fn source(&self, o: usize, before: usize, size: usize) -> Option<usize> {
        let (index, last) = (o as i64 - before as i64, size as i64 - 1);
        let index = match self.fill {
            Fill::Constant => index,
            Fill::Reflect => last - (last - index.abs()).abs(),
            Fill::Edge => index.clamp(0, last),
        };
        (0..=last).contains(&index).then_some(index as usize)
    }
}

fn plane(shape: &[usize]) -> [usize; 2] {
    [shape.len().checked_sub(2).map_or(1, |axis| shape[axis]), shape[shape.len() - 1]]
}

impl Operator for Pad {
    fn fits(site: &Site) -> bool {
        site.rank() > 0 && (site.is_float() || (site.torch_codes() && site.dialect.flow != Flow::Fx))
    }

    fn draw(dice: &mut Dice, site: &Site) -> (Self, Vec<Operand>) {
        let fills: &[Fill] = match (site.is_onnx() || site.rank() == 4, site.is_float()) {
            (false, _) => &[Fill::Constant],
            (true, false) => &[Fill::Constant, Fill::Reflect],
            (true, true) => &[Fill::Constant, Fill::Reflect, Fill::Edge],
        };
        let fill = dice.mostly(fills);
        let widths = [0, 1, 0, 1].map(|axis| match fill {
            _ if axis == 0 && site.rank() == 1 => 0,
            Fill::Reflect => dice.between(0, 2).min(plane(site.shape())[axis] - 1),
            _ => dice.pick(&[1, 0, 2]),
        });
        let value = if fill == Fill::Constant { dice.pick(&[0.0, 1.0, -0.37, 2.6, 0.13]) } else { 0.0 };
        (Self { widths, fill, value }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        let mut shape = x.shape.clone();
        for (axis, back) in [(0, 2), (1, 1)] {
            let (before, after) = (self.widths[axis], self.widths[axis + 2]);
            if before + after > 0 {
                let size = &mut shape[x.rank().checked_sub(back).ok_or("a vector has no top or bottom")?];
                require!(self.fill != Fill::Reflect || before.max(after) < *size, "it reflects more than there is");
                *size += before + after;
            }
        }
        Ok(vec![shape])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let ([height, width], [rows, columns]) = (plane(operands[0].shape()), plane(eval.shape()));
        let x = operands[0].to_shape((operands[0].len() / (height * width), height, width)).expect("sizes agree");
        let value = Interval::point(DType::Float32.nearest(self.value));
        let element = |(image, row, column)| {
            let source = self.source(row, self.widths[0], height).zip(self.source(column, self.widths[1], width));
            source.map_or(value, |(row, column)| x[[image, row, column]])
        };
        vec![array(eval.shape(), itertools::iproduct!(0..x.dim().0, 0..rows, 0..columns).map(element))]
    }

    fn rounding(&self) -> Rounding {
        Rounding::ToInputGrid
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let rank = node.site.rank();
        let side = |widths: &[usize]| [&vec![0; rank][..], widths].concat().split_off(2);
        let pads = [side(&self.widths[..2]), side(&self.widths[2..])].concat();
        let call = if node.opset() < 11 {
            node.call("Pad").set("pads", pads).unless("value", self.value, 0.0)
        } else {
            let mut inputs = vec![node.input(0), node.integers("pads", pads)];
            inputs.extend((self.value != 0.0).then(|| node.scalar("value", self.value)));
            Call::new("Pad", inputs)
        };
        node.finish(match self.fill {
            Fill::Constant => call,
            Fill::Reflect => call.set("mode", "reflect"),
            Fill::Edge => call.set("mode", "edge"),
        })
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let [top, left, bottom, right] = self.widths;
        let widths = &[left, right, top, bottom][..2 * node.site.rank().min(2)];
        require!(self.fill == Fill::Constant || node.site.rank() >= 3, "that fill needs a batch axis");
        let fill = match self.fill {
            Fill::Constant => format!("value={}", float(self.value)),
            Fill::Reflect => "mode=\"reflect\"".into(),
            Fill::Edge => "mode=\"replicate\"".into(),
        };
        node.call("F.pad", &format!("{widths:?}, {fill}"))
    }
}
