//! The rectifier whose slope is learnt.

use autograd::{AnyOrderOp, Backward, Fixed, Forward, Keeps, Layer, Module, One, Param, Saved, Tiling, Var, apply};
use tensor_core::{Context, DType, Device, Result, Tensor, cuda, ensure, located, with_float};

cuda::formula! {
    static LEAK: cuda::FLOATS = |x, slope, sign; passes| "sign > 0 ? (passes == 0 ? T(0) : x) : slope * x";
}

/// x above 0, and slope·x elsewhere. `slopes` holds one number, or one for each channel along axis 1.
#[located]
pub fn prelu<'t>(x: Var<'t>, slopes: Var<'t>) -> Result<Var<'t>> {
    let (count, channels, got) = (slopes.value().len(), x.shape().get(1).copied().unwrap_or(1), slopes.shape());
    ensure!(
        got.len() <= 1 && [1, channels].contains(&count),
        Shape,
        "prelu: the slopes must be one number or one for each channel of the shape {}, got the shape {got}",
        x.shape()
    );
    let shape: Vec<usize> = (1..x.rank()).map(|axis| if axis == 1 { count } else { 1 }).collect();
    let dtype = if x.dtype().is_half() { x.dtype() } else { slopes.dtype().widened() };
    apply(Leak { sign: None, passes: true }, [x, slopes.reshape(shape)?.to_dtype(dtype)?])
}

/// [`prelu`] with its own slopes.
#[derive(Debug, Module)]
#[non_exhaustive]
pub struct PRelu {
    /// The slopes below 0.
    pub weight: Param,
}

#[located]
impl PRelu {
    /// Slopes of 0.25: one for all channels if `count` is 1, and otherwise one for each.
    pub fn new(count: usize) -> Result<Self> {
        Ok(Self { weight: Param::new(Tensor::full_on([count], 0.25, DType::F32, Device::CPU).context("prelu")?) })
    }
}

#[located]
impl Layer for PRelu {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        let slopes = x.tape().param(&self.weight)?;
        prelu(x, slopes)
    }
}

/// slope·x where the sign is not positive, and elsewhere x if it `passes`, or else 0. Both its gradients are this op again.
#[derive(Clone, Saved)]
struct Leak {
    /// Without one, x is its own sign.
    sign: Option<Tensor>,
    passes: bool,
}

impl AnyOrderOp for Leak {
    const NAME: &str = "prelu";
    const TAKES_HALVES: bool = true;
    type In = Fixed<2>;
    type Out = One;
    type Saved = (Self, [Option<Tensor>; 2]);

    fn forward(self, [x, slopes]: [Tensor; 2], cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let Self { sign, passes } = self;
        let op = Self { sign: cx.needs_any().then(|| sign.clone().unwrap_or_else(|| x.clone())), passes };
        let saved = [cx.needs(1).then(|| x.clone()), cx.needs(0).then(|| slopes.clone())];
        let y = match sign {
            Some(sign) => leak([x, slopes, sign], passes),
            None => cx.recomputable(x, move |x| leak([x.clone(), slopes.clone(), x], passes)),
        };
        Ok((y?, (op, saved)))
    }

    fn backward<'t>(
        (op, [x, slopes]): Self::Saved,
        dy: Var<'t>,
        cx: &mut Backward<'t>,
    ) -> Result<[Option<Var<'t>>; 2]> {
        let below = Self { passes: false, ..op.clone() };
        let by_slopes =
            cx.needs(1).then(|| cx.unbroadcast(1, apply(below, [cx.input(0, x)?, dy.clone()])?)).transpose()?;
        Ok([cx.needs(0).then(|| apply(op, [dy, cx.input(1, slopes)?])).transpose()?, by_slopes])
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let tiling = Tiling::pointwise(inputs, |_| Ok(Self { sign: None, passes: true }))?;
        Ok(self.sign.is_none().then(|| tiling.keeping(Keeps::Inputs).recomputable()))
    }
}

fn leak(inputs: [Tensor; 3], passes: bool) -> Result<Tensor> {
    with_float!(inputs[0].dtype().widened(), T => if inputs[0].is_cuda() {
        LEAK.apply(inputs, [u8::from(passes).into()])
    } else {
        Tensor::elementwise(inputs, #[inline(always)] move |[x, slope, sign]: [T; 3]| {
            let above = if passes { x } else { 0.0 };
            if sign > 0.0 { above } else { slope * x }
        })
    })
}
