//! Recipes, dropped blocks and tiles within a budget of the device's memory.

use autograd::Result;
use tensor_core::Device;

use crate::budget::exact::{IMAGES, POINTS, TOKENS, check};

#[test]
#[ignore = "needs a CUDA device"]
fn random_networks_give_the_numbers_of_the_plain_run() -> Result<()> {
    let device = Device::cuda(0)?;
    for (family, count) in [(IMAGES, 4), (POINTS, 1), (TOKENS, 1)] {
        assert!(check(&family, 0..count, device)? > 0, "no case had tiles");
    }
    Ok(())
}
