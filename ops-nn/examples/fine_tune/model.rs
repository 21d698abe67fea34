//! DINOv2-small (Oquab et al., 2023) under the names of Hugging Face's file, with LoRA on its queries and values.

use autograd::{Checkpointed, Layer, Module, Param, Result, Var};
use ops_nn::{Attention, Conv, ConvOptions, Init, Interpolation, LayerNorm, Linear, Lora, Upsample, gelu};
use tensor_core::{INFER, RandomStream};

const WIDTH: usize = 384;
const HEADS: usize = 6;
const DEPTH: usize = 12;
const PATCH: usize = 14;
/// The patches along each side of the images that it was trained on.
const GRID: usize = 37;
const RANK: usize = 8;

/// The class token, and the mean of the patches' tokens.
pub(crate) const FEATURES: usize = 2 * WIDTH;

fn norm() -> Result<LayerNorm> {
    Ok(LayerNorm::new([WIDTH])?.epsilon(1e-6))
}

#[derive(Module)]
struct Embeddings {
    cls_token: Param,
    /// Only pretraining uses it.
    mask_token: Param,
    position_embeddings: Param,
    #[module(rename = "patch_embeddings.projection")]
    patches: Conv,
}

impl Embeddings {
    fn new(random: &mut RandomStream) -> Result<Self> {
        let mut draw =
            |shape: &[usize]| Init::Normal { mean: 0.0, deviation: 0.02 }.tensor(shape, random).map(Param::new);
        Ok(Self {
            cls_token: draw(&[1, 1, WIDTH])?,
            mask_token: draw(&[1, WIDTH])?,
            position_embeddings: draw(&[1, 1 + GRID * GRID, WIDTH])?,
            patches: Conv::new(3, WIDTH, [PATCH; 2], ConvOptions::new().stride(PATCH), random)?,
        })
    }
}

impl Layer for Embeddings {
    fn forward<'t>(&self, images: Var<'t>) -> Result<Var<'t>> {
        let (positions, patches) = (images.tape().param(&self.position_embeddings)?, self.patches.forward(images)?);
        let [samples, _, rows, columns] = patches.shape().to_array()?;
        let grid = positions.clone().narrow(1, 1..)?.reshape([1, GRID, GRID, WIDTH])?.move_axis(-1, 1)?;
        let patches = (patches + Upsample::to([rows, columns], Interpolation::Cubic).forward(grid))?;
        let class = (positions.narrow(1, ..1)? + &self.cls_token)?.expand([samples, 1, WIDTH])?;
        Var::cat([class, patches.move_axis(1, -1)?.flatten(1, 2)?], 1)
    }
}

#[derive(Module)]
struct Block {
    norm1: LayerNorm,
    #[module(rename = "attention.attention.query")]
    query: Lora,
    #[module(rename = "attention.attention.key")]
    key: Linear,
    #[module(rename = "attention.attention.value")]
    value: Lora,
    #[module(rename = "attention.output.dense")]
    output: Linear,
    #[module(rename = "layer_scale1.lambda1")]
    attention_scale: Param,
    norm2: LayerNorm,
    #[module(rename = "mlp.fc1")]
    widen: Linear,
    #[module(rename = "mlp.fc2")]
    narrow: Linear,
    #[module(rename = "layer_scale2.lambda1")]
    mlp_scale: Param,
}

impl Block {
    fn new(random: &mut RandomStream) -> Result<Self> {
        let adapted = |random: &mut RandomStream| Lora::new(Linear::new(WIDTH, WIDTH, random)?, RANK, random);
        let ones = |random: &mut RandomStream| Init::Constant(1.0).tensor([WIDTH], random).map(Param::new);
        Ok(Self {
            norm1: norm()?,
            query: adapted(random)?,
            key: Linear::new(WIDTH, WIDTH, random)?,
            value: adapted(random)?,
            output: Linear::new(WIDTH, WIDTH, random)?,
            attention_scale: ones(random)?,
            norm2: norm()?,
            widen: Linear::new(WIDTH, 4 * WIDTH, random)?,
            narrow: Linear::new(4 * WIDTH, WIDTH, random)?,
            mlp_scale: ones(random)?,
        })
    }

    fn attend<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        let shape = [x.length(0)?, INFER, HEADS, WIDTH / HEADS];
        let heads = |layer: &dyn Layer| layer.forward(x.clone())?.reshape(shape)?.transpose(1, 2)?.contiguous();
        let attended = Attention::new().forward(heads(&self.query)?, heads(&self.key)?, heads(&self.value)?)?;
        self.output.forward(attended.transpose(1, 2)?.flatten(2, -1)?)
    }
}

impl Layer for Block {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        let x = (self.attend(self.norm1.forward(x.clone())?)? * &self.attention_scale + x)?;
        let hidden = gelu(self.widen.forward(self.norm2.forward(x.clone())?)?)?;
        self.narrow.forward(hidden)? * &self.mlp_scale + x
    }
}

/// Maps images, whose sides are multiples of 14, to [`FEATURES`] values each. Only the adapters are trained.
#[derive(Module)]
pub(crate) struct Dinov2 {
    embeddings: Embeddings,
    #[module(rename = "encoder.layer")]
    blocks: Vec<Checkpointed<Block>>,
    layernorm: LayerNorm,
}

impl Dinov2 {
    pub(crate) fn new(random: &mut RandomStream) -> Result<Self> {
        let model = Self {
            embeddings: Embeddings::new(random)?,
            blocks: (0..DEPTH).map(|_| Block::new(random).map(Checkpointed::new)).collect::<Result<_>>()?,
            layernorm: norm()?,
        };
        model.set_frozen_where(true, &|name| !is_adapter(name)).map(|()| model)
    }
}

pub(crate) fn is_adapter(name: &str) -> bool {
    name.contains(".lora_")
}

impl Layer for Dinov2 {
    fn forward<'t>(&self, images: Var<'t>) -> Result<Var<'t>> {
        let tokens = self.blocks.iter().try_fold(self.embeddings.forward(images)?, |x, block| block.forward(x))?;
        let tokens = self.layernorm.forward(tokens)?;
        Var::cat([tokens.clone().select(1, 0)?, tokens.narrow(1, 1..)?.mean_over(1)?], 1)
    }
}
