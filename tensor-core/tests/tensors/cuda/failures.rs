//! What is missing, runs out or is mixed up, and the ways off the device.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use tensor_core::files::npy;
use tensor_core::memory::{Account, MIB, Refusal};
use tensor_core::{DType, Device, ErrorKind, MAX_ELEMENTS, Result, Tensor, cuda};

use crate::support::{counting, vector};

pub(super) const IN_CHILD: &str = "TAPEWORKS_TEST_CHILD";

#[track_caller]
fn assert_fails<T>(attempt: Result<T>, kind: ErrorKind, words: &str) {
    let error = attempt.err().expect("it should fail");
    assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
}

/// Runs the calling test again in a process of its own, in which [`IN_CHILD`] is `value`.
pub(super) fn passes_in_child(value: &str, prepare: impl FnOnce(&mut Command) -> &mut Command) -> Result<()> {
    let (mut command, test) = (Command::new(env::current_exe()?), std::thread::current());
    let output = prepare(command.args(["--ignored", "--exact", test.name().unwrap()]).env(IN_CHILD, value)).output()?;
    assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    Ok(())
}

fn assert_device_fails(words: &str) -> Result<()> {
    // The second attempt meets whatever the first has left.
    (0..2).for_each(|_| assert_fails(Device::cuda(0), ErrorKind::Device, words));
    Ok(())
}

#[test]
#[ignore = "needs the stand-in"]
fn a_missing_library_is_an_error_on_the_stand_in() -> Result<()> {
    if let Ok(words) = env::var(IN_CHILD) {
        return assert_device_fails(&words);
    }
    let stand_in = PathBuf::from(env::var_os("TAPEWORKS_STAND_IN").expect("`cargo xtask emulate` sets this"));
    let folder = tempfile::tempdir_in(&stand_in)?;
    let installed = Command::new("/sbin/ldconfig").arg("-p").output().map(|output| output.stdout).unwrap_or_default();
    for library in ["libcuda", "libnvrtc", "libcublas"] {
        let name = format!("{library}.so");
        // A library in the system's own folders cannot be hidden.
        if !String::from_utf8_lossy(&installed).contains(&name) {
            passes_in_child(&format!("({library}) was not found"), |child| {
                child.env("LD_LIBRARY_PATH", folder.path())
            })?;
        }
        fs::hard_link(stand_in.join(&name), folder.path().join(&name))?;
    }
    Ok(())
}

#[test]
#[ignore = "needs the stand-in"]
fn an_unfit_driver_is_an_error_on_the_stand_in() -> Result<()> {
    if let Ok(words) = env::var(IN_CHILD) {
        return assert_device_fails(&words);
    }
    for (variable, value, words) in [
        ("CUDA_VISIBLE_DEVICES", "", "NO_DEVICE; there is no GPU"),
        ("TAPEWORKS_STAND_IN_DRIVER", "12020", "12.4 or later, got 12.2"),
        ("TAPEWORKS_STAND_IN_DRIVER", "12080", "a driver for CUDA 12 cannot load the code of NVRTC 13"),
        ("TAPEWORKS_STAND_IN_ARCHITECTURE", "70", "NVRTC 13.0 does not know the GPU's architecture, 70"),
    ] {
        passes_in_child(words, |child| child.env(variable, value))?;
    }
    Ok(())
}

#[test]
fn an_absent_device_is_an_error() {
    for name in ["cuda:63", "cuda:64", "cuda:-1", "cuda:"] {
        assert_fails(name.parse::<Device>(), ErrorKind::Device, name);
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn running_out_of_memory_is_an_error() -> Result<()> {
    let device = Device::cuda(0)?;
    let account = Account::new(device);
    account.run(|| -> Result<()> {
        let x = Tensor::zeros_on([100], DType::F32, device)?;
        assert_fails(cuda::dirty([MAX_ELEMENTS], DType::F64, device), ErrorKind::OutOfMemory, "cuda:0: the driver");
        account.set_budget(Some(799));
        assert_fails(&x + 1.0, ErrorKind::OutOfMemory, "budget of 799");
        account.set_budget(None);
        account.refuse(Refusal::Only(1));
        assert_fails(x.copy(), ErrorKind::OutOfMemory, "on purpose");
        assert_eq!((account.usage().live, account.usage().peak), (400, 400));
        assert_eq!((x + 1.0)?.sum()?.item::<f32>()?, 100.0);
        Ok(())
    })?;
    assert_eq!(account.usage().live, 0);
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn each_account_counts_its_own_device() -> Result<()> {
    let device = Device::cuda(0)?;
    let on_host = Account::new(Device::CPU);
    on_host.run(|| {
        let on_gpu = Account::new(device);
        let x = on_gpu.run(|| Tensor::zeros([10], DType::F64).and_then(|x| Ok((x.to_device(device)?, x))))?;
        let _more = on_gpu.run(|| Account::new(Device::CPU).run(|| [x.0.copy(), x.0.full_like(1.0)]));
        assert_eq!((on_host.usage().live, on_gpu.usage().live), (80, 160));
        Ok(())
    })
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_tensor_may_be_dropped_on_any_thread() -> Result<()> {
    // The pool is the whole process's.
    if env::var_os(IN_CHILD).is_none() {
        return passes_in_child("", |child| child);
    }
    let device = Device::cuda(0)?;
    let counts = || Ok::<_, tensor_core::Error>((Account::process(device).usage().live, cuda::pool(device)?.used));
    let x = cuda::dirty([MIB], DType::U8, device)?;
    assert_eq!(counts()?, (MIB, MIB));
    std::thread::spawn(move || drop(x)).join().unwrap();
    assert_eq!(counts()?, (0, 0));
    cuda::empty_cache(device)?;
    assert_eq!(Account::process(device).usage().cached, 0);
    let made_elsewhere = std::thread::spawn(move || Tensor::full_on([3], 2.0, DType::F32, device)).join().unwrap()?;
    assert_eq!(made_elsewhere.to_vec::<f32>()?, [2.0; 3]);
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn mixed_devices_are_an_error() -> Result<()> {
    let device = Device::cuda(0)?;
    let (host, gpu) = (counting(&[2, 2]), counting(&[2, 2]).to_device(device)?);
    for (a, b) in [(&host, &gpu), (&gpu, &host)] {
        let attempts = [
            a + b,
            a.less(b),
            a.matmul(b),
            Tensor::cat(&[a, b], 0),
            a.keep_where(&b.is_nan()?, 0.0),
            a.clone().scatter_add(0, &Tensor::zeros([2, 2], DType::I64)?, b),
        ];
        attempts.into_iter().for_each(|attempt| assert_fails(attempt, ErrorKind::Device, "use `to_device`"));
        assert_fails(a.clone().slice_assign([], b), ErrorKind::Device, "use `to_device`");
        assert_fails(a.clone().add_scaled(b, 1.0), ErrorKind::Device, "use `to_device`");
    }
    assert_fails(
        host.index_select(0, &Tensor::zeros_on([1], DType::I64, device)?),
        ErrorKind::Device,
        "use `to_device`",
    );
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn nothing_runs_on_the_host_silently() -> Result<()> {
    let device = Device::cuda(0)?;
    let x = Tensor::eye(2, DType::F64)?.to_device(device)?;
    let attempts = [x.cholesky(), x.solve(&x), x.log_determinant(), x.clone().map(f64::tan)];
    for attempt in attempts.map(|attempt| attempt.map(drop)).into_iter().chain([x.as_slice::<f64>().map(drop)]) {
        assert_fails(
            attempt,
            ErrorKind::Device,
            "no kernel for cuda:0; move the tensors with `to_device(Device::CPU)`",
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn bad_values_are_errors() -> Result<()> {
    let device = Device::cuda(0)?;
    let (x, mut indices) =
        (vector(&[1.0, 300.0]).to_device(device)?, Tensor::from_vec(vec![1i64, 0], [2])?.to_device(device)?);
    assert_fails(x.to_dtype(DType::U8), ErrorKind::Argument, "300.0 does not fit in u8");
    assert_fails((&x * f64::NAN)?.to_dtype(DType::I64), ErrorKind::Argument, "NaN does not fit");
    assert_eq!(x.index_select(0, &indices)?.to_vec::<f64>()?, [300.0, 1.0]);
    assert_fails(x.narrow(0, ..1)?.index_select(0, &indices), ErrorKind::Index, "the index 1 is out of range");
    // A write must end what was known of the indices' range.
    indices.slice_add([], -1)?;
    assert_fails(x.index_select(0, &indices), ErrorKind::Index, "the index -1 is out of range");
    assert_fails(x.argmax(0).and_then(|best| x.index_select(0, &(best + 1)?)), ErrorKind::Index, "the index 2");
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn printing_and_saving_fetch_the_values() -> Result<()> {
    let device = Device::cuda(0)?;
    let view = |x: Tensor| x.transpose(0, 1)?.flip(0);
    let (host, gpu) = (view(counting(&[40, 30]))?, view(counting(&[40, 30]).to_device(device)?)?);
    assert_eq!(gpu.to_string(), host.to_string().replace("f64)", "f64, device=cuda:0)"));
    assert_eq!(gpu.scalar_like(2.0)?.to_string(), "Tensor(2., dtype=f64, device=cuda:0)");
    assert_eq!(serde_json::to_string(&gpu).unwrap(), serde_json::to_string(&host).unwrap());
    let folder = tempfile::tempdir()?;
    npy::write(folder.path().join("x.npy"), &gpu)?;
    assert_eq!(npy::read(folder.path().join("x.npy"))?.to_vec::<f64>()?, host.to_vec::<f64>()?);
    Ok(())
}
