//! Each misuse names the layer and the shapes, frees everything, and leaves the model usable.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use autograd::{Layer, Module, Result, Tape, Tensor, Var, from_fn};
use ops_nn::Activation::Tanh;
use ops_reversible::{
    AdditiveCoupling, AffineCoupling, ChannelPermutation, Invertible, InvertibleResample, ReversibleSequence,
};
use tensor_core::memory::Account;
use tensor_core::{DType, Device, RandomStream, ensure};

use crate::support::{Scale, assert_close, assert_fails, dense, normal, small_flow};

/// A layer of a user's own that has no log-determinant, and whose inverse loses a sample.
#[derive(Module)]
struct Careless;

impl Layer for Careless {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        Ok(x)
    }
}

impl Invertible for Careless {
    fn inverse<'t>(&self, y: Var<'t>, _: &[Var<'t>]) -> Result<Var<'t>> {
        y.narrow(0, 1..)
    }
}

/// A layer, the shape of its input, and parts of the message.
type Misuse = (Arc<dyn Invertible>, &'static [usize], &'static [&'static str]);

#[test]
fn a_bad_layer_is_named_with_the_shapes_in_both_modes() -> Result<()> {
    let block = || AdditiveCoupling::new(Tanh, Tanh);
    let cases: [Misuse; 14] = [
        (Arc::new(block().axis(2)), &[2, 4], &["axis 2 is out of range", "[2, 4]"]),
        (Arc::new(block()), &[2, 3], &["odd length", "[2, 3]", "split_at"]),
        (Arc::new(block()), &[2, 0], &["leaves a part empty", "[2, 0]"]),
        (Arc::new(block().split_at(4)), &[2, 4], &["at 4 leaves a part empty", "[2, 4]"]),
        (Arc::new(block().split_at(1)), &[2, 3], &[", F: ", "exactly the shape [2, 1], got [2, 2]"]),
        (Arc::new(block().split_at(2)), &[2, 3], &[", F: ", "exactly the shape [2, 2], got [2, 1]"]),
        (Arc::new(AffineCoupling::new(Tanh, Tanh)), &[2, 4], &["exactly the shape [2, 4], got [2, 2]"]),
        (Arc::new(AdditiveCoupling::new(Tanh, dense(3, 3, &mut RandomStream::new(0))?)), &[2, 4], &[", G: ", "[2, 2]"]),
        (Arc::new(block().axis(0)), &[2, 4], &["split on axis 0", "[1, 4]"]),
        (Arc::new(InvertibleResample::down([2, 3])?), &[1, 1, 4, 4], &["[2, 3] must divide", "[1, 1, 4, 4]"]),
        (Arc::new(InvertibleResample::haar_up(1)?), &[1, 3, 4], &["must divide the channels", "[1, 3, 4]"]),
        (Arc::new(InvertibleResample::haar_down(3)?), &[1, 3, 4], &["need 5 axes", "[1, 3, 4]"]),
        (Arc::new(ChannelPermutation::new(&[1, 0])?), &[2, 4], &["[N, 2, …], got [2, 4]"]),
        (Arc::new(Careless), &[2, 4], &["Careless` has no log-determinant"]),
    ];
    for ((layer, shape, parts), is_plain) in cases.iter().flat_map(|case| [(case, false), (case, true)]) {
        let nested = ReversibleSequence::new().then(Arc::clone(layer));
        let model = ReversibleSequence::new().then(Scale::new(0.1, 0.0)?).then(nested).plain(is_plain);
        let (account, tape) = (Account::new(Device::CPU), Tape::new());
        let result = account.run(|| model.forward_with_log_determinant(tape.watch(normal(shape, 0)?), &[]));
        assert_fails(result, &[&["reversible sequence: layer 1.0"], *parts].concat());
        assert_eq!(account.usage().live, 0);
    }
    Ok(())
}

#[test]
fn bad_options_and_states_are_refused() -> Result<()> {
    assert_fails(ReversibleSequence::new().keep_every(0), &["keep_every", "got 0"]);
    assert_fails(ReversibleSequence::new().drift_limits(1e-2, 1e-4), &["in order"]);
    assert_fails(ReversibleSequence::new().drift_limits(f64::NAN, 1.0), &["NaN"]);
    assert_fails(ChannelPermutation::new(&[0, 2, 2]), &["each number below 3 once"]);
    assert_fails(ChannelPermutation::new(&[usize::MAX]), &["each number below 1 once"]);
    assert_fails(InvertibleResample::down([2, 0]), &["positive", "[2, 0]"]);
    assert_fails(InvertibleResample::down([usize::MAX, 2]), &["invertible resample"]);
    assert_fails(InvertibleResample::haar_down(usize::MAX), &["one to three"]);

    let (tape, model) = (Tape::new(), ReversibleSequence::new().then(AdditiveCoupling::new(Tanh, Tanh)));
    assert_fails(model.forward(tape.input(Tensor::ones([2, 4], DType::I64)?)), &["f32 or f64, got i64", "[2, 4]"]);
    assert_fails(
        ReversibleSequence::new().forward_with_log_determinant(tape.input(normal(&[], 0)?), &[]),
        &["axis of samples"],
    );

    let labels = tape.input(Tensor::ones([1, 2, 2], DType::I64)?);
    assert_eq!(InvertibleResample::down([2])?.forward(labels.clone())?.to_vec::<i64>()?, [1; 4]);
    for haar in [InvertibleResample::haar_down(1)?, InvertibleResample::haar_up(1)?] {
        assert_fails(haar.forward(labels.clone()), &["invertible resample", "f32 or f64, got i64"]);
    }

    let permutation = ChannelPermutation::new(&[0, 1])?;
    permutation.named_params()[0].1.set(Tensor::from_vec(vec![1i64, 1], [2])?)?;
    assert_fails(permutation.forward(tape.input(normal(&[1, 2], 0)?)), &["each number below 2 once"]);

    let loss = ReversibleSequence::new().then(Careless).forward(tape.watch(normal(&[2, 4], 0)?))?.sum()?;
    assert_fails(loss.backward(), &["layer 0: undoing it must give the shape [2, 4], got [1, 4]"]);
    Ok(())
}

#[test]
fn a_second_derivative_points_to_the_plain_mode() -> Result<()> {
    let (model, tape) = (small_flow(&mut RandomStream::new(0))?, Tape::new());
    let x = tape.watch(normal(&[2, 4], 0)?);
    let slope = model.forward(x.clone())?.vjp(1.0, &[&x])?.remove(0);
    assert_fails(slope.square()?.sum()?.backward(), &["ReversibleSequence::plain(true)"]);
    Ok(())
}

#[test]
fn a_failure_in_either_pass_frees_everything_and_the_next_step_is_right() -> Result<()> {
    static CALLS_LEFT: AtomicUsize = AtomicUsize::new(usize::MAX);
    let fragile = from_fn(|x| {
        ensure!(CALLS_LEFT.fetch_sub(1, Relaxed) > 0, Numerical, "planned failure");
        x.sin()
    });
    let random = &mut RandomStream::new(0);
    let model =
        small_flow(random)?.then(AdditiveCoupling::new(dense(2, 2, random)?, fragile)).then(small_flow(random)?);
    let step = || model.forward(Tape::new().input(normal(&[3, 4], 0)?))?.square()?.sum()?.backward();
    let want = step()?;
    for calls in [0, 1] {
        CALLS_LEFT.store(calls, Relaxed);
        let account = Account::new(Device::CPU);
        assert_fails(account.run(step), &["layer 2, G: on the shape [3, 2]: planned failure"]);
        assert_eq!(account.usage().live, 0);
        let got = step()?;
        want.params().try_for_each(|(param, want)| assert_close(&got.of(param)?, want))?;
    }
    Ok(())
}
