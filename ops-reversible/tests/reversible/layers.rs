//! Each layer against its formula, its inverse and its Jacobian.

use std::sync::Arc;

use autograd::check::GradientCheck;
use autograd::{Layer, Module, Result, Tape, Tensor, Var, jacobian};
use ops_reversible::{
    ActNorm, AdditiveCoupling, AffineCoupling, ChannelPermutation, Invertible, InvertibleConv, InvertibleResample,
    ReversibleSequence,
};
use tensor_core::{DType, RandomStream};

use crate::support::{Scale, assert_close, dense, normal, small_flow};

#[test]
fn couplings_follow_their_formulas() -> Result<()> {
    let (random, tape) = (&mut RandomStream::new(0), Tape::inference());
    let x = tape.input(normal(&[3, 4], 0)?);
    let (a, b) = (x.clone().narrow(1, ..2)?, x.clone().narrow(1, 2..)?);

    let (f, g) = (Arc::new(dense(2, 2, random)?), Arc::new(dense(2, 2, random)?));
    let new_a = (&a + f.forward(b.clone())?)?;
    let want = Var::cat([new_a.clone(), (&b + g.forward(new_a)?)?], 1)?;
    assert_close(AdditiveCoupling::new(f, g).forward(x.clone())?.value(), want.value())?;

    let f = Arc::new(dense(2, 4, random)?);
    let (s, t) = (f.forward(b.clone())?.narrow(1, ..2)?, f.forward(b.clone())?.narrow(1, 2..)?);
    let replaced = AffineCoupling::without_g(f.clone()).log_scale(|s| s.atan()? * 1.272);
    for (coupling, log_scale) in
        [(AffineCoupling::without_g(f), ((&s / 2.0)?.tanh()? * 2.0)?), (replaced, (s.atan()? * 1.272)?)]
    {
        let (y, log_determinant) =
            ReversibleSequence::new().then(coupling).forward_with_log_determinant(x.clone(), &[])?;
        assert_close(y.value(), Var::cat([(&a * log_scale.clone().exp()? + &t)?, b.clone()], 1)?.value())?;
        assert_close(log_determinant.value(), log_scale.sum_over(1)?.value())?;
    }
    Ok(())
}

/// ln |det| of a square matrix, by elimination with partial pivoting.
fn log_determinant_of(matrix: &Tensor) -> Result<f64> {
    let side = matrix.len().isqrt();
    let mut rows: Vec<Vec<f64>> = matrix.to_vec()?.chunks(side).map(<[f64]>::to_vec).collect();
    let mut total = 0.0;
    for column in 0..side {
        rows.sort_by(|first, second| first[column].abs().total_cmp(&second[column].abs()));
        let pivot = rows.pop().expect("a row is left for each column");
        total += pivot[column].abs().ln();
        for row in &mut rows {
            let factor = row[column] / pivot[column];
            row.iter_mut().zip(&pivot).for_each(|(value, pivot)| *value -= factor * pivot);
        }
    }
    Ok(total)
}

#[test]
fn inverses_undo_and_log_determinants_are_those_of_the_jacobian() -> Result<()> {
    let random = &mut RandomStream::new(0);
    let layers: [(Box<dyn Invertible>, &[usize]); 8] = [
        (Box::new(glow(random)?), &[1, 4, 3]),
        (
            Box::new(small_flow(random)?.then(ChannelPermutation::random(4, random)?).then(Scale::new(0.3, 0.0)?)),
            &[1, 4],
        ),
        (Box::new(ReversibleSequence::new()), &[1, 3]),
        (Box::new(AffineCoupling::new(dense(1, 4, random)?, dense(2, 2, random)?).axis(-1).split_at(2)), &[1, 2, 3]),
        (Box::new(InvertibleResample::down([2, 1, 3])?), &[1, 2, 2, 2, 3]),
        (Box::new(InvertibleResample::up([3])?), &[1, 6, 2]),
        (Box::new(InvertibleResample::haar_down(3)?), &[1, 1, 2, 4, 2]),
        (Box::new(InvertibleResample::haar_up(2)?), &[1, 8, 1, 2]),
    ];
    for (layer, shape) in layers {
        let (tape, x) = (Tape::inference(), normal(shape, 1)?);
        let (y, forward) = layer.forward_with_log_determinant(tape.input(x.clone()), &[])?;
        let (rebuilt, backward) = layer.inverse_with_log_determinant(y, &[])?;
        let want = Tensor::from_vec(
            vec![log_determinant_of(jacobian(|x| layer.forward(x), Tape::new().watch(x.clone()))?.value())?],
            [1],
        )?;
        assert_close(rebuilt.value(), &x)?;
        assert_close(forward.value(), &want)?;
        assert_close(backward.value(), &(-want)?)?;
    }
    Ok(())
}

#[test]
fn resampling_and_permutation_put_elements_where_they_say() -> Result<()> {
    let tape = Tape::inference();
    let x = tape.input(Tensor::from_fn([1, 2, 2, 4], |index| index as f64)?);
    // What torch.nn.functional.pixel_unshuffle(x, 2) gives.
    let want = [0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15].map(f64::from);
    assert_close(
        InvertibleResample::down([2, 2])?.forward(x.clone())?.value(),
        &Tensor::from_slice(&want, [1, 8, 1, 2])?,
    )?;
    let want = [5, 9, -1, -1, -4, -4, 0, 0, 21, 25, -1, -1, -4, -4, 0, 0].map(f64::from);
    assert_close(InvertibleResample::haar_down(2)?.forward(x)?.value(), &Tensor::from_slice(&want, [1, 8, 1, 2])?)?;

    let (permutation, x) = (ChannelPermutation::new(&[2, 0, 1])?, Tensor::from_vec(vec![10.0, 11.0, 12.0], [1, 3])?);
    assert_eq!(permutation.forward(tape.input(x))?.to_vec::<f64>()?, [12.0, 10.0, 11.0]);
    let state = permutation.named_params();
    assert!(state.len() == 1 && state[0].0 == "order" && state[0].1.is_buffer());
    Ok(())
}

#[test]
fn gradients_match_differences_in_both_directions() -> Result<()> {
    let random = &mut RandomStream::new(0);
    let flow = small_flow(random)?.then(ChannelPermutation::random(4, random)?).then(Scale::new(0.3, 0.0)?);
    let inputs = vec![normal(&[2, 4], 0)?, normal(&[2, 1], 1)?];
    let check = |flow: &ReversibleSequence, order| {
        GradientCheck::new().order(order).with_params(flow).run_many(inputs.clone(), |inputs| {
            let (y, forward) = flow.forward_with_log_determinant(inputs[0].clone(), &inputs[1..])?;
            let (z, backward) = flow.inverse_with_log_determinant(inputs[0].clone(), &inputs[1..])?;
            Ok(vec![y, forward, z, backward])
        })
    };
    check(&flow, 1)?;
    check(&flow.plain(true), 2)
}

#[test]
fn an_empty_batch_passes_and_a_nan_stays_in_its_sample() -> Result<()> {
    let flow = small_flow(&mut RandomStream::new(0))?;
    let tape = Tape::new();
    let (y, log_determinant) =
        flow.forward_with_log_determinant(tape.watch(Tensor::zeros([0, 4], DType::F64)?), &[])?;
    assert!(y.shape() == [0, 4] && log_determinant.shape() == [0]);
    assert_eq!(y.sum()?.backward()?.norm()?, 0.0);

    let tape = Tape::new();
    let x = tape.watch(Tensor::from_fn([2, 4], |index| if index == 3 { f64::NAN } else { 0.5 })?);
    let dx = flow.forward(x.clone())?.square()?.sum()?.backward()?.of(&x)?.to_vec::<f64>()?;
    assert!(dx[..4].iter().all(|value| value.is_nan()) && dx[4..].iter().all(|value| value.is_finite()));
    Ok(())
}

/// A step of Glow on 4 channels, in `f64`, which has seen a batch and whose params are not at their start.
pub(crate) fn glow(random: &mut RandomStream) -> Result<ReversibleSequence> {
    let step = ReversibleSequence::new().then(ActNorm::new(4)?).then(InvertibleConv::new(4, random)?);
    step.set_dtype(DType::F64)?;
    step.forward(Tape::new().input(normal(&[5, 4, 3], 7)?))?;
    for param in step.params() {
        param.add_scaled(&random.normal(param.value().shape(), DType::F64)?, 0.2)?;
    }
    Ok(step)
}

#[test]
fn a_step_of_glow_has_the_gradients_of_differences() -> Result<()> {
    let step = glow(&mut RandomStream::new(0))?;
    GradientCheck::new().with_params(&step).run_many(vec![normal(&[2, 4, 3], 0)?], |inputs| {
        let (y, forward) = step.forward_with_log_determinant(inputs[0].clone(), &[])?;
        let (z, backward) = step.inverse_with_log_determinant(inputs[0].clone(), &[])?;
        Ok(vec![y, forward, z, backward])
    })
}

#[test]
fn actnorm_standardises_its_first_good_batch_and_then_stays() -> Result<()> {
    let layer = ReversibleSequence::new().then(ActNorm::new(2)?);
    layer.set_dtype(DType::F64)?;
    let x = ((normal(&[6, 2, 5], 0)? * 3.0)? + 7.0)?;
    let run = |tape: Tape, x: &Tensor| layer.forward(tape.input(x.clone()))?.detach();
    assert_close(&run(Tape::inference(), &x)?, &x)?;
    run(Tape::new(), &x.full_like(f64::NAN)?)?;
    run(Tape::new(), &x.narrow(0, ..0)?)?;
    let tape = Tape::new();
    let y = layer.forward(tape.watch(x.clone()))?;
    assert_eq!(y.clone().square()?.sum()?.backward()?.len(), 3);
    assert_close(&y.value().mean_over([0, 2])?, &Tensor::zeros([2], DType::F64)?)?;
    assert_close(&y.value().variance_with([0, 2], 0)?, &Tensor::ones([2], DType::F64)?)?;
    assert_close(&run(Tape::new(), &x.narrow(0, ..2)?)?, &y.value().narrow(0, ..2)?)
}
