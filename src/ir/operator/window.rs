//! The geometry that convolutions and pools share.

use serde::{Deserialize, Serialize};

use crate::ir::onnx::Call;
use crate::ir::{Choices, DType, Element, Framework, Shape, Site, TensorType, Variant, holding, require};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AutoPad {
    Explicit,
    Valid,
    SameUpper,
    SameLower,
}

impl AutoPad {
    pub fn draw(choices: &mut Choices) -> Self {
        choices.mostly(&[Self::Explicit, Self::SameUpper, Self::SameLower, Self::Valid])
    }

    pub fn is_same(self) -> bool {
        matches!(self, Self::SameUpper | Self::SameLower)
    }

    /// How much of `total` padding goes before the data.
    pub fn before(self, total: usize) -> usize {
        if self == Self::SameLower { total.div_ceil(2) } else { total / 2 }
    }

    fn onnx(self) -> &'static str {
        match self {
            Self::Explicit => "NOTSET",
            Self::Valid => "VALID",
            Self::SameUpper => "SAME_UPPER",
            Self::SameLower => "SAME_LOWER",
        }
    }
}

/// How a window moves through the depth of a volume: its kernel, its stride and its padding on each side.
pub type Depth = [usize; 3];
pub const FLAT: Depth = [1, 1, 0];

/// A window that slides over height and width, over width alone, or through a volume.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    /// Top, left, bottom, right.
    pub pads: [usize; 4],
    pub auto_pad: AutoPad,
    pub ceil_mode: bool,
    pub depth: Depth,
}

/// A window along one axis of a given input.
#[derive(Clone, Copy, Debug)]
pub struct Sweep {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
}

impl Sweep {
    /// The input position that tap `k` reads for output `o`; none in the padding.
    pub fn tap(&self, o: usize, k: usize) -> Option<usize> {
        (o * self.stride + k * self.dilation).checked_sub(self.before).filter(|i| *i < self.input)
    }

    pub fn taps(&self, o: usize) -> impl Iterator<Item = usize> + Clone {
        (0..self.kernel).filter_map(move |k| self.tap(o, k))
    }

    /// How many taps of output `o` lie in the input or its padding.
    pub fn padded_taps(&self, o: usize) -> usize {
        let padded = self.before + self.input + self.after;
        (0..self.kernel).filter(|k| o * self.stride + k * self.dilation < padded).count()
    }
}

/// What a drawn window may use.
#[derive(Clone, Copy)]
pub struct Freedom {
    /// Asymmetric and automatic padding.
    pub onnx: bool,
    pub dilation: bool,
}

impl Window {
    pub fn extent(&self, axis: usize) -> usize {
        (self.kernel[axis] - 1) * self.dilation[axis] + 1
    }

    /// Draws a window that fits `input`, and in which no position sees only padding.
    pub fn draw(choices: &mut Choices, x: &[usize], freedom: Freedom) -> Self {
        let auto_pad = if freedom.onnx { AutoPad::draw(choices) } else { AutoPad::Explicit };
        let is_strided = choices.evenly();
        // ONNX Runtime rejects dilation with SAME padding.
        let is_dilated = freedom.dilation && !auto_pad.is_same() && choices.sometimes();
        let is_padded = auto_pad == AutoPad::Explicit && choices.evenly();
        let (ones, pads) = ([1; 2], [0; 4]);
        let mut window =
            Self { kernel: ones, stride: ones, dilation: ones, pads, auto_pad, ceil_mode: false, depth: FLAT };
        if let [_, _, size, _, _] = *x {
            let kernel = choices.pick(&[2, 3, 1]).min(size);
            let stride = if is_strided { choices.between(1, kernel.min(2)) } else { 1 };
            window.depth = [kernel, stride, if is_padded { choices.between(0, kernel / 2) } else { 0 }];
        }
        for (axis, size) in plane(x).into_iter().enumerate().skip(usize::from(x.len() == 3)) {
            let kernel = choices.pick(&[2, 3, 1, 3, 4]).min(size);
            window.kernel[axis] = kernel;
            if is_dilated && kernel > 1 && 2 * kernel - 1 <= size {
                window.dilation[axis] = 2;
            }
            if is_strided {
                // With a longer stride, SAME padding would be negative.
                let longest = if auto_pad.is_same() { kernel } else { 3 };
                window.stride[axis] = choices.pick(&[2, 1, 2, 3]).min(longest);
            }
            if is_padded {
                let before = choices.pick(&[kernel / 2, 0, kernel / 2]);
                let after = if freedom.onnx && choices.evenly() { choices.between(0, kernel - 1) } else { before };
                (window.pads[axis], window.pads[axis + 2]) = (before, after);
            }
        }
        window
    }

    /// Checks the window for an input of this rank.
    pub fn check(&self, rank: usize) -> Result<(), String> {
        let sizes = [self.kernel, self.stride, self.dilation, [self.depth[0], self.depth[1]]];
        require!(!sizes.as_flattened().contains(&0), "kernel, stride and dilation start at 1");
        let is_padded = self.pads != [0; 4] || self.depth[2] > 0;
        require!(self.auto_pad == AutoPad::Explicit || !is_padded, "pads and auto_pad clash");
        require!(rank == 5 || self.depth == FLAT, "only a volume has a depth");
        let has_height =
            [self.kernel[0], self.stride[0], self.dilation[0]] != [1; 3] || self.pads[0] + self.pads[2] > 0;
        require!(rank > 3 || !has_height, "an image of rank 3 has no height");
        Ok(())
    }

    /// The window whose first axis is this one's depth.
    pub fn through_depth(&self) -> Self {
        let [kernel, stride, pad] = self.depth;
        Self { kernel: [kernel; 2], stride: [stride; 2], dilation: [1; 2], pads: [pad; 4], ..*self }
    }

    /// The sweeps through depth, height and width of an input of rank 3, 4 or 5.
    pub fn sweeps(&self, x: &[usize]) -> Result<[Sweep; 3], String> {
        self.check(x.len())?;
        let [_, _, depth, height, width] = volume(x);
        Ok([self.through_depth().sweep(0, depth)?, self.sweep(0, height)?, self.sweep(1, width)?])
    }

    fn sweep(&self, axis: usize, input: usize) -> Result<Sweep, String> {
        let (stride, extent) = (self.stride[axis], self.extent(axis));
        let (mut before, mut after) = (self.pads[axis], self.pads[axis + 2]);
        if self.auto_pad.is_same() {
            let total = ((input.div_ceil(stride) - 1) * stride + extent).saturating_sub(input);
            before = self.auto_pad.before(total);
            after = total - before;
        }
        let room = (before + input + after).checked_sub(extent);
        let room = room.ok_or_else(|| format!("a window of {extent} does not fit {input}"))?;
        let mut output = 1 + if self.ceil_mode { room.div_ceil(stride) } else { room / stride };
        if self.ceil_mode && (output - 1) * stride >= before + input {
            output -= 1;
        }
        let (kernel, dilation) = (self.kernel[axis], self.dilation[axis]);
        Ok(Sweep { input, output, kernel, stride, dilation, before, after })
    }

    /// The kernel's sizes along the last `rank` axes.
    pub fn kernel(&self, rank: usize) -> Vec<usize> {
        last(rank, self.depth[0], &self.kernel)
    }

    /// Adds the window's attributes but its kernel, for the last `rank` axes.
    pub fn onnx(&self, call: Call, rank: usize) -> Call {
        let pads = [&self.pads[..2], &self.pads[2..]].map(|side| last(rank, self.depth[2], side)).concat();
        call.unless("strides", last(rank, self.depth[1], &self.stride), vec![1; rank])
            .unless("dilations", last(rank, 1, &self.dilation), vec![1; rank])
            .unless("pads", pads, vec![0; 2 * rank])
            .unless("auto_pad", self.auto_pad.onnx(), "NOTSET")
            .flag("ceil_mode", self.ceil_mode)
    }

    /// The stride, as a keyword argument after a comma.
    pub fn torch_stride(&self, rank: usize) -> String {
        format!(", stride={:?}", last(rank, self.depth[1], &self.stride))
    }

    /// The keyword arguments that differ from PyTorch's defaults, each after a comma.
    pub fn torch(&self, rank: usize) -> Result<String, String> {
        require!(self.auto_pad == AutoPad::Explicit, "PyTorch has no auto_pad");
        require!(self.pads[..2] == self.pads[2..], "PyTorch pads both sides alike");
        let mut text = self.torch_stride(rank);
        if self.pads != [0; 4] || self.depth[2] > 0 {
            text += &format!(", padding={:?}", last(rank, self.depth[2], &self.pads[..2]));
        }
        if self.dilation != [1; 2] {
            text += &format!(", dilation={:?}", last(rank, 1, &self.dilation));
        }
        Ok(text + if self.ceil_mode { ", ceil_mode=True" } else { "" })
    }
}

/// The last `rank` of the numbers for depth, height and width.
pub fn last(rank: usize, depth: usize, plane: &[usize]) -> Vec<usize> {
    [&[depth], plane].concat().split_off(3 - rank)
}

/// A shape of rank 3, 4 or 5 as batch, channels, depth, height and width.
pub fn volume(shape: &[usize]) -> [usize; 5] {
    let size = |back: usize| if shape.len() >= back + 2 { shape[shape.len() - back] } else { 1 };
    [shape[0], shape[1], size(3), size(2), size(1)]
}

pub fn plane(shape: &[usize]) -> [usize; 2] {
    let [.., height, width] = volume(shape);
    [height, width]
}

/// The shape of `x` with these channels, and this depth, height and width as far as it has them.
pub fn resized(x: &[usize], channels: usize, sizes: [usize; 3]) -> Shape {
    [&[x[0], channels], &sizes[5 - x.len()..]].concat()
}

pub fn rank_variants(x: &TensorType) -> Vec<Variant> {
    holding([(Variant::In1d, x.rank() == 3), (Variant::In3d, x.rank() == 5)])
}

impl Site<'_> {
    pub fn is_aten(&self) -> bool {
        self.dialect.framework == Framework::Aten
    }

    /// Whether `fits` holds here, or the operand is `float16` and it would hold for `float32`.
    pub fn or_in_halves(&self, fits: impl Fn(&Site) -> bool) -> bool {
        let is_half = self.x.dtype() == DType::Float16 && (self.is_onnx() || self.is_aten());
        fits(self) || (is_half && fits(&Site { x: &TensorType::new(self.x.shape.clone(), Element::FLOAT), ..*self }))
    }

    /// Whether the operand has one or three axes for a window, in a framework that takes those.
    pub fn is_line_or_volume(&self) -> bool {
        matches!(self.rank(), 3 | 5) && self.is_float() && (self.is_onnx() || self.is_aten())
    }
}
