//! A convolution must keep nothing for the shapes that it has met.

use autograd::check::Steps;
use autograd::{Layer, Result, Tape};
use harness::Scenario;
use ops_nn::{Conv, ConvOptions};
use tensor_core::{DType, RandomStream, ensure, s};

pub(crate) fn scenarios() -> Vec<Scenario> {
    // The largest input takes 576 KiB, and so does its output or its gradient. The kernels' scratch is under 512.
    vec![Scenario::new("varying-shapes").steps(200, 500).peak_bytes((2 * 576 + 512) << 10).run(varying_shapes)]
}

fn varying_shapes(steps: &mut Steps) -> Result<()> {
    let mut random = RandomStream::new(0);
    let layer = Conv::new(8, 8, [3, 3], ConvOptions::new().padding(1), &mut random)?;
    // Away from the border, every tap of every output reads a cell once.
    let expected = layer.weight.value().select(1, 0)?.sum()?.item::<f64>()?;
    for _ in steps {
        let [height, width] = [(); 2].map(|()| 16 + (81.0 * random.next_f64()) as usize);
        let tape = Tape::new();
        let x = tape.watch(random.uniform([2, 8, height, width], DType::F32)?);
        let gradients = layer.forward(x.clone())?.sum()?.backward()?;
        let got = gradients.of(&x)?.slice(s![1, 0, -2, -2])?.item::<f64>()?;
        ensure!((got - expected).abs() < 1e-4, Check, "a gradient is {got}, not {expected}");
    }
    Ok(())
}
