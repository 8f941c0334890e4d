//! Whether this machine can have a pinned toolchain, which is asked before anything is downloaded.

use std::path::PathBuf;

use super::interpreter::{Interpreter, Survey, major_minor};
use crate::error::{Error, Result};

/// That of the pinned wheels.
const OLDEST_GLIBC: (u32, u32) = (2, 28);
/// That of py-rattler.
const OLDEST_PYTHON: (u32, u32) = (3, 10);
/// A system whose `python3` is too old often has a newer one beside it.
const PYTHONS: [&str; 6] = ["python3", "python3.14", "python3.13", "python3.12", "python3.11", "python3.10"];
const CONTAINER: &str = "run quantfuzz in a container, such as `docker run --platform linux/amd64 -it rust`";

/// Workers read `/proc`, whichever TVM they hold.
pub fn check_kernel(system: &str) -> Result<()> {
    let name = match system.to_lowercase().as_str() {
        "linux" => return Ok(()),
        "darwin" | "macos" => "macOS",
        _ => system,
    };
    Err(Error::Toolchain(format!("quantfuzz runs on Linux, and this is {name}; {CONTAINER}")))
}

fn check_machine(Survey { system, machine, glibc, .. }: &Survey) -> Result<()> {
    check_kernel(system)?;
    let (major, minor) = OLDEST_GLIBC;
    let problem = match glibc {
        _ if machine != "x86_64" => format!("are for x86-64, and this machine is {machine}"),
        Some(glibc) if major_minor(glibc) >= OLDEST_GLIBC => return Ok(()),
        Some(glibc) => format!("need glibc {major}.{minor}, and this system has {glibc}"),
        None => format!("need glibc {major}.{minor}, and this system has another C library"),
    };
    let advice = format!("name a Python that has your own TVM with --python, or {CONTAINER}");
    Err(Error::Toolchain(format!("the pinned toolchains {problem}; {advice}")))
}

fn check_python(Interpreter { python, .. }: &Interpreter, survey: &Survey) -> Result<()> {
    let (python, version, (major, minor)) = (python.display(), &survey.version, OLDEST_PYTHON);
    let problem = if major_minor(version) < OLDEST_PYTHON {
        format!("Python {major}.{minor} or later, and {python} is {version}; put a newer python3 on PATH")
    } else if !survey.packages.contains_key("ensurepip") {
        format!("a whole venv, which {python} lacks; on Debian or Ubuntu run `apt-get install python3-venv`")
    } else {
        return Ok(());
    };
    Err(Error::Toolchain(format!("setting up needs {problem}")))
}

/// The user's interpreters, the one that they work in first.
fn interpreters() -> Result<impl Iterator<Item = Interpreter>> {
    Ok(Interpreter::of_environment()?.into_iter().chain(PYTHONS.map(Interpreter::at)))
}

/// The configuration that the pip of the user's environment has beside that of the user and the system.
pub fn pip_conf() -> Result<Option<PathBuf>> {
    let survey = interpreters()?.find_map(|interpreter| interpreter.survey(None).ok());
    Ok(survey.map(|survey| survey.prefix.join("pip.conf")).filter(|file| file.is_file()))
}

/// A Python that can run the installer, on a machine that can run what that installs.
pub fn installing_python() -> Result<PathBuf> {
    let mut first_problem = None;
    for interpreter in interpreters()? {
        let survey = interpreter.survey(None);
        survey.iter().try_for_each(check_machine)?;
        let survey = survey.map_err(|error| Error::Toolchain(format!("setting up needs Python 3: {error}")));
        match survey.and_then(|survey| check_python(&interpreter, &survey)) {
            Ok(()) => return Ok(interpreter.python),
            Err(problem) => first_problem.get_or_insert(problem),
        };
    }
    Err(first_problem.expect("some were tried"))
}

#[test]
fn each_system_that_the_pins_do_not_fit_is_told_why() {
    let refusal = |system: &str, machine: &str, glibc: Option<&str>| {
        let (system, machine, glibc) = (system.into(), machine.into(), glibc.map(String::from));
        check_machine(&Survey { system, machine, glibc, ..Survey::default() }).err().map(|error| error.to_string())
    };
    assert_eq!(refusal("Linux", "x86_64", Some("2.28")), None);
    assert!(refusal("Darwin", "arm64", None).unwrap().contains("this is macOS; run quantfuzz in a container"));
    assert!(refusal("Linux", "aarch64", Some("2.36")).unwrap().contains("this machine is aarch64"));
    assert!(refusal("Linux", "x86_64", Some("2.9")).unwrap().contains("need glibc 2.28, and this system has 2.9"));
    assert!(refusal("Linux", "x86_64", None).unwrap().contains("another C library"));
}
