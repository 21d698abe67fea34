use autograd::check::{GradientCheck, sweep_op_allocations};
use autograd::{Layer, Result, Tape, Tensor};
use ops_nn::Interpolation::{self, Linear, LinearAlignedCorners, Nearest};
use ops_nn::{Upsample, pixel_shuffle, pixel_unshuffle};
use tensor_core::cpu::simd;
use tensor_core::{DType, RandomStream};

use super::{assert_close, assert_fails, draw, indices, layouts, normal, position};

/// The n × m matrix of an interpolation, from its hat functions.
fn matrix(interpolation: Interpolation, n: usize, m: usize) -> Result<Tensor> {
    Tensor::from_fn([n, m], |index| {
        let (i, j, n, m) = ((index / m) as f64, (index % m) as f64, n as f64, m as f64);
        let source = match interpolation {
            Nearest => (j * n / m).floor(),
            Linear => ((j + 0.5) * n / m - 0.5).clamp(0.0, n - 1.0),
            _ => j * (n - 1.0) / (m - 1.0).max(1.0),
        };
        (1.0 - (source - i).abs()).max(0.0)
    })
}

#[test]
fn upsampling_is_a_matrix_along_each_axis() -> Result<()> {
    let random = &mut RandomStream::new(0);
    for round in 0..45 {
        let (interpolation, rank) = ([Nearest, Linear, LinearAlignedCorners][round % 3], 1 + round / 15);
        let [sides, size] =
            [(); 2].map(|()| (0..rank).map(|_| draw(random, 1..=[90, 40, 11][rank - 1])).collect::<Vec<_>>());
        let channels = draw(random, 1..=20);
        let (x, dy) =
            (normal(&[&[2, channels], &sides[..]].concat(), 0)?, normal(&[&[2, channels], &size[..]].concat(), 1)?);
        let (mut y, mut dx) = (x.clone(), dy.clone());
        for (&n, &m) in sides.iter().zip(&size) {
            y = y.move_axis(2, -1)?.matmul(&matrix(interpolation, n, m)?)?;
            dx = dx.move_axis(2, -1)?.matmul(&matrix(interpolation, n, m)?.transpose(0, 1)?)?;
        }
        let (layer, cases) = (Upsample::to(&size[..], interpolation), layouts(&x)?.into_iter().zip(layouts(&dy)?));
        for ((x, dy), level) in cases.zip(simd::levels().into_iter().cycle()) {
            let tape = Tape::new();
            let x = tape.watch(x);
            let got = simd::with_level(level, || layer.forward(x.clone()))?;
            assert_close(got.value(), &y.to_vec()?, 1e-12, (layer, &sides));
            assert_close(&tape.backward_from([(got, dy)])?.of(&x)?, &dx.to_vec()?, 1e-12, (layer, &sides));
        }
    }
    Ok(())
}

#[test]
fn an_infinity_reaches_only_the_outputs_that_weigh_it() -> Result<()> {
    let tape = Tape::new();
    let x = tape.input(Tensor::from_vec(vec![1.0, f64::INFINITY, 3.0, f64::NAN], [1, 1, 4])?);
    let expected = [1.0, f64::INFINITY, f64::INFINITY, f64::INFINITY, 3.0, f64::NAN, f64::NAN];
    assert_close(Upsample::to(7, LinearAlignedCorners).forward(x)?.value(), &expected, 0.0, "upsample");
    Ok(())
}

#[test]
fn a_shuffle_moves_each_channel_to_its_place_in_a_block() -> Result<()> {
    for (sides, factors) in [(&[3][..], &[2][..]), (&[3, 2], &[2, 2]), (&[2, 3, 2], &[2, 1, 3])] {
        let (block, pixels) = (factors.iter().product::<usize>(), sides.iter().product::<usize>());
        let x = Tensor::from_fn(&[&[2, 3 * block], sides].concat()[..], |index| index as f64)?;
        let size: Vec<usize> = sides.iter().zip(factors).map(|(side, factor)| side * factor).collect();
        let source = |(channel, cell): (usize, &Vec<usize>)| {
            let part = |pick: fn(usize, usize) -> usize, lengths| {
                position(cell.iter().zip(factors).map(|(&index, &factor)| pick(index, factor) as isize), lengths)
                    .unwrap()
            };
            ((channel * block + part(|i, f| i % f, factors)) * pixels + part(|i, f| i / f, sides)) as f64
        };
        let cells = indices(&size);
        let expected: Vec<f64> =
            (0..6).flat_map(|channel| cells.iter().map(move |cell| (channel, cell))).map(source).collect();
        for arranged in layouts(&x)? {
            let tape = Tape::new();
            let y = pixel_shuffle(tape.input(arranged), factors)?;
            assert_eq!((&y.shape()[2..], &y.to_vec::<f64>()?), (&size[..], &expected));
            assert_eq!(pixel_unshuffle(y, factors)?.to_vec::<f64>()?, x.to_vec::<f64>()?);
        }
    }
    Ok(())
}

#[test]
fn derivatives_allocations_and_empty_batches_are_handled() -> Result<()> {
    let (shuffle, unshuffle) =
        (autograd::from_fn(|x| pixel_shuffle(x, 2)), autograd::from_fn(|x| pixel_unshuffle(x, 2)));
    for layer in [&Upsample::by([2, 3], Linear) as &dyn Layer, &shuffle, &unshuffle] {
        let x = normal(&[2, 4, 2, 4], 0)?;
        GradientCheck::new().order(2).run([x.clone()], |[x]| layer.forward(x)?.square())?;
        assert!(sweep_op_allocations([x], |[x]| layer.forward(x))? > 1);
        let tape = Tape::new();
        let empty = tape.watch(Tensor::zeros([0, 4, 2, 4], DType::F32)?);
        assert_eq!(layer.forward(empty.clone())?.sum()?.backward()?.of(&empty)?.shape(), empty.shape());
    }
    Ok(())
}

#[test]
fn bad_arguments_name_the_rule() -> Result<()> {
    let tape = Tape::new();
    let x = tape.input(normal(&[1, 2, 3, 4], 0)?);
    assert_fails(Upsample::by(0, Nearest).forward(x.clone()), "upsample: the factor must be at least 1");
    assert_fails(Upsample::to(usize::MAX, Linear).forward(x.clone()), "too large");
    assert_fails(pixel_shuffle(x.clone(), 2), "pixel_shuffle: the channels must be a multiple of 4");
    assert_fails(pixel_unshuffle(x, 2), "pixel_unshuffle: the sides must be multiples of 2");
    Ok(())
}
