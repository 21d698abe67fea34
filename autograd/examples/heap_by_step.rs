//! Prints the live heap after each step of an everyday loop, as JSON. `peers/memory.py` draws it beside other libraries'.
//!
//! The model is a linear layer and a ReLU under two linear heads, of which the loss uses one. A loss cannot outlive its
//! tape, so what a loop keeps of it is its tensor.

use autograd::check::{CountingAllocator, LeakCheck, Steps};
use autograd::{Param, Result, Tape, Tensor, Var};
use tensor_core::{DType, RandomStream, bail, memory};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// The batch size and the width of every layer.
const WIDTH: usize = 256;

fn main() -> Result<()> {
    let name = std::env::args().nth(1).unwrap_or_default();
    // The readings leave the cache out, so there must be none to hide in.
    memory::set_cache_limit(0);
    let report = LeakCheck::new().warm_up(20).steps(180).measure(|steps| run(&name, steps))?;
    let heap: Vec<usize> = report.readings.iter().filter_map(|reading| reading.heap).collect();
    println!(r#"{{"heap_bytes": {heap:?}}}"#);
    Ok(())
}

fn run(name: &str, steps: &mut Steps) -> Result<()> {
    let mut random = RandomStream::new(0);
    let mut param = |shape: &[usize]| (random.normal(shape, DType::F32)? / WIDTH as f64).map(Param::new);
    let mut layer = || -> Result<_> { Ok([param(&[WIDTH, WIDTH])?, param(&[WIDTH])?]) };
    let [trunk, head, _other_head] = [layer()?, layer()?, layer()?];

    let (mut losses, mut total) = (Vec::new(), Tensor::scalar(0.0f32)?);
    for step in steps {
        let tape = Tape::seeded(0, step.index);
        let x = tape.input(tape.random().normal([WIDTH, WIDTH], DType::F32)?);
        let loss = linear(&head, linear(&trunk, x)?.maximum(0.0)?)?.square()?.mean()?;
        match name {
            "logged-losses" => {
                loss.backward()?.params().try_for_each(|(param, gradient)| param.add_scaled(gradient, -1e-4))?;
                losses.push(loss.detach()?);
            }
            "validation-total" => total = (total + loss.detach())?,
            "validation-dropped" => {}
            _ => bail!(Argument, "give `logged-losses`, `validation-total` or `validation-dropped`, and not `{name}`"),
        }
    }
    Ok(())
}

fn linear<'t>([weight, bias]: &[Param; 2], x: Var<'t>) -> Result<Var<'t>> {
    x.matmul(weight)? + bias
}
