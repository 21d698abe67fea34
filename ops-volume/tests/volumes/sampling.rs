//! Sampling and the losses of registration.

use autograd::check::{GradientCheck, sweep_op_allocations};
use autograd::{Result, Tape, Tensor, Var};
use ops_volume::{
    Interpolation, Outside, Sampler, affine_grid, bending_energy, diffusion, grid_sample, integrate_velocity,
    jacobian_determinant, local_cross_correlation, warp,
};
use tensor_core::{DType, Device, s};

use crate::{assert_close, assert_refused, assert_same_for_any_layout, normal, values, with_gradients, with_peak};

pub(crate) type OfField = for<'t> fn([Var<'t>; 1]) -> Result<Var<'t>>;

pub(crate) const OF_FIELD: [OfField; 5] = [
    |[u]| integrate_velocity(u, 2),
    |[u]| diffusion(u),
    |[u]| bending_energy(u),
    |[u]| jacobian_determinant(u),
    |[u]| local_cross_correlation(u.clone().select(1, 0)?.unsqueeze(1)?, u.select(1, 1)?.unsqueeze(1)?, 3),
];

/// Every sampler, with an input and a grid that reaches well past it.
pub(crate) fn samplers() -> impl Iterator<Item = (Sampler, Tensor, Tensor)> {
    let kinds = [
        (Interpolation::Nearest, 3),
        (Interpolation::Linear, 2),
        (Interpolation::Linear, 3),
        (Interpolation::Cubic, 2),
    ];
    let cases = kinds
        .into_iter()
        .flat_map(|kind| [Outside::Zeros, Outside::Border, Outside::Reflection].map(|outside| (kind, outside)));
    cases.zip(0..).map(|(((interpolation, rank), outside), seed)| {
        let sampler = Sampler::new().interpolation(interpolation).outside(outside).align_corners(seed % 2 == 0);
        (
            sampler,
            normal(seed, &[2, 2, 3, 4, 2][..2 + rank]),
            normal(seed + 50, [&[2, 2, 3, 1][..1 + rank], &[rank]].concat()),
        )
    })
}

#[test]
fn gradients_match_finite_differences_for_any_layout() -> Result<()> {
    for (sampler, x, grid) in samplers() {
        GradientCheck::new().run([x.clone(), grid.clone()], |[x, grid]| sampler.grid_sample(x, grid))?;
        assert_same_for_any_layout(Device::CPU, [&x, &grid], |[x, grid]| sampler.grid_sample(x, grid))?;
        let field = normal(1, x.shape().replace_axis(1, &[x.rank() - 2]));
        assert_same_for_any_layout(Device::CPU, [&x, &field], |[x, field]| sampler.warp(x, field))?;
    }
    for field in [normal(0, [2, 2, 4, 5]), normal(1, [1, 3, 3, 4, 3])] {
        for function in OF_FIELD {
            GradientCheck::new().run([field.clone()], function)?;
            assert_same_for_any_layout(Device::CPU, [&field], function)?;
            assert!(sweep_op_allocations([field.clone()], function)? > 0);
        }
    }
    GradientCheck::new().run([normal(0, [2, 3, 4])], |[theta]| affine_grid(theta, &[2, 1, 3], false))
}

#[test]
fn a_large_warp_has_the_adjoint_for_its_gradient_and_holds_only_its_results() -> Result<()> {
    let (x, field, upstream) =
        (normal(0, [1, 1, 70, 50, 60]), (normal(1, [1, 3, 70, 50, 60]) * 9.0)?, normal(2, [1, 1, 70, 50, 60]));
    let ((y, by_x), peak) = with_peak(|| {
        let tape = Tape::new();
        let x = tape.watch(x.clone());
        let y = warp(x.clone(), tape.watch(field.clone()))?;
        Ok((y.value().clone(), tape.backward_from([(y, upstream.clone())])?.of(&x)?))
    })?;
    assert_close(&(by_x * &x)?.sum()?, &(y * upstream)?.sum()?, 1e-10);
    assert!(peak < 5 * x.storage_bytes() + x.storage_bytes() / 4, "the peak is {peak}");
    Ok(())
}

#[test]
fn losses_of_many_slabs_do_not_depend_on_the_axis_that_is_cut() -> Result<()> {
    let field = normal(0, [1, 3, 24, 150, 160]);
    let swap = |field: &Tensor| field.transpose(2, 3);
    for function in [OF_FIELD[2], OF_FIELD[4]] {
        let (got, want) = (with_gradients([swap(&field)?], function)?, with_gradients([field.clone()], function)?);
        assert_close(&got[0], &want[0], 1e-12);
        assert_close(&(swap(&got[1])? * 1e6)?, &(&want[1] * 1e6)?, 1e-9);
    }
    Ok(())
}

#[test]
fn empty_batches_and_places_that_are_not_finite() -> Result<()> {
    for (sampler, x, mut grid) in samplers() {
        let empty = with_gradients([x.clone(), grid.narrow(1, ..0)?], |[x, grid]| sampler.grid_sample(x, grid))?;
        assert!(empty[0].is_empty() && values(&empty[1]).iter().all(|&slope| slope == 0.0));
        grid.slice_assign(grid.shape().narrowing(1, ..1)?, f64::NAN)?;
        let y = with_gradients([x.clone(), grid.clone()], |[x, grid]| sampler.grid_sample(x, grid))?.remove(0);
        assert!(values(&y.select(2, 0)?).iter().all(|value| value.is_nan()), "{sampler:?}");
        assert!(values(&y.select(2, 1)?).iter().all(|value| value.is_finite()), "{sampler:?}");
        let far = with_gradients([x, grid.full_like(1e300)?], |[x, grid]| sampler.grid_sample(x, grid))?;
        assert!(values(&far[0]).iter().all(|value| value.is_finite()), "{sampler:?}");
    }
    let mut field = normal(0, [1, 2, 4, 4]);
    field.slice_assign(s![0, 0, 1, 1], f64::NAN)?;
    for function in OF_FIELD {
        assert!(values(&with_gradients([field.clone()], function)?[0]).iter().any(|value| value.is_nan()));
        assert!(with_gradients([normal(0, [0, 2, 4, 4])], function)?[1].is_empty());
    }
    Ok(())
}

#[test]
fn the_correlation_of_bright_even_tissue_keeps_its_digits() -> Result<()> {
    let [x, y] =
        [0, 1].map(|seed| (normal(seed, [1, 1, 12, 12]) + 3000.0).and_then(|x| x.to_dtype(DType::F32)).unwrap());
    let tape = Tape::inference();
    let loss =
        |dtype| local_cross_correlation(tape.input(x.to_dtype(dtype)?), tape.input(y.to_dtype(dtype)?), 5)?.detach();
    assert_close(&loss(DType::F32)?, &loss(DType::F64)?, 1e-6);
    Ok(())
}

#[test]
fn mistakes_are_named() -> Result<()> {
    let tape = Tape::new();
    let of = |shape: &[usize]| tape.input(normal(0, shape));
    assert_refused(grid_sample(of(&[1, 1, 4, 4]), of(&[1, 2, 4, 4])), "grid");
    assert_refused(grid_sample(of(&[1, 1, 0, 4]), of(&[1, 4, 4, 2])), "at least 1");
    assert_refused(warp(of(&[1, 1, 4, 4]), of(&[1, 2, 4, 5])), "displacement");
    assert_refused(
        Sampler::new().interpolation(Interpolation::Cubic).warp(of(&[1, 1, 2, 2, 2]), of(&[1, 3, 2, 2, 2])),
        "cubic",
    );
    assert_refused(integrate_velocity(of(&[1, 2, 4, 4]), 99), "squarings");
    assert_refused(local_cross_correlation(of(&[1, 1, 4, 4]), of(&[1, 1, 4, 4]), 4), "odd");
    assert_refused(bending_energy(of(&[1, 2, 2, 4])), "at least 3");
    assert_refused(affine_grid(of(&[1, 2, 3]), &[2, 2, 2], false), "theta");
    assert!(
        sweep_op_allocations([normal(0, [1, 2, 3, 4]), normal(1, [1, 2, 2, 2])], |[x, grid]| grid_sample(x, grid))? > 0
    );
    Ok(())
}
