//! What the targets that drive TVM share.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};
use std::{env, process};

use quantfuzz::libfuzzer::{Deadline, Target};
use quantfuzz::{Case, Error, Route, Toolchains};

const COUNTERS: usize = 1 << 17;
/// ClusterFuzzLite drops a crash that takes 30 s to reproduce, whatever the options file says.
const REPRODUCTION: Duration = Duration::from_secs(22);

#[repr(C, align(8))]
struct Counters([AtomicU8; COUNTERS]);

/// libFuzzer clears this section before each input, and reads it afterwards as coverage.
#[used]
#[unsafe(link_section = "__libfuzzer_extra_counters")]
static TVM_COVERAGE: Counters = Counters([const { AtomicU8::new(0) }; COUNTERS]);

static TARGET: Mutex<Option<Target>> = Mutex::new(None);

/// A folder that a ClusterFuzzLite build put beside the binary.
fn shipped(name: &str) -> Option<PathBuf> {
    Some(env::current_exe().ok()?.with_file_name(name)).filter(|folder| folder.is_dir())
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Whether libFuzzer was given inputs to run, and not folders to fuzz from.
fn is_reproducing() -> bool {
    env::args_os().skip(1).any(|argument| Path::new(&argument).is_file())
}

fn abort(alarm: &str) -> ! {
    eprintln!("{alarm}");
    process::abort()
}

fn start(route: Route) -> Result<Target, Error> {
    let deadline = is_reproducing().then(|| Deadline { at: Instant::now() + REPRODUCTION, abort });
    if let Some(cache) = shipped("toolchains") {
        // SAFETY: libFuzzer's other thread only watches the size of the process.
        unsafe { env::set_var("QUANTFUZZ_CACHE", cache) };
    }
    let named = |list: OsString| env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect();
    let known: Option<Vec<_>> = env::var_os("QUANTFUZZ_KNOWN").map(named);
    let toolchains = Toolchains::new(variable("QUANTFUZZ_PYTHON"), variable("QUANTFUZZ_TVM_PATH"))?;
    let mut target = Target::new(toolchains, route, known.as_deref())?;
    target.deadline = deadline;
    Ok(target)
}

/// Runs a case in TVM, and aborts on a bug that is not known.
pub fn run(case: &Case) {
    let mut target = TARGET.lock().expect("a panic aborts");
    let reach = |point: u32| TVM_COVERAGE.0[point as usize % COUNTERS].store(1, Ordering::Relaxed);
    let started = target.take().map_or_else(|| start(case.route()), Ok);
    match started.and_then(|started| target.insert(started).run(case, reach)) {
        Ok(None) => {}
        Ok(Some(alarm)) => abort(&alarm),
        Err(error) => {
            eprintln!("error: {error}");
            // A broken environment is no crash of this input, so libFuzzer's exit handler must not run.
            // SAFETY: `_exit` has no preconditions.
            unsafe { libc::_exit(2) }
        }
    }
}

/// Defines the target for one route. Its input prints as the case, for `cargo fuzz fmt`.
#[macro_export]
macro_rules! tvm_target {
    ($route:ident) => {
        use libfuzzer_sys::arbitrary::{Arbitrary, Result, Unstructured};

        #[derive(Debug)]
        struct Generated(quantfuzz::Case);

        impl Arbitrary<'_> for Generated {
            fn arbitrary(bytes: &mut Unstructured) -> Result<Self> {
                Ok(Self(quantfuzz::Case::from_bytes(quantfuzz::Route::$route, bytes.bytes(bytes.len())?)))
            }
        }

        libfuzzer_sys::fuzz_target!(|input: Generated| $crate::run(&input.0));
    };
}
