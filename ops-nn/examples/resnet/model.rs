//! ResNet-18 (He et al., arXiv:1512.03385), with the names that torchvision and timm give its params.

use autograd::{Layer, Module, Result, Var};
use ops_nn::{BatchNorm, Conv, ConvOptions, Linear, MaxPool, Sequential, global_avg_pool, relu};
use tensor_core::RandomStream;

#[derive(Module)]
pub(crate) struct ResNet18 {
    conv1: Conv,
    bn1: BatchNorm,
    layer1: Sequential,
    layer2: Sequential,
    layer3: Sequential,
    layer4: Sequential,
    fc: Linear,
}

impl ResNet18 {
    pub(crate) fn new(classes: usize, random: &mut RandomStream) -> Result<Self> {
        Ok(Self {
            conv1: convolution(3, 64, 7, 2, random)?,
            bn1: BatchNorm::new(64)?,
            layer1: stage(64, 64, random)?,
            layer2: stage(64, 128, random)?,
            layer3: stage(128, 256, random)?,
            layer4: stage(256, 512, random)?,
            fc: Linear::new(512, classes, random)?,
        })
    }

    /// The logits of a batch of images. `observe` sees the output of each stage, with its name.
    pub(crate) fn forward<'t>(&self, x: Var<'t>, mut observe: impl FnMut(&str, &Var) -> Result<()>) -> Result<Var<'t>> {
        let x = self.conv1.forward(x)?;
        observe("conv1", &x)?;
        let mut x = MaxPool::new(3).stride(2).padding(1).forward(relu(self.bn1.forward(x)?)?)?;
        observe("maxpool", &x)?;
        for (name, stage) in
            [("layer1", &self.layer1), ("layer2", &self.layer2), ("layer3", &self.layer3), ("layer4", &self.layer4)]
        {
            x = stage.forward(x)?;
            observe(name, &x)?;
        }
        self.fc.forward(global_avg_pool(x)?)
    }
}

fn convolution(inputs: usize, outputs: usize, side: usize, stride: usize, random: &mut RandomStream) -> Result<Conv> {
    let options = ConvOptions::new().stride(stride).padding(side / 2);
    Ok(Conv::new(inputs, outputs, [side, side], options, random)?.without_bias())
}

fn stage(inputs: usize, outputs: usize, random: &mut RandomStream) -> Result<Sequential> {
    Ok(Sequential::new().then(Block::new(inputs, outputs, random)?).then(Block::new(outputs, outputs, random)?))
}

#[derive(Module)]
struct Block {
    conv1: Conv,
    bn1: BatchNorm,
    conv2: Conv,
    bn2: BatchNorm,
    /// The shortcut, which is empty unless the shape changes.
    downsample: Sequential,
}

impl Block {
    /// A block that adds channels also halves the sides.
    fn new(inputs: usize, outputs: usize, random: &mut RandomStream) -> Result<Self> {
        let (stride, mut downsample) = (if inputs == outputs { 1 } else { 2 }, Sequential::new());
        if inputs != outputs {
            downsample.push(convolution(inputs, outputs, 1, stride, random)?);
            downsample.push(BatchNorm::new(outputs)?);
        }
        Ok(Self {
            conv1: convolution(inputs, outputs, 3, stride, random)?,
            bn1: BatchNorm::new(outputs)?,
            conv2: convolution(outputs, outputs, 3, 1, random)?,
            bn2: BatchNorm::new(outputs)?,
            downsample,
        })
    }
}

impl Layer for Block {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        let y = relu(self.bn1.forward(self.conv1.forward(x.clone())?)?)?;
        relu((self.bn2.forward(self.conv2.forward(y)?)? + self.downsample.forward(x)?)?)
    }
}
