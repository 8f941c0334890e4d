//! Operators that move elements and compute nothing.

use itertools::Itertools;
use ndarray::Axis;

use super::prelude::*;

attributes!(Concat {
    axis: i64 = 0,
    /// Use the framework's ordinary operator on quantized tensors, not its quantized kernel. The
    /// result has the first operand's qparams.
    ordinary: bool = false,
});
attributes!(
    /// One size may be -1, for whatever is left. A 0 is the operand's size along that axis.
    Reshape {
        shape: Vec<i64> = vec![-1],
        sizes: ShapeSource = ShapeSource::Constant,
        /// ONNX: set `allowzero`, which changes nothing for a shape without a 0.
        allow_zero: bool = false,
    }
);
attributes!(
    /// Makes a matrix whose rows run over the axes before `axis`.
    Flatten {
        axis: i64 = 1,
        /// PyTorch: join only the axes from `axis` to this one, and keep the others.
        end: Option<i64> = None,
    }
);
attributes!(
    /// No permutation reverses the axes.
    Transpose {
        permutation: Vec<usize> = vec![],
        /// PyTorch: count the axes from the back, and swap two of them by `transpose`.
        odd_spelling: bool = false,
    }
);

/// Whether elements of this type can be moved as they are.
pub fn is_movable(site: &Site) -> bool {
    site.is_float()
        || site.is_quantized_byte()
        || site.is_integer()
        || site.is_bool()
        || (site.is_onnx() && site.x.dtype() == DType::Float16)
}

pub fn draw_axis(choices: &mut Choices, site: &Site, axis: usize) -> i64 {
    if site.has_opset(11) { choices.signed(axis, site.rank()) } else { axis as i64 }
}

pub fn check_axis(node: &onnx::Node, axis: i64) -> Result<(), String> {
    require!(axis >= 0 || node.opset() >= 11, "a negative axis needs opset 11");
    Ok(())
}

pub fn resized(shape: &[usize], axis: usize, size: usize) -> Shape {
    let mut shape = shape.to_vec();
    shape[axis] = size;
    shape
}

pub fn copied(eval: &Evaluation, x: ndarray::ArrayViewD<crate::ir::Interval>) -> Vec<Intervals> {
    vec![array(eval.shape(), x.iter().copied())]
}

impl Operator for Concat {
    fn fits(site: &Site) -> bool {
        site.rank() > 0 && is_movable(site) && !(site.is_quantized_byte() && site.dialect.flow == Flow::Fx)
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let axis = choices.between(0, site.rank() - 1);
        let others = (0..choices.mostly(if site.x.is_quantized() { &[1, 2] } else { &[1, 2, 2, 0] })).map(|_| {
            let size = choices.mostly(&[site.shape()[axis], 1, 2]);
            Operand::Peer(resized(site.shape(), axis, size))
        });
        let others = others.collect();
        (Self { axis: draw_axis(choices, site, axis), ordinary: site.is_torch_quantized() && choices.evenly() }, others)
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let (x, axis) = (operands[0], axis_of(self.axis, operands[0].rank())?);
        for other in operands {
            let is_alike = other.dtype() == x.dtype() && other.element.qparams().is_some() == x.is_quantized();
            let lines_up = other.rank() == x.rank() && resized(&other.shape, axis, x.shape[axis]) == x.shape;
            require!(is_alike && lines_up, "{other} cannot be joined to {x}");
        }
        Ok(vec![resized(&x.shape, axis, operands.iter().map(|other| other.shape[axis]).sum())])
    }

    fn has_own_qparams(&self, _: Framework) -> bool {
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

impl Reshape {
    /// The sizes as a model computes them. What is left is a share of the axes that are not copied.
    fn computed(&self, rank: usize) -> Vec<Size> {
        let free = (0..rank).filter(|axis| self.shape.get(*axis) != Some(&0)).collect_vec();
        let size = |(axis, size): (usize, &i64)| match *size {
            0 => Size::Of(axis),
            -1 if !free.is_empty() => Size::Share(free.clone(), self.shape.iter().filter(|size| **size > 0).product()),
            size => Size::Fixed(size),
        };
        self.shape.iter().enumerate().map(size).collect()
    }
}

impl Operator for Reshape {
    fn fits(site: &Site) -> bool {
        is_movable(site)
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let copies = (site.is_onnx() || site.is_aten()) && choices.sometimes();
        let copied = if copies { choices.between(0, site.rank().min(2)) } else { 0 };
        let mut left: usize = site.shape()[copied..].iter().product();
        let mut shape = vec![];
        for _ in 0..choices.pick(&[1, 3, 0, 2, 4]).min(4 - copied) {
            let size = choices.pick(&(1..=left.min(6)).filter(|d| left.is_multiple_of(*d)).collect_vec());
            shape.push(size as i64);
            left /= size;
        }
        shape.insert(choices.between(0, shape.len()), if choices.sometimes() { left as i64 } else { -1 });
        shape.splice(..0, vec![0; copied]);
        if site.x.size() == 1 && site.is_float() && (site.is_onnx() || site.is_aten()) && choices.sometimes() {
            return (Self { shape: vec![], ..Self::default() }, vec![]);
        }
        let allow_zero = site.is_onnx() && site.has_opset(14) && copied == 0 && choices.rarely();
        (Self { shape, sizes: ShapeSource::draw(choices, site), allow_zero }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        let copy =
            |(axis, size): (usize, &i64)| x.shape.get(axis).filter(|_| *size == 0).map_or(*size, |own| *own as i64);
        let shape = self.shape.iter().enumerate().map(copy).collect_vec();
        let (known, symbolic): (Vec<i64>, Vec<i64>) = shape.iter().partition(|size| **size > 0);
        let known = known.iter().fold(1usize, |product, size| product.saturating_mul(*size as usize));
        let fits =
            if symbolic == [-1] { x.size().is_multiple_of(known) } else { symbolic.is_empty() && known == x.size() };
        require!(fits && !(self.allow_zero && self.shape.contains(&0)), "{:?} cannot become {:?}", x.shape, self.shape);
        Ok(vec![shape.iter().map(|size| usize::try_from(*size).unwrap_or(x.size() / known)).collect()])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        copied(eval, operands[0].view())
    }

    fn variants(&self, _: &[&TensorType]) -> Vec<Variant> {
        holding([(Variant::CopiedSize, self.shape.contains(&0))])
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        require!(!self.allow_zero || node.opset() >= 14, "allowzero needs opset 14");
        let shape = match self.sizes {
            ShapeSource::Constant => node.integers("shape", &self.shape),
            sizes => sizes.onnx(node, &self.computed(node.site.rank()))?,
        };
        node.finish(Call::new("Reshape", [node.input(0), shape]).flag("allowzero", self.allow_zero))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let size = |size: &Size| match (size, self.sizes) {
            (Size::Share(..), ShapeSource::Constant) => "-1".into(),
            _ => size.torch(node.x()),
        };
        let sizes = self.computed(node.site.rank()).iter().map(size).join(", ");
        Ok(Spelling::Expression(format!("{}.reshape([{sizes}])", node.x())))
    }
}

impl Operator for Flatten {
    fn fits(site: &Site) -> bool {
        is_movable(site) && site.rank() > usize::from(!site.is_onnx())
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let rank = site.rank();
        let (axis, end) = if site.is_onnx() && choices.evenly() {
            let axis = choices.between(0, rank);
            (if axis < rank { draw_axis(choices, site, axis) } else { axis as i64 }, None)
        } else if site.is_pytorch() && choices.sometimes() {
            let first = choices.between(0, rank - 1);
            let last = choices.between(first, rank - 1);
            (choices.signed(first, rank), Some(choices.signed(last, rank)))
        } else {
            (1, None)
        };
        (Self { axis, end }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        let axis = if self.axis < 0 { axis_of(self.axis, x.rank())? } else { self.axis as usize };
        let (rows, columns) = x.shape.split_at_checked(axis).ok_or("its axis is outside the rank")?;
        let Some(end) = self.end else { return Ok(vec![vec![rows.iter().product(), columns.iter().product()]]) };
        let joined = axis_of(end, x.rank())?.checked_sub(axis).ok_or("its end is before its axis")?;
        Ok(vec![[rows, &[columns[..=joined].iter().product()], &columns[joined + 1..]].concat()])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        copied(eval, operands[0].view())
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        check_axis(node, self.axis)?;
        require!(self.end.is_none(), "ONNX always makes a matrix");
        node.finish(node.call("Flatten").unless("axis", self.axis, 1))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        require!(self.axis == 1 || self.end.is_some(), "PyTorch makes a matrix only from axis 1");
        node.call("torch.flatten", &[self.axis].into_iter().chain(self.end).join(", "))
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

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let mut permutation = if choices.usually() { (0..site.rank()).collect() } else { vec![] };
        for last in 1..permutation.len() {
            permutation.swap(last, choices.between(0, last));
        }
        (Self { permutation, odd_spelling: site.is_pytorch() && choices.sometimes() }, vec![])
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

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        node.finish(node.call("Transpose").unless("perm", &self.permutation[..], &[]))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let rank = node.site.rank();
        let order =
            self.order(rank).into_iter().map(|axis| axis as i64 - if self.odd_spelling { rank as i64 } else { 0 });
        let moved = order.clone().enumerate().filter(|(at, axis)| valid_axis(*axis, rank) != *at).map(|(_, axis)| axis);
        Ok(Spelling::Expression(match moved.collect_tuple().filter(|_| self.odd_spelling) {
            Some((first, second)) => format!("{}.transpose({second}, {first})", node.x()),
            None => format!("{}.permute({:?})", node.x(), order.collect_vec()),
        }))
    }
}
