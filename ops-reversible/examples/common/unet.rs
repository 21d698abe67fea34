//! The partially reversible U-Net of Brügger, Baumgartner and Konukoglu (arXiv:1906.06148).
//!
//! Each level of the encoder and of the decoder is a reversible sequence. Only the states between the levels are
//! kept, so the memory does not grow with the number of blocks, beyond their params.

use autograd::{Layer, Module, Result, Var};
use ops_nn::{Activation, Conv, ConvOptions, GroupNorm, Interpolation, MaxPool, Sequential, Upsample};
use ops_reversible::{AdditiveCoupling, ReversibleSequence};
use tensor_core::RandomStream;

pub(crate) struct Design {
    pub inputs: usize,
    pub classes: usize,
    /// The channels of each level, from the finest. All are multiples of the first.
    pub widths: [usize; 5],
    /// The blocks of an encoder level. A decoder level has one.
    pub blocks: usize,
    /// Whether the sequences run as ordinary ops, for comparison.
    pub is_plain: bool,
}

/// Maps volumes whose sides are multiples of 16 to a logit for each class and voxel.
#[derive(Module)]
pub(crate) struct UNet {
    encoder: Vec<Sequential>,
    /// From the finest level, like the encoder.
    decoder: Vec<Sequential>,
}

impl UNet {
    pub(crate) fn new(design: &Design, random: &mut RandomStream) -> Result<Self> {
        let pointwise =
            |inputs, outputs, random: &mut _| Conv::new(inputs, outputs, [1; 3], ConvOptions::new(), random);
        let (mut encoder, mut decoder) = (Vec::new(), Vec::new());
        for (level, &width) in design.widths.iter().enumerate() {
            let down = Sequential::new();
            let up = Sequential::new().then(sequence(design, width, 1, random)?);
            let (down, up) = match design.widths[..level].last() {
                None => (
                    down.then(cubic(design.inputs, width, random)?),
                    up.then(pointwise(width, design.classes, random)?),
                ),
                Some(&finer) => (
                    down.then(MaxPool::new(2)).then(pointwise(finer, width, random)?),
                    up.then(pointwise(width, finer, random)?).then(Upsample::by(2, Interpolation::Linear)),
                ),
            };
            encoder.push(down.then(sequence(design, width, design.blocks, random)?));
            decoder.push(up);
        }
        Ok(Self { encoder, decoder })
    }

    fn run_from<'t>(&self, level: usize, x: Var<'t>) -> Result<Var<'t>> {
        let mut x = self.encoder[level].forward(x)?;
        if level + 1 < self.encoder.len() {
            x = (self.run_from(level + 1, x.clone())? + x)?;
        }
        self.decoder[level].forward(x)
    }
}

impl Layer for UNet {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        self.run_from(0, x)
    }
}

fn sequence(design: &Design, width: usize, blocks: usize, random: &mut RandomStream) -> Result<ReversibleSequence> {
    let (half, groups) = (width / 2, design.widths[0] / 2);
    let mut inner = || -> Result<Sequential> {
        let norm = Sequential::new().then(GroupNorm::new(groups, half)?);
        Ok(norm.then(Activation::LeakyRelu(0.01)).then(cubic(half, half, random)?))
    };
    let blocks: Result<ReversibleSequence> =
        (0..blocks).map(|_| Ok(AdditiveCoupling::new(inner()?, inner()?))).collect();
    Ok(blocks?.plain(design.is_plain))
}

fn cubic(inputs: usize, outputs: usize, random: &mut RandomStream) -> Result<Conv> {
    Ok(Conv::new(inputs, outputs, [3; 3], ConvOptions::new().padding(1), random)?.without_bias())
}
