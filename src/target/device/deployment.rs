//! How the user builds a model and where they run it.
//!
//! A case records its target and its build script. The server's address, the compiler and the leave to
//! run a script come from the user alone, so a stranger's case can neither run code nor reach a host.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use crate::ir::require;
use crate::target::{Fixed, Key, Options, Processor, Script};

/// A build script, and where it was read from.
#[derive(Clone, Debug)]
struct ScriptFile {
    script: Script,
    path: PathBuf,
}

impl FromStr for ScriptFile {
    type Err = String;

    fn from_str(path: &str) -> Result<Self, String> {
        let script = Script::read(path.as_ref())?;
        Ok(Self { script, path: std::path::absolute(path).map_err(|error| error.to_string())? })
    }
}

fn address(text: &str) -> Result<String, String> {
    let (host, port) = text.split('/').next().and_then(|place| place.rsplit_once(':')).unwrap_or_default();
    let is_address = !host.is_empty() && port.parse::<u16>().is_ok_and(|port| port > 0);
    require!(is_address, "a server is HOST:PORT, or HOST:PORT/KEY if it was started with a key");
    Ok(text.into())
}

/// How long to wait for a server that was lost.
#[derive(Clone, Copy, Debug)]
pub enum Patience {
    For(Duration),
    Until(Instant),
}

impl Default for Patience {
    fn default() -> Self {
        Self::For(Duration::from_secs(30))
    }
}

impl Patience {
    /// A campaign waits while it has `time`, or if it counts cases, as long as a board may take to restart.
    pub fn of_campaign(time: Option<Duration>) -> Self {
        time.map_or(Self::For(Duration::from_secs(300)), |time| Self::Until(Instant::now() + time))
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Your build and device")]
pub struct Deployment {
    /// Compile with this file's build(mod, target), or on Relay its build(mod, params, target)
    #[arg(long, value_name = "FILE.py")]
    build: Option<ScriptFile>,
    /// Compile for this target: host, aarch64 (emulated without --rpc), android, or any of TVM's, as a string or as JSON
    #[arg(long)]
    target: Option<Processor>,
    /// Run the schedule of a GPU --target with no GPU, and report invalid accesses and races too [default target:
    /// opencl; for fuzz, several]
    #[arg(long, conflicts_with = "rpc")]
    emulate: bool,
    /// Run the compiled code on this TVM RPC server
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    pub rpc: Option<String>,
    /// The C++ compiler that links for the target, with its flags [default: g++, or aarch64-linux-gnu-g++]
    #[arg(long, value_name = "COMMAND")]
    cc: Option<String>,
    /// Run the code that files carry: a case's build script, or a PyTorch file that is more than data
    #[arg(long)]
    pub run_scripts: bool,
    #[arg(skip)]
    pub patience: Patience,
    /// Whether the server has answered any job. Until then, silence means a wrong address.
    #[arg(skip)]
    pub has_answered: Arc<AtomicBool>,
}

fn variable<T>(name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, String> {
    let text = std::env::var_os(name).filter(|text| !text.is_empty());
    let parse = |text: OsString| parse(text.to_str().ok_or("it is not UTF-8")?);
    text.map(parse).transpose().map_err(|error| format!("{name}: {error}"))
}

impl Deployment {
    /// From the variables that stand for the flags, where there is no command line.
    pub fn from_environment() -> Result<Self, String> {
        Ok(Self {
            build: variable("QUANTFUZZ_BUILD", str::parse)?,
            target: variable("QUANTFUZZ_TARGET", str::parse)?,
            rpc: variable("QUANTFUZZ_RPC", address)?,
            emulate: variable("QUANTFUZZ_EMULATE", |text| Ok(text != "0"))?.unwrap_or(false),
            cc: variable("QUANTFUZZ_CC", |command| Ok(command.into()))?,
            ..Self::default()
        })
    }

    /// The variables that programs read, with their values if they are set.
    pub fn environment(&self) -> Vec<(&'static str, Option<OsString>)> {
        vec![
            ("QUANTFUZZ_BUILD", self.build.as_ref().map(|file| file.path.clone().into())),
            ("QUANTFUZZ_RPC", self.rpc.clone().map(OsString::from)),
            ("QUANTFUZZ_CC", self.cc.clone().map(OsString::from)),
        ]
    }

    /// Whether a GPU is to be emulated. TVM runs `webgpu` only in a browser, and qemu needs no flag.
    pub fn emulates(&self) -> bool {
        match &self.target {
            Some(Processor::Other(target)) if target.is_webgpu() => self.rpc.is_none(),
            Some(Processor::Other(target)) => self.emulate && !target.is_llvm(),
            Some(Processor::Local(_)) => false,
            None => self.emulate,
        }
    }

    /// The options that it asks for.
    pub fn fixed(&self) -> Fixed {
        let mut fixed = Fixed::default();
        fixed.aim(self.target.as_ref(), self.rpc.is_some(), self.emulates());
        fixed.set(Key::Build, self.build.as_ref().map(|file| &file.script));
        fixed
    }

    /// Whether the user named the target of these options, or the server for it.
    pub fn names(&self, options: &Options) -> bool {
        match (&self.target, &options.device) {
            (_, Some(_)) if self.rpc.is_some() => true,
            (None, Some(device)) => self.emulate && device.emulated,
            (Some(Processor::Other(target)), Some(device)) => *target == device.target,
            (Some(Processor::Local(cpu)), None) => *cpu == options.cpu,
            _ => false,
        }
    }

    /// Why the flags do not go together, if they do not.
    pub fn conflict(&self) -> Option<&'static str> {
        let is_host = matches!(&self.target, Some(Processor::Local(cpu)) if cpu.name() == "host");
        if is_host && self.rpc.is_some() {
            Some("host is this machine's processor; name the server's in --target")
        } else if self.emulate && self.rpc.is_some() {
            Some("an emulated GPU runs here, not on a server")
        } else {
            let is_cpu = matches!(self.target, Some(Processor::Local(_)));
            (self.emulate && is_cpu).then_some("--emulate is for a GPU --target, such as opencl, cuda or metal")
        }
    }

    /// What a stored case with these options needs that the user has not given, if anything.
    pub fn lack(&self, options: &Options) -> Option<&'static str> {
        let given = self.build.as_ref().map(|file| &file.script);
        let device = options.device.as_ref();
        let is_own_target =
            matches!((&self.target, device), (Some(Processor::Other(own)), Some(device)) if *own == device.target);
        if !self.run_scripts && options.build.as_ref().is_some_and(|script| Some(script) != given) {
            Some("the case carries a build script, which is code: read it and give --run-scripts, or give --build")
        } else if !self.run_scripts && !is_own_target && device.is_some_and(|device| device.target.has_llvm_options()) {
            Some("the case's target hands LLVM options (cl-opt), which can write files: read it and give --run-scripts")
        } else if self.rpc.is_none() && device.is_some_and(|device| device.rpc) {
            Some("the case ran on an RPC server: name one with --rpc, or run it here with --target")
        } else {
            None
        }
    }
}
