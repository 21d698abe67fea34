use autograd::check::{GradientCheck, sweep_op_allocations};
use autograd::{Layer, Result, Tape, Tensor};
use ops_nn::{AvgPool, MaxPool, global_avg_pool, global_max_pool};
use tensor_core::cpu::simd;
use tensor_core::{DType, RandomStream};

use super::{assert_close, assert_fails, draw, indices, layouts, normal, position};

/// The output's sides, and each window's cells in row-major order. A cell in the padding is `None`.
fn windows(axes: &[[usize; 5]], rounds_up: bool) -> (Vec<usize>, Vec<Vec<Option<usize>>>) {
    let [sides, kernel] = [0, 1].map(|field| axes.iter().map(|axis| axis[field]).collect::<Vec<_>>());
    let count = |&[n, k, s, p, d]: &[usize; 5]| {
        let ends_before = n + 2 * p + if rounds_up { s - 1 } else { 0 };
        (0..).take_while(|j| j * s + d * (k - 1) < ends_before && j * s < n + p).count()
    };
    let outputs: Vec<usize> = axes.iter().map(count).collect();
    let cells = |pixel: &Vec<usize>| {
        let cell = |tap: &Vec<usize>| {
            let padded =
                || axes.iter().zip(pixel.iter().zip(tap)).map(|(&[n, _, s, p, d], (j, t))| (j * s + t * d, n, p));
            let hangs_over = padded().any(|(cell, n, p)| cell >= n + 2 * p);
            (!hangs_over).then(|| position(padded().map(|(cell, _, p)| cell as isize - p as isize), &sides))
        };
        indices(&kernel).iter().filter_map(cell).collect()
    };
    let cells = indices(&outputs).iter().map(cells).collect();
    (outputs, cells)
}

/// Compares a layer with `terms`, which gives the cells of a channel that a window sums, and their weights.
fn check(
    layer: &(impl Layer + std::fmt::Debug),
    x: &Tensor,
    (sides, windows): (Vec<usize>, Vec<Vec<Option<usize>>>),
    terms: impl Fn(&[f64], &[Option<usize>]) -> Vec<(usize, f64)>,
) -> Result<()> {
    let (dy, cells) = (normal(&[&x.shape()[..2], &sides[..]].concat(), 1)?, x.shape()[2..].iter().product());
    let (mut y, mut dx, cotangents) = (Vec::new(), vec![0.0; x.len()], dy.to_vec::<f64>()?);
    for (x, dx) in x.to_vec::<f64>()?.chunks(cells).zip(dx.chunks_mut(cells)) {
        for terms in windows.iter().map(|window| terms(x, window)) {
            terms.iter().for_each(|&(cell, weight)| dx[cell] += weight * cotangents[y.len()]);
            y.push(terms.iter().map(|&(cell, weight)| weight * x[cell]).sum());
        }
    }
    let cases = layouts(x)?.into_iter().zip(layouts(&dy)?.into_iter().rev());
    for ((x, dy), level) in cases.zip(simd::levels().into_iter().cycle()) {
        simd::with_level(level, || {
            let tape = Tape::new();
            let x = tape.watch(x);
            let got = layer.forward(x.clone())?;
            assert_close(got.value(), &y, 1e-13, (layer, x.shape()));
            assert_close(&tape.backward_from([(got, dy)])?.of(&x)?, &dx, 1e-13, (layer, x.shape()));
            Ok::<_, autograd::Error>(())
        })?;
    }
    Ok(())
}

fn first_maximum(x: &[f64], window: &[Option<usize>]) -> Vec<(usize, f64)> {
    let cells = window.iter().flatten().copied();
    vec![(cells.reduce(|best, cell| if x[cell] > x[best] || x[cell].is_nan() { cell } else { best }).unwrap(), 1.0)]
}

#[test]
fn random_windows_follow_the_definition() -> Result<()> {
    let random = &mut RandomStream::new(0);
    for round in 0..120 {
        let (is_max, rounds_up, counts_padding, rank) = (round % 2 == 0, round % 4 < 2, round % 8 < 4, 1 + round % 3);
        let axis = |_| {
            let [k, s, d] = [4, 3, if is_max { 2 } else { 1 }].map(|most| draw(random, 1..=most));
            [d * (k - 1) + 1 + draw(random, 0..=[40, 20, 5][rank - 1]), k, s, draw(random, 0..=k / 2), d]
        };
        let axes: Vec<[usize; 5]> = (0..rank).map(axis).collect();
        let [sides, k, s, p, d] = [0, 1, 2, 3, 4].map(|field| axes.iter().map(|axis| axis[field]).collect::<Vec<_>>());
        // Rounding makes ties.
        let x = normal(&[&[2, draw(random, 1..=35)], &sides[..]].concat(), 0)?.round()?;
        if is_max {
            let layer = MaxPool::new(&k[..]).stride(&s[..]).padding(&p[..]).dilation(&d[..]).ceil_mode(rounds_up);
            check(&layer, &x, windows(&axes, rounds_up), first_maximum)?;
        } else {
            let layer = AvgPool::new(&k[..])
                .stride(&s[..])
                .padding(&p[..])
                .ceil_mode(rounds_up)
                .count_include_pad(counts_padding);
            check(&layer, &x, windows(&axes, rounds_up), |_, window| {
                let count = window.iter().filter(|cell| counts_padding || cell.is_some()).count();
                window.iter().flatten().map(|&cell| (cell, 1.0 / count as f64)).collect()
            })?;
        }
    }
    Ok(())
}

#[test]
fn a_nan_wins_and_padding_does_not() -> Result<()> {
    let x = Tensor::from_vec(vec![f64::NEG_INFINITY, f64::NEG_INFINITY, 1.0, f64::NAN, 2.0, 0.0], [1, 1, 6])?;
    check(&MaxPool::new(3).stride(1).padding(1), &x, windows(&[[6, 3, 1, 1, 1]], false), first_maximum)
}

#[test]
fn windows_of_more_than_256_cells_find_their_winner() -> Result<()> {
    check(
        &MaxPool::new(20),
        &normal(&[2, 5, 40, 41], 0)?,
        windows(&[[40, 20, 20, 0, 1], [41, 20, 20, 0, 1]], false),
        first_maximum,
    )
}

#[test]
fn max_pooling_saves_a_byte_for_each_output() -> Result<()> {
    let (tape, account) = (Tape::new(), tensor_core::memory::Account::new(tensor_core::Device::CPU));
    let x = tape.watch(normal(&[1, 4, 16, 16], 0)?);
    let y = account.run(|| MaxPool::new(2).forward(x))?;
    assert_eq!(account.usage().live, (8 + 1) * y.value().len());
    Ok(())
}

#[test]
fn global_pooling_leaves_samples_and_channels() -> Result<()> {
    for x in layouts(&Tensor::from_vec(vec![1.0, 5.0, 5.0, 1.0, -4.0, -2.0, -1.0, -1.0], [1, 2, 2, 2])?)? {
        let tape = Tape::new();
        let x = tape.watch(x);
        let (mean, most) = (global_avg_pool(x.clone())?, global_max_pool(x.clone())?);
        assert!(mean.shape() == [1, 2] && most.shape() == [1, 2]);
        assert_eq!([mean.to_vec::<f64>()?, most.to_vec()?], [[3.0, -2.0], [5.0, -1.0]]);
        assert_eq!(most.sum()?.backward()?.of(&x)?.to_vec::<f64>()?, [0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0]);
    }
    Ok(())
}

#[test]
fn derivatives_allocations_and_empty_batches_are_handled() -> Result<()> {
    let layers: [&dyn Layer; 2] =
        [&MaxPool::new([2, 3, 2]).stride(2).padding(1), &AvgPool::new([2, 3, 2]).stride(2).padding(1)];
    for layer in layers {
        let x = normal(&[2, 2, 3, 5, 4], 0)?;
        GradientCheck::new().order(2).run([x.clone()], |[x]| layer.forward(x)?.square())?;
        assert!(sweep_op_allocations([x], |[x]| layer.forward(x))? > 2);
        let tape = Tape::new();
        let empty = tape.watch(Tensor::zeros([2, 0, 3, 5, 4], DType::F32)?);
        let y = layer.forward(empty.clone())?;
        assert_eq!(y.shape(), [2, 0, 2, 3, 3]);
        assert_eq!(y.sum()?.backward()?.of(&empty)?.shape(), empty.shape());
    }
    Ok(())
}

#[test]
fn bad_arguments_name_the_rule() -> Result<()> {
    let tape = Tape::new();
    let x = tape.input(normal(&[1, 1, 2], 0)?);
    assert_fails(MaxPool::new(3).forward(x.clone()), "max_pool: a window that spans 3");
    assert_fails(AvgPool::new(0).forward(x.clone()), "avg_pool: the kernel must be at least 1");
    assert_fails(AvgPool::new(2).padding(2).forward(x.clone()), "half the kernel");
    assert_fails(MaxPool::new(2).padding(1).dilation(3).forward(x.clone()), "only padding");
    assert_fails(global_avg_pool(x.clone().squeeze(0)?), "global_avg_pool: the input must be samples");
    assert_fails(global_max_pool(x.narrow(2, 0..0)?), "every side must be at least 1");
    Ok(())
}
