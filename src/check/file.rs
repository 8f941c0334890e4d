//! A first look at a model file, and what a user says of a model's inputs.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::Serialize;

use crate::error::{Error, Result};
use crate::ir::Shape;
use crate::store::{files_under, has_extension};

const LFS_POINTER: &[u8] = b"version https://git-lfs";
/// Protobuf's limit on a message. PyTorch's files get the same, as each tensor is held many times.
const LARGEST_FILE: u64 = 2 << 30;

/// Refuses a file that cannot be a model, without waiting for a worker.
pub fn check_file(path: &Path) -> Result<()> {
    let (mut head, file) = (vec![], File::open(path).map_err(Error::io(path))?);
    let size = file.metadata().map_err(Error::io(path))?.len();
    file.take(LFS_POINTER.len() as u64).read_to_end(&mut head).map_err(Error::io(path))?;
    let problem = match size {
        0 => "it is empty; copy or save it again",
        _ if head == LFS_POINTER => "it is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`",
        LARGEST_FILE.. => "it is past the limit of 2 GB",
        _ => return Ok(()),
    };
    Err(Error::Input(format!("{}: {problem}", path.display())))
}

/// The shape of a seeded input, written `[NAME=]SIZE,SIZE,...[:DTYPE]`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct InputShape {
    /// Without one, the shape is for every input that has none of its own.
    name: Option<String>,
    sizes: Shape,
    dtype: Option<String>,
}

impl FromStr for InputShape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, rest) = text.rsplit_once('=').map_or((None, text), |(name, rest)| (Some(name.into()), rest));
        let (sizes, dtype) = rest.split_once(':').map_or((rest, None), |(sizes, dtype)| (sizes, Some(dtype.into())));
        let sizes: Result<Shape, _> = sizes.split_terminator([',', 'x']).map(|size| size.trim().parse()).collect();
        let sizes = sizes.map_err(|_| "write a shape as 1,3,224,224 or x=1,3,224,224 or ids=1,128:int64")?;
        Ok(Self { name, sizes, dtype })
    }
}

/// An output that is an input of the next step, written `OUTPUT=INPUT`. A `*` stands for the same text in both.
#[derive(Clone, Debug, PartialEq)]
pub struct Feed {
    output: String,
    input: String,
}

impl FromStr for Feed {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (output, input) = text.split_once('=').ok_or("write logits=ids, 1=past or 'present.*=past.*'")?;
        Ok(Self { output: output.into(), input: input.into() })
    }
}

impl Feed {
    /// The position of each output that it means, with the input that this becomes.
    pub(super) fn pairs(&self, outputs: &[String], inputs: &[String]) -> Result<Vec<(usize, String)>> {
        let input = |(at, name): (usize, &String)| {
            let rest = match self.output.split_once('*') {
                Some((start, end)) => name.strip_prefix(start)?.strip_suffix(end)?,
                None => (*name == self.output || at.to_string() == self.output).then_some("")?,
            };
            Some((at, self.input.replacen('*', rest, 1)))
        };
        let pairs: Vec<_> = outputs.iter().enumerate().filter_map(input).collect();
        let lacks = |kind: &str, name: &str, names: &[String]| {
            Err(Error::Input(format!("--feed names the {kind} {name}, but the model's are {}", names.join(", "))))
        };
        match pairs.iter().find(|(_, name)| !inputs.contains(name)) {
            Some((_, name)) => lacks("input", name, inputs),
            None if pairs.is_empty() => lacks("output", &self.output, outputs),
            None => Ok(pairs),
        }
    }
}

/// Where a model's inputs come from: NumPy files and folders of them, or else a seed.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    pub paths: Vec<PathBuf>,
    pub shapes: Vec<InputShape>,
    pub seed: u32,
    /// On how many of them the layers are judged, if the user says.
    pub layerwise: Option<usize>,
    /// The outputs that become inputs, and for how many steps.
    pub feeds: Vec<Feed>,
    pub steps: usize,
    /// Hears of each blocker as it is found. Without it, nothing is sought behind the first.
    pub on_blocker: Option<fn(&str)>,
}

impl Inputs {
    /// Those for another entry point, which takes other tensors.
    pub(super) fn seeded(&self) -> Self {
        Self { paths: vec![], shapes: vec![], feeds: vec![], ..self.clone() }
    }

    pub(super) fn files(&self) -> Result<Vec<PathBuf>> {
        let is_array = |path: &Path| has_extension(path, "npz") || has_extension(path, "npy");
        let mut files = vec![];
        for path in &self.paths {
            let found = files_under(path, is_array)?;
            if found.is_empty() {
                return Err(Error::Input(format!("{} has no .npz or .npy file", path.display())));
            }
            found.iter().try_for_each(|file| check_file(file))?;
            files.extend(found);
        }
        Ok(files)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_is_fed_by_its_name_its_position_or_a_pattern() {
        let (outputs, inputs) =
            (["logits", "new.k", "new.v"].map(String::from), ["ids", "old.k", "old.v"].map(String::from));
        let pairs = |text: &str| text.parse::<Feed>().unwrap().pairs(&outputs, &inputs).ok();
        assert_eq!(pairs("new.*=old.*"), Some(vec![(1, "old.k".into()), (2, "old.v".into())]));
        assert_eq!([pairs("logits=ids"), pairs("0=ids")], [0, 0].map(|at| Some(vec![(at, "ids".into())])));
        assert_eq!([pairs("3=ids"), pairs("new.*=past.*")], [None, None]);
    }

    #[test]
    fn a_shape_may_have_a_name_and_a_type() {
        let full = InputShape { name: Some("ids:0".into()), sizes: vec![1, 8], dtype: Some("int64".into()) };
        assert_eq!("ids:0=1,8:int64".parse(), Ok(full));
        assert_eq!("1x3".parse(), Ok(InputShape { name: None, sizes: vec![1, 3], dtype: None }));
        assert!("x=1,-3".parse::<InputShape>().is_err());
    }
}
