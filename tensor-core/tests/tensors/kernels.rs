//! The accuracy of the elementary functions, and independence of threads and instruction sets.

use tensor_core::cpu::{parallel, simd};
use tensor_core::{DType, Error, ErrorKind, Order, RandomStream, Result, Tensor};

type Function = (&'static str, fn(Tensor) -> Result<Tensor>, fn(f64) -> f64);

fn bits(x: &Tensor) -> Result<Vec<u64>> {
    let canonical = |value: f64| if value.is_nan() { 0 } else { value.to_bits() };
    Ok(x.to_dtype(DType::F64)?.to_vec()?.into_iter().map(canonical).collect())
}

#[test]
fn elementary_functions_are_within_four_units_in_the_last_place() -> Result<()> {
    let functions: [Function; 6] = [
        ("exp", Tensor::exp, f64::exp),
        ("exp_m1", Tensor::exp_m1, f64::exp_m1),
        ("ln", Tensor::ln, f64::ln),
        ("ln_1p", Tensor::ln_1p, f64::ln_1p),
        ("tanh", Tensor::tanh, f64::tanh),
        ("sigmoid", Tensor::sigmoid, |x| if x > 0.0 { 1.0 / (1.0 + (-x).exp()) } else { x.exp() / (1.0 + x.exp()) }),
    ];
    // Every binade, subnormals included, and then densely where the functions change.
    let binades = Tensor::linspace(-745.0, 709.0, 20_000, DType::F64)?.map(f64::exp)?;
    let dense = [750.0, 105.0, 3.0].map(|end| Tensor::linspace(-end, end, 20_001, DType::F64).unwrap());
    let wide = Tensor::cat(&[&binades, &(-&binades)?, &dense[0], &dense[1], &dense[2]], 0)?;
    for (dtype, epsilon, tiniest) in [(DType::F64, f64::EPSILON, 5e-324), (DType::F32, f32::EPSILON.into(), 1.5e-45)] {
        let x = wide.to_dtype(dtype)?;
        for (name, function, oracle) in functions {
            let (got, want) = (function(x.clone())?, x.clone().map(oracle)?);
            let [x_values, got_values, want_values] =
                [&x, &got, &want].map(|t| t.to_dtype(DType::F64).unwrap().to_vec::<f64>().unwrap());
            for ((x, got), want) in x_values.into_iter().zip(got_values).zip(want_values) {
                let unit = (epsilon * want.abs().log2().floor().exp2()).max(tiniest);
                let is_near = got == want
                    || (want.is_finite() && (got - want).abs() <= 4.0 * unit)
                    || (got.is_nan() && want.is_nan());
                assert!(is_near, "{name}({x:e}) in {dtype} is {got:e}, and not {want:e}");
            }
            for level in simd::levels() {
                assert!(
                    bits(&simd::with_level(level, || function(x.clone()))?)? == bits(&got)?,
                    "{name} differs on {level:?}"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn results_are_bit_identical_on_1_2_and_5_threads() -> Result<()> {
    let compute = || -> Result<Vec<Vec<u64>>> {
        let mut random = RandomStream::new(3);
        let (x, w) = (random.normal([700, 601], DType::F32)?, random.uniform([601, 333], DType::F32)?);
        let (wide, deep) = (x.to_dtype(DType::F64)?.exp()?, x.reshape([7, 60_100])?);
        let indices = random.integers([900], 0..700)?;
        let results = [
            x.matmul(&w)?,
            x.transpose(0, 1)?.matmul(&x)?,
            deep.matmul(&deep.transpose(0, 1)?)?,
            (&x * x.flip(0))?.tanh()?,
            wide.sum()?,
            wide.sum_over(0)?,
            wide.variance_over(1)?,
            wide.cumsum(0)?,
            x.top_k(1, 5, Order::Descending)?.1,
            x.clone().index_add(0, &indices, &x.index_select(0, &indices)?)?,
        ];
        results.iter().map(bits).collect()
    };
    let on = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(compute);
    let single = on(1)?;
    assert!(on(2)? == single && on(5)? == single);
    Ok(())
}

#[test]
fn a_parallel_loop_gives_its_earliest_error_and_passes_a_panic_on() {
    let fail_from_ten =
        |job: usize| if job < 10 { Ok(()) } else { Err(Error::new(ErrorKind::Argument, job.to_string())) };
    assert_eq!(parallel::try_for_each(0..1000, fail_from_ten).unwrap_err().to_string(), "10");
    assert!(std::panic::catch_unwind(|| parallel::for_each(0..100, |job| assert_ne!(job, 50))).is_err());
    assert_eq!(parallel::try_map(0..4, |job| Ok(job * job)).unwrap(), [0, 1, 4, 9]);
    assert_eq!(parallel::with_threads(1, || parallel::join(parallel::threads, || 'b')), (1, 'b'));
}
