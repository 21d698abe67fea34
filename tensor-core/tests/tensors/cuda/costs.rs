//! What the stand-in counts: waits, compilations and uses of the shared pool.

use std::{env, fs};

use cuda_stand_in::count;
use tensor_core::memory::MIB;
use tensor_core::{DType, Device, Order, RandomStream, Result, Tensor, cuda};

use super::failures::{IN_CHILD, passes_in_child};

#[test]
#[ignore = "needs the stand-in"]
fn the_host_waits_only_for_values_on_the_stand_in() -> Result<()> {
    // The ring for uploads is the whole process's.
    if env::var_os(IN_CHILD).is_none() {
        return passes_in_child("1", |child| child);
    }
    let (device, opening) = count(|| Device::cuda(0));
    let (device, indices) = (device?, Tensor::from_slice(&[2i64, 0], [2])?);
    let x = RandomStream::new(0).normal_on([3, 3], DType::F32, device)?;
    let (computed, mask) = ((indices.to_device(device)? * 1)?, x.greater(0.0)?);
    let cases: [(&str, u64, &dyn Fn() -> Result<Tensor>); 10] = [
        ("an upload", 0, &|| indices.to_device(device)),
        ("arithmetic", 0, &|| (x.matmul(&x)? * 2.0)?.exp()?.sum_over(0)),
        ("indices from the host", 0, &|| x.index_select(0, &indices)),
        ("indices from a sort", 0, &|| x.gather(1, &x.sort(1, Order::Ascending)?.1)),
        ("computed indices", 1, &|| x.index_select(0, &computed)),
        ("the same again", 0, &|| x.index_select(0, &computed)),
        ("a download", 1, &|| x.to_device(Device::CPU)),
        ("item", 1, &|| x.sum()?.item::<f32>().and_then(Tensor::scalar)),
        ("a shape that depends on the data", 1, &|| mask.true_indices()),
        ("a cast that may not fit", 1, &|| x.to_dtype(DType::I64)),
    ];
    for (name, waits, work) in cases {
        let (result, counts) = count(work);
        assert_eq!(
            (counts.waits, counts.uses_of_the_shared_pool + opening.uses_of_the_shared_pool),
            (waits, 0),
            "{name}"
        );
        result?;
    }
    // An upload waits only for one that lies a whole ring before it.
    let large = Tensor::from_fn([5 * MIB], |index| index as i64)?;
    let (uploaded, counts) = count(|| large.to_device(device));
    assert!(counts.waits == 2 && uploaded?.to_vec::<i64>()? == large.as_slice::<i64>()?);
    Ok(())
}

#[test]
#[ignore = "needs the stand-in"]
fn kernels_come_from_a_sound_cache_on_the_stand_in() -> Result<()> {
    if let Ok(expected) = env::var(IN_CHILD) {
        let x = Tensor::from_slice(&[4.0f32], [1])?.to_device(Device::cuda(0)?)?;
        let (root, counts) = count(|| x.sqrt()?.item::<f32>());
        assert_eq!((root?, counts.compilations.to_string()), (2.0, expected));
        return Ok(());
    }
    let folder = tempfile::tempdir()?;
    let compiles = |count: &str, cache: &str, architecture: &str| {
        passes_in_child(count, |child| {
            child
                .env("TAPEWORKS_KERNEL_CACHE", folder.path().join(cache))
                .env("TAPEWORKS_STAND_IN_ARCHITECTURE", architecture)
        })
    };
    compiles("1", "a/b", "90")?;
    compiles("0", "a/b", "90")?;
    let path = folder.path().join("a/b").read_dir()?.next().expect("there is an entry")?.path();
    compiles("1", "a/b", "80")?;
    let sound = fs::read(&path)?;
    for damaged in [&sound[..sound.len() - 1], &[&sound[..], b"?"].concat(), &[]] {
        fs::write(&path, damaged)?;
        compiles("1", "a/b", "90")?;
        assert!(fs::read(&path)? == sound);
    }
    // Nothing can be written below a file.
    fs::write(folder.path().join("file"), "")?;
    compiles("1", "file/b", "90")
}

#[test]
#[ignore = "needs the stand-in"]
fn tf32_is_off_until_it_is_allowed_on_the_stand_in() -> Result<()> {
    if env::var_os(IN_CHILD).is_none() {
        return passes_in_child("1", |child| child);
    }
    let device = Device::cuda(0)?;
    let product = |dtype| {
        Tensor::full_on([1, 1], 1.0001, dtype, device)?
            .matmul(&Tensor::full_on([1, 1], 2.0, dtype, device)?)?
            .item::<f32>()
    };
    assert_eq!(product(DType::F32)?, 2.0002);
    cuda::allow_tf32(device, true)?;
    assert_eq!([product(DType::F32)?, product(DType::F64)?], [2.0, 2.0002]);
    cuda::allow_tf32(device, false)?;
    assert_eq!(product(DType::F32)?, 2.0002);
    Ok(())
}
