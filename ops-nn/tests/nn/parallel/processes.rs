//! Real MPI ranks on this machine. Each test starts this binary again under `mpirun`, where the same test is a rank.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Output};
use std::{env, fs};

use autograd::check::LeakCheck;
use autograd::{Layer, Param, Result, Tensor};
use ops_nn::parallel::{Rank, mpi, threads};
use ops_nn::{Activation, Adam, BatchNorm, Checkpoint, Linear, Optimizer, Sequential, mse};
use tensor_core::memory::MIB;
use tensor_core::{DType, RandomStream, bail};

use super::jobs;
use crate::support::{assert_close, assert_fails, numbers};

/// Set for the ranks, to whatever their test wants to tell them.
const ARGUMENT_VARIABLE: &str = "OPS_NN_RANK_ARGUMENT";
/// What `mpirun` exits with when it gives up on a job that hangs.
const TIMED_OUT: i32 = 110;

fn on_this_machine(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env("OMPI_MCA_mca_base_param_files", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/one-machine.conf"));
    // Otherwise hwloc looks for graphics cards by connecting to X servers.
    command.env("HWLOC_COMPONENTS", "-gl");
    command.envs(["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"].map(|name| (name, "1")));
    command
}

fn mpirun(count: usize, program: &Path) -> Command {
    let mut command = on_this_machine("mpirun");
    command.args(["--timeout", "300", "-n", &count.to_string()]).arg(program);
    command
}

/// Runs a test of this module on `count` ranks.
fn launch(test: &str, count: usize, argument: impl AsRef<OsStr>) -> Result<Output> {
    let mut command = mpirun(count, &env::current_exe()?);
    command.args(["--exact", &format!("parallel::processes::{test}"), "--nocapture"]);
    Ok(command.env(ARGUMENT_VARIABLE, argument).output()?)
}

/// Runs `work` if this process is a rank.
fn as_rank(work: impl FnOnce(&Rank, &str) -> Result<()>) -> Option<Result<()>> {
    env::var(ARGUMENT_VARIABLE).ok().map(|argument| mpi(|rank| work(rank, &argument)))
}

#[track_caller]
fn assert_ranks_pass(test: &str, count: usize, argument: impl AsRef<OsStr>) -> Result<()> {
    assert_eq!(printed(launch(test, count, argument)?).matches("1 passed").count(), count);
    Ok(())
}

#[track_caller]
fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

#[test]
fn an_average_weighs_the_ranks_by_their_samples() -> Result<()> {
    let work = |rank: &Rank, _: &str| {
        assert_fails(mpi(|_| Ok(())), &["only once"]);
        jobs::one_average(rank)
    };
    as_rank(work).unwrap_or_else(|| assert_ranks_pass("an_average_weighs_the_ranks_by_their_samples", 3, ""))
}

#[test]
fn a_reversible_model_resumes_on_fewer_ranks() -> Result<()> {
    let work = |rank: &Rank, path: &str| {
        let steps = 40 - 10 * rank.count();
        let alone = threads(1, |rank| jobs::reversible(rank, steps, None))?;
        assert_close(&jobs::reversible(rank, steps, Some(Path::new(path)))?, &alone[0], 1e-4);
        Ok(())
    };
    as_rank(work).unwrap_or_else(|| {
        let folder = tempfile::tempdir()?;
        [3, 2, 1].into_iter().try_for_each(|count| {
            assert_ranks_pass("a_reversible_model_resumes_on_fewer_ranks", count, folder.path().join("run.safetensors"))
        })
    })
}

#[test]
fn memory_is_level_on_every_rank() -> Result<()> {
    const WARM_UP: usize = 100;
    let work = |rank: &Rank, _: &str| {
        // The rank keeps its largest message, which must not be charged to the check.
        rank.sum(Tensor::zeros([MIB], DType::F32)?).map(drop)?;
        let mut resident = [None; 2];
        LeakCheck::new().warm_up(WARM_UP).steps(1000).run(|steps| {
            let random = &mut RandomStream::new(0);
            let model = Sequential::new().then(Linear::new(64, 64, random)?).then(BatchNorm::new(64)?);
            let model = model.then(Activation::Tanh).then(Linear::new(64, 64, random)?);
            let (mut replica, mut optimizer) = (rank.broadcast(&model)?, Adam::new(&model, 1e-3));
            for step in steps {
                let tape = rank.tape(0, step.index);
                let x = tape.random().normal([8, 64], DType::F32)?;
                let loss = mse(model.forward(tape.input(x.clone()))?, x)?;
                optimizer.step(replica.average(loss.backward()?, 8)?)?;
                resident[usize::from(step.index >= WARM_UP)] = autograd::check::resident_bytes();
            }
            Ok(())
        })?;
        // Only resident memory shows what MPI itself allocates.
        if let [Some(before), Some(after)] = resident {
            eprintln!("rank {}: {before} resident bytes after warm-up, and {after} at the end", rank.index());
            assert!(after <= before + MIB);
        }
        Ok(())
    };
    as_rank(work).unwrap_or_else(|| assert_ranks_pass("memory_is_level_on_every_rank", 2, ""))
}

#[test]
fn a_failure_ends_the_job_with_a_whole_checkpoint() -> Result<()> {
    let work = |rank: &Rank, path: &str| {
        let fault = Path::new(path).file_name().and_then(|name| name.to_str()).filter(|_| rank.index() == 1);
        let model = Linear::new(2, if fault == Some("differs") { 3 } else { 2 }, &mut RandomStream::new(0))?;
        let (_replica, ballast) = (rank.broadcast(&model)?, Param::buffer(Tensor::ones([MIB], DType::F32)?));
        for step in 0..usize::MAX {
            // The fault comes while the first rank saves for the second time.
            match fault.filter(|_| step == 1) {
                Some("errs") => bail!(Format, "the scan is damaged"),
                Some("panics") => panic!("on purpose"),
                Some("returns") => break,
                Some(_) => _ = Command::new("sh").args(["-c", "kill -9 $PPID"]).status()?,
                None if rank.is_first() => Checkpoint::of(&ballast).save(path)?,
                None => {}
            }
            rank.barrier()?;
        }
        Ok(())
    };
    as_rank(work).unwrap_or_else(|| {
        let folder = tempfile::tempdir()?;
        let faults = [
            ("differs", "`weight` is a param of f32 [2, 2] on rank 0"),
            ("errs", "rank 1: the scan is damaged"),
            ("panics", "on purpose"),
            ("returns", "equally many steps"),
            ("is-killed", "signal 9"),
        ];
        for (fault, message) in faults {
            let path = folder.path().join(fault);
            let Output { status, stdout, stderr } = launch("a_failure_ends_the_job_with_a_whole_checkpoint", 2, &path)?;
            let text = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
            assert!(!matches!(status.code(), Some(0 | TIMED_OUT)) && text.contains(message), "{fault}: {text}");
            if fault != "differs" {
                let ballast = Param::buffer(Tensor::zeros([MIB], DType::F32)?);
                Checkpoint::read(&path)?.restore(&ballast, &mut [])?;
                assert_eq!(numbers(&ballast.value().sum()?), [MIB as f64]);
            }
        }
        Ok(())
    })
}

#[test]
fn the_example_gives_one_result_on_any_number_of_ranks() -> Result<()> {
    let example = env::current_exe()?.with_file_name("../examples/data_parallel");
    assert!(fs::exists(&example)?, "the example is not built; run `cargo test` without `--test`");
    let summary = |mut command: Command| -> Result<[f64; 4]> {
        let line = printed(command.args(["--json", "--steps", "9"]).output()?);
        let summary: serde_json::Value = serde_json::from_str(&line).map_err(std::io::Error::from)?;
        Ok(["ranks", "first_loss", "loss", "param_norm"].map(|key| summary[key].as_f64().unwrap()))
    };
    let alone = summary(on_this_machine(&example))?;
    assert!(alone[0] == 1.0 && alone[2] < alone[1]);
    for count in 1..=3 {
        let several = summary(mpirun(count, &example))?;
        assert_eq!(several[0], count as f64);
        assert!((1..4).all(|key| (several[key] / alone[key] - 1.0).abs() < 1e-4), "{several:?} against {alone:?}");
    }
    Ok(())
}
