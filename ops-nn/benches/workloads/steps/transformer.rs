//! Twelve causal pre-norm layers of width 384 with 6 heads, on 4 × 512 tokens out of 16,384. The head is not tied.

use autograd::{Budgeted, Layer, Module, Result, Var};
use harness::{Timer, sized};
use ops_nn::{Activation, Attention, Embedding, Init, LayerNorm, Linear, Sequential, Weights, cross_entropy};
use tensor_core::{RandomStream, ensure};

use super::{Model, draw_labels, train};

const WIDTH: usize = 384;
const HEADS: usize = 6;
/// The length, the words and the depth.
const SIZES: [usize; 3] = [512, 16384, 12];

fn normed(layer: Linear) -> Result<Sequential> {
    Ok(Sequential::new().then(LayerNorm::new([WIDTH])?).then(layer))
}

#[derive(Module)]
struct Decoder {
    qkv: Sequential,
    out: Linear,
    mlp: Sequential,
}

impl Decoder {
    fn new(random: &mut RandomStream) -> Result<Self> {
        let (qkv, out) = (normed(Linear::new(WIDTH, 3 * WIDTH, random)?)?, Linear::new(WIDTH, WIDTH, random)?);
        let mlp = normed(Linear::new(WIDTH, 4 * WIDTH, random)?)?.then(Activation::Gelu);
        Ok(Self { qkv, out, mlp: mlp.then(Linear::new(4 * WIDTH, WIDTH, random)?) })
    }
}

impl Layer for Decoder {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        let [batch, length, _] = x.shape().to_array()?;
        let qkv =
            self.qkv.forward(x.clone())?.reshape([batch, length, 3, HEADS, WIDTH / HEADS])?.permute([2, 0, 3, 1, 4])?;
        let (queries, keys, values) = (qkv.clone().select(0, 0)?, qkv.clone().select(0, 1)?, qkv.select(0, 2)?);
        let heads = Attention::new().causal(true).forward(queries, keys, values)?;
        let joined = heads.transpose(1, 2)?.flatten(2, -1)?;
        let x = (x + self.out.forward(joined)?)?;
        x.clone() + self.mlp.forward(x)?
    }
}

#[derive(Module)]
struct Transformer {
    words: Embedding,
    places: Embedding,
    layers: Vec<Budgeted<Decoder>>,
    head: Budgeted<Sequential>,
}

impl Model for Transformer {
    fn loss<'t>(&self, tokens: Var<'t>, labels: Var<'t>) -> Result<Var<'t>> {
        let x = (self.words.forward(tokens)? + &self.places.weight)?;
        let x = self.layers.iter().try_fold(x, |x, layer| layer.forward(x))?;
        self.head
            .run([x, labels], |head, [x, labels]| cross_entropy(head.forward(x)?.flatten(0, 1)?, labels.flatten(0, 1)?))
    }
}

impl Transformer {
    fn new([length, words, depth]: [usize; 3], random: &mut RandomStream) -> Result<Self> {
        Ok(Self {
            words: Embedding::new(words, WIDTH, random)?,
            places: Embedding::new(length, WIDTH, random)?,
            layers: (0..depth).map(|_| Decoder::new(random).map(Budgeted::new)).collect::<Result<_>>()?,
            head: Budgeted::new(normed(Linear::new(WIDTH, words, random)?.without_bias())?),
        })
    }
}

pub(super) fn time(timer: &mut Timer) -> Result<()> {
    let (random, (batch, sizes @ [length, words, _])) = (&mut RandomStream::new(0), sized((4, SIZES), (1, [4, 64, 1])));
    let model = Transformer::new(sizes, random)?;
    let batch = [draw_labels(random, &[batch, length], words)?, draw_labels(random, &[batch, length], words)?];
    train(timer, model, batch, words, false)
}

/// Builds the model, and loads it from a file that the system has cached.
pub(super) fn time_loading(timer: &mut Timer) -> Result<()> {
    let (folder, model) = (tempfile::tempdir()?, Transformer::new(SIZES, &mut RandomStream::new(0))?);
    let sums = |model: &Transformer| {
        model.params().iter().map(|param| param.value().sum()?.item()).collect::<Result<Vec<f64>>>()
    };
    let (path, expected) = (folder.path().join("model.safetensors"), sums(&model)?);
    Weights::of(model).save(&path)?;
    let loaded = timer.time(|| {
        let model = Init::deferred(|random| Transformer::new(SIZES, random))?;
        Weights::open(&path)?.load_into(&model).map(|()| model)
    })?;
    ensure!(sums(&loaded)? == expected, Check, "the loaded weights differ from the saved ones");
    Ok(())
}
