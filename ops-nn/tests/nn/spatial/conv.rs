use autograd::check::{GradientCheck, sweep_op_allocations};
use autograd::{Layer, Module, Result, Tape, Tensor};
use ops_nn::{Conv, ConvOptions, conv, conv_transpose};
use tensor_core::cpu::{parallel, simd};
use tensor_core::memory::{Account, MIB};
use tensor_core::{DType, Device, RandomStream};

use super::{assert_close, assert_fails, draw, indices, layouts, normal, position};

/// Samples, groups, and each group's inputs and outputs. Then each axis's side, kernel, stride, padding and dilation.
#[derive(Clone, Debug)]
pub(super) struct Problem(pub [usize; 4], pub Vec<[usize; 5]>);

impl Problem {
    /// A kernel of side 3 with a padding of 1.
    pub(super) fn same(sizes: [usize; 4], sides: &[usize]) -> Self {
        Self(sizes, sides.iter().map(|&side| [side, 3, 1, 1, 1]).collect())
    }

    fn each(&self, field: usize) -> Vec<usize> {
        self.1.iter().map(|axis| axis[field]).collect()
    }

    fn options(&self) -> ConvOptions {
        ConvOptions::new()
            .stride(&self.each(2)[..])
            .padding(&self.each(3)[..])
            .dilation(&self.each(4)[..])
            .groups(self.0[1])
    }

    /// The input, the weight, the bias and a cotangent.
    pub(super) fn operands(&self) -> Result<[Tensor; 4]> {
        let [samples, groups, inputs, outputs] = self.0;
        let sides: Vec<usize> = self.1.iter().map(|[n, k, s, p, d]| (n + 2 * p - d * (k - 1) - 1) / s + 1).collect();
        Ok([
            normal(&[&[samples, groups * inputs], &self.each(0)[..]].concat(), 0)?,
            normal(&[&[groups * outputs, inputs], &self.each(1)[..]].concat(), 1)?,
            normal(&[groups * outputs], 2)?,
            normal(&[&[samples, groups * outputs], &sides[..]].concat(), 3)?,
        ])
    }

    /// The output and the three gradients, by the definition.
    pub(super) fn expected(&self, operands: &[Tensor; 4]) -> [Vec<f64>; 4] {
        let ([samples, groups, inputs, outputs], sides) = (self.0, self.each(0));
        let [x, w, b, dy] = operands.each_ref().map(|operand| operand.to_vec::<f64>().unwrap());
        let [mut dx, mut dw, mut db, mut y] = [&x, &w, &b, &dy].map(|like| vec![0.0; like.len()]);
        let (pixels, taps, cells) =
            (indices(&operands[3].shape()[2..]), indices(&self.each(1)), sides.iter().product::<usize>());
        for (at, pixel) in pixels.iter().enumerate() {
            let cell = |tap: &Vec<usize>| {
                let axes = self.1.iter().zip(pixel.iter().zip(tap));
                position(axes.map(|(&[_, _, s, p, d], (j, t))| (j * s + t * d) as isize - p as isize), &sides)
            };
            let reads: Vec<_> = taps.iter().enumerate().filter_map(|(index, tap)| Some((index, cell(tap)?))).collect();
            for plane in 0..samples * groups * outputs {
                let (channel, out) = (plane % (groups * outputs), plane * pixels.len() + at);
                y[out] = b[channel];
                db[channel] += dy[out];
                for input in 0..inputs {
                    for &(tap, cell) in &reads {
                        let (i, k) = (
                            (plane / outputs * inputs + input) * cells + cell,
                            (channel * inputs + input) * taps.len() + tap,
                        );
                        y[out] += x[i] * w[k];
                        dx[i] += dy[out] * w[k];
                        dw[k] += dy[out] * x[i];
                    }
                }
            }
        }
        [y, dx, dw, db]
    }

    pub(super) fn run(&self, operands: &[Tensor; 4], dtype: DType, layout: usize) -> Result<[Tensor; 4]> {
        let arranged =
            |index: usize| Ok::<_, autograd::Error>(layouts(&operands[index].to_dtype(dtype)?)?[layout % 4].clone());
        let tape = Tape::new();
        let [x, w, b] = [arranged(0)?, arranged(1)?, operands[2].to_dtype(dtype)?].map(|value| tape.watch(value));
        let y = conv(x.clone(), w.clone(), Some(b.clone()), self.options())?;
        let gradients = tape.backward_from([(y.clone(), arranged(3)?)])?;
        Ok([y.detach()?, gradients.of(&x)?, gradients.of(&w)?, gradients.of(&b)?])
    }

    /// Compares on every instruction set, in both dtypes and in layouts that change from run to run.
    fn check(&self, operands: &[Tensor; 4], mut layout: usize) -> Result<()> {
        let expected = self.expected(operands);
        for level in simd::levels() {
            for (dtype, tolerance) in [(DType::F64, 1e-13), (DType::F32, 1e-5)] {
                layout += 1;
                let results = simd::with_level(level, || self.run(operands, dtype, layout))?;
                for ((got, expected), name) in results.iter().zip(&expected).zip(["y", "dx", "dw", "db"]) {
                    assert_close(got, expected, tolerance, (name, self, level, dtype, layout % 4));
                }
            }
        }
        Ok(())
    }
}

#[test]
fn random_geometries_follow_the_definition() -> Result<()> {
    let random = &mut RandomStream::new(0);
    for round in 0..150 {
        let most = [1, 3, 20][round % 3];
        let sizes = [2, if most == 1 { 19 } else { 2 }, most, most].map(|most| draw(random, 1..=most));
        let axes = (0..draw(random, 1..=3)).map(|_| {
            let [k, s, p, d] = [1..=4, 1..=4, 0..=3, 1..=3].map(|range| draw(random, range));
            [(d * (k - 1) + 1).saturating_sub(2 * p).max(1) + draw(random, 0..=5), k, s, p, d]
        });
        let problem = Problem(sizes, axes.collect());
        problem.check(&problem.operands()?, round)?;
    }
    Ok(())
}

/// Each of these crosses a boundary of the blocking.
fn large_problems() -> Vec<Problem> {
    vec![
        Problem::same([2, 1, 17, 30], &[23, 37]),
        Problem::same([1, 1, 18, 16], &[7, 13, 18]),
        Problem::same([9, 1, 71, 67], &[7, 6]),
        Problem::same([2, 1, 9, 10], &[19, 15, 15]),
        Problem::same([1, 1, 130, 41], &[3, 5]),
        Problem::same([2, 2, 16, 17], &[19, 18]),
        Problem::same([2, 70, 1, 1], &[30, 41]),
        Problem::same([2, 1, 1, 33], &[35, 34]),
        Problem([3, 1, 16, 20], vec![[21, 3, 1, 0, 1], [22, 3, 1, 3, 1]]),
        Problem([1, 1, 16, 16], vec![[9, 2, 2, 1, 3], [14, 3, 1, 2, 1], [15, 3, 1, 1, 1]]),
        Problem([1, 1, 16, 16], vec![[4, 2, 1, 3, 1], [18, 3, 1, 2, 1], [19, 3, 1, 1, 1]]),
        Problem::same([2, 1, 3, 2], &[5, 31, 60]),
        Problem([1, 1, 2, 1], vec![[9000, 5, 1, 2, 1]]),
        Problem([1, 1, 70, 2], vec![[9, 2, 2, 0, 2], [24, 1, 1, 0, 1]]),
        Problem([1, 1, 3, 50], vec![[45, 7, 2, 3, 1], [83, 7, 2, 3, 1]]),
        Problem([1, 1, 40, 3], vec![[35, 4, 2, 1, 1], [39, 5, 1, 2, 2]]),
        Problem([1, 1, 1100, 5], vec![[19, 1, 1, 0, 1]]),
        Problem([2, 1, 5, 3], vec![[3001, 4, 3, 700, 500]]),
        Problem([3, 1, 33, 20], vec![[20, 1, 1, 0, 1], [27, 1, 1, 0, 1]]),
    ]
}

#[test]
fn many_tiles_panels_and_slabs_follow_the_definition() -> Result<()> {
    large_problems().iter().enumerate().try_for_each(|(round, problem)| problem.check(&problem.operands()?, round))
}

#[test]
fn threads_and_layouts_do_not_change_a_bit() -> Result<()> {
    for problem in large_problems() {
        let operands = problem.operands()?;
        let (alone, shared) = (
            parallel::with_threads(1, || problem.run(&operands, DType::F32, 0))?,
            problem.run(&operands, DType::F32, 2)?,
        );
        for (alone, shared) in alone.iter().zip(&shared).take(3) {
            assert!(alone.to_vec::<f32>()? == shared.to_vec::<f32>()?, "{problem:?}");
        }
    }
    Ok(())
}

#[test]
fn a_nan_or_an_infinity_reaches_only_the_windows_that_hold_it() -> Result<()> {
    for (problem, value) in
        [(Problem::same([1, 1, 2, 3], &[9, 12]), f64::NAN), (Problem::same([2, 1, 16, 16], &[24, 24]), f64::INFINITY)]
    {
        let mut operands = problem.operands()?;
        operands[0].slice_assign(tensor_core::s![0, 1, 4, 5], value)?;
        problem.check(&operands, 0)?;
    }
    Ok(())
}

#[test]
fn derivatives_of_three_orders_are_right() -> Result<()> {
    let options = ConvOptions::new().stride([2, 1]).padding([1, 0]).dilation([1, 2]).groups(2);
    let inputs = [normal(&[2, 4, 4, 5], 0)?, normal(&[4, 2, 3, 2], 1)?, normal(&[4], 2)?];
    let check = GradientCheck::new().order(3);
    check.run(inputs.clone(), |[x, w, b]| conv(x, w, Some(b), options)?.square())?;
    check.run(inputs, |[x, w, b]| conv_transpose(x, w, Some(b), options.output_padding(1))?.square())
}

#[test]
fn every_refused_allocation_is_an_error() -> Result<()> {
    for problem in [Problem::same([1, 2, 2, 3], &[4, 5]), Problem::same([2, 1, 16, 16], &[24, 24])] {
        let [x, w, b, _] = problem.operands()?;
        assert!(sweep_op_allocations([x, w, b], |[x, w, b]| conv(x, w, Some(b), problem.options()))? > 5);
    }
    Ok(())
}

#[test]
fn empty_operands_leave_the_bias() -> Result<()> {
    for sizes in [[0, 1, 2, 3], [2, 1, 0, 3], [2, 1, 2, 0]] {
        let problem = Problem::same(sizes, &[4, 5]);
        problem.check(&problem.operands()?, 0)?;
    }
    Ok(())
}

#[test]
fn scratch_does_not_grow_with_the_volume() -> Result<()> {
    let layer = Conv::new(30, 30, [3, 3, 3], ConvOptions::new().padding(1), &mut RandomStream::new(0))?;
    let half = Tensor::ones([1, 60, 24, 48, 48], DType::F32)?.narrow(1, 30..)?;
    let account = Account::new(Device::CPU);
    let gradients = account
        .run(|| parallel::with_threads(1, || layer.forward(Tape::new().input(half.clone()))?.sum()?.backward()))?;
    assert_close(
        &gradients.of(&layer.weight)?.slice(tensor_core::s![29, 29, 1, 1, 1])?,
        &[55296.0],
        1e-5,
        "the middle tap",
    );
    assert!(account.usage().peak < 4 * half.len() + 2 * MIB, "{:?}", account.usage());
    Ok(())
}

#[test]
fn a_layer_has_pytorchs_names_shapes_and_bounds() -> Result<()> {
    let (options, random) = (ConvOptions::new().groups(2), &mut RandomStream::new(0));
    for (layer, shape) in [
        (Conv::new(8, 32, [3, 2], options, random)?, [32, 4, 3, 2]),
        (Conv::transposed(8, 32, [3, 2], options, random)?, [8, 16, 3, 2]),
    ] {
        let [(first, weight), (second, bias)] = &layer.named_params()[..] else { panic!("there are two params") };
        assert_eq!([first, second], ["weight", "bias"]);
        assert!(weight.value().shape() == shape && bias.value().shape() == [32]);
        assert_eq!(weight.origin().file(), file!());
        let share = weight.value().abs()?.max()?.item::<f64>()? * (6.0 * shape[1] as f64).sqrt();
        assert!((0.95..=1.0).contains(&share), "{share}");
    }
    Ok(())
}

#[test]
fn bad_arguments_name_the_rule() -> Result<()> {
    let (tape, options) = (Tape::new(), ConvOptions::new());
    let zeros = |shape: &[usize]| tape.input(Tensor::scalar(0f32).and_then(|zero| zero.expand(shape)).unwrap());
    let (x, w) = (|| zeros(&[1, 4, 5, 5]), || zeros(&[4, 4, 3, 3]));
    for (options, message) in [
        (options.stride(0), "conv: the stride must be at least 1, got 0"),
        (options.stride([1, 1, 1, 1]), "each of 2 spatial axes, got 4"),
        (options.dilation(3), "spans 7 does not fit in a side of 5"),
        (options.padding(usize::MAX), "the padding can be"),
        (options.padding(1 << 20), "too large"),
        (options.groups(0), "got 0 groups"),
        (options.groups(2), "takes 8 channels"),
        (options.stride(2).output_padding(1), "only a transposed convolution"),
    ] {
        assert_fails(conv(x(), w(), None, options), message);
    }
    assert_fails(conv(zeros(&[4, 5, 5]), w(), None, options), "as many axes as the weight");
    assert_fails(conv(x(), zeros(&[4, 4, 0, 3]), None, options), "sides of at least 1");
    assert_fails(conv(x(), w(), Some(zeros(&[3])), options), "the bias must have the shape [4]");
    assert_fails(conv(x(), w().to_dtype(DType::F64)?, None, options), "f64");
    assert_fails(conv(x().to_dtype(DType::I64)?, w().to_dtype(DType::I64)?, None, options), "f32 or f64");
    assert_fails(conv_transpose(x(), w(), None, options.output_padding(1)), "below the stride");
    assert_fails(conv_transpose(x(), w(), None, options.padding(4)), "leaves nothing");
    assert_fails(Conv::new(3, 4, [3], options.groups(2), &mut RandomStream::new(0)), "must divide the 3 inputs");
    Ok(())
}
