//! A 3-D Swin block with shifted windows (Liu et al., 2021), with the param names of MONAI's. It needs no op of its own.

use autograd::{Layer, Module, Param, Result, Tape, Tensor, Var};
use harness::{Case, Tolerance, Verdict};
use ops_nn::{Activate, Attention, LayerNorm, Linear};
use tensor_core::{DType, INFER, Padding, RandomStream, s};

use crate::ops::{compare, load};

pub(crate) fn run(case: &Case) -> Result<Verdict> {
    if case.text("op") != Some("swin_block") {
        return Ok(Verdict::Unknown);
    }
    let tape = Tape::new();
    let x = tape.watch(case.input("x")?);
    let block = Block::new(x.length(-1)?, case.option("heads")?, case.option("window")?, case.option("shift")?)?;
    load(case, &block)?;
    compare(case, block.forward(x.clone())?, &[("x", x)], &block, Tolerance::Mixed(case.by_dtype(1e-10, 5e-5)))
}

/// It maps samples × depth × height × width × channels to the same shape.
#[derive(Module)]
struct Block {
    norm1: LayerNorm,
    attn: WindowAttention,
    norm2: LayerNorm,
    mlp: Mlp,
    #[module(skip)]
    shift: [usize; 3],
}

#[derive(Module)]
struct WindowAttention {
    /// For each offset between two cells of a window, one bias for each head.
    relative_position_bias_table: Param,
    qkv: Linear,
    proj: Linear,
    #[module(skip)]
    window: [usize; 3],
}

#[derive(Module)]
struct Mlp {
    linear1: Linear,
    linear2: Linear,
}

impl Block {
    fn new(width: usize, heads: usize, window: [usize; 3], shift: [usize; 3]) -> Result<Self> {
        let (random, offsets) = (&mut RandomStream::new(0), window.iter().map(|side| 2 * side - 1).product());
        let attn = WindowAttention {
            relative_position_bias_table: Param::new(Tensor::zeros([offsets, heads], DType::F32)?),
            qkv: Linear::new(width, 3 * width, random)?,
            proj: Linear::new(width, width, random)?,
            window,
        };
        let mlp =
            Mlp { linear1: Linear::new(width, 4 * width, random)?, linear2: Linear::new(4 * width, width, random)? };
        Ok(Self { norm1: LayerNorm::new([width])?, attn, norm2: LayerNorm::new([width])?, mlp, shift })
    }

    /// Samples × windows × cells × channels.
    fn windows<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        let window = self.attn.window;
        let cut = (0..3).try_fold(x, |x, axis| x.unfold(axis + 1, window[axis], window[axis]))?;
        cut.move_axis(4, -1)?.flatten(4, 6)?.flatten(1, 3)
    }

    /// Windows × 1 × cells × cells, with −100 between the cells that only the shift has brought together.
    fn mask(&self, sides: &[usize], tape: &Tape) -> Result<Tensor> {
        let mut regions = Tensor::scalar(0.0)?;
        for (&side, shift) in sides.iter().zip(self.shift) {
            regions =
                ((regions.unsqueeze(-1)? * 2)? + Tensor::from_fn([side], |cell| f64::from(cell + shift >= side)))?;
        }
        let regions = self.windows(tape.input(regions.unsqueeze(0)?.unsqueeze(-1)?))?.value().move_axis(0, 1)?;
        regions.not_equal(regions.transpose(-1, -2))?.to_dtype(DType::F64)? * -100.0
    }
}

impl Layer for Block {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        let (shape, window) = (x.shape().clone(), self.attn.window);
        let extra = |axis: usize| [0, shape[axis + 1].next_multiple_of(window[axis]) - shape[axis + 1]];
        let roll =
            |x: Var<'t>, sign: isize| (0..3).try_fold(x, |x, axis| x.roll(axis + 1, sign * self.shift[axis] as isize));
        let padded =
            self.norm1.forward(x.clone())?.pad(&[extra(0), extra(1), extra(2), [0, 0]], Padding::Constant(0.0))?;
        let whole = padded.shape().clone();
        let mask = self.mask(&whole[1..4], x.tape())?.to_dtype(x.dtype())?.to_device(x.device())?;
        let attended = self.attn.attend(self.windows(roll(padded, -1)?)?, mask)?;
        let counts = [0, 1, 2].map(|axis| whole[axis + 1] / window[axis]);
        let joined = attended
            .reshape([&whole[..1], &counts, &window, &whole[4..]].concat())?
            .permute([0, 1, 4, 2, 5, 3, 6, 7])?;
        let x = (roll(joined.reshape(whole)?, 1)?.slice(s![.., ..shape[1], ..shape[2], ..shape[3]])? + x)?;
        self.mlp.linear2.forward(self.mlp.linear1.forward(self.norm2.forward(x.clone())?)?.gelu()?)? + x
    }
}

impl WindowAttention {
    fn attend<'t>(&self, x: Var<'t>, mask: Tensor) -> Result<Var<'t>> {
        let (table, shape, cells) =
            (x.tape().param(&self.relative_position_bias_table)?, x.shape().clone(), x.length(2)?);
        let offsets = |axis: usize| {
            let place = |cell: usize| cell / self.window[axis + 1..].iter().product::<usize>() % self.window[axis];
            Tensor::from_fn([cells, cells], |pair| {
                (place(pair / cells) + self.window[axis] - 1 - place(pair % cells)) as i64
            })
        };
        let ([depth, height, width], heads) = (self.window.map(|side| 2 * side - 1), table.length(1)?);
        let bias =
            table.reshape([depth, height, width, heads])?.index_by(0, &[&offsets(0)?, &offsets(1)?, &offsets(2)?])?;
        let parts =
            self.qkv.forward(x)?.reshape([shape[0], shape[1], cells, 3, heads, INFER])?.transpose(2, 4)?.unbind(3)?;
        let [queries, keys, values] = [0, 1, 2].map(|index| parts[index].clone());
        let mixed = Attention::new().forward_with_bias(queries, keys, values, (bias.move_axis(-1, 0)? + mask)?)?;
        self.proj.forward(mixed.transpose(2, 3)?.reshape(shape)?)
    }
}
