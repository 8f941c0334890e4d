//! Matrix products: `linear`, `gemm` and `matmul`.

use ndarray::linalg::general_mat_mul;
use ndarray::{Array3, Axis, Zip};

use super::conv::weight_and_bias;
use super::prelude::*;

attributes!(
    /// `x · weightᵀ + bias`, over the last axis of `x`.
    Linear { relu: bool = false }
);
attributes!(Gemm { alpha: f64 = 1.0, beta: f64 = 1.0, trans_a: bool = false, trans_b: bool = false });
attributes!(
    /// NumPy's `matmul`.
    Matmul {}
);

/// The sizes of a NumPy matrix product.
struct Product {
    batch: Shape,
    rows: Option<usize>,
    depth: usize,
    columns: Option<usize>,
}

impl Product {
    fn of(a: &[usize], b: &[usize]) -> Result<Self, String> {
        require!(!a.is_empty() && !b.is_empty(), "a scalar is no matrix");
        let (a_batch, b_batch) = (&a[..a.len().saturating_sub(2)], &b[..b.len().saturating_sub(2)]);
        let depth = a[a.len() - 1];
        let batch = broadcast(a_batch, b_batch).filter(|_| b[b_batch.len()] == depth);
        let batch = batch.ok_or_else(|| format!("{a:?} cannot be multiplied by {b:?}"))?;
        let rows = (a.len() > 1).then(|| a[a.len() - 2]);
        Ok(Self { batch, rows, depth, columns: (b.len() > 1).then(|| b[b.len() - 1]) })
    }

    fn shape(&self) -> Shape {
        self.batch.iter().copied().chain(self.rows).chain(self.columns).collect()
    }

    fn apply(&self, a: &Tensor, b: &Tensor) -> Tensor {
        let (rows, columns) = (self.rows.unwrap_or(1), self.columns.unwrap_or(1));
        let count = self.batch.iter().product();
        let b = if self.columns.is_some() { b.view() } else { b.view().insert_axis(Axis(1)) };
        let stacked = |last: [usize; 2]| [&self.batch[..], &last].concat();
        let a = a.broadcast(stacked([rows, self.depth])).expect("shapes were checked");
        let b = b.broadcast(stacked([self.depth, columns])).expect("shapes were checked");
        let a = a.to_shape((count, rows, self.depth)).expect("sizes agree");
        let b = b.to_shape((count, self.depth, columns)).expect("sizes agree");
        let mut result = Array3::zeros((count, rows, columns));
        for (i, mut result) in result.outer_iter_mut().enumerate() {
            general_mat_mul(1.0, &a.index_axis(Axis(0), i), &b.index_axis(Axis(0), i), 0.0, &mut result);
        }
        array(&self.shape(), result)
    }
}

pub fn product_shape(a: &[usize], b: &[usize]) -> Result<Shape, String> {
    Ok(Product::of(a, b)?.shape())
}

pub fn multiply(a: &Intervals, b: &Intervals, error: f64) -> Intervals {
    let product = Product::of(a.shape(), b.shape()).expect("shapes were checked");
    products(a, b, error, |a, b| product.apply(a, b))
}

pub fn transposed(matrix: &Intervals) -> Intervals {
    matrix.t().as_standard_layout().into_owned()
}

pub fn depth(x: &[usize]) -> usize {
    x[x.len() - 1]
}

/// Draws the shape of a right operand for `a`: a matrix, a vector or a batch of matrices.
pub fn draw_right(choices: &mut Choices, a: &[usize]) -> Shape {
    let matrix = [depth(a), choices.pick(&[2, 3, 1, 4])];
    let batch = &a[..a.len().saturating_sub(2)];
    let stretched: Shape = batch.iter().map(|size| if *size == 1 { 2 } else { 1 }).collect();
    let deeper = [&[2][..usize::from(a.len() < 5)], batch].concat();
    let batches = [&[][..], &[], batch, batch, &stretched, &batch[batch.len().min(1)..], &deeper];
    if choices.rarely() { vec![depth(a)] } else { [choices.pick(&batches), &matrix].concat() }
}

pub fn product_variants(a: &TensorType, b: &TensorType) -> Vec<Variant> {
    holding([
        (Variant::LeftVector, a.rank() == 1),
        (Variant::RightVector, b.rank() == 1),
        (Variant::LeftBatched, a.rank() > 2),
        (Variant::RightBatched, b.rank() > 2),
    ])
}

/// The result's shape for an input, a weight of shape `[outputs, inputs]` and an optional bias.
pub fn linear_shape(operands: &[&TensorType]) -> Result<Shape, String> {
    let (x, weight, _) = weighted(operands)?;
    require!(weight.rank() == 2, "its weight must be a matrix");
    product_shape(&x.shape, &[weight.shape[1], weight.shape[0]])
}

pub fn draw_linear(choices: &mut Choices, site: &Site) -> Vec<Operand> {
    let outputs = choices.pick(&[2, 3, 1, 4, 8]);
    weight_and_bias(choices, vec![outputs, depth(site.shape())], Some(0), outputs)
}

impl Operator for Linear {
    fn fits(site: &Site) -> bool {
        site.or_in_halves(|site| {
            site.takes_weights()
                && if site.needs_onnx() { site.rank() == 2 } else { site.rank() >= 2 - usize::from(site.is_aten()) }
        })
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let relu = site.is_torch_quantized() && choices.sometimes();
        let mut operands = draw_linear(choices, site);
        if let (false, [Operand::Weight { shape, .. }]) = (site.has_opset(11), &operands[..]) {
            operands.push(Operand::Bias(shape[0]));
        }
        (Self { relu }, operands)
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let shape = linear_shape(operands)?;
        check_layer(operands, depth(&shape), 0)?;
        Ok(vec![shape])
    }

    fn has_own_qparams(&self, _: Framework) -> bool {
        true
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let terms = depth(operands[0].shape());
        let mut sums = multiply(operands[0], &transposed(operands[1]), sum_error(eval, terms));
        add_bias(eval, operands, &mut sums, eval.shape().len() - 1, terms);
        vec![if self.relu { sums.mapv_into(Interval::relu) } else { sums }]
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        holding([(Variant::Bias, operands.len() > 2), (Variant::LeftBatched, operands[0].rank() > 2)])
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        require!(!self.relu, "ONNX has no fused ReLU");
        Gemm { trans_b: true, ..Gemm::default() }.onnx(node)
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        if !node.is_quantized() {
            return node.call_all("F.linear", "", self.relu);
        }
        let weight = &node.operands[1].shape;
        node.layer("Linear", &format!("{}, {}", weight[1], weight[0]), Fused { relu: self.relu, batch_norm: false })
    }
}

impl Gemm {
    fn channel_axis(&self) -> usize {
        usize::from(!self.trans_b)
    }
}

impl Operator for Gemm {
    fn fits(site: &Site) -> bool {
        site.or_in_halves(|site| (site.is_onnx() || site.is_aten()) && site.is_float_or_quantized() && site.rank() == 2)
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let factors = [1.0, 0.5, 2.0, -1.0, 0.0];
        let alpha = choices.mostly(if site.is_float() { &factors } else { &factors[..3] });
        let beta = if site.is_float() { choices.mostly(&factors) } else { 1.0 };
        let op = Self { alpha, beta, trans_a: choices.sometimes(), trans_b: choices.sometimes() };
        let outputs = choices.pick(&[2, 3, 1, 4]);
        let mut shape = vec![outputs; 2];
        shape[1 - op.channel_axis()] = site.shape()[usize::from(!op.trans_a)];
        let mut operands = vec![Operand::Weight { shape, axis: Some(op.channel_axis()) }];
        let rows = site.shape()[usize::from(op.trans_a)];
        if site.is_float() && choices.sometimes() {
            let shape = choices.pick(&[vec![], vec![1], vec![rows, 1], vec![1, outputs], vec![rows, outputs]]);
            operands.push(if choices.evenly() {
                Operand::Peer(shape)
            } else {
                Operand::Constant { shape, low: -1.0, high: 1.0 }
            });
        } else if !site.has_opset(11) || site.is_aten() || choices.evenly() {
            operands.push(Operand::Bias(outputs));
        }
        (op, operands)
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let (a, b, c) = weighted(operands)?;
        require!(b.rank() == 2, "its second operand must be a matrix");
        let turned = |shape: &[usize], turn: bool| [shape[usize::from(turn)], shape[usize::from(!turn)]];
        let shape = product_shape(&turned(&a.shape, self.trans_a), &turned(&b.shape, self.trans_b))?;
        if a.is_quantized() {
            require!(self.beta == 1.0, "the quantized form has no beta");
            check_layer(operands, shape[1], self.channel_axis())?;
        } else {
            check_operands(a, b)?;
            let suits = |c: &TensorType| c.element == a.element && broadcast(&c.shape, &shape).as_ref() == Some(&shape);
            require!(c.is_none_or(suits), "its addend must be a float that broadcasts to {shape:?}");
        }
        Ok(vec![shape])
    }

    fn has_own_qparams(&self, _: Framework) -> bool {
        true
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let [a, b] = [(0, self.trans_a), (1, self.trans_b)]
            .map(|(i, turn)| if turn { transposed(operands[i]) } else { operands[i].clone() });
        let terms = depth(a.shape()) + 1;
        let error = sum_error(eval, terms) + eval.roundoff();
        let mut sums = multiply(&a, &b, error);
        let is_quantized = eval.operands[0].is_quantized();
        if is_quantized {
            // QGemm's alpha scales the bias too.
            add_bias(eval, operands, &mut sums, 1, terms);
        }
        sums.mapv_inplace(|sum| sum * self.alpha);
        allow_underflow(eval, &mut sums, terms);
        if let Some(c) = operands.get(2).filter(|_| !is_quantized) {
            Zip::from(&mut sums).and_broadcast(*c).for_each(|sum, c| *sum = *sum + (*c * self.beta).blur(error));
        }
        vec![sums]
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        holding([(Variant::Bias, operands.len() > 2)])
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let call = if node.is_quantized() {
            require!(node.operands.get(2).is_none_or(|bias| bias.dtype() == DType::Int32), "bias is no int32");
            let mut inputs = node.quantized_inputs(2)?;
            inputs.insert(6, node.input(2));
            Call::microsoft("QGemm", inputs)
        } else {
            require!(node.operands.len() == 3 || node.opset() >= 11, "Gemm needs its addend before opset 11");
            node.call("Gemm")
        };
        let call = call.unless("alpha", self.alpha, 1.0).unless("beta", self.beta, 1.0);
        node.finish(call.flag("transA", self.trans_a).flag("transB", self.trans_b))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let [a, b, c] = &node.inputs[..] else { return Err("addmm needs its addend".into()) };
        let [turn_a, turn_b] = [self.trans_a, self.trans_b].map(|turn| if turn { ".t()" } else { "" });
        let Self { alpha, beta, .. } = self;
        Ok(Spelling::Expression(format!("torch.addmm({c}, {a}{turn_a}, {b}{turn_b}, alpha={alpha:?}, beta={beta:?})")))
    }
}

impl Operator for Matmul {
    fn fits(site: &Site) -> bool {
        site.or_in_halves(|site| {
            site.is_float_or_quantized()
                && !site.is_converted()
                && site.rank() >= if site.is_torch_quantized() { 2 } else { 1 }
        })
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let a = site.shape();
        if site.is_torch_quantized() {
            // PyTorch's kernel does not broadcast.
            let shape = [&a[..a.len() - 2], &[depth(a), choices.between(1, 3)]].concat();
            return (Self {}, vec![Operand::Peer(shape)]);
        }
        let shape = draw_right(choices, a);
        // Scales per column are for a plain matrix only.
        let axis = (shape.len() == 2).then_some(1);
        (
            Self {},
            vec![if site.is_float() && choices.sometimes() {
                Operand::Peer(shape)
            } else {
                Operand::Weight { shape, axis }
            }],
        )
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [a, b] = exactly(operands)?;
        let shape = product_shape(&a.shape, &b.shape)?;
        check_layer(operands, 0, b.rank().max(2) - 1)?;
        Ok(vec![shape])
    }

    fn has_own_qparams(&self, _: Framework) -> bool {
        true
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let terms = depth(operands[0].shape());
        let mut sums = multiply(operands[0], operands[1], sum_error(eval, terms));
        allow_underflow(eval, &mut sums, terms);
        vec![sums]
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        product_variants(operands[0], operands[1])
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let call = if node.is_quantized() {
            Call::new("QLinearMatMul", node.quantized_inputs(2)?)
        } else {
            node.call("MatMul")
        };
        node.finish(call)
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        if node.is_quantized() {
            node.functional("matmul", &node.inputs.join(", "))
        } else {
            node.call_all("torch.matmul", "", false)
        }
    }
}
