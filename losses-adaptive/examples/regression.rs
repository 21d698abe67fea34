//! Recovers a line through 30% outliers, which pull least squares far off.

use autograd::{Layer, Result, Tape, Tensor};
use losses_adaptive::{AdaptiveLoss, AdaptiveOptions};
use ops_nn::{Adam, Linear, Optimizer, mse};
use tensor_core::{DType, RandomStream};

const SHAPE: [usize; 2] = [1000, 1];

fn main() -> Result<()> {
    let mut random = RandomStream::new(0);
    let x = random.normal(SHAPE, DType::F32)?;
    let on_line = (((&x * 0.7)? + 0.3)? + random.normal(SHAPE, DType::F32)? * 0.05)?;
    let outliers = (random.uniform(SHAPE, DType::F32)? * 10.0)?;
    let y = outliers.keep_where(&random.uniform(SHAPE, DType::F32)?.less(0.3)?, on_line)?;

    let (plain, line) = (Linear::new(1, 1, &mut random)?, Linear::new(1, 1, &mut random)?);
    let robust = AdaptiveLoss::new([1], AdaptiveOptions::new())?;
    // The loss has params of its own, so the optimiser gets it too.
    let mut optimizer = Adam::new((&plain, &line, &robust), 0.02);
    for _ in 0..1000 {
        let tape = Tape::new();
        let squared = mse(plain.forward(tape.input(x.clone()))?, &y)?;
        let adaptive = robust.mean((line.forward(tape.input(x.clone()))? - &y)?)?;
        optimizer.step((squared + adaptive)?.backward()?)?;
    }

    println!("the truth      y = 0.700 x + 0.300");
    println!("least squares  {}", equation(&plain)?);
    println!("adaptive loss  {}", equation(&line)?);
    println!(
        "it learned α = {:.3} and a scale of {:.3}",
        robust.alpha()?.item::<f32>()?,
        robust.scale()?.item::<f32>()?
    );
    Ok(())
}

fn equation(line: &Linear) -> Result<String> {
    let at = |x: f32| line.forward(Tape::inference().input(Tensor::from_vec(vec![x], [1, 1])?))?.item::<f32>();
    Ok(format!("y = {:.3} x + {:.3}", at(1.0)? - at(0.0)?, at(0.0)?))
}
