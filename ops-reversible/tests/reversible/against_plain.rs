//! Random sequences give what the same layers give as ordinary ops: outputs, gradients, buffers and random numbers.

use std::sync::Arc;

use autograd::check::scrambled;
use autograd::{Checkpointed, Layer, Module, Result, Tape, Tensor};
use ops_nn::{Activation, BatchNorm, Conv, ConvOptions, Dropout, GroupNorm, Sequential};
use ops_reversible::{
    AdditiveCoupling, AffineCoupling, ChannelPermutation, Invertible, InvertibleResample, ReversibleSequence,
};
use tensor_core::{DType, RandomStream};

use crate::support::{Conditioned, Scale, distance, normal};

const SHAPE: [usize; 3] = [3, 4, 6];

/// Draws the same layers from the same seed, whichever way they are to run.
struct Builder {
    random: RandomStream,
    is_plain: bool,
}

impl Builder {
    fn below(&mut self, count: usize) -> usize {
        (self.random.next_f64() * count as f64) as usize
    }

    fn inner(&mut self, inputs: usize, outputs: usize, depth: usize) -> Result<Box<dyn Layer>> {
        let mut layers = Sequential::new();
        match self.below(5) {
            0 => layers.push(BatchNorm::new(inputs)?),
            1 => layers.push(GroupNorm::new(1, inputs)?),
            2 => layers.push(Dropout::new(0.3)?),
            3 if inputs > 1 && depth < 2 => {
                let coupling = self.coupling(inputs, depth + 1)?;
                layers.push(ReversibleSequence::new().then(coupling).plain(self.is_plain));
            }
            _ => {}
        }
        layers.push(Conv::new(inputs, outputs, [3], ConvOptions::new().padding(1), &mut self.random)?);
        let layers = Conditioned(layers.then(Activation::Tanh));
        Ok(if self.below(6) == 0 && !self.is_plain { Box::new(Checkpointed::new(layers)) } else { Box::new(layers) })
    }

    fn coupling(&mut self, channels: usize, depth: usize) -> Result<Arc<dyn Invertible>> {
        let a = 1 + self.below(channels - 1);
        let b = channels - a;
        Ok(match self.below(6) {
            0 => Arc::new(AdditiveCoupling::without_g(self.inner(b, a, depth)?).split_at(a)),
            1 => Arc::new(AffineCoupling::without_g(self.inner(b, 2 * a, depth)?).split_at(a)),
            2 => Arc::new(AffineCoupling::new(self.inner(b, 2 * a, depth)?, self.inner(a, 2 * b, depth)?).split_at(a)),
            3 => Arc::new(AdditiveCoupling::new(self.inner(channels, channels, 2)?, Activation::Tanh).axis(-1)),
            _ => Arc::new(AdditiveCoupling::new(self.inner(b, a, depth)?, self.inner(a, b, depth)?).split_at(a)),
        })
    }

    fn sequence(&mut self, channels: usize, depth: usize) -> Result<ReversibleSequence> {
        let mut layers: Vec<Arc<dyn Invertible>> = Vec::new();
        for _ in 0..self.below(6 - 2 * depth) {
            let layer: Arc<dyn Invertible> = match self.below(10) {
                0 if !layers.is_empty() => Arc::clone(&layers[self.below(layers.len())]),
                1 => Arc::new(ChannelPermutation::random(channels, &mut self.random)?),
                2 => Arc::new(Scale::new(self.random.next_f64() - 0.5, 0.0)?),
                3 if depth < 2 => Arc::new(self.sequence(channels, depth + 1)?),
                4 if depth == 0 => {
                    let down = ReversibleSequence::new().then(InvertibleResample::haar_down(1)?);
                    let middle = AdditiveCoupling::new(self.inner(channels, channels, 2)?, Activation::Tanh);
                    Arc::new(down.then(middle).then(InvertibleResample::up([2])?))
                }
                _ => self.coupling(channels, depth)?,
            };
            if self.below(4) == 0 {
                layer.set_frozen(true);
            }
            layers.push(layer);
        }
        let sequence = layers.into_iter().collect::<ReversibleSequence>().plain(self.is_plain);
        if self.below(2) == 0 { sequence.keep_every(1 + self.below(3)) } else { Ok(sequence) }
    }
}

/// All that one random step gives and leaves behind. A gradient that is absent counts as zero.
fn step(seed: u64, is_plain: bool) -> Result<Vec<(String, Tensor)>> {
    let mut builder = Builder { random: RandomStream::new(seed), is_plain };
    let model = builder.sequence(SHAPE[1], 0)?;
    model.set_dtype(DType::F64)?;
    let tape = Tape::seeded(seed, 0).training(builder.below(4) > 0);
    let mut leaf = |value| if builder.below(2) == 0 { tape.watch(value) } else { tape.input(value) };
    let (x, gain) = (leaf(scrambled(&normal(&SHAPE, seed)?)?), leaf(normal(&[SHAPE[0], 1, 1], !seed)?));
    let mask = tape.input(Tensor::from_vec(vec![false, true, false], [SHAPE[0], 1, 1])?);
    let conditions = &[gain.clone(), mask][..builder.below(3)];

    let (mut results, mut seeds) = (Vec::new(), Vec::new());
    // One direction, the other, or both in one loss.
    for is_inverse in [&[false][..], &[true], &[false, true]][builder.below(3)] {
        let outputs = match (is_inverse, builder.below(2)) {
            (false, 0) => vec![model.forward_with(x.clone(), conditions)?],
            (true, 0) => vec![model.inverse(x.clone(), conditions)?],
            (false, _) => <[_; 2]>::from(model.forward_with_log_determinant(x.clone(), conditions)?).into(),
            (true, _) => <[_; 2]>::from(model.inverse_with_log_determinant(x.clone(), conditions)?).into(),
        };
        for output in outputs {
            results.push(("output".to_owned(), output.detach()?));
            let cotangent = builder.random.normal(output.shape(), DType::F64)?;
            seeds.extend((builder.below(4) > 0).then_some((output, cotangent)));
        }
    }
    let gradients = tape.backward_from(seeds)?;
    let or_zero = |gradient: Option<&Tensor>, of: &Tensor| gradient.cloned().map_or_else(|| of.full_like(0.0), Ok);
    results.push(("dx".to_owned(), or_zero(gradients.get(&x), x.value())?));
    results.push(("d gain".to_owned(), or_zero(gradients.get(&gain), gain.value())?));
    results.push(("the next random number".to_owned(), tape.random().uniform([1], DType::F64)?));
    for (name, param) in model.named_params() {
        assert!(param.is_trainable() || gradients.get(&param).is_none(), "seed {seed}: `{name}` got a gradient");
        results.push((format!("d {name}"), or_zero(gradients.get(&param), &param.value())?));
        results.push((name, param.value()));
    }
    Ok(results)
}

#[test]
fn random_sequences_agree_with_ordinary_ops() -> Result<()> {
    for seed in 0..400 {
        let run = |is_plain| step(seed, is_plain).map_err(|error| error.context(format_args!("seed {seed}")));
        let (got, want) = (run(false)?, run(true)?);
        assert_eq!(got.len(), want.len());
        for ((name, got), (_, want)) in got.iter().zip(&want) {
            assert!(distance(got, want)? < 1e-9, "seed {seed}, {name}: got {got}\nwant {want}");
        }
    }
    Ok(())
}

#[test]
fn a_sequence_ignores_mixed_precision() -> Result<()> {
    let flow = crate::support::small_flow(&mut RandomStream::new(0))?;
    flow.set_dtype(DType::F32)?;
    let x = normal(&[3, 4], 1)?.to_dtype(DType::BF16)?;
    let run = |x: Tensor, is_mixed| -> Result<_> {
        let tape = Tape::new().mixed_precision(is_mixed);
        let y = flow.forward(tape.input(x))?;
        Ok((y.to_vec::<f32>()?, y.square()?.sum()?.backward()?.norm()?))
    };
    assert_eq!(run(x.clone(), true)?, run(x.widened()?, false)?);
    Ok(())
}
