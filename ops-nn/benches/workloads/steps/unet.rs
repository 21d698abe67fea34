//! A 3-D U-Net with four levels of 16 to 128 channels, which labels each voxel with one of 4 classes.

use autograd::{Budgeted, Layer, Module, Result, Var};
use harness::Timer;
use ops_nn::{Activation, Conv, ConvOptions, GroupNorm, MaxPool, Sequential, cross_entropy};
use tensor_core::{DType, RandomStream};

use super::{Model, draw_labels, train};

const CLASSES: usize = 4;

fn double_conv(inputs: usize, outputs: usize, random: &mut RandomStream) -> Result<Sequential> {
    let mut layers = Sequential::new();
    for width in [inputs, outputs] {
        layers.push(Conv::new(width, outputs, [3; 3], ConvOptions::new().padding(1), random)?.without_bias());
        layers.push(GroupNorm::new(8, outputs)?);
        layers.push(Activation::Relu);
    }
    Ok(layers)
}

#[derive(Module)]
struct Up {
    grow: Conv,
    convs: Sequential,
}

impl Up {
    fn new(width: usize, random: &mut RandomStream) -> Result<Self> {
        let grow = Conv::transposed(2 * width, width, [2; 3], ConvOptions::new().stride(2), random)?;
        Ok(Self { grow, convs: double_conv(2 * width, width, random)? })
    }

    fn forward<'t>(&self, [x, skip]: [Var<'t>; 2]) -> Result<Var<'t>> {
        self.convs.forward(Var::cat([skip, self.grow.forward(x)?], 1)?)
    }
}

#[derive(Module)]
struct UNet {
    stem: Budgeted<Sequential>,
    downs: Vec<Budgeted<Sequential>>,
    ups: Vec<Budgeted<Up>>,
    head: Budgeted<Conv>,
}

impl UNet {
    fn new(random: &mut RandomStream) -> Result<Self> {
        let stem = Budgeted::new(double_conv(4, 16, random)?);
        let (mut downs, mut ups) = (Vec::new(), Vec::new());
        for width in [16, 32, 64] {
            let down = Sequential::new().then(MaxPool::new(2)).then(double_conv(width, 2 * width, random)?);
            downs.push(Budgeted::new(down));
            ups.insert(0, Budgeted::new(Up::new(width, random)?));
        }
        Ok(Self { stem, downs, ups, head: Budgeted::new(Conv::new(16, CLASSES, [1; 3], ConvOptions::new(), random)?) })
    }
}

impl Model for UNet {
    fn loss<'t>(&self, volume: Var<'t>, labels: Var<'t>) -> Result<Var<'t>> {
        let (mut x, mut skips) = (self.stem.forward(volume)?, Vec::new());
        for down in &self.downs {
            skips.push(x.clone());
            x = down.forward(x)?;
        }
        for (up, skip) in self.ups.iter().zip(skips.into_iter().rev()) {
            x = up.run([x, skip], Up::forward)?;
        }
        self.head.run([x, labels], |head, [x, labels]| cross_entropy(head.forward(x)?, labels))
    }
}

pub(super) fn time(timer: &mut Timer, [depth, height, width]: [usize; 3], is_mixed: bool) -> Result<()> {
    let random = &mut RandomStream::new(0);
    let volume = random.normal([1, 4, depth, height, width], DType::F32)?;
    let labels = draw_labels(random, &[1, depth, height, width], CLASSES)?;
    train(timer, UNet::new(random)?, [volume, labels], CLASSES, is_mixed)
}
