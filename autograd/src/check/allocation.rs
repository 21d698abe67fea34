//! Running out of memory at every possible point.

use tensor_core::memory::{Account, Refusal};
use tensor_core::{Context, DType, ErrorKind, Result, Shape, Tensor, bail, ensure, located};

use crate::{Tape, Var};

/// Refuses the first allocation of a step, then the second and so on, and gives the number of allocations.
///
/// `make` builds a fresh model, `step` runs it and gives its results, and `state` gives the params and optimiser state
/// that a failed step must leave alone. Each allocation is refused once alone and once with all after it. Every time,
///
/// - the step must fail with [`ErrorKind::OutOfMemory`] and leave the state unchanged,
/// - repeating it must give the undisturbed results and state, bit for bit, and
/// - dropping everything must leave no live byte.
///
/// The allocations are those on the device of the results and the state. If that is a GPU, give the step sums that
/// do not depend on the order of atomic additions.
#[located]
pub fn sweep_allocations<M>(
    make: impl Fn() -> Result<M>,
    step: impl Fn(&mut M) -> Result<Vec<Tensor>>,
    state: impl Fn(&M) -> Result<Vec<Tensor>>,
) -> Result<u64> {
    let outcome = |model: &mut M| -> Result<_> { Ok((bits(step(model)?)?, bits(state(model)?)?)) };
    let (undisturbed, device) = {
        let mut model = make()?;
        let (results, state) = (step(&mut model)?, state(&model)?);
        let device = results.iter().chain(&state).map(Tensor::device).find(|device| device.is_cuda());
        ((bits(results)?, bits(state)?), device.unwrap_or_default())
    };
    // Whether the step met the refusal.
    let attempt = |account: &Account, refusal: Refusal| -> Result<bool> {
        let mut model = make()?;
        let before = bits(state(&model)?)?;
        account.refuse(refusal);
        let (error, has_refused) = (step(&mut model).err(), account.has_refused());
        account.refuse(Refusal::Never);
        match error {
            None if has_refused => bail!(Check, "the step ignored the refusal"),
            None => return Ok(false),
            Some(error) => {
                ensure!(error.kind() == ErrorKind::OutOfMemory, Check, "the step gave another error: {error}")
            }
        }
        ensure!(has_refused, Check, "the step ran out of memory by itself");
        ensure!(bits(state(&model)?)? == before, Check, "the failed step changed the state");
        ensure!(outcome(&mut model)? == undisturbed, Check, "repeating the step gave other results");
        Ok(true)
    };
    let mut request = 0;
    loop {
        request += 1;
        let mut has_refused = false;
        for refusal in [Refusal::Only(request), Refusal::From(request)] {
            let (account, place) = (Account::new(device), format!("allocation sweep, refusing {refusal:?}"));
            has_refused |= account.run(|| attempt(&account, refusal)).context(&place)?;
            let live = account.usage().live;
            ensure!(live == 0, Check, "{place}: {live} bytes were live after everything was dropped");
        }
        if !has_refused {
            return Ok(request - 1);
        }
    }
}

/// [`sweep_allocations`] over the forward and backward pass of a function.
#[located]
pub fn sweep_op_allocations<const N: usize>(
    inputs: [Tensor; N],
    function: impl for<'t> Fn([Var<'t>; N]) -> Result<Var<'t>>,
) -> Result<u64> {
    let step = |(): &mut ()| {
        let tape = Tape::seeded(0, 0);
        let inputs = inputs.clone().map(|input| tape.watch(input));
        let y = function(inputs.clone())?;
        let gradients =
            tape.backward_from([(y.clone(), tape.random().uniform_on(y.shape(), y.dtype(), y.device())?)])?;
        Ok(inputs.iter().filter_map(|input| gradients.get(input)).chain([y.value()]).cloned().collect())
    };
    sweep_allocations(|| Ok(()), step, |()| Ok(Vec::new()))
}

/// The exact contents, off the ledger and sharing nothing with the tensors.
fn bits(tensors: Vec<Tensor>) -> Result<Vec<(Shape, Vec<u64>)>> {
    let contents = |tensor: Tensor| -> Result<Vec<u64>> {
        Ok(match tensor.dtype() {
            DType::F32 | DType::BF16 | DType::F16 => {
                tensor.widened()?.to_vec::<f32>()?.into_iter().map(|value| value.to_bits().into()).collect()
            }
            DType::F64 => tensor.to_vec::<f64>()?.into_iter().map(f64::to_bits).collect(),
            _ => tensor.to_dtype(DType::I64)?.to_vec::<i64>()?.into_iter().map(i64::cast_unsigned).collect(),
        })
    };
    tensors.into_iter().map(|tensor| Ok((tensor.shape().clone(), contents(tensor)?))).collect()
}
