//! A Python of the user's, and what it has. One of them may be that of the environment in which pip installed us.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, OnceLock};

use serde::Deserialize;

use crate::error::{Error, Result};

/// The working directory must not shadow a package.
const SURVEY: &str = concat!("import sys; del sys.path[0]\n", include_str!("../../../python/setup/survey.py"));
/// The packages that routes import besides TVM.
pub const FRAMEWORKS: [&str; 5] = ["onnx", "onnxruntime", "torch", "tflite", "ai_edge_litert"];
/// The wheel's script beside the binary, which prints the interpreter that it was installed for.
const LOCATOR: &str = "quantfuzz-python";

static ENVIRONMENT: OnceLock<Option<Interpreter>> = OnceLock::new();
type Surveys = HashMap<(Interpreter, Option<PathBuf>), Survey>;
static SURVEYS: LazyLock<Mutex<Surveys>> = LazyLock::new(Mutex::default);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Interpreter {
    pub python: PathBuf,
    /// The `sys.path` of the program that calls us from this interpreter.
    pub module_path: Option<OsString>,
}

/// What `python/setup/survey.py` prints.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Survey {
    pub system: String,
    pub machine: String,
    pub glibc: Option<String>,
    pub version: String,
    pub prefix: PathBuf,
    /// The `__init__.py` of each package that it has.
    pub packages: BTreeMap<String, PathBuf>,
    pub torch: Option<String>,
}

impl Survey {
    /// The folder of the package `tvm`.
    pub fn tvm(&self) -> Option<&Path> {
        self.packages.get("tvm")?.parent()
    }
}

/// The first two numbers of a version.
pub fn major_minor(version: &str) -> (u32, u32) {
    let mut numbers = version.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// The last line that a command prints. A script around Python may print others.
fn answer(command: &mut Command) -> Result<Vec<u8>> {
    let (output, program) = (command.output(), command.get_program().display());
    let output = output.map_err(|error| Error::Toolchain(format!("cannot run {program}: {error}")))?;
    if !output.status.success() {
        let reason = String::from_utf8_lossy(&output.stderr);
        return Err(Error::Toolchain(format!("{program} is not a working Python: {}", reason.trim())));
    }
    Ok(output.stdout.trim_ascii_end().rsplit(|byte| *byte == b'\n').next().unwrap_or_default().into())
}

impl Interpreter {
    pub fn at(python: impl Into<PathBuf>) -> Self {
        Self { python: python.into(), module_path: None }
    }

    /// That of the environment in which the wheel is installed. A binary from Cargo has none.
    pub fn of_environment() -> Result<Option<Self>> {
        if let Some(known) = ENVIRONMENT.get() {
            return Ok(known.clone());
        }
        let locator = std::env::current_exe().ok().map(|binary| binary.with_file_name(LOCATOR));
        let python = locator.filter(|file| file.is_file()).map(|file| answer(&mut Command::new(file))).transpose()?;
        Ok(ENVIRONMENT.get_or_init(|| python.map(|path| Self::at(OsString::from_vec(path)))).clone())
    }

    /// Makes this the environment's, before anything has asked for that.
    pub fn adopt(self) {
        ENVIRONMENT.set(Some(self)).expect("nothing has asked yet");
    }

    /// What it has, with the folder `first` on its module path.
    pub fn survey(&self, first: Option<&Path>) -> Result<Survey> {
        let (mut surveys, key) = (SURVEYS.lock().expect("no holder panics"), (self.clone(), first.map(PathBuf::from)));
        if let Some(survey) = surveys.get(&key) {
            return Ok(survey.clone());
        }
        let mut command = Command::new(&self.python);
        command.args(["-c", SURVEY]).arg(first.unwrap_or("".as_ref())).args(["tvm", "ensurepip"]).args(FRAMEWORKS);
        command.envs(self.module_path.iter().map(|path| ("PYTHONPATH", path)));
        let survey = serde_json::from_slice(&answer(&mut command)?);
        let survey = survey.map_err(|_| Error::Toolchain(format!("{} is not a Python", self.python.display())))?;
        Ok(surveys.entry(key).or_insert(survey).clone())
    }

    /// Makes the next survey look again, since the user may have installed what was lacking.
    pub fn forget_surveys() {
        SURVEYS.lock().expect("no holder panics").clear();
    }
}
