//! What candle and burn keep on the heap in three everyday loops.

use crate::with_burn::Burn;
use crate::with_candle::Candle;
use crate::{Result, heap};

/// The batch size and the width of every layer: one f32 activation is 256 KiB.
pub const WIDTH: usize = 256;
const STEPS: usize = 200;

/// A linear layer and a ReLU under two linear heads, with plain SGD.
pub trait Library: Sized {
    type Tensor;

    fn new() -> Result<Self>;
    /// The model in the form that the library offers for validation.
    fn untracked(self) -> Self;
    /// The mean square of the first head on a fresh batch.
    fn loss(&self) -> Result<Self::Tensor>;
    /// Back-propagates `loss` and updates the params.
    fn step(self, loss: &Self::Tensor) -> Result<Self>;

    fn add(a: Self::Tensor, b: Self::Tensor) -> Result<Self::Tensor>;
    fn detach(x: Self::Tensor) -> Self::Tensor;
}

/// The live heap after each step.
fn readings<L: Library>(name: &str, is_cured: bool) -> Result<Vec<isize>> {
    let (mut readings, mut losses, mut total) = (Vec::with_capacity(STEPS), Vec::new(), None);
    heap::start();
    let mut model = if is_cured && name != "logged-losses" { L::new()?.untracked() } else { L::new()? };
    for _ in 0..STEPS {
        let loss = model.loss()?;
        match (name, total.take()) {
            ("logged-losses", _) => {
                model = model.step(&loss)?;
                losses.push(if is_cured { L::detach(loss) } else { loss });
            }
            ("validation-total", Some(sum)) => total = Some(L::add(sum, loss)?),
            ("validation-total", None) => total = Some(loss),
            ("validation-dropped", _) => drop(loss),
            _ => return Err(format!("no loop {name}").into()),
        }
        readings.push(heap::live());
    }
    Ok(readings)
}

pub fn run(name: &str, peer: &str, is_cured: bool) -> Result<()> {
    let readings = match peer {
        "candle" => readings::<Candle>(name, is_cured)?,
        "burn" => readings::<Burn>(name, is_cured)?,
        _ => return Err(format!("no peer {peer}; there are candle, burn").into()),
    };
    println!(r#"{{"heap_bytes": {readings:?}}}"#);
    Ok(())
}
