//! Replays what `quantfuzz export --format native` wrote, as it would be deployed: with no Python
//! in the process.

mod relax;
mod torch;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use quantfuzz::{Case, Judgement};

#[derive(Parser)]
#[command(about, after_help = "Exit status: 0 the output is legal, 1 it is not, 2 bad usage or input.")]
struct Cli {
    /// The folder that `quantfuzz export --format native` wrote
    folder: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// The judgement, and whether PyTorch was run too.
fn judge(Cli { folder, .. }: &Cli) -> Result<(Judgement, bool)> {
    let [path, library, script] = ["case.json", "model.so", "model.pt"].map(|name| folder.join(name));
    ensure!(library.is_file(), "{} is missing; `quantfuzz export --format native` writes it", library.display());
    let text = std::fs::read_to_string(&path).with_context(|| path.display().to_string())?;
    let case = Case::from_json(&text).with_context(|| path.display().to_string())?;
    let is_qnnpack = serde_json::to_value(&case)?["options"]["engine"] == "qnnpack";
    let has_script = case.route() == quantfuzz::Route::TorchRelax;
    let expected = has_script.then(|| torch::run(&script, &case.inputs(), is_qnnpack)).transpose()?;
    let actual = relax::run(&library, &case.inputs())?;
    Ok((case.judge(&actual, expected.as_deref())?, has_script))
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    match judge(&cli) {
        Ok((judgement, ran_pytorch)) => {
            let (verdict, detail) = (judgement.verdict(), judgement.summary());
            match cli.json {
                true => {
                    println!("{}", serde_json::json!({"verdict": verdict, "detail": detail, "pytorch": ran_pytorch}))
                }
                false => println!("{verdict}: {detail}"),
            }
            ExitCode::from(u8::from(verdict.is_bug()))
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
