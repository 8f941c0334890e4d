//! The geometry that convolutions and pools share.

use serde::{Deserialize, Serialize};

use super::Dice;
use super::onnx::Call;
use super::operator::require;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AutoPad {
    Explicit,
    Valid,
    SameUpper,
    SameLower,
}

impl AutoPad {
    pub fn draw(dice: &mut Dice) -> Self {
        dice.mostly(&[Self::Explicit, Self::SameUpper, Self::SameLower, Self::Valid])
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

/// A window that slides over height and width.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    /// Top, left, bottom, right.
    pub pads: [usize; 4],
    pub auto_pad: AutoPad,
    pub ceil_mode: bool,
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
    pub fn draw(dice: &mut Dice, input: [usize; 2], freedom: Freedom) -> Self {
        let auto_pad = if freedom.onnx { AutoPad::draw(dice) } else { AutoPad::Explicit };
        let is_strided = dice.evenly();
        // ONNX Runtime rejects dilation with SAME padding.
        let is_dilated = freedom.dilation && !auto_pad.is_same() && dice.sometimes();
        let is_padded = auto_pad == AutoPad::Explicit && dice.evenly();
        let (ones, pads) = ([1; 2], [0; 4]);
        let mut window = Self { kernel: ones, stride: ones, dilation: ones, pads, auto_pad, ceil_mode: false };
        for (axis, size) in input.into_iter().enumerate() {
            let kernel = dice.pick(&[2, 3, 1, 3, 4]).min(size);
            window.kernel[axis] = kernel;
            if is_dilated && kernel > 1 && 2 * kernel - 1 <= size {
                window.dilation[axis] = 2;
            }
            if is_strided {
                // With a longer stride, SAME padding would be negative.
                let longest = if auto_pad.is_same() { kernel } else { 3 };
                window.stride[axis] = dice.pick(&[2, 1, 2, 3]).min(longest);
            }
            if is_padded {
                let before = dice.pick(&[kernel / 2, 0, kernel / 2]);
                let after = if freedom.onnx && dice.evenly() { dice.between(0, kernel - 1) } else { before };
                (window.pads[axis], window.pads[axis + 2]) = (before, after);
            }
        }
        window
    }

    pub fn check(&self) -> Result<(), String> {
        let sizes = [self.kernel, self.stride, self.dilation];
        require!(!sizes.as_flattened().contains(&0), "kernel, stride and dilation start at 1");
        require!(self.auto_pad == AutoPad::Explicit || self.pads == [0; 4], "pads and auto_pad clash");
        Ok(())
    }

    pub fn sweeps(&self, input: [usize; 2]) -> Result<[Sweep; 2], String> {
        self.check()?;
        Ok([self.sweep(0, input[0])?, self.sweep(1, input[1])?])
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

    /// Adds the window's attributes but its kernel, for the last `rank` axes.
    pub fn onnx(&self, call: Call, rank: usize) -> Call {
        let skip = 2 - rank;
        let pads = [&self.pads[skip..2], &self.pads[2 + skip..]].concat();
        call.unless("strides", &self.stride[skip..], &[1; 2][skip..])
            .unless("dilations", &self.dilation[skip..], &[1; 2][skip..])
            .unless("pads", pads, vec![0; 2 * rank])
            .unless("auto_pad", self.auto_pad.onnx(), "NOTSET")
            .flag("ceil_mode", self.ceil_mode)
    }

    /// The keyword arguments that differ from PyTorch's defaults, each after a comma.
    pub fn torch(&self, rank: usize) -> Result<String, String> {
        require!(self.auto_pad == AutoPad::Explicit, "PyTorch has no auto_pad");
        require!(self.pads[..2] == self.pads[2..], "PyTorch pads both sides alike");
        let skip = 2 - rank;
        let mut text = format!(", stride={:?}", &self.stride[skip..]);
        if self.pads != [0; 4] {
            text += &format!(", padding={:?}", &self.pads[skip..2]);
        }
        if self.dilation != [1; 2] {
            text += &format!(", dilation={:?}", &self.dilation[skip..]);
        }
        Ok(text + if self.ceil_mode { ", ceil_mode=True" } else { "" })
    }
}

/// The last two sizes of a shape of rank 4, or of rank 3 taken as one row.
pub fn plane(shape: &[usize]) -> [usize; 2] {
    [if shape.len() == 4 { shape[2] } else { 1 }, shape[shape.len() - 1]]
}
