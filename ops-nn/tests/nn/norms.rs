use autograd::check::{GradientCheck, scrambled, sweep_op_allocations};
use autograd::{ErrorKind, Layer, Module, Result, Tape, Tensor, Var, checkpoint};
use ops_nn::{BatchNorm, GroupNorm, InstanceNorm, LayerNorm};
use tensor_core::cpu::{parallel, simd};
use tensor_core::memory::Account;
use tensor_core::{DType, Device, Keep, RandomStream};

use crate::support::contents;

/// A norm, and the shape and the axes in which basic ops can take its moments.
struct Subject {
    norm: Box<dyn Layer>,
    grouped: [usize; 3],
    axes: Vec<usize>,
    param_shape: Vec<usize>,
}

/// The four norms for inputs of `shape`, with random params.
fn subjects(shape: &[usize], dtype: DType) -> Result<Vec<Subject>> {
    let (samples, channels, positions) = (shape[0], shape[1], shape[2..].iter().product::<usize>());
    let per_channel: Vec<usize> = [channels].into_iter().chain(shape[2..].iter().map(|_| 1)).collect();
    let subject = |norm: Box<dyn Layer>, groups: usize, axes: &[usize], param_shape: &[usize]| {
        let mut random = RandomStream::new(1);
        norm.set_dtype(dtype)?;
        norm.params().iter().try_for_each(|param| param.set(random.normal(param.value().shape(), dtype)?))?;
        let grouped = [samples, groups, channels / groups * positions];
        Ok(Subject { norm, grouped, axes: axes.to_vec(), param_shape: param_shape.to_vec() })
    };
    let mut subjects = vec![
        subject(Box::new(BatchNorm::new(channels)?), channels, &[0, 2], &per_channel),
        subject(Box::new(GroupNorm::new(2, channels)?), 2, &[2], &per_channel),
        subject(Box::new(LayerNorm::new(&shape[1..])?), 1, &[2], &shape[1..]),
    ];
    if positions > 1 {
        let norm = InstanceNorm::new(channels)?.with_affine()?.with_running_statistics()?;
        subjects.push(subject(Box::new(norm), channels, &[2], &per_channel));
    }
    subjects.into_iter().collect()
}

impl Subject {
    fn by_basic_ops<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        let (tape, shape, params) = (x.tape(), x.shape().clone(), self.norm.params());
        let param = |index: usize| tape.param(&params[index])?.to_dtype(DType::F64)?.reshape(&self.param_shape[..]);
        let x = x.to_dtype(DType::F64)?.reshape(self.grouped)?;
        let centred = (&x - x.clone().mean_over(Keep(&self.axes[..]))?)?;
        let sigma = (centred.clone().square()?.mean_over(Keep(&self.axes[..]))? + 1e-5)?.sqrt()?;
        (centred / sigma)?.reshape(shape)? * param(0)? + param(1)?
    }

    /// y, dx and the params' gradients.
    fn results(&self, x: &Tensor, dy: &Tensor, is_fused: bool) -> Result<Vec<Tensor>> {
        let tape = Tape::new();
        let x = tape.watch(x.clone());
        let y = if is_fused { self.norm.forward(x.clone())? } else { self.by_basic_ops(x.clone())? };
        let gradients = tape.backward_from([(y.clone(), dy.to_dtype(y.dtype())?)])?;
        let of_params = gradients.params().map(|(_, gradient)| gradient.clone());
        Ok([y.detach()?, gradients.of(&x)?].into_iter().chain(of_params).collect())
    }
}

fn channels_last(x: &Tensor) -> Result<Tensor> {
    x.move_axis(1, -1)?.copy()?.move_axis(-1, 1)
}

fn values(x: &Tensor) -> Result<Vec<f64>> {
    x.to_dtype(DType::F64)?.to_vec()
}

#[track_caller]
fn assert_close(got: &[Tensor], want: &[Tensor], tolerance: f64) -> Result<()> {
    assert_eq!(got.len(), want.len());
    for (index, (got, want)) in got.iter().zip(want).enumerate() {
        let want = want.to_dtype(DType::F64)?;
        let error = (got.to_dtype(DType::F64)? - &want)?.abs()?.max()?.item::<f64>()?;
        let allowed = tolerance * want.abs()?.max()?.item::<f64>()?.max(1.0);
        assert!(error <= allowed, "result {index} of shape {} is off by {error:e}", got.shape());
    }
    Ok(())
}

#[test]
fn every_layout_and_instruction_set_agrees_with_basic_ops() -> Result<()> {
    let shapes: [&[usize]; 6] =
        [&[7, 6], &[3, 4, 5], &[2, 30, 9, 11, 13], &[40, 258, 3, 2], &[3, 2, 20011], &[700, 66]];
    for (shape, (dtype, tolerance)) in
        shapes.into_iter().zip([(DType::F32, 5e-6), (DType::F64, 1e-11)].into_iter().cycle())
    {
        let mut random = RandomStream::new(0);
        // The offset fails a variance that is taken as E[x²] − E[x]² in `f32`.
        let (x, dy) = ((random.normal(shape, dtype)? + 300.0)?, random.normal(shape, dtype)?);
        let layouts =
            [(x.clone(), channels_last(&dy)?), (channels_last(&x)?, dy.clone()), (scrambled(&x)?, scrambled(&dy)?)];
        for subject in subjects(shape, dtype)? {
            let want = subject.results(&x, &dy, false)?;
            for level in simd::levels() {
                for (x, dy) in &layouts {
                    assert_close(&simd::with_level(level, || subject.results(x, dy, true))?, &want, tolerance)?;
                }
            }
        }
    }
    Ok(())
}

#[test]
fn results_do_not_depend_on_the_number_of_threads() -> Result<()> {
    let (shape, mut random) = ([40, 6, 501], RandomStream::new(0));
    let (x, dy) = (random.normal(shape, DType::F64)?, random.normal(shape, DType::F64)?);
    for subject in subjects(&shape, DType::F64)? {
        for x in [x.clone(), channels_last(&x)?] {
            let alone = parallel::with_threads(1, || subject.results(&x, &dy, true))?;
            assert_close(&subject.results(&x, &dy, true)?, &alone, 0.0)?;
        }
    }
    Ok(())
}

#[test]
fn first_and_second_derivatives_match_differences_in_both_modes() -> Result<()> {
    let x = RandomStream::new(0).normal([2, 4, 3], DType::F64)?;
    for Subject { norm, .. } in subjects(x.shape(), DType::F64)? {
        for training in [true, false] {
            let check = GradientCheck::new().order(2).with_params(&norm);
            check.run([x.clone()], |[x]| x.tape().with_training(training, || norm.forward(x)))?;
        }
    }
    let plain = InstanceNorm::new(4)?;
    GradientCheck::new().order(2).run([x], |[x]| plain.forward(x))
}

#[test]
fn a_bias_trains_alone_and_then_nothing_large_is_saved() -> Result<()> {
    let mut random = RandomStream::new(0);
    let (x, dy) = (random.normal([3, 4, 50], DType::F64)?, random.normal([3, 4, 50], DType::F64)?);
    for subject in subjects(x.shape(), DType::F64)? {
        let (want, params) = (subject.results(&x, &dy, false)?, subject.norm.params());
        params[0].set_frozen(true);
        let tape = Tape::new();
        let y = subject.norm.forward(tape.input(x.clone()))?;
        assert!(tape.report().bytes < x.storage_bytes() / 10);
        assert_close(&[tape.backward_from([(y, dy.clone())])?.of(&params[1])?], &want[3..], 1e-12)?;
    }
    Ok(())
}

#[test]
fn channels_stay_last_and_no_pass_copies_the_input() -> Result<()> {
    let (account, shape) = (Account::new(Device::CPU), [2, 8, 128, 128]);
    account.run(|| {
        let make = || channels_last(&RandomStream::new(0).uniform(shape, DType::F32)?);
        let (norm, x, dy) = (GroupNorm::new(4, 8)?, make()?, make()?);
        let (bytes, strides, tape) = (x.storage_bytes(), x.strides().to_vec(), Tape::new());
        account.reset_peak();
        let y = norm.forward(tape.watch(x.clone()))?;
        assert_eq!(y.value().strides(), strides);
        drop(tape.backward_from([(y, dy)])?);
        assert!(account.usage().peak < 3 * bytes + bytes / 4, "only x, y and dy may be live");

        let (tape, storage) = (Tape::inference(), x.storage_id());
        assert_eq!(norm.forward(tape.input(x))?.value().storage_id(), storage);
        Ok(())
    })
}

#[test]
fn running_statistics_have_their_names_and_move_once_under_a_checkpoint() -> Result<()> {
    let norm = std::sync::Arc::new(BatchNorm::new(1)?.momentum(0.5));
    let (tape, inner) = (Tape::new(), norm.clone());
    let x = tape.watch(Tensor::from_vec(vec![1.0f32, 5.0], [2, 1])?);
    drop(checkpoint(x, move |x| inner.forward(x))?.sum()?.backward()?);
    let state = norm.named_params().into_iter().map(|(name, param)| Ok((name, values(&param.value())?[0])));
    let want =
        [("weight", 1.0), ("bias", 0.0), ("running_mean", 1.5), ("running_var", 4.5), ("num_batches_tracked", 1.0)];
    assert_eq!(state.collect::<Result<Vec<_>>>()?, want.map(|(name, value)| (name.to_owned(), value)));
    Ok(())
}

#[test]
fn an_empty_batch_gives_zero_gradients_and_moves_no_statistics() -> Result<()> {
    let empty = Tensor::zeros([0, 4, 3], DType::F32)?;
    for subject in subjects(empty.shape(), DType::F32)? {
        let results = subject.results(&empty, &empty, true)?;
        assert!(results[..2].iter().all(|result| result.shape() == empty.shape()));
        assert!(values(&results[2])?.iter().chain(&values(&results[3])?).all(|&value| value == 0.0));
        for (name, param) in subject.norm.named_params() {
            assert!(name != "running_var" || values(&param.value())? == [1.0; 4]);
        }
    }
    Ok(())
}

#[test]
fn a_row_of_one_value_has_no_gradient() -> Result<()> {
    let (tape, norm, mut random) = (Tape::new(), LayerNorm::new([1])?, RandomStream::new(0));
    norm.params()[0].set(Tensor::full([1], 3.7, DType::F32)?)?;
    let x = tape.watch(random.normal([30, 1], DType::F32)?);
    let gradients = tape.backward_from([(norm.forward(x.clone())?, random.normal([30, 1], DType::F32)?)])?;
    assert_eq!(values(&gradients.of(&x)?)?, [0.0; 30]);
    Ok(())
}

#[test]
fn a_nan_spoils_its_own_group_and_no_other() -> Result<()> {
    let x = Tensor::from_vec(vec![1.0, f32::NAN, 2.0, 2.0], [1, 2, 2])?;
    for x in [channels_last(&x)?, x] {
        let y = GroupNorm::new(2, 2)?.forward(Tape::new().input(x))?.to_vec::<f32>()?;
        assert!(y[0].is_nan() && y[1].is_nan() && y[2..] == [0.0, 0.0], "{y:?}");
    }
    Ok(())
}

#[test]
fn bad_input_is_an_error_that_names_the_norm() -> Result<()> {
    let cases: [(&dyn Layer, &[usize], DType, &str); 8] = [
        (&BatchNorm::new(3)?, &[1, 3], DType::F32, "batch_norm: a variance needs more than one value"),
        (&InstanceNorm::new(3)?, &[5, 3, 1], DType::F32, "instance_norm: a variance needs more than one value"),
        (&BatchNorm::new(3)?, &[3], DType::F32, "batch_norm: the shape must be [N, 3, …], got [3]"),
        (&GroupNorm::new(1, 3)?, &[2, 4], DType::F32, "group_norm: the shape must be [N, 3, …], got [2, 4]"),
        (&LayerNorm::new([2, 3])?, &[3], DType::F32, "layer_norm: the shape must end in [2, 3], got [3]"),
        (&LayerNorm::new([3])?, &[3], DType::I64, "f32 or f64, got i64"),
        (&LayerNorm::new([3])?.epsilon(-1.0), &[3], DType::F32, "epsilon must be finite and not negative, got -1"),
        (&BatchNorm::new(3)?.momentum(2.0), &[2, 3], DType::F32, "the momentum must be from 0 to 1, got 2"),
    ];
    for (norm, shape, dtype, expected) in cases {
        let message = norm.forward(Tape::new().input(Tensor::ones(shape, dtype)?)).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    for error in
        [GroupNorm::new(2, 3).err(), GroupNorm::new(0, 3).err(), BatchNorm::new(0).err(), LayerNorm::new([0]).err()]
    {
        assert_eq!(error.map(|error| error.kind()), Some(ErrorKind::Argument));
    }
    Ok(())
}

#[test]
fn a_refused_allocation_is_an_error() -> Result<()> {
    let x = RandomStream::new(0).normal([2, 4, 3], DType::F32)?;
    for (x, kind) in [x.clone(), channels_last(&x)?].iter().flat_map(|x| (0..4).map(move |kind| (x, kind))) {
        let run = sweep_op_allocations([x.clone()], |[x]| subjects(x.shape(), DType::F32)?[kind].norm.forward(x));
        assert!(run? > 0);
    }
    Ok(())
}

pub(crate) fn check_that_bad_batches_are_not_tracked(device: Device) -> Result<()> {
    let norms: [Box<dyn Layer>; 2] =
        [Box::new(BatchNorm::new(300)?), Box::new(InstanceNorm::new(300)?.with_running_statistics()?)];
    let good = RandomStream::new(0).normal([2, 300, 2], DType::F32)?;
    for norm in norms {
        norm.set_device(device)?;
        let after = |x: &Tensor| norm.forward(Tape::new().input(x.to_device(device)?)).map(|_| contents(&norm));
        let before = after(&good)?;
        // The last is finite, but its variance is not in `f32`.
        for value in [f64::NAN, f64::INFINITY, 1e30] {
            let mut bad = good.clone();
            bad.slice_assign(tensor_core::s![1, 290, 1], value)?;
            assert_eq!(after(&bad)?, before);
        }
        assert_ne!(after(&good)?, before);
    }
    Ok(())
}

#[test]
fn a_batch_that_is_not_finite_moves_no_statistics() -> Result<()> {
    check_that_bad_batches_are_not_tracked(Device::CPU)
}
