//! What the losses allocate, and how they fail when they cannot.

use autograd::check::{sweep_allocations, sweep_op_allocations};
use autograd::{Result, Tape, Tensor};
use losses_adaptive::{
    AdaptiveLoss, AdaptiveOptions, Channels, ColourSpace, ImageBasis, SHARED_AXIS, dct, general_nll, log_partition,
    sample_residuals,
};
use tensor_core::memory::Account;
use tensor_core::{DType, Device, RandomStream};

use crate::normal;

#[test]
fn a_whole_brain_takes_little_beyond_its_inputs_and_gradients() -> Result<()> {
    let account = Account::new(Device::CPU);
    account.run(|| {
        let robust = AdaptiveLoss::volume([197, 233, 189], Channels::Last(1), AdaptiveOptions::new())?;
        let x = Tensor::from_fn([1, 197, 233, 189, 1], |index| (index % 251) as f32 / 251.0)?;
        let (tape, volume) = (Tape::new(), x.storage_bytes());
        let loss = robust.mean(tape.watch(x.clone()))?;
        let after_forward = account.usage().live - 3 * volume;
        assert!(after_forward < volume + 64, "{after_forward} bytes are saved");
        assert_eq!(loss.backward()?.len(), 3);
        // The input, two latents and three gradients. The input's gradient is written over the saved coefficients.
        let beyond = account.usage().peak - 6 * volume;
        assert!(beyond < volume / 4, "the peak has {beyond} further bytes");
        Ok(())
    })
}

#[test]
fn a_dct_takes_a_small_multiple_of_its_data_whatever_the_shape() -> Result<()> {
    for shape in [[1, 1 << 20], [1, 1_048_573], [3, 100_003], [20, 16_411], [40, 8209], [400, 641]] {
        let (account, x) = (Account::new(Device::CPU), Tensor::ones(shape, DType::F32)?);
        let first =
            account.run(|| dct(Tape::inference().input(x.clone()), 1)?.value().select(1, 0)?.mean()?.item::<f64>())?;
        assert!((first / (shape[1] as f64).sqrt() - 1.0).abs() < 1e-6);
        let multiple = account.usage().peak as f64 / x.storage_bytes() as f64;
        assert!(multiple <= 5.01, "{shape:?} takes {multiple} times its data, with the output");
    }
    Ok(())
}

#[test]
fn every_op_survives_running_out_of_memory() -> Result<()> {
    let (options, positive) = (AdaptiveOptions::new().dtype(DType::F64), normal(1, [3, 1]).abs()?);
    let volume = AdaptiveLoss::volume([4, 3, 20], Channels::Last(1), options)?;
    let image = AdaptiveLoss::image([17, 18], Channels::Last(3), ColourSpace::Yuv, ImageBasis::default(), options)?;
    let shared = AdaptiveLoss::new([SHARED_AXIS], AdaptiveOptions::students_t().dtype(DType::F64))?;
    let counts = [
        sweep_op_allocations([normal(0, [2, 4, 3, 20, 1])], |[x]| volume.mean(x))?,
        sweep_op_allocations([normal(0, [1, 17, 18, 3])], |[x]| image.forward(x))?,
        sweep_op_allocations([normal(0, [3, 5])], |[x]| shared.weighted_mean(x, &positive))?,
        sweep_op_allocations([normal(0, [3, 50])], |[x]| shared.weighted_mean(x, &positive))?,
        sweep_op_allocations([normal(0, [700, 2])], |[x]| dct(x, 0))?,
        sweep_op_allocations([normal(0, [3000, 2])], |[x]| dct(x, 0))?,
        sweep_op_allocations([positive.clone()], |[alpha]| log_partition(alpha))?,
        sweep_op_allocations([normal(0, [2, 3, 4]), positive.clone()], |[x, c]| general_nll(x, 1.0, c))?,
        sweep_allocations(
            || Ok(RandomStream::new(0)),
            |random| Ok(vec![sample_residuals(&positive, &positive.transpose(0, 1)?, random)?]),
            |_| Ok(Vec::new()),
        )?,
    ];
    assert!(counts.iter().all(|&count| count > 0));
    Ok(())
}
