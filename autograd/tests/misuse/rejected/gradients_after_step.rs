//! A step consumes its gradients, so stale ones cannot linger.

// Rejected with E0382.

use autograd::{Gradients, Param, Result, Tape, Tensor};

/// It takes the gradients by value, as every optimiser's `step` does.
fn step(mut gradients: Gradients) -> Result<()> {
    gradients.drain_params().iter().try_for_each(|(param, gradient)| param.add_scaled(gradient, -0.25))
}

fn main() -> Result<()> {
    let weight = Param::new(Tensor::scalar(2.0f32)?);
    let gradients = Tape::new().param(&weight)?.square()?.backward()?;
    step(gradients)?;
    assert_eq!(gradients.norm()?, 4.0);
    assert_eq!(weight.value().item::<f32>()?, 1.0);
    Ok(())
}
