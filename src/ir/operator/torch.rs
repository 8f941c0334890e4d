//! What an operator writes its PyTorch spelling with.

use serde::{Deserialize, Serialize};

use crate::ir::{Choices, DType, Flow, Framework, Site, TensorType, python, require};

/// One graph node, being written in PyTorch.
pub struct Node<'a> {
    pub site: Site<'a>,
    /// An expression for each operand.
    pub inputs: Vec<String>,
    /// A NumPy expression for each operand that is a constant.
    pub constants: Vec<Option<String>>,
    pub operands: &'a [&'a TensorType],
    pub results: &'a [&'a TensorType],
    /// Nothing else reads the first operand's memory, so the node may overwrite it.
    pub owns_operand: bool,
}

/// The ways in which Python writes one operator. Where an operator lacks one, the nearest stands in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Syntax {
    /// `torch.add(x, y)`
    #[default]
    Function,
    /// `x + y`
    Operator,
    /// `x.add(y)`
    Method,
    /// `x.add_(y)`
    InPlace,
}

impl Syntax {
    pub fn draw(choices: &mut Choices, site: &Site) -> Self {
        let dialect = site.dialect;
        let is_direct = dialect.framework == Framework::Torch && dialect.flow == Flow::Direct && !dialect.is_exported;
        if site.is_aten() || is_direct {
            choices.mostly(&[Self::Function, Self::Operator, Self::Operator, Self::Method, Self::InPlace])
        } else {
            Self::Function
        }
    }
}

pub enum Spelling {
    /// An expression of the node's inputs.
    Expression(String),
    /// As `Expression`, calling `ops`, a `FloatFunctional` that `convert` gives the output qparams.
    Functional(String),
    /// The constructor of a module that is called on the first operand, and holds the others.
    Module(String),
}

/// What `convert` fuses into a layer with weights.
#[derive(Clone, Copy, Default)]
pub struct Fused {
    pub batch_norm: bool,
    pub relu: bool,
}

impl Node<'_> {
    pub fn x(&self) -> &str {
        &self.inputs[0]
    }

    /// The first operand, or a copy of it, to be overwritten.
    pub fn owned(&self) -> String {
        format!("{}{}", self.x(), if self.owns_operand { "" } else { ".clone()" })
    }

    /// As `call`, for what is both a function of `torch` and a method.
    pub fn apply(&self, name: &str, arguments: &str, syntax: Syntax) -> Result<Spelling, String> {
        Ok(Spelling::Expression(match syntax {
            Syntax::InPlace if self.operands[0] == self.results[0] => format!("{}.{name}_({arguments})", self.owned()),
            Syntax::Method | Syntax::InPlace => format!("{}.{name}({arguments})", self.x()),
            Syntax::Function | Syntax::Operator => return self.call(&format!("torch.{name}"), arguments),
        }))
    }

    pub fn is_quantized(&self) -> bool {
        self.site.x.is_quantized()
    }

    pub fn flow(&self) -> Flow {
        self.site.dialect.flow
    }

    /// `function` applied to the first operand, then to `arguments`.
    pub fn call(&self, function: &str, arguments: &str) -> Result<Spelling, String> {
        let comma = if arguments.is_empty() { "" } else { ", " };
        Ok(Spelling::Expression(format!("{function}({}{comma}{arguments})", self.x())))
    }

    /// `function` applied to every operand, then to `arguments`, and perhaps a ReLU to that.
    pub fn call_all(&self, function: &str, arguments: &str, relu: bool) -> Result<Spelling, String> {
        let call = format!("{function}({}{arguments})", self.inputs.join(", "));
        Ok(Spelling::Expression(if relu { format!("torch.relu({call})") } else { call }))
    }

    /// The result's scale and zero point, as two arguments.
    pub fn output_qparams(&self) -> Result<String, String> {
        let quant = self.results[0].quant().ok_or("its result must be quantized")?;
        let (scale, zero_point) = python::parameters(quant);
        Ok(format!("{scale}, {zero_point}"))
    }

    /// A quantized kernel that is both in `torch.ops.quantized` and a `FloatFunctional` method.
    pub fn functional(&self, name: &str, arguments: &str) -> Result<Spelling, String> {
        Ok(if self.site.is_converted() {
            Spelling::Functional(format!("ops.{name}({arguments})"))
        } else {
            let qparams = self.output_qparams()?;
            Spelling::Expression(format!("torch.ops.quantized.{name}({arguments}, {qparams})"))
        })
    }

    /// The second operand as a quantized tensor, and the third as a float tensor or `None`.
    pub fn weight_and_bias(&self, channel_axis: usize) -> Result<String, String> {
        let weight = self.operands[1];
        let (Some(quantized), Some(quant)) = (&self.constants[1], weight.quant()) else {
            return Err("its weight must be a quantized constant".into());
        };
        require!(weight.dtype() == DType::Int8, "PyTorch's quantized weights are int8");
        require!(
            quant.block.is_none() && quant.axis.is_none_or(|axis| axis == channel_axis),
            "its weight's axis is wrong"
        );
        let (scale, zero_point) = python::parameters(quant);
        let bias = match self.constants.get(2) {
            None => "None".into(),
            Some(Some(bias)) if self.operands[2].dtype() == DType::Float32 => {
                format!("torch.tensor({bias})")
            }
            Some(_) => return Err("its bias must be a float32 constant".into()),
        };
        Ok(format!("quantized_weight({quantized}, {scale}, {zero_point}), {bias}"))
    }

    /// A quantized layer such as `Conv2d`, made directly or left for `convert` to make.
    pub fn layer(&self, class: &str, arguments: &str, fused: Fused) -> Result<Spelling, String> {
        let parameters = self.weight_and_bias(0)?;
        if self.site.is_converted() {
            let mut layers = vec![format!("float_layer(nn.{class}({arguments}), {parameters})")];
            if fused.batch_norm {
                layers[0] = format!("*with_batch_norm({})", layers[0]);
            }
            layers.extend(fused.relu.then(|| "nn.ReLU()".into()));
            return Ok(Spelling::Module(format!("nn.Sequential({})", layers.join(", "))));
        }
        require!(!fused.batch_norm, "only prepare and convert fuse a batch norm");
        let class = match (fused.relu, class.strip_prefix("Conv")) {
            (false, _) => format!("nnq.{class}"),
            (true, Some(rank)) => format!("nniq.ConvReLU{rank}"),
            (true, None) => format!("nniq.{class}ReLU"),
        };
        let qparams = self.output_qparams()?;
        Ok(Spelling::Module(format!("quantized_layer({class}({arguments}), {parameters}, {qparams})")))
    }
}

/// PyTorch's name for the quantized type with these quantized values.
pub fn quantized_dtype(dtype: DType) -> Result<&'static str, String> {
    match dtype {
        DType::Uint8 => Ok("torch.quint8"),
        DType::Int8 => Ok("torch.qint8"),
        DType::Int32 => Ok("torch.qint32"),
        _ => Err(format!("PyTorch has no quantized {dtype}")),
    }
}
