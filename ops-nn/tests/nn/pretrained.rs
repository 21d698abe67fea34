//! The parts of pretrained models, and loading their files.

use std::path::Path;

use autograd::check::GradientCheck;
use autograd::{Layer, Module, Result, Tape, Tensor};
use ops_nn::{BatchNorm, Checkpoint, Init, Linear, Lora, RmsNorm, Rotary, Weights};
use tensor_core::files::safetensors::{self, Contents};
use tensor_core::memory::{Account, MIB};
use tensor_core::{DType, Device, Keep, RandomStream};

use crate::support::{assert_close, assert_fails, check_op, contents, normal, numbers, value_and_gradients};

#[test]
fn rms_norm() -> Result<()> {
    let (norm, x) = (RmsNorm::new([3, 20])?.epsilon(0.1), (normal(&[20, 3, 2], 1) + 0.5)?.transpose(0, 2)?);
    norm.set_dtype(DType::F64)?;
    let weight = &norm.params()[0];
    weight.set(normal(&[3, 20], 2))?;
    let want = value_and_gradients(std::array::from_ref(&x), &|[x]| {
        (&x / (x.clone().square()?.mean_over(Keep([1, 2]))? + 0.1)?.sqrt())? * weight
    })?;
    assert_close(
        &value_and_gradients(std::array::from_ref(&x), &|[x]| norm.forward(x))?.concat(),
        &want.concat(),
        1e-13,
    );
    GradientCheck::new().order(2).with_params(&norm).run([x.clone()], |[x]| norm.forward(x))?;
    let plain = RmsNorm::new([20])?.without_affine();
    check_op(2, [x], &|[x]| plain.forward(x))?;

    let run = |x: Tensor| value_and_gradients(&[x], &|[x]| plain.forward(x));
    assert!(run(normal(&[0, 20], 0))?.concat().is_empty() && run(Tensor::zeros([20], DType::F64)?)?[0] == [0.0; 20]);
    assert!(run((normal(&[20], 0) * f64::NAN)?)?[0].iter().all(|y| y.is_nan()));
    assert_fails(run(normal(&[20, 2], 0)), &["rms_norm", "[20]", "[20, 2]"]);
    Ok(())
}

#[test]
fn rotary() -> Result<()> {
    let (x, positions) = (normal(&[7, 3, 2], 1).transpose(0, 2)?, Tensor::from_vec(vec![0i64, 5, 100_000], [3])?);
    let plain = Rotary::new(6)?.base(500.0);
    for (rotary, pairs) in [(plain, [(0, 3), (1, 4), (2, 5)]), (plain.interleaved(), [(0, 1), (2, 3), (4, 5)])] {
        let mut want = numbers(&x);
        for (row, position) in want.chunks_mut(7).zip(numbers(&positions).into_iter().cycle()) {
            for (pair, (a, b)) in pairs.into_iter().enumerate() {
                let (sin, cos) = (position * 500f64.powf(-(pair as f64) / 3.0)).sin_cos();
                (row[a], row[b]) = (row[a] * cos - row[b] * sin, row[b] * cos + row[a] * sin);
            }
        }
        assert_close(&numbers(rotary.forward_at(Tape::new().input(x.clone()), &positions)?.value()), &want, 1e-10);
        check_op(2, [x.clone()], &|[x]| rotary.forward_at(x, &positions))?;
    }
    let tape = Tape::new();
    assert_eq!(plain.forward(tape.input(normal(&[2, 0, 6], 0)))?.shape(), [2, 0, 6]);
    assert_fails(plain.forward(tape.input(normal(&[2, 4], 0))), &["rotary", "6 features", "[2, 4]"]);
    assert_fails(plain.forward_at(tape.input(normal(&[2, 6], 0)), &positions), &["positions", "[3]"]);
    assert_fails(Rotary::new(3), &["even", "3"]);
    Ok(())
}

#[test]
fn lora_starts_as_its_base_and_merges_into_it() -> Result<()> {
    let (random, tape) = (&mut RandomStream::new(0), Tape::inference());
    let (base, x) = (Linear::new(6, 5, random)?, tape.input(normal(&[3, 6], 1).to_dtype(DType::F32)?));
    base.set_dtype(DType::BF16)?;
    let output = |layer: &dyn Layer| layer.forward(x.clone()).map(|y| numbers(y.value()));
    let before = output(&base)?;
    let lora = Lora::new(base, 2, random)?.alpha(6.0).dropout(0.5)?;
    assert_eq!(output(&lora)?, before);

    // This update is far below the last place of a weight in bf16.
    Init::Normal { mean: 0.0, deviation: 1e-4 }.apply(&lora.up, random)?;
    let update = (x.value().matmul(&lora.up.value().matmul(&lora.down.value())?.transpose(0, 1)?)? * 3.0)?;
    let want: Vec<f64> = before.iter().zip(numbers(&update)).map(|(base, update)| base + update).collect();
    assert_close(&output(&lora)?, &want, 1e-6);
    assert_close(&output(&lora.merge()?)?, &want, 1e-6);

    lora.set_dtype(DType::F64)?;
    GradientCheck::new().with_params(&lora).run([normal(&[3, 6], 1)], |[x]| lora.forward(x))?;
    assert_fails(lora.set_frozen_where(false, &|name| name == "wieght"), &["no param", "`weight`"]);
    lora.set_frozen_where(false, &|name| name == "bias")?;
    assert_eq!(lora.params().iter().map(|param| param.is_trainable()).collect::<Vec<_>>(), [false, true, true, true]);
    Ok(())
}

fn write(path: &Path, tensors: &[(&str, &Tensor)]) -> Result<()> {
    let tensors = tensors.iter().map(|&(name, tensor)| (name.to_owned(), tensor.clone())).collect();
    safetensors::write(path, &Contents { tensors, ..Contents::default() })
}

#[test]
fn loading_holds_no_second_copy() -> Result<()> {
    let (folder, build) = (tempfile::tempdir()?, |random: &mut RandomStream| Linear::new(2048, 2048, random));
    let (path, saved) = (folder.path().join("model.safetensors"), build(&mut RandomStream::new(0))?);
    saved.set_dtype(DType::BF16)?;
    Weights::of(&saved).save(&path)?;
    assert_eq!(Weights::read(&path)?.tensors()["bias"].dtype(), DType::F32);
    for (is_deferred, dtype, mebibytes) in [(false, DType::F32, 16), (true, DType::F32, 16), (true, DType::BF16, 8)] {
        let account = Account::new(Device::CPU);
        let model = account.run(|| {
            let model = if is_deferred { Init::deferred(build) } else { build(&mut RandomStream::new(1)) }?;
            model.set_dtype(dtype)?;
            Weights::open(&path)?.load_into(&model).map(|()| model)
        })?;
        assert!(account.usage().peak < (mebibytes + 2) * MIB && contents(&model) == contents(&saved));
    }
    let tape = Tape::new();
    assert_fails(Init::deferred(build)?.forward(tape.input(normal(&[2048], 0))), &["no values", "pretrained.rs"]);

    Checkpoint::of(&saved).save(&path)?;
    assert_eq!(Checkpoint::read(&path)?.weights().tensors()["bias"].dtype(), DType::BF16);
    Ok(())
}

#[test]
fn shards_load_like_one_file() -> Result<()> {
    let (folder, model) = (tempfile::tempdir()?, Linear::new(2, 3, &mut RandomStream::new(0))?);
    let (weight, bias, index) =
        (normal(&[2, 3], 1), normal(&[3], 2), folder.path().join("model.safetensors.index.json"));
    model.set_dtype(DType::F64)?;
    write(&folder.path().join("a"), &[("weight", &weight)])?;
    write(&folder.path().join("b"), &[("bias", &bias)])?;
    let open = |map: &str| {
        std::fs::write(&index, format!(r#"{{"metadata": {{}}, "weight_map": {{{map}}}}}"#))
            .map(|()| Weights::open(&index))
    };
    // The weight is stored transposed, as GPT-2's are.
    let opened = open(r#""weight": "a", "bias": "b""#)??;
    let views = opened.tensors().iter().map(|(name, tensor)| Ok((name.clone(), tensor.transpose(0, -1)?)));
    views.collect::<Result<Weights>>()?.load_into(&model)?;
    assert_eq!(contents(&model), [numbers(&weight.transpose(0, 1)?), numbers(&bias)]);
    assert_eq!(numbers(&Weights::read(&index)?.tensors()["bias"]), numbers(&bias));

    assert_fails(open(r#""weight": "a", "bias": "a""#)?, &["index.json", "lacks", "bias"]);
    assert_fails(open(r#""weight": "../a""#)?, &["folder", "../a"]);
    assert_fails(open(r#""weight": "absent""#)?, &["index.json", "absent"]);
    assert_fails(open(r#""weight": 1"#)?, &["not an index"]);
    Ok(())
}

#[test]
fn a_load_that_must_fail_changes_nothing() -> Result<()> {
    let (folder, model) = (tempfile::tempdir()?, Linear::new(2, 1, &mut RandomStream::new(0))?);
    model.set_dtype(DType::F16)?;
    let (path, before) = (folder.path().join("model.safetensors"), contents(&model));
    let load = || Weights::open(&path)?.load_into(&model);
    write(&path, &[("weight", &normal(&[1, 2], 1)), ("bias", &Tensor::full([1], 1e5, DType::F32)?)])?;
    assert_fails(load(), &["bias", "f16 cannot hold 100000"]);
    write(&path, &[("weight", &normal(&[1, 2], 1)), ("bias", &normal(&[2], 1))])?;
    assert_fails(load(), &["misshapen", "bias"]);
    Weights::of(Linear::new(2, 1, &mut RandomStream::new(1))?).save(&path)?;
    let mut bytes = std::fs::read(&path)?;
    bytes.last_mut().into_iter().for_each(|byte| *byte ^= 1);
    std::fs::write(&path, bytes)?;
    assert_fails(load(), &["damaged"]);
    for start in [&b"PK\x03\x04\0\0\x08\x08"[..], b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46"] {
        std::fs::write(&path, [start, &[0; 64]].concat())?;
        assert_fails(load(), &["torch.save", "save_file"]);
    }
    assert_eq!(contents(&model), before);
    Ok(())
}

#[test]
fn a_batch_norm_loads_without_its_counter() -> Result<()> {
    let without =
        |lacking: &str| Weights::of(BatchNorm::new(2)?).rename(|name| (name != lacking).then(|| name.to_owned()));
    without("num_batches_tracked")?.load_into(BatchNorm::new(2)?)?;
    assert_fails(without("running_var")?.load_into(BatchNorm::new(2)?), &["missing", "running_var"]);
    Ok(())
}
